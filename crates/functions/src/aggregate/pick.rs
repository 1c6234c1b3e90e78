//! Aggregates that pick one row of each group: `first`, `last`, `min_by` and `max_by`, of any type.
//!
//! The inputs are a value and a key, and so is the state. A row whose key is null is never picked.

use arrow::compute::{interleave, nullif, take};
use datafusion_expr::{Accumulator, AggregateUDF, EmitTo, GroupsAccumulator};

use super::{DfResult, Kind, define};
use crate::scalar::prelude::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rule {
    First,
    Last,
    Least,
    Greatest,
}

pub fn function(rule: Rule, value: DataType, key: DataType) -> Arc<AggregateUDF> {
    let name = ["first", "last", "min_by", "max_by"][rule as usize];
    define(name, Kind::Pick(rule), value.clone(), vec![value, key])
}

/// The place of a group with no row: the first chunk is one row of nulls.
const NOWHERE: (usize, usize) = (0, 0);
/// Chunks are rewritten when this many rows more than there are groups have been replaced.
const SLACK_ROWS: usize = 16;

#[derive(Debug)]
pub struct Picks {
    rule: Rule,
    /// Values and keys of rows that were picked, some of them since replaced.
    chunks: Vec<[ArrayRef; 2]>,
    chunk_rows: usize,
    chunk_bytes: usize,
    /// The chunk and row of each group's pick.
    places: Vec<(usize, usize)>,
    /// Each pick's key in comparable form, if the rule compares.
    keys: Vec<Vec<u8>>,
    key_bytes: usize,
}

impl Picks {
    pub fn new(rule: Rule, types: &[DataType]) -> Result<Self> {
        let chunks = vec![[new_null_array(&types[0], 1), new_null_array(&types[1], 1)]];
        Ok(Self {
            rule,
            chunks,
            chunk_rows: 0,
            chunk_bytes: 0,
            places: Vec::new(),
            keys: Vec::new(),
            key_bytes: 0,
        })
    }

    fn gather(&self, places: &[(usize, usize)]) -> Result<[ArrayRef; 2]> {
        let column = |index: usize| {
            interleave(&self.chunks.iter().map(|chunk| chunk[index].as_ref()).collect::<Vec<_>>(), places)
        };
        Ok([column(0)?, column(1)?])
    }

    fn push(&mut self, chunk: [ArrayRef; 2]) {
        self.chunk_rows += chunk[0].len();
        self.chunk_bytes += chunk.iter().map(|array| array.get_array_memory_size()).sum::<usize>();
        self.chunks.push(chunk);
    }

    fn compact(&mut self) -> Result<()> {
        let current = self.gather(&self.places)?;
        self.chunks.truncate(1);
        (self.chunk_rows, self.chunk_bytes) = (0, 0);
        self.push(current);
        self.places
            .iter_mut()
            .enumerate()
            .filter(|(_, place)| **place != NOWHERE)
            .for_each(|(group, place)| *place = (1, group));
        Ok(())
    }

    fn add(&mut self, inputs: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        let compares = matches!(self.rule, Rule::Least | Rule::Greatest);
        self.places.resize(count, NOWHERE);
        self.keys.resize(if compares { count } else { 0 }, Vec::new());
        let (keys, is_null) =
            (compares.then(|| lists::keys(&inputs[1])).transpose()?, lists::null_test(&inputs[1]));
        let (chunk, mut rows) = (self.chunks.len(), Vec::new());
        for (row, &group) in groups.iter().enumerate().filter(|(row, _)| !is_null(*row)) {
            let (place, key) = (&mut self.places[group], keys.as_ref().map(|keys| keys.row(row).data()));
            let wins = match (self.rule, key) {
                _ if *place == NOWHERE => true,
                (Rule::Least, Some(key)) => key <= self.keys[group].as_slice(),
                (_, Some(key)) => key >= self.keys[group].as_slice(),
                (rule, None) => rule == Rule::Last,
            };
            if !wins {
                continue;
            }
            if let Some(key) = key {
                self.key_bytes += key.len().saturating_sub(self.keys[group].capacity());
                key.clone_into(&mut self.keys[group]);
            }
            if place.0 == chunk {
                rows[place.1] = row as u32;
            } else {
                *place = (chunk, rows.len());
                rows.push(row as u32);
            }
        }
        if !rows.is_empty() {
            let rows = UInt32Array::from(rows);
            self.push([take(&inputs[0], &rows, None)?, take(&inputs[1], &rows, None)?]);
        }
        if self.chunk_rows > 2 * count + SLACK_ROWS { self.compact() } else { Ok(()) }
    }
}

impl GroupsAccumulator for Picks {
    fn update_batch(
        &mut self,
        inputs: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> DfResult<()> {
        let states = self.convert_to_state(inputs, filter)?;
        Ok(self.add(&states, groups, count)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DfResult<()> {
        Ok(self.add(states, groups, count)?)
    }

    fn evaluate(&mut self, emit: EmitTo) -> DfResult<ArrayRef> {
        Ok(GroupsAccumulator::state(self, emit)?.swap_remove(0))
    }

    fn state(&mut self, emit: EmitTo) -> DfResult<Vec<ArrayRef>> {
        let places = emit.take_needed(&mut self.places);
        self.keys.drain(..places.len().min(self.keys.len()));
        Ok(self.gather(&places)?.into())
    }

    fn convert_to_state(
        &self,
        inputs: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> DfResult<Vec<ArrayRef>> {
        let Some(filter) = filter.filter(|_| *inputs[1].data_type() != Null) else {
            return Ok(inputs.to_vec());
        };
        let dropped: BooleanArray = filter.iter().map(|kept| Some(kept != Some(true))).collect();
        Ok(vec![inputs[0].clone(), nullif(&inputs[1], &dropped)?])
    }

    fn size(&self) -> usize {
        let per_group = self.places.capacity() * size_of::<(usize, usize)>()
            + self.keys.capacity() * size_of::<Vec<u8>>();
        per_group + self.chunk_bytes + self.key_bytes
    }
}

impl Accumulator for Picks {
    fn update_batch(&mut self, inputs: &[ArrayRef]) -> DfResult<()> {
        Ok(self.add(inputs, &vec![0; inputs[0].len()], 1)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        Accumulator::update_batch(self, states)
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        Ok(Accumulator::state(self)?.swap_remove(0))
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        let (chunk, row) = self.places.first().copied().unwrap_or(NOWHERE);
        self.chunks[chunk].iter().map(|array| ScalarValue::try_from_array(array, row)).collect()
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
