//! Aggregates over frames.
//!
//! A frame that only grows is extended. When its start moves, the rows that left are subtracted where that
//! is exact; otherwise the frame is folded again, as in Spark, so that floats sum to the same bits.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float64Type, Int64Type};
use arrow::error::ArrowError;
use spillgate_spill::Result;

use super::segment::{Cursor, Segment};

/// An aggregate whose frame the window feeds, row by row or in runs.
pub trait FrameAccumulator {
    /// Sets the columns that the row numbers of `add` and `remove` refer to.
    fn load(&mut self, columns: &[ArrayRef]) -> Result<()>;
    fn add(&mut self, rows: Range<usize>) -> Result<()>;
    fn can_remove(&self) -> bool {
        false
    }
    fn remove(&mut self, _rows: Range<usize>) {}
    fn reset(&mut self) -> Result<()>;
    /// Appends the value for the present frame. With `unchanged`, it is the same as the last one.
    fn push(&mut self, unchanged: bool) -> Result<()>;
    /// The values pushed since the last call.
    fn take(&mut self) -> Result<ArrayRef>;
}

/// The aggregates that run without a boxed value for each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numeric {
    Count,
    Sum,
    Average,
    Min,
    Max,
}

impl Numeric {
    /// Whether it gives exactly Spark's `result` for an `input` of this type.
    pub fn supports(self, input: &DataType, result: &DataType) -> bool {
        let integer = input.is_signed_integer();
        match self {
            Self::Count => true,
            Self::Sum => {
                (integer && *result == DataType::Int64)
                    || (input.is_floating() && *result == DataType::Float64)
            }
            Self::Average => (integer || input.is_floating()) && *result == DataType::Float64,
            Self::Min | Self::Max => {
                integer || input.is_floating() || matches!(input, DataType::Date32 | DataType::Timestamp(..))
            }
        }
    }

    pub(super) fn over<'a>(
        self,
        column: usize,
        result: &DataType,
        segment: &'a RefCell<Segment>,
    ) -> Box<dyn FoldFrames + 'a> {
        fn boxed<'a, T: Number>(
            kind: Numeric,
            column: usize,
            result: &DataType,
            segment: &'a RefCell<Segment>,
        ) -> Box<dyn FoldFrames + 'a> {
            let (values, total, results, present) = (Vec::new().into(), T::ZERO, Vec::new(), Vec::new());
            let fold = NumericFold::<T> {
                kind,
                result: result.clone(),
                values,
                nulls: None,
                total,
                count: 0,
                results,
                present,
            };
            Box::new(Folder::new(Box::new(fold), &[column], segment))
        }
        match result.is_floating() {
            true => boxed::<Float64Type>(self, column, result, segment),
            false => boxed::<Int64Type>(self, column, result, segment),
        }
    }
}

trait Number: ArrowPrimitiveType {
    type Total: Copy;
    const ZERO: Self::Total;
    fn fold(kind: Numeric, total: Self::Total, value: Self::Native, is_first: bool) -> Self::Total;
    fn subtract(total: Self::Total, _value: Self::Native) -> Self::Total {
        total
    }
    fn result(kind: Numeric, total: Self::Total, count: usize) -> Result<Self::Native>;
    fn array(values: Vec<Self::Native>, nulls: Option<NullBuffer>) -> ArrayRef;
}

impl Number for Int64Type {
    type Total = i128;
    const ZERO: i128 = 0;

    fn fold(kind: Numeric, total: i128, value: i64, is_first: bool) -> i128 {
        match kind {
            _ if is_first => value.into(),
            Numeric::Min => total.min(value.into()),
            Numeric::Max => total.max(value.into()),
            _ => total + i128::from(value),
        }
    }

    fn subtract(total: i128, value: i64) -> i128 {
        total - i128::from(value)
    }

    fn result(kind: Numeric, total: i128, count: usize) -> Result<i64> {
        let total = if kind == Numeric::Count { count as i128 } else { total };
        i64::try_from(total).map_err(|_| {
            ArrowError::ArithmeticOverflow("[ARITHMETIC_OVERFLOW] long overflow in sum".into()).into()
        })
    }

    fn array(values: Vec<i64>, nulls: Option<NullBuffer>) -> ArrayRef {
        Arc::new(Int64Array::new(values.into(), nulls))
    }
}

impl Number for Float64Type {
    type Total = f64;
    const ZERO: f64 = 0.0;

    fn fold(kind: Numeric, total: f64, value: f64, is_first: bool) -> f64 {
        match kind {
            Numeric::Min if is_first || value < total || total.is_nan() => value,
            Numeric::Max if is_first || value > total || value.is_nan() => value,
            Numeric::Min | Numeric::Max => total,
            _ => total + value,
        }
    }

    fn result(kind: Numeric, total: f64, count: usize) -> Result<f64> {
        Ok(if kind == Numeric::Average { total / count as f64 } else { total })
    }

    fn array(values: Vec<f64>, nulls: Option<NullBuffer>) -> ArrayRef {
        Arc::new(Float64Array::new(values.into(), nulls))
    }
}

struct NumericFold<T: Number> {
    kind: Numeric,
    result: DataType,
    values: ScalarBuffer<T::Native>,
    nulls: Option<NullBuffer>,
    total: T::Total,
    count: usize,
    results: Vec<T::Native>,
    present: Vec<bool>,
}

impl<T: Number> FrameAccumulator for NumericFold<T> {
    fn load(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.nulls = columns[0].logical_nulls();
        self.values = match self.kind {
            Numeric::Count => vec![T::Native::default(); columns[0].len()].into(),
            _ => cast(&columns[0], &T::DATA_TYPE)?.as_primitive::<T>().values().clone(),
        };
        Ok(())
    }

    #[inline]
    fn add(&mut self, rows: Range<usize>) -> Result<()> {
        for row in rows.filter(|&row| self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
            self.total = T::fold(self.kind, self.total, self.values[row], self.count == 0);
            self.count += 1;
        }
        Ok(())
    }

    fn can_remove(&self) -> bool {
        T::DATA_TYPE == DataType::Int64 && matches!(self.kind, Numeric::Count | Numeric::Sum)
    }

    fn remove(&mut self, rows: Range<usize>) {
        for row in rows.filter(|&row| self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
            self.total = T::subtract(self.total, self.values[row]);
            self.count -= 1;
        }
    }

    fn reset(&mut self) -> Result<()> {
        (self.total, self.count) = (T::ZERO, 0);
        Ok(())
    }

    #[inline]
    fn push(&mut self, _: bool) -> Result<()> {
        self.results.push(T::result(self.kind, self.total, self.count)?);
        self.present.push(self.count > 0 || self.kind == Numeric::Count);
        Ok(())
    }

    fn take(&mut self) -> Result<ArrayRef> {
        let present = std::mem::take(&mut self.present);
        let nulls = present.contains(&false).then(|| NullBuffer::from(present));
        Ok(cast(&T::array(std::mem::take(&mut self.results), nulls), &self.result)?)
    }
}

pub(super) trait FoldFrames {
    fn fold(&mut self, frames: &[Range<usize>]) -> Result<ArrayRef>;
}

pub(super) struct Folder<'a, A: ?Sized> {
    accumulator: Box<A>,
    cursor: Cursor<'a>,
    /// The rows that the accumulator has loaded, and the rows that it has folded.
    loaded: Range<usize>,
    folded: Range<usize>,
}

impl<'a, A: FrameAccumulator + ?Sized> Folder<'a, A> {
    pub fn new(accumulator: Box<A>, columns: &[usize], segment: &'a RefCell<Segment>) -> Self {
        Self { accumulator, cursor: Cursor::new(segment, columns), loaded: 0..0, folded: 0..0 }
    }

    #[inline]
    fn visit(&mut self, mut rows: Range<usize>, adding: bool) -> Result<()> {
        while !rows.is_empty() {
            if !self.loaded.contains(&rows.start) {
                let (part, columns) = self.cursor.part_at(rows.start)?;
                self.accumulator.load(columns)?;
                self.loaded = part;
            }
            let end = rows.end.min(self.loaded.end);
            let local = rows.start - self.loaded.start..end - self.loaded.start;
            if adding {
                self.accumulator.add(local)?
            } else {
                self.accumulator.remove(local)
            }
            rows.start = end;
        }
        Ok(())
    }
}

impl<A: FrameAccumulator + ?Sized> FoldFrames for Folder<'_, A> {
    fn fold(&mut self, frames: &[Range<usize>]) -> Result<ArrayRef> {
        for (index, frame) in frames.iter().enumerate() {
            let unchanged = index > 0 && *frame == self.folded;
            if frame.start != self.folded.start {
                if frame.start < self.folded.end && self.accumulator.can_remove() {
                    self.visit(self.folded.start..frame.start, false)?;
                } else {
                    self.accumulator.reset()?;
                    self.folded.end = frame.start;
                }
            }
            self.visit(self.folded.end..frame.end, true)?;
            self.folded = frame.clone();
            self.accumulator.push(unchanged)?;
        }
        self.accumulator.take()
    }
}
