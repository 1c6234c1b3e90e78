//! Probes a join table with batches of the other side.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray};
use arrow::datatypes::DataType;
use spillgate_spill::{BATCH_BYTES, BATCH_ROWS, Batch, Emit, Result, Task, row_sizes};

use super::{Alone, Join, JoinTable, LEFT};
use crate::key_table::ABSENT;

const MAX_OUTPUT_BYTES: usize = 4 * BATCH_BYTES;

pub struct Probe<'a> {
    join: &'a Join,
    table: &'a JoinTable,
    build: usize,
    task: &'a Task,
    /// Empty unless rows of the build side appear alone.
    build_matched: Vec<bool>,
}

#[derive(Default)]
struct Pairs {
    probe: Vec<u32>,
    build: Vec<u32>,
}

impl Pairs {
    /// Keeps the pairs that `keep` accepts, without a branch on its answer.
    fn retain(&mut self, keep: impl Fn(usize, u32) -> bool) {
        let mut kept = 0;
        for pair in 0..self.probe.len() {
            let (probe, build) = (self.probe[pair], self.build[pair]);
            (self.probe[kept], self.build[kept]) = (probe, build);
            kept += usize::from(keep(pair, build));
        }
        self.probe.truncate(kept);
        self.build.truncate(kept);
    }
}

impl<'a> Probe<'a> {
    pub fn new(join: &'a Join, table: &'a JoinTable, build: usize, task: &'a Task) -> Self {
        let tracked = if join.sides[build].alone == Alone::Never { 0 } else { table.rows.len() };
        Self { join, table, build, task, build_matched: vec![false; tracked] }
    }

    /// Joins a batch with a table that holds all of the build side.
    pub fn join_batch(&mut self, batch: &Batch, emit: Emit) -> Result<()> {
        let matched = self.match_batch(batch, emit)?;
        self.emit_probe_rows(batch, &matched, emit)
    }

    /// Emits the matching pairs, and returns which probe rows matched.
    pub(super) fn match_batch(&mut self, batch: &Batch, emit: Emit) -> Result<Vec<bool>> {
        let (join, table) = (self.join, self.table);
        let first = table.first_matches(batch.select(&join.sides[1 - self.build].keys), join.nulls_equal)?;
        if !join.pairs && join.condition.is_none() {
            if !self.build_matched.is_empty() {
                first.iter().for_each(|&row| self.mark_chain(row));
            }
            return Ok(first.iter().map(|&row| row != ABSENT).collect());
        }
        let mut matched = vec![false; batch.rows];
        if table.has_unique_keys() && table.longest_row * batch.rows <= MAX_OUTPUT_BYTES {
            let mut pairs = Pairs { probe: (0..batch.rows as u32).collect(), build: first };
            pairs.retain(|_, row| row != ABSENT);
            self.take_pairs(batch, &mut pairs, &mut matched, emit)?;
            return Ok(matched);
        }
        let sizes = row_sizes(batch);
        let fixed_size = if sizes.is_none() { batch.bytes() / batch.rows.max(1) } else { 0 };
        let measured = table.longest_row * BATCH_ROWS > MAX_OUTPUT_BYTES;
        // Where only the probe row's first match counts, the rest of its chain can be skipped.
        let first_is_enough = !join.pairs && self.build_matched.is_empty();
        let (mut pairs, mut bytes) = (Pairs::default(), 0);
        for (probe, mut build) in first.into_iter().enumerate() {
            let probe_size = sizes.as_ref().map_or(fixed_size, |sizes| sizes[probe]);
            while build != ABSENT && !(first_is_enough && matched[probe]) {
                pairs.probe.push(probe as u32);
                pairs.build.push(build);
                bytes += probe_size + if measured { table.rows.row(build as usize).len() } else { 0 };
                if pairs.probe.len() == BATCH_ROWS || bytes >= MAX_OUTPUT_BYTES {
                    self.task.check()?;
                    self.take_pairs(batch, &mut pairs, &mut matched, emit)?;
                    bytes = 0;
                }
                build = table.next_match(build);
            }
        }
        self.take_pairs(batch, &mut pairs, &mut matched, emit)?;
        Ok(matched)
    }

    fn mark_chain(&mut self, mut row: u32) {
        while row != ABSENT && !std::mem::replace(&mut self.build_matched[row as usize], true) {
            row = self.table.next_match(row);
        }
    }

    /// Tests, records and emits pairs with equal keys, and empties `pairs`.
    fn take_pairs(
        &mut self,
        batch: &Batch,
        pairs: &mut Pairs,
        matched: &mut [bool],
        emit: Emit,
    ) -> Result<()> {
        let (build, probe) = (&self.join.sides[self.build], &self.join.sides[1 - self.build]);
        if let Some(condition) = self.join.condition.as_ref().filter(|_| !pairs.probe.is_empty()) {
            let passes = condition(&self.columns(batch, pairs, &probe.tested, &build.tested)?)?;
            pairs.retain(|pair, _| passes.values().value(pair) & passes.is_valid(pair));
        }
        if probe.alone != Alone::Never {
            pairs.probe.iter().for_each(|&row| matched[row as usize] = true);
        }
        if build.alone != Alone::Never {
            pairs.build.iter().for_each(|&row| self.build_matched[row as usize] = true);
        }
        if self.join.pairs && !pairs.probe.is_empty() {
            emit(self.columns(batch, pairs, &probe.output, &build.output)?)?;
        }
        pairs.probe.clear();
        pairs.build.clear();
        Ok(())
    }

    fn columns(&self, batch: &Batch, pairs: &Pairs, probe: &[usize], build: &[usize]) -> Result<Batch> {
        let probed = batch.select(probe).take(&pairs.probe)?;
        if build.is_empty() {
            return Ok(probed);
        }
        let built = self.table.rows.unpack_rows(&pairs.build, build)?;
        Ok(if self.build == LEFT { built.beside(probed) } else { probed.beside(built) })
    }

    pub(super) fn emit_probe_rows(&self, batch: &Batch, matched: &[bool], emit: Emit) -> Result<()> {
        let side = 1 - self.build;
        match self.join.sides[side].alone {
            Alone::Never => Ok(()),
            _ => self.emit_alone(side, batch.select(&self.join.sides[side].output), matched, emit),
        }
    }

    /// Emits the build rows that appear alone. Call it after the last probe row.
    pub(super) fn emit_build_rows(&self, emit: Emit) -> Result<()> {
        let side = &self.join.sides[self.build];
        let is_wanted =
            |matched: bool| side.alone == Alone::Marked || matched == (side.alone == Alone::Matched);
        for (chunk, matched) in self.build_matched.chunks(BATCH_ROWS).enumerate() {
            let rows = (chunk * BATCH_ROWS..).zip(matched).filter(|(_, matched)| is_wanted(**matched));
            let (rows, matched): (Vec<u32>, Vec<bool>) =
                rows.map(|(row, &matched)| (row as u32, matched)).unzip();
            let mut done = 0;
            while done < rows.len() {
                let batch = self.table.rows.unpack_next(&rows[done..], &side.output)?;
                done += batch.rows;
                let matched = &matched[done - batch.rows..done];
                self.emit_alone(self.build, batch, matched, emit)?;
            }
        }
        Ok(())
    }

    fn emit_alone(&self, side: usize, mut rows: Batch, matched: &[bool], emit: Emit) -> Result<()> {
        let flags = |wanted: bool| {
            BooleanArray::new(
                arrow::buffer::BooleanBuffer::collect_bool(matched.len(), |row| matched[row] == wanted),
                None,
            )
        };
        match self.join.sides[side].alone {
            Alone::Marked => rows.columns.push(Arc::new(flags(true))),
            alone => rows = rows.filter(&flags(alone == Alone::Matched))?,
        }
        if rows.rows == 0 {
            return Ok(());
        }
        let other = &self.join.sides[1 - side];
        let types: Vec<DataType> =
            other.output.iter().map(|&column| other.layout.types()[column].clone()).collect();
        let nulls = Batch::nulls(&types, rows.rows);
        emit(if side == LEFT { rows.beside(nulls) } else { nulls.beside(rows) })
    }
}
