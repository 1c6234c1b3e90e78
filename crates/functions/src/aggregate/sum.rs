//! Sums of longs and decimals, which fail on overflow where DataFusion's wrap around.

use arrow::datatypes::i256;
use datafusion_expr::{Accumulator, AggregateUDF, EmitTo, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::accumulate::NullState;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::nulls::filtered_null_mask;
use num_traits::ops::overflowing::OverflowingAdd;

use super::{DfResult, Kind, define};
use crate::scalar::prelude::*;

pub fn function(result: DataType) -> Arc<AggregateUDF> {
    define("sum", Kind::Sum, result.clone(), vec![result])
}

fn overflow() -> Error {
    let message = "Overflow in a sum. Cast to a wider type, or use `try_sum` to get NULL instead.";
    Error::new(ErrorKind::Arithmetic, "ARITHMETIC_OVERFLOW", message)
}

/// A sum of decimals may pass its precision on the way; only the result must fit.
pub fn check_precision(batch: &Batch) -> Result<ArrayRef> {
    let sums = batch.inputs[0].as_primitive::<Decimal128Type>();
    let fitting = sums.null_if_overflow_precision(sums.precision()).with_data_type(sums.data_type().clone());
    if fitting.null_count() > sums.null_count() && !batch.lenient {
        return Err(overflow());
    }
    Ok(Arc::new(fitting))
}

pub fn grouped(data_type: DataType) -> Box<dyn GroupsAccumulator> {
    match data_type {
        Int64 => Box::new(Sums::<Int64Type> { data_type, sums: Vec::new(), seen: NullState::new() }),
        _ => Box::new(Sums::<Decimal128Type> { data_type, sums: Vec::new(), seen: NullState::new() }),
    }
}

struct Sums<T: ArrowPrimitiveType> {
    data_type: DataType,
    sums: Vec<T::Native>,
    seen: NullState,
}

impl<T: ArrowPrimitiveType<Native: OverflowingAdd> + Send> GroupsAccumulator for Sums<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> DfResult<()> {
        self.sums.resize(count, T::Native::default());
        let (sums, mut overflowed) = (self.sums.as_mut_slice(), false);
        self.seen.accumulate(groups, values[0].as_primitive::<T>(), filter, count, |group, value| {
            let (sum, wrapped) = sums[group].overflowing_add(&value);
            sums[group] = sum;
            overflowed |= wrapped;
        });
        if overflowed { Err(overflow().into()) } else { Ok(()) }
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DfResult<()> {
        self.update_batch(states, groups, None, count)
    }

    fn evaluate(&mut self, emit: EmitTo) -> DfResult<ArrayRef> {
        let sums = PrimitiveArray::<T>::new(emit.take_needed(&mut self.sums).into(), self.seen.build(emit));
        Ok(Arc::new(sums.with_data_type(self.data_type.clone())))
    }

    fn state(&mut self, emit: EmitTo) -> DfResult<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> DfResult<Vec<ArrayRef>> {
        let values = values[0].as_primitive::<T>();
        let sums = PrimitiveArray::<T>::new(values.values().clone(), filtered_null_mask(filter, values));
        Ok(vec![Arc::new(sums.with_data_type(self.data_type.clone()))])
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<T::Native>() + self.seen.size()
    }
}

/// One sum, from which values can be taken away again, as a sliding frame does.
#[derive(Debug)]
pub struct Running {
    data_type: DataType,
    sum: i256,
    count: usize,
}

impl Running {
    pub fn new(data_type: DataType) -> Self {
        Self { data_type, sum: i256::ZERO, count: 0 }
    }
}

fn exact_sum(values: &ArrayRef) -> i256 {
    match values.as_primitive_opt::<Int64Type>() {
        Some(longs) => i256::from_i128(longs.iter().flatten().map(i128::from).sum()),
        None => values
            .as_primitive::<Decimal128Type>()
            .iter()
            .flatten()
            .fold(i256::ZERO, |sum, value| sum.wrapping_add(i256::from_i128(value))),
    }
}

impl Accumulator for Running {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DfResult<()> {
        self.sum += exact_sum(&values[0]);
        self.count += values[0].len() - values[0].null_count();
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> DfResult<()> {
        self.sum -= exact_sum(&values[0]);
        self.count -= values[0].len() - values[0].null_count();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        let sum = (self.count > 0).then_some(self.sum.to_i128().ok_or_else(overflow)?);
        Ok(match self.data_type {
            Decimal128(precision, scale) => ScalarValue::Decimal128(sum, precision, scale),
            _ => ScalarValue::Int64(sum.map(i64::try_from).transpose().map_err(|_| overflow())?),
        })
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
