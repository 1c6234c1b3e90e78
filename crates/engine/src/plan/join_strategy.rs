//! The ways to run a join once one or both of its sides are measured.

use std::ops::Range;
use std::sync::Arc;

use spillgate_events::FixKind;
use spillgate_operators::join::{Alone, Join, KeySummary, LEFT, Probe, RIGHT};
use spillgate_spill::sort::Sorter;
use spillgate_spill::{Bytes, MIB, Result};

use super::Relation;
use super::clustering::Clustering;
use super::exchange::{Exchange, HASH_BUCKET_BYTES, ShufflePieces, fetch, share_of};
use super::join::Planned;
use super::relation::Piece;
use super::scan::TASKS_PER_SLOT;
use super::sort::sort_blocks;
use crate::remote::Failure;
use crate::run::{Node, Run, Stage, TaskContext};

/// Spark's default, which holds without adaptivity.
const FIXED_BROADCAST_BYTES: usize = 10 * MIB;
/// Past this size, probing one table misses the cache so often that a shuffle is as quick.
const MAX_BROADCAST_MEMORY: usize = 128 * MIB;
/// A table larger than this is broadcast only to a side that is larger still.
const CHEAP_BROADCAST_MEMORY: usize = 16 * MIB;
/// A bucket is skewed if it is this many times the median.
const SKEW_FACTOR: usize = 5;
/// A join with no keys is split so that each task tests about this many pairs, or more.
const PAIRS_PER_TASK: usize = 1 << 22;

/// Some buckets of both sides, with one side cut into parts and only one of them read.
#[derive(Clone)]
struct Unit {
    buckets: Range<usize>,
    cut_side: usize,
    part: usize,
    parts: usize,
}

/// Where a side's keys are in the output, unless they are left out or can be replaced by nulls.
fn keys_in_output(join: &Join, side: usize) -> Option<Vec<usize>> {
    let (own, before) = (&join.sides[side], if side == LEFT { 0 } else { join.sides[LEFT].output.len() });
    let keys = own.keys.iter().map(|key| Some(before + own.output.iter().position(|column| column == key)?));
    keys.collect::<Option<Vec<usize>>>().filter(|_| join.sides[1 - side].alone != Alone::Unmatched)
}

impl Run<'_> {
    /// Joins `streamed` to a table of all of `built`, if that is small enough.
    pub(super) fn try_broadcast(
        &self,
        planned: &Planned,
        side: usize,
        built: &Exchange,
        streamed: &Relation,
        hinted: bool,
    ) -> Result<Option<Relation>> {
        let (join, Piece { rows, bytes, .. }) = (planned.join.clone(), built.total());
        let memory = join.table_memory(side, bytes, rows, built.summary);
        let worthwhile = match self.settings.broadcast_bytes {
            _ if hinted => true,
            _ if self.settings.force_spill => false,
            Some(limit) => bytes <= limit && limit > 0,
            None if !self.settings.adaptive => bytes <= FIXED_BROADCAST_BYTES,
            None => {
                memory <= CHEAP_BROADCAST_MEMORY
                    || (memory <= MAX_BROADCAST_MEMORY && rows <= streamed.total().rows / 2)
            }
        };
        let (shuffle, of) = (built.shuffle.clone(), join.clone());
        let build = move |context: &TaskContext| {
            let table = of.table(side, &fetch(context, &shuffle, 0..shuffle.buckets())?)?;
            let bytes = table.memory();
            Ok((table, bytes))
        };
        let may_try = worthwhile && self.settings.may_broadcast;
        let Some(table) = may_try.then(|| self.shared(memory, build)).transpose()?.flatten() else {
            if worthwhile {
                let (memory, pool) = (Bytes(memory), Bytes(self.pool.config().bytes));
                self.applied(&built.node, FixKind::Broadcast, format!("not broadcast: its table would take {memory} of a pool of {pool}, so both sides are shuffled"));
            }
            return Ok(None);
        };
        let exchange = self.node("BroadcastExchange", "", &[&built.node]);
        let why = if hinted { "as the hint asks" } else { "so the other side is not shuffled" };
        self.applied(
            &exchange,
            FixKind::Broadcast,
            format!("this side is {} in {rows} rows and is broadcast, {why}", Bytes(bytes)),
        );
        // Each executor builds its own, in its first task that needs it.
        if self.is_local() {
            self.stage(Stage { top: &exchange, tasks: vec![(bytes, 0)], cache: None }, |context, _| {
                context.count_rows(&exchange, rows);
                table.get(context).map(drop)
            })?;
        }
        let name =
            if join.sides[side].keys.is_empty() { "BroadcastNestedLoopJoin" } else { "BroadcastHashJoin" };
        let (children, build) = if side == LEFT {
            ([&exchange, &streamed.node], "BuildLeft")
        } else {
            ([&streamed.node, &exchange], "BuildRight")
        };
        let node = self.node(name, format_args!("{}, {build}", planned.description), &children);
        Ok(Some(streamed.clone().map_pieces(node, planned.columns.clone(), move |context, feed, emit| {
            let mut probe =
                Probe::new(&join, table.get(context)?.ok_or(Failure::NoRoom)?, side, &context.task);
            feed(&mut |batch| probe.join_batch(&batch, emit))
        })))
    }

    /// Joins each piece of `streamed` to the buckets of `built` that it can match, if it is hashed on the keys already.
    pub(super) fn try_in_place(
        &self,
        planned: &Planned,
        side: usize,
        built: &Exchange,
        streamed: &Relation,
    ) -> Option<Relation> {
        let (join, shuffle) = (planned.join.clone(), built.shuffle.clone());
        let keys = &join.sides[1 - side].keys;
        let may_skip = self.settings.sizes_partitions() && !self.settings.force_spill && !keys.is_empty();
        let buckets =
            streamed.clustered.buckets.clone().filter(|_| may_skip && streamed.clustered.columns == *keys)?;
        let table = |piece: usize| {
            let matching = buckets.matching(piece, shuffle.buckets());
            let size = Piece::total(&matching.into_iter().map(|range| built.size(range)).collect::<Vec<_>>());
            Piece { memory: join.table_memory(side, size.bytes, size.rows, KeySummary::default()), ..size }
        };
        let tables: Vec<Piece> = (0..streamed.pieces.len()).map(table).collect();
        // A bucket that several pieces need is read for each. And only a shuffle can share out a skewed piece.
        let (all, own) = (Piece::total(&tables), streamed.total());
        let task_bytes = own.bytes.div_ceil(self.slots()).min(self.settings.advisory_bytes).max(MIB);
        if all.memory > self.pool.task_share() / 4
            || all.bytes > built.total().bytes + own.bytes
            || streamed.pieces.iter().any(|piece| piece.bytes > task_bytes)
        {
            return None;
        }
        self.skipped_shuffle(&streamed.node);
        let children =
            if side == LEFT { [&built.node, &streamed.node] } else { [&streamed.node, &built.node] };
        let node = self.node("ShuffledHashJoin", &planned.description, &children);
        let clustered = keys_in_output(&join, 1 - side)
            .map(|columns| Clustering { columns, buckets: Some(buckets.clone()) });
        let mut input = streamed.clone();
        input.pieces.iter_mut().zip(&tables).for_each(|(piece, table)| piece.memory += table.memory);
        let joined = input.map_numbered_pieces(
            node.clone(),
            planned.columns.clone(),
            move |context, piece, feed, emit| {
                let mut blocks = Vec::new();
                for range in buckets.matching(piece, shuffle.buckets()) {
                    blocks.extend(fetch(context, &shuffle, range)?);
                }
                context.with_memory(&node, |memory| {
                    memory.require(tables[piece].memory, "a table")?;
                    let table = join.table(side, &blocks)?;
                    let mut probe = Probe::new(&join, &table, side, &context.task);
                    feed(&mut |batch| probe.join_batch(&batch, emit))
                })
            },
        );
        Some(joined.clustered_by(clustered.unwrap_or_default()))
    }

    /// Cuts the buckets into units of work, and skewed ones further. Says why, if it did that.
    fn join_units(&self, planned: &Planned, exchanges: &[Exchange; 2]) -> (Vec<Unit>, Option<String>) {
        let sizes: Vec<usize> = exchanges[LEFT]
            .bucket_bytes()
            .zip(exchanges[RIGHT].bucket_bytes())
            .map(|(left, right)| left + right)
            .collect();
        let mut ascending = sizes.clone();
        ascending.sort_unstable();
        let (median, total) = (ascending[ascending.len() / 2], sizes.iter().sum::<usize>());
        let task_bytes = total.div_ceil(self.task_count(total, self.settings.advisory_bytes)).max(1);
        let keyless = planned.join.sides[LEFT].keys.is_empty();
        let (mut units, mut skewed, mut largest) = (Vec::new(), 0, 0);
        for buckets in
            self.pieces_of(sizes.iter().copied(), (2 * HASH_BUCKET_BYTES).min(self.settings.advisory_bytes))
        {
            let size = exchanges.each_ref().map(|exchange| exchange.size(buckets.clone()));
            // Each part meets all of the other side, so rows of that side must not appear alone.
            let can_cut = |side: &usize| {
                planned.join.sides[1 - side].alone == Alone::Never
                    && self.settings.adaptive
                    && self.settings.split_skew
            };
            let cut_side = [LEFT, RIGHT].into_iter().filter(can_cut).max_by_key(|&side| size[side].bytes);
            let threshold = self.settings.skew_bytes.unwrap_or(task_bytes).max(SKEW_FACTOR * median);
            let parts = match cut_side {
                Some(_) if keyless => (size[LEFT].rows.saturating_mul(size[RIGHT].rows) / PAIRS_PER_TASK)
                    .clamp(1, self.slots() * TASKS_PER_SLOT),
                Some(side) if size[side].bytes > threshold => {
                    (skewed, largest) = (skewed + 1, largest.max(size[side].bytes));
                    size[side].bytes.div_ceil(task_bytes.min(threshold).max(size[1 - side].bytes)).max(2)
                }
                _ => 1,
            };
            units.extend((0..parts).map(|part| Unit {
                buckets: buckets.clone(),
                cut_side: cut_side.unwrap_or(LEFT),
                part,
                parts,
            }));
        }
        let reason = || {
            format!(
                "{skewed} skewed partitions of up to {} are split across tasks; the median is {}",
                Bytes(largest),
                Bytes(median)
            )
        };
        (units, (skewed > 0).then(reason))
    }

    pub(super) fn shuffled_join(&self, planned: Planned, exchanges: [Exchange; 2], merges: bool) -> Relation {
        let (units, skew) = self.join_units(&planned, &exchanges);
        let Planned { join, columns, description } = planned;
        let keyless = join.sides[LEFT].keys.is_empty();
        let merges = merges && !keyless;
        let piece = |unit: &Unit| {
            let [left, right] = [LEFT, RIGHT].map(|side| {
                let (size, parts) = (
                    exchanges[side].size(unit.buckets.clone()),
                    if side == unit.cut_side { unit.parts } else { 1 },
                );
                let (rows, bytes) = (size.rows / parts, size.bytes / parts);
                let memory = match merges {
                    true => Sorter::memory_for(
                        &join.sides[side].layout,
                        &join.sides[side].sort_keys(),
                        bytes,
                        rows,
                    ),
                    false => join.table_memory(side, bytes, rows, KeySummary::default()),
                };
                Piece { rows, bytes, memory }
            });
            let memory = if merges { left.memory + right.memory } else { left.memory.min(right.memory) };
            Piece { rows: left.rows.max(right.rows), bytes: left.bytes + right.bytes, memory }
        };
        let pieces: Vec<Piece> = units.iter().map(piece).collect();
        let (read, mut partitions) =
            self.reduce_tasks(&exchanges[LEFT].node, exchanges[LEFT].shuffle.buckets(), &pieces);
        if keyless {
            partitions = super::relation::each_alone(pieces.len());
        }
        let mut inputs: [Arc<Node>; 2] = [read, exchanges[RIGHT].node.clone()];
        if merges {
            inputs = inputs.map(|input| self.node("Sort", "[join keys]", &[&input]));
        }
        let name = if keyless {
            "CartesianProductJoin"
        } else if merges {
            "SortMergeJoin"
        } else {
            "ShuffledHashJoin"
        };
        let node = self.node(
            name,
            format_args!("{}{description}", if skew.is_some() { "(skew=true) " } else { "" }),
            &inputs.each_ref(),
        );
        if let Some(reason) = skew {
            self.applied(&node, FixKind::Skew, reason);
        }
        let buckets: Vec<Range<usize>> = units.iter().map(|unit| unit.buckets.clone()).collect();
        let clustered = keys_in_output(&join, LEFT)
            .or_else(|| keys_in_output(&join, RIGHT))
            .filter(|_| units.iter().all(|unit| unit.parts == 1))
            .map(|keys| Clustering::hashed(keys, &columns, exchanges[LEFT].shuffle.buckets(), &buckets));
        let shuffles =
            exchanges.map(|exchange| ShufflePieces::new(exchange.shuffle, buckets.clone(), &partitions));
        let joined = Relation::new(node.clone(), columns, pieces, partitions, move |context, piece, emit| {
            let unit = &units[piece];
            let all = [shuffles[LEFT].blocks(piece)?, shuffles[RIGHT].blocks(piece)?];
            let blocks = [LEFT, RIGHT].map(|side| {
                if side == unit.cut_side { share_of(&all[side], unit.part, unit.parts) } else { &all[side] }
            });
            blocks.iter().for_each(|blocks| context.count_shuffle_read(blocks));
            if !merges {
                return context.with_memory(&node, |memory| join.run(blocks, memory, emit));
            }
            let sort = |side: usize, memory: &mut spillgate_spill::Reservation| {
                context.count_rows(&inputs[side], blocks[side].iter().map(|block| block.rows).sum());
                sort_blocks(&join.sides[side].layout, &join.sides[side].sort_keys(), blocks[side], memory)
            };
            context.with_memory(&inputs[LEFT], |left_memory| {
                let left = sort(LEFT, left_memory)?;
                context.with_memory(&inputs[RIGHT], |right_memory| {
                    let sorted = [left, sort(RIGHT, right_memory)?];
                    context.with_memory(&node, |memory| join.merge(sorted, memory, emit))
                })
            })
        });
        joined.clustered_by(clustered.unwrap_or_default())
    }
}
