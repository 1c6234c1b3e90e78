//! Joins two sets of blocks of any size.
//!
//! 1. If the smaller side fits, it becomes the table.
//! 2. If not, both sides are spilled into smaller hash partitions, and each pair is joined in turn.
//! 3. What hashing cannot part, which is one huge key or a join with no keys, is joined in blocks: as much
//!    of the smaller side as fits against all of the other, and again with the rest.

use arrow::array::BooleanBufferBuilder;
use spillgate_spill::{Block, Emit, Reservation, Result, Shuffle, read_blocks};

use super::{Alone, Join, KeySummary, LEFT, Probe, RIGHT};
use crate::split::{MAX_DEPTH, Split};

const MAX_PARTS: usize = 128;

fn bytes_of(blocks: &[Block]) -> usize {
    blocks.iter().map(|block| block.bytes).sum()
}

impl Join {
    fn memory_for(&self, side: usize, blocks: &[Block]) -> usize {
        self.table_memory(
            side,
            bytes_of(blocks),
            blocks.iter().map(|block| block.rows).sum(),
            KeySummary::default(),
        )
    }

    /// Joins the left blocks with the right blocks, which hold all the rows of some keys.
    pub fn run(&self, inputs: [&[Block]; 2], memory: &mut Reservation, emit: Emit) -> Result<()> {
        self.run_at(0, inputs, memory, emit)
    }

    pub(super) fn run_at(
        &self,
        depth: usize,
        inputs: [&[Block]; 2],
        memory: &mut Reservation,
        emit: Emit,
    ) -> Result<()> {
        let needs = [LEFT, RIGHT].map(|side| self.memory_for(side, inputs[side]));
        let build = if needs[LEFT] < needs[RIGHT] { LEFT } else { RIGHT };
        if inputs[build].is_empty() && matches!(self.sides[1 - build].alone, Alone::Never | Alone::Matched) {
            return Ok(());
        }
        let forced = memory.task().forces_spill() && depth == 0;
        let can_split = depth < MAX_DEPTH && !self.sides[build].keys.is_empty();
        if !can_split || (!forced && memory.try_resize(needs[build])?) {
            return self.run_in_blocks(build, inputs, forced, memory, emit);
        }
        let parts = (4 * needs[build] / memory.limit()).clamp(4, MAX_PARTS).next_power_of_two();
        let mut split = |side: usize| -> Result<Shuffle> {
            let (task, layout) = (memory.task(), &self.sides[side].layout);
            let mut split = Split::new(memory, layout, &self.sides[side].keys, parts, depth);
            read_blocks(layout, inputs[side], &mut |batch| task.check().and_then(|()| split.write(&batch)))?;
            memory.record_spill(needs[side], bytes_of(inputs[side]));
            split.finish()
        };
        let (left, right) = (split(LEFT)?, split(RIGHT)?);
        for part in 0..parts {
            let blocks = [left.blocks(part..part + 1)?, right.blocks(part..part + 1)?];
            let shrank = bytes_of(&blocks[build]) < bytes_of(inputs[build]) / 4 * 3;
            self.run_at(
                if shrank { depth + 1 } else { MAX_DEPTH },
                [&blocks[LEFT], &blocks[RIGHT]],
                memory,
                emit,
            )?;
        }
        Ok(())
    }

    /// With `singly`, each table holds one block.
    fn run_in_blocks(
        &self,
        build: usize,
        inputs: [&[Block]; 2],
        singly: bool,
        memory: &mut Reservation,
        emit: Emit,
    ) -> Result<()> {
        let (task, probe_side) = (memory.task(), &self.sides[1 - build]);
        let mut rest = inputs[build];
        // Which probe rows matched in earlier passes.
        let mut matched_before = BooleanBufferBuilder::new(0);
        loop {
            let limit = if singly { 0 } else { memory.limit().max(memory.bytes()) };
            let mut count = rest.len();
            while count > 1 && self.memory_for(build, &rest[..count]) > limit {
                count = count * 3 / 4;
            }
            let (blocks, later) = rest.split_at(count);
            memory.require(
                self.memory_for(build, blocks) + matched_before.len() / 8,
                "a block of very large rows",
            )?;
            let table = self.table(build, blocks)?;
            let mut probe = Probe::new(self, &table, build, task);
            let carries = probe_side.alone != Alone::Never && count < inputs[build].len();
            let mut position = 0;
            read_blocks(&probe_side.layout, inputs[1 - build], &mut |batch| {
                task.check()?;
                let mut matched = probe.match_batch(&batch, emit)?;
                if carries {
                    matched_before.resize(matched_before.len().max(position + batch.rows));
                    for (row, matched) in (position..).zip(&mut matched) {
                        *matched |= matched_before.get_bit(row);
                        matched_before.set_bit(row, *matched);
                    }
                    position += batch.rows;
                }
                if later.is_empty() { probe.emit_probe_rows(&batch, &matched, emit) } else { Ok(()) }
            })?;
            probe.emit_build_rows(emit)?;
            if later.is_empty() {
                memory.free();
                return Ok(());
            }
            rest = later;
        }
    }
}
