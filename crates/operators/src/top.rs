//! Drops the rows that cannot be among the first few in an order, so that `ORDER BY ... LIMIT` sorts little.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use spillgate_spill::sort::{SortKey, comparator, key_columns, sorted_order};
use spillgate_spill::{BATCH_ROWS, Batch, Emit, Reservation, Result};

use crate::aggregate::Feed;

/// Emits a subset of the input that holds its first `count` rows. It never spills: short of memory, it
/// passes on what it holds.
pub fn keep_top(
    types: &[DataType],
    keys: &[SortKey],
    count: usize,
    feed: Feed,
    memory: &mut Reservation,
    emit: Emit,
) -> Result<()> {
    let options: Vec<SortOptions> = keys.iter().map(|key| key.options).collect();
    let best_of = |held: Vec<Batch>| {
        let all = Batch::concat(types, &held)?;
        drop(held);
        let order = sorted_order(&key_columns(&all, keys)?, &options, all.rows);
        all.take(&order[..count.min(all.rows)])
    };
    let (mut held, mut rows, mut bytes) = (Vec::new(), 0, 0);
    // The key of the last of the best `count` rows so far.
    let mut cutoff: Option<Vec<ArrayRef>> = None;
    feed(&mut |mut batch| {
        if let Some(cutoff) = &cutoff {
            let compare = comparator(&key_columns(&batch, keys)?, cutoff, &options)?;
            let better = BooleanBuffer::collect_bool(batch.rows, |row| compare(row, 0).is_lt());
            batch = batch.filter(&BooleanArray::new(better, None))?;
        }
        if batch.rows == 0 {
            return Ok(());
        }
        (rows, bytes) = (rows + batch.rows, bytes + batch.bytes());
        held.push(batch);
        let fits = memory.try_resize(3 * bytes)?;
        if !fits || rows >= (2 * count).max(BATCH_ROWS) {
            let best = best_of(std::mem::take(&mut held))?;
            if best.rows == count && count > 0 {
                cutoff = Some(key_columns(&best.take(&[count as u32 - 1])?, keys)?);
            }
            (rows, bytes) = if fits { (best.rows, best.bytes()) } else { (0, 0) };
            if fits { held.push(best) } else { best.emit_in_slices(emit)? }
        }
        Ok(())
    })?;
    best_of(held)?.emit_in_slices(emit)
}
