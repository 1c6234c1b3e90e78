//! Hash aggregation, in two steps.
//!
//! The partial step runs before the shuffle and never spills: it passes its groups on whenever its table
//! outgrows the cache, and gives up for a while if that reduced little. The final step holds one bucket's
//! groups. If they do not fit, it spills their states into smaller hash partitions and merges each in turn.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use spillgate_spill::rows::RowLayout;
use spillgate_spill::sort::normalise;
use spillgate_spill::{BATCH_ROWS, Batch, Emit, Error, MIB, Reservation, Result, read_blocks};

use crate::key_table::KeyTable;
use crate::split::{MAX_DEPTH, Split};

const PARTIAL_GROUPS: usize = 1 << 17;
const PARTIAL_BYTES: usize = 24 * MIB;
/// The partial step gives up if it saw fewer than this many rows for every ten groups,
const WORTHWHILE_ROWS_PER_TEN_GROUPS: usize = 14;
/// and tries again after this many times as many rows.
const BYPASS_FACTOR: usize = 32;
const SPILL_PARTS: usize = 16;

/// One aggregate function's state for every group.
pub trait Accumulator {
    fn update(&mut self, inputs: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()>;
    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()>;
    /// The state that each row would have as a group of its own.
    fn row_states(&self, inputs: &[ArrayRef]) -> Result<Vec<ArrayRef>>;
    fn into_states(self: Box<Self>, group_count: usize) -> Result<Vec<ArrayRef>>;
    /// With no keys and no rows there is one group, which nothing was added to.
    fn into_results(self: Box<Self>, group_count: usize) -> Result<ArrayRef>;
    /// What it holds, and will need on top of that to finish.
    fn memory(&self) -> usize;
}

pub struct Function {
    pub make: Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>,
    /// Its columns in a batch of rows.
    pub inputs: Vec<usize>,
    pub state_types: Vec<DataType>,
}

/// In batches of both rows and states, the keys are the first columns.
pub struct Aggregation {
    pub key_types: Vec<DataType>,
    pub functions: Vec<Function>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Rows,
    States,
}

/// Calls its argument with each batch of the input.
pub type Feed<'a> = &'a mut dyn FnMut(Emit) -> Result<()>;

struct Groups<'a> {
    aggregation: &'a Aggregation,
    table: KeyTable,
    accumulators: Vec<Box<dyn Accumulator>>,
    rows_seen: usize,
}

fn is_worthwhile(rows: usize, groups: usize) -> bool {
    rows * 10 >= groups * WORTHWHILE_ROWS_PER_TEN_GROUPS
}

impl Aggregation {
    pub fn state_types(&self) -> Vec<DataType> {
        self.key_types
            .iter()
            .chain(self.functions.iter().flat_map(|function| &function.state_types))
            .cloned()
            .collect()
    }

    fn groups(&self) -> Result<Groups<'_>> {
        let accumulators = self.functions.iter().map(|function| (function.make)()).collect::<Result<_>>()?;
        Ok(Groups { aggregation: self, table: KeyTable::new(&self.key_types)?, accumulators, rows_seen: 0 })
    }

    fn keys(&self, batch: &Batch) -> Result<Batch> {
        Ok(Batch::new(
            batch.columns[..self.key_types.len()].iter().map(normalise).collect::<Result<_>>()?,
            batch.rows,
        ))
    }

    /// Whether the first rows of `feed` show that a partial step would give up.
    pub fn barely_reduces(&self, feed: Feed) -> Result<bool> {
        let (mut table, mut rows) = (KeyTable::new(&self.key_types)?, 0);
        let outcome = feed(&mut |batch| {
            table.intern(&self.keys(&batch)?)?;
            rows += batch.rows;
            if rows < PARTIAL_GROUPS && table.memory() < PARTIAL_BYTES / 4 {
                Ok(())
            } else {
                Err(Error::Satisfied)
            }
        });
        match outcome {
            Ok(()) | Err(Error::Satisfied) => {
                Ok(rows >= PARTIAL_GROUPS / 2 && !is_worthwhile(rows, table.len()))
            }
            Err(error) => Err(error),
        }
    }

    /// Turns rows into states.
    pub fn partial(&self, feed: Feed, memory: &mut Reservation, emit: Emit) -> Result<()> {
        let mut groups = self.groups()?;
        let mut rows_to_bypass = 0usize;
        feed(&mut |batch| {
            if rows_to_bypass > 0 {
                rows_to_bypass = rows_to_bypass.saturating_sub(batch.rows);
                let mut states = self.keys(&batch)?;
                for (function, accumulator) in self.functions.iter().zip(&groups.accumulators) {
                    states.columns.extend(accumulator.row_states(&batch.select(&function.inputs).columns)?);
                }
                return emit(states);
            }
            groups.add(&batch, Input::Rows)?;
            if groups.len() >= PARTIAL_GROUPS
                || groups.memory_to_go_on() >= PARTIAL_BYTES
                || !memory.fits(groups.memory_to_go_on())?
            {
                if !self.key_types.is_empty() && !is_worthwhile(groups.rows_seen, groups.len()) {
                    rows_to_bypass = groups.rows_seen * BYPASS_FACTOR;
                }
                std::mem::replace(&mut groups, self.groups()?).emit_states(emit)?;
                memory.free();
            }
            Ok(())
        })?;
        groups.emit_states(emit)?;
        memory.free();
        Ok(())
    }

    /// Turns all the rows or states of some groups into their results. `expected` is a guess at the groups.
    pub fn complete(
        &self,
        feed: Feed,
        input: Input,
        expected: usize,
        memory: &mut Reservation,
        emit: Emit,
    ) -> Result<()> {
        self.complete_at(0, feed, input, expected, memory, emit)
    }

    fn complete_at(
        &self,
        depth: usize,
        feed: Feed,
        input: Input,
        expected: usize,
        memory: &mut Reservation,
        emit: Emit,
    ) -> Result<()> {
        let task = memory.task();
        let (layout, keys): (Arc<RowLayout>, Vec<usize>) =
            (RowLayout::new(&self.state_types())?, (0..self.key_types.len()).collect());
        let mut groups = self.groups()?;
        groups.table.reserve(expected.min(PARTIAL_GROUPS / 2));
        let mut spilled: Option<Split> = None;
        let mut freed = 0;
        feed(&mut |batch| {
            task.check()?;
            groups.add(&batch, input)?;
            let forced = task.forces_spill() && depth == 0 && !keys.is_empty();
            if !forced && memory.try_resize(groups.memory_to_go_on())? {
                return Ok(());
            }
            if !forced && (groups.len() == 1 || depth == MAX_DEPTH) {
                return memory.require(groups.memory(), "the state of one group");
            }
            let split = spilled.get_or_insert_with(|| Split::new(memory, &layout, &keys, SPILL_PARTS, depth));
            freed += groups.memory();
            std::mem::replace(&mut groups, self.groups()?).emit_states(&mut |states| split.write(&states))?;
            memory.free();
            Ok(())
        })?;
        let Some(mut split) = spilled else {
            groups.emit_results(emit)?;
            memory.free();
            return Ok(());
        };
        freed += groups.memory();
        groups.emit_states(&mut |states| split.write(&states))?;
        memory.free();
        let parts = split.finish()?;
        memory.record_spill(freed, parts.bytes(0..SPILL_PARTS));
        for part in (0..SPILL_PARTS).map(|part| part..part + 1).filter(|part| parts.rows(part.clone()) > 0) {
            let blocks = parts.blocks(part.clone())?;
            let feed: Feed = &mut |emit| read_blocks(&layout, &blocks, emit);
            self.complete_at(depth + 1, feed, Input::States, parts.rows(part), memory, emit)?;
        }
        Ok(())
    }
}

impl Groups<'_> {
    /// With no keys there is always one group.
    fn len(&self) -> usize {
        if self.aggregation.key_types.is_empty() { 1 } else { self.table.len() }
    }

    fn memory(&self) -> usize {
        self.table.memory() + self.accumulators.iter().map(|accumulator| accumulator.memory()).sum::<usize>()
    }

    /// A table that may not grow is spilled before it does.
    fn memory_to_go_on(&self) -> usize {
        self.memory() + self.table.growth()
    }

    fn add(&mut self, batch: &Batch, input: Input) -> Result<()> {
        let Aggregation { key_types, functions } = self.aggregation;
        let groups = if key_types.is_empty() {
            vec![0; batch.rows]
        } else {
            self.table.intern(&self.aggregation.keys(batch)?)?
        };
        let count = self.len();
        let mut states = &batch.columns[key_types.len()..];
        for (function, accumulator) in functions.iter().zip(&mut self.accumulators) {
            match input {
                Input::Rows => accumulator.update(&batch.select(&function.inputs).columns, &groups, count)?,
                Input::States => {
                    let own =
                        states.split_off(..function.state_types.len()).expect("a state for each function");
                    accumulator.merge(own, &groups, count)?;
                }
            }
        }
        self.rows_seen += batch.rows;
        Ok(())
    }

    fn emit_states(mut self, emit: Emit) -> Result<()> {
        let (count, mut states) = (self.len(), Vec::new());
        if self.rows_seen == 0 {
            return Ok(());
        }
        for accumulator in self.accumulators.drain(..) {
            states.extend(accumulator.into_states(count)?);
        }
        self.emit_with_keys(states, emit)
    }

    fn emit_results(mut self, emit: Emit) -> Result<()> {
        let count = self.len();
        if count == 0 {
            return Ok(());
        }

        let results = self
            .accumulators
            .drain(..)
            .map(|accumulator| accumulator.into_results(count))
            .collect::<Result<_>>()?;
        self.emit_with_keys(results, emit)
    }

    fn emit_with_keys(&self, values: Vec<ArrayRef>, emit: Emit) -> Result<()> {
        let values = Batch::new(values, self.len());
        if self.aggregation.key_types.is_empty() {
            return emit(values);
        }
        let step = (self.len() * 4 * MIB / self.table.memory()).clamp(1, BATCH_ROWS);
        let mut ranges = (0..self.len()).step_by(step).map(|start| start..self.len().min(start + step));
        ranges
            .try_for_each(|ids| self.table.keys(ids.clone())?.beside(values.slice(ids)).emit_in_slices(emit))
    }
}
