//! Runs a shuffle's map stage, and sizes the reduce side from what it measured.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use spillgate_events::FixKind;
use spillgate_operators::join::KeySummary;
use spillgate_spill::{
    Batch, Block, BucketSizes, Bytes, Error, MIB, Residence, Result, Shuffle, ShuffleWriter, murmur3,
    read_blocks,
};

use super::relation::{Piece, each_alone, even_runs, runs_up_to};
use super::{Column, Relation};
use crate::run::{Mode, Node, Run, TaskContext};

/// The bytes in a hash bucket for which a join's or an aggregate's table stays in the processor's cache.
pub(super) const HASH_BUCKET_BYTES: usize = MIB;
/// More buckets than this make blocks too small, unless the buckets would otherwise not fit in memory.
const USUAL_MAX_BUCKETS: usize = 512;
/// What a partition costs however small it is: a page, index entries and its task's metrics.
const BYTES_PER_PARTITION: usize = 2048;

/// Gives the bucket of each row of a batch. Its second argument counts the task's rows, from its number.
pub(super) type Assign<'a> = &'a (dyn Fn(&Batch, usize) -> Result<Vec<u32>> + Sync);

pub(super) struct Exchange {
    pub node: Arc<Node>,
    pub columns: Vec<Column>,
    pub shuffle: Arc<Shuffle>,
    /// Of the column that `Partitioning::summarise` names.
    pub summary: KeySummary,
}

pub(super) struct Partitioning<'a> {
    pub description: String,
    pub buckets: usize,
    pub assign: Assign<'a>,
    pub summarise: Option<usize>,
}

impl Exchange {
    pub fn size(&self, buckets: Range<usize>) -> Piece {
        Piece { rows: self.shuffle.rows(buckets.clone()), bytes: self.shuffle.bytes(buckets), memory: 0 }
    }

    pub fn total(&self) -> Piece {
        self.size(0..self.shuffle.buckets())
    }

    pub fn bucket_bytes(&self) -> impl Iterator<Item = usize> {
        (0..self.shuffle.buckets()).map(|bucket| self.shuffle.bytes(bucket..bucket + 1))
    }
}

/// The blocks of some buckets, counted as the task's shuffle read.
pub(super) fn fetch(context: &TaskContext, shuffle: &Shuffle, buckets: Range<usize>) -> Result<Vec<Block>> {
    let blocks = shuffle.blocks(buckets)?;
    context.count_shuffle_read(&blocks);
    Ok(blocks)
}

/// A shuffle, cut into the pieces that tasks read.
pub(super) struct ShufflePieces {
    pub shuffle: Arc<Shuffle>,
    /// Each piece's buckets, and whether its task goes on to the next.
    pieces: Vec<(Range<usize>, bool)>,
}

impl ShufflePieces {
    pub fn new(
        shuffle: Arc<Shuffle>,
        buckets: impl IntoIterator<Item = Range<usize>>,
        partitions: &[Range<usize>],
    ) -> Self {
        let mut pieces: Vec<_> = buckets.into_iter().map(|buckets| (buckets, false)).collect();
        partitions.iter().flat_map(|own| own.clone().rev().skip(1)).for_each(|piece| pieces[piece].1 = true);
        Self { shuffle, pieces }
    }

    /// The next piece's blocks cross the network while the task works on these.
    pub fn blocks(&self, piece: usize) -> Result<Vec<Block>> {
        let (buckets, goes_on) = self.pieces[piece].clone();
        let blocks = self.shuffle.blocks(buckets)?;
        if goes_on {
            self.shuffle.expect(self.pieces[piece + 1].0.clone());
        }
        Ok(blocks)
    }
}

/// Part `index` of `count` about equal parts.
pub(super) fn share_of(blocks: &[Block], index: usize, count: usize) -> &[Block] {
    let runs = even_runs(&blocks.iter().map(|block| block.bytes).collect::<Vec<_>>(), count);
    runs.get(index).map_or(&[], |run| &blocks[run.clone()])
}

impl Run<'_> {
    pub(super) fn exchange(&self, input: Relation, partitioning: Partitioning) -> Result<Exchange> {
        let Partitioning { description, buckets, assign, summarise } = partitioning;
        let (needed, available) = (buckets * BYTES_PER_PARTITION, self.pool.config().bytes);
        if needed > available {
            return Err(Error::OutOfMemory {
                what: format!("a shuffle into {buckets} partitions"),
                needed,
                available,
                enough: needed,
            });
        }
        let (node, layout, expected) =
            (self.node("Exchange", description, &[&input.node]), input.layout()?, input.total());
        let scratch = &self.engine.scratch;
        let own_bytes = expected.bytes / self.slots() * self.pool.config().slots;
        let own_tasks = input.partitions.len() * self.pool.config().slots / self.slots();
        // Memory saves nothing for output that would mostly be evicted again.
        let may_fit =
            own_bytes / 8 <= self.pool.config().bytes && self.settings.adaptive && !self.settings.force_spill;
        let residence = if may_fit { Residence::Memory } else { Residence::Disk };
        let compress = self.settings.compress_shuffle;
        let write = |context: &TaskContext, map| {
            let name = scratch.unique_name("shuffle");
            let store = |kind: &str| context.task.store(format!("{name}_{map}_0.{kind}"), residence);
            let mut writer = ShuffleWriter::new(
                &layout,
                buckets,
                store("data"),
                store("index"),
                context.task.reservation("the shuffle writer"),
            )
            .with_compression(compress);
            let (mut summary, mut position, mut writing) =
                (KeySummary::default(), map, std::time::Duration::ZERO);
            input.run(context, map, &mut |batch| {
                let started = Instant::now();
                if let Some(column) = summarise {
                    summary = summary.and(KeySummary::of(&batch.columns[column])?);
                }
                writer.write(
                    &batch,
                    &if buckets == 1 { vec![0; batch.rows] } else { assign(&batch, position)? },
                )?;
                position += batch.rows;
                writing += started.elapsed();
                Ok(())
            })?;
            let started = Instant::now();
            let (output, sizes) = writer.finish()?;
            let (rows, (in_memory, on_disk)) = (position - map, output.data().footprint());
            scratch.expect((in_memory + on_disk).saturating_mul(own_tasks));
            context.count_rows(&node, rows);
            let mut metrics = context.metrics();
            (metrics.shuffle_write_bytes, metrics.shuffle_write_records) =
                ((in_memory + on_disk) as u64, rows as u64);
            metrics.shuffle_write_time_ns = (writing + started.elapsed()).as_nanos() as u64;
            if rows > 0 {
                context.keep(output);
            }
            Ok((summary, sizes))
        };
        let assumed = if self.mode == Mode::Estimate { expected } else { Piece::default() };
        let (mut summary, mut sizes) =
            (KeySummary::default(), BucketSizes::even(buckets, assumed.bytes, assumed.rows));
        let outputs = self.stage_into(input.stage(&node), write, |_, (own_summary, own_sizes)| {
            summary = summary.and(own_summary);
            sizes.add(&own_sizes);
        })?;
        Ok(Exchange {
            node,
            columns: input.columns,
            shuffle: Arc::new(Shuffle::new(&layout, sizes, outputs)),
            summary,
        })
    }

    /// Shuffles by the hash of `keys`, for an operator of the engine's own.
    pub(super) fn hash_exchange(
        &self,
        input: Relation,
        keys: &[usize],
        names: &str,
        buckets: usize,
        summarise: Option<usize>,
    ) -> Result<Exchange> {
        let (description, buckets) = match keys {
            [] => ("SinglePartition, ENSURE_REQUIREMENTS".to_owned(), 1),
            _ => (format!("hashpartitioning({names}, {buckets}), ENSURE_REQUIREMENTS"), buckets),
        };
        let assign: Assign =
            &|batch, _| murmur3::partitions(&batch.select(keys).columns, murmur3::SPARK_SEED, buckets);
        self.exchange(input, Partitioning { description, buckets, assign, summarise })
    }

    /// Whether rows with equal `keys` are together already, in pieces that fit in a task's memory.
    pub(super) fn skips_shuffle(&self, input: &Relation, keys: &[usize]) -> bool {
        let most = if self.settings.adaptive { self.pool.task_share() / 8 } else { usize::MAX };
        let skips = input.holds_groups(keys, most);
        if skips {
            self.skipped_shuffle(&input.node);
        }
        skips
    }

    pub(super) fn skipped_shuffle(&self, input: &Node) {
        let reason = "its rows are partitioned as the next operator needs, so they are not shuffled again";
        self.applied(input, FixKind::LessData, reason.to_owned());
    }

    /// How many buckets to cut `bytes` into, so that each holds about `target`.
    pub(super) fn bucket_count(&self, bytes: usize, target: usize) -> usize {
        let share = self.pool.task_share();
        let to_fit = bytes.div_ceil(share / 8 + 1);
        bytes.div_ceil(target).min(USUAL_MAX_BUCKETS).max(to_fit).clamp(1, self.max_buckets())
    }

    pub(super) fn max_buckets(&self) -> usize {
        ShuffleWriter::max_buckets(self.pool.task_share()).max(64)
    }

    /// The buckets for a hash exchange of about `bytes`: a power of two, or without adaptivity, Spark's count.
    pub(super) fn hash_buckets(&self, bytes: usize, least: usize) -> usize {
        match self.settings.sizes_partitions() {
            true => self.bucket_count(bytes, HASH_BUCKET_BYTES).max(least).next_power_of_two(),
            false => self.settings.shuffle_partitions,
        }
    }

    /// Joins neighbouring buckets into pieces of about `target` bytes, if the engine may.
    pub(super) fn pieces_of(&self, sizes: impl Iterator<Item = usize>, target: usize) -> Vec<Range<usize>> {
        if self.settings.sizes_partitions() { runs_up_to(sizes, target) } else { each_alone(sizes.count()) }
    }

    /// Deals the pieces of a shuffle out to tasks, and returns the node that says so.
    pub(super) fn reduce_tasks(
        &self,
        exchange: &Arc<Node>,
        buckets: usize,
        pieces: &[Piece],
    ) -> (Arc<Node>, Vec<Range<usize>>) {
        if !self.settings.sizes_partitions() || buckets == 1 && pieces.len() == 1 {
            return (exchange.clone(), each_alone(pieces.len()));
        }
        let sizes: Vec<usize> = pieces.iter().map(|piece| piece.bytes).collect();
        let (bytes, largest) = (sizes.iter().sum(), sizes.iter().copied().max().unwrap_or(0));
        let tasks = even_runs(&sizes, self.task_count(bytes, self.settings.advisory_bytes));
        let node = self.node("AQEShuffleRead", "coalesced", &[exchange]);
        let reason = format!(
            "{} in {buckets} buckets goes to {} tasks, at most {} at a time",
            Bytes(bytes),
            tasks.len(),
            Bytes(largest)
        );
        self.applied(&node, FixKind::Partitions, reason);
        (node, tasks)
    }

    /// The shuffle's rows, a piece for each of `groups`, as the output of `node`.
    pub(super) fn read_exchange(
        &self,
        exchange: Exchange,
        node: Arc<Node>,
        groups: Vec<Range<usize>>,
        partitions: Vec<Range<usize>>,
    ) -> Relation {
        let pieces = groups.iter().map(|group| exchange.size(group.clone())).collect();
        let input = ShufflePieces::new(exchange.shuffle, groups, &partitions);
        // The map stage has counted these rows already.
        Relation::uncounted(node, exchange.columns, pieces, partitions, move |context, piece, emit| {
            let blocks = input.blocks(piece)?;
            context.count_shuffle_read(&blocks);
            read_blocks(input.shuffle.layout(), &blocks, &mut |batch| {
                context.task.check().and_then(|()| emit(batch))
            })
        })
    }
}
