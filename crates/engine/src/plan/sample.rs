//! Samples a relation's sort keys, to cut it into ranges, and measures its size on the way.

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use serde::{Deserialize, Serialize};
use spillgate_spill::sort::{RangeBounds, SortKey, key_columns};
use spillgate_spill::{BATCH_ROWS, Batch, Error, KIB, MIB, Result};

use super::Relation;
use super::relation::{Piece, physical_types};
use crate::run::{Mode, Run, Stage, TaskContext};

const MIN_PIECES: usize = 6;
/// For ranges that the user sees, this many pieces are read in full.
const THOROUGH_PIECES: usize = 256;
const COSTLY_PIECE_BYTES: usize = 64 * MIB;
const SAMPLE_ROWS: usize = 1 << 16;
const SAMPLE_BYTES: usize = 8 * MIB;

pub(super) struct Sample {
    keys: Vec<ArrayRef>,
    /// The relation's size, scaled up from the pieces that were read.
    pub size: Piece,
}

impl Sample {
    pub fn bounds(&self, keys: &[SortKey], ranges: usize, finer: usize) -> Result<RangeBounds> {
        RangeBounds::new(
            &self.keys,
            &keys.iter().map(|key| key.options).collect::<Vec<SortOptions>>(),
            ranges,
            finer,
        )
    }
}

/// The keys of every `step`th row. The step doubles whenever they outgrow their room.
#[derive(Serialize, Deserialize)]
struct Thinned {
    batches: Vec<Batch>,
    step: usize,
    rows: usize,
    bytes: usize,
    /// The part of its piece that these rows are.
    fraction: f64,
}

impl Thinned {
    fn add(&mut self, keys: Batch, max_rows: usize, max_bytes: usize) -> Result<()> {
        let first = self.rows.next_multiple_of(self.step) - self.rows;
        self.rows += keys.rows;
        if first >= keys.rows {
            return Ok(());
        }
        self.batches
            .push(keys.take(&(first as u32..keys.rows as u32).step_by(self.step).collect::<Vec<_>>())?);
        let is_full = |batches: &[Batch], kept: usize| {
            kept > max_rows || kept > 1 && batches.iter().map(Batch::bytes).sum::<usize>() > max_bytes
        };
        while is_full(&self.batches, self.rows.div_ceil(self.step)) {
            self.thin()?;
        }
        Ok(())
    }

    fn thin(&mut self) -> Result<()> {
        let types: Vec<_> = self.batches[0].columns.iter().map(|key| key.data_type().clone()).collect();
        let all = Batch::concat(&types, &self.batches)?;
        self.batches = vec![all.take(&(0..all.rows as u32).step_by(2).collect::<Vec<_>>())?];
        self.step *= 2;
        Ok(())
    }
}

impl Run<'_> {
    /// Unless `thorough`, it reads only enough that no range can be far too large for a task.
    pub(super) fn sample(&self, input: &Relation, keys: &[SortKey], thorough: bool) -> Result<Sample> {
        let (total, count) = (input.total(), input.pieces.len());
        // In sorted input, all the rows between two sampled places fall in one range.
        let for_sorted_input = total.bytes / (self.pool.task_share() / 2 + 1);
        let wanted = match (thorough, input.traits.streams) {
            (true, _) => THOROUGH_PIECES,
            // Reading a piece's first rows costs as much as its pages hold.
            (false, true) if total.memory >= COSTLY_PIECE_BYTES => (total.bytes / total.memory / 4).max(2),
            (false, true) => for_sorted_input.max(MIN_PIECES),
            (false, false) => (count / 16).clamp(2, 16),
        };
        let with_rows: Vec<usize> =
            (0..count).filter(|&piece| input.pieces[piece].rows > 0 || input.traits.may_grow).collect();
        let wanted = wanted.min(with_rows.len());
        let chosen: Vec<usize> =
            (0..wanted).map(|index| with_rows[(2 * index + 1) * with_rows.len() / (2 * wanted)]).collect();
        let (layout, stop_early) = (input.layout()?, input.traits.streams && !thorough);
        let (max_rows, max_bytes) =
            ((SAMPLE_ROWS / wanted.max(1)).max(64), (SAMPLE_BYTES / wanted.max(1)).max(4 * KIB));
        let read = |context: &TaskContext, piece: usize| {
            let mut thinned = Thinned { batches: Vec::new(), step: 1, rows: 0, bytes: 0, fraction: 1.0 };
            let before = context.metrics().input_records;
            let mut stopped = false;
            let outcome = input.read(context, piece..piece + 1, &mut |batch| {
                thinned.bytes +=
                    layout.width().map_or_else(|| batch.bytes() + 4 * batch.rows, |width| width * batch.rows);
                thinned.add(Batch::new(key_columns(&batch, keys)?, batch.rows), max_rows, max_bytes)?;
                stopped = stop_early && (thinned.rows >= BATCH_ROWS || thinned.bytes >= 4 * MIB);
                if stopped { Err(Error::Satisfied) } else { Ok(()) }
            });
            if stopped {
                let consumed =
                    Some((context.metrics().input_records - before) as usize).filter(|&rows| rows > 0);
                thinned.fraction = (consumed.unwrap_or(thinned.rows) as f64
                    / input.pieces[piece].rows.max(1) as f64)
                    .min(1.0);
                return Ok(thinned);
            }
            outcome.map(|()| thinned)
        };
        let (top, tasks) = (self.node("Sample", "", &[&input.node]), self.slots().min(wanted));
        let stage = Stage { top: &top, tasks: vec![(0, total.memory); tasks], cache: None };
        let found = self.stage(stage, |context, task| {
            spillgate_sql::task::begin(task);
            chosen
                .iter()
                .skip(task)
                .step_by(tasks)
                .map(|&piece| read(context, piece))
                .collect::<Result<Vec<_>>>()
        })?;
        self.forget(&top);
        let mut found: Vec<Thinned> =
            found.into_iter().flatten().filter(|thinned| thinned.rows > 0).collect();

        // Each key kept should stand for about as many rows as any other.
        let weight = |thinned: &Thinned| thinned.step as f64 / thinned.fraction;
        let heaviest = found.iter().map(weight).fold(0.0, f64::max);
        for thinned in &mut found {
            while weight(thinned) * 1.5 < heaviest && thinned.rows > thinned.step {
                thinned.thin()?;
            }
        }
        let scale = total.rows.max(1) as f64
            / chosen.iter().map(|&piece| input.pieces[piece].rows).sum::<usize>().max(1) as f64;
        let scaled = |size: fn(&Thinned) -> usize| {
            (found.iter().map(|own| size(own) as f64 / own.fraction).sum::<f64>() * scale) as usize
        };
        let size = if self.mode == Mode::Estimate {
            total
        } else {
            Piece { rows: scaled(|own| own.rows), bytes: scaled(|own| own.bytes), memory: 0 }
        };
        let types: Vec<_> = key_columns(&Batch::nulls(&physical_types(&input.columns), 0), keys)?
            .iter()
            .map(|key| key.data_type().clone())
            .collect();
        let keys = Batch::concat(
            &types,
            &found.into_iter().flat_map(|thinned| thinned.batches).collect::<Vec<_>>(),
        )?
        .columns;
        Ok(Sample { keys, size })
    }
}
