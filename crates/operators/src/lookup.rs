//! Evaluates an expression of one coded column once for each dictionary entry, not once for each row.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray, UInt32Array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{ArrowNativeType, DataType, UInt8Type, UInt16Type, UInt32Type};
use spillgate_spill::{MIB, Result, array_bytes};

const MAX_TABLE_BYTES: usize = MIB;

pub struct Lookup {
    /// The result for each code, and then for null.
    results: ArrayRef,
    /// The same as bytes, if they are booleans and none is null.
    flags: Option<Vec<bool>>,
}

impl Lookup {
    /// `None` if `evaluate` fails on an entry, since no row that reaches the expression need hold that entry.
    pub fn new(dictionary: &ArrayRef, evaluate: impl FnOnce(ArrayRef) -> Result<ArrayRef>) -> Option<Self> {
        let results =
            evaluate(concat(&[dictionary, &new_null_array(dictionary.data_type(), 1)]).ok()?).ok()?;
        let entries = results.slice(0, dictionary.len());
        let flags = entries
            .as_boolean_opt()
            .filter(|flags| flags.null_count() == 0)
            .map(|flags| flags.values().iter().collect());
        (array_bytes(&results) <= MAX_TABLE_BYTES && !results.data_type().is_nested())
            .then_some(Self { results, flags })
    }

    pub fn data_type(&self) -> &DataType {
        self.results.data_type()
    }

    pub fn apply(&self, codes: &ArrayRef) -> Result<ArrayRef> {
        let for_null = self.results.len() - 1;
        if codes.null_count() > 0 && self.results.is_valid(for_null) {
            let codes = cast(codes, &DataType::UInt32)?;
            let filled: UInt32Array = codes
                .as_primitive::<UInt32Type>()
                .iter()
                .map(|code| code.unwrap_or(for_null as u32))
                .collect();
            return Ok(take(&self.results, &filled, None)?);
        }
        Ok(match (&self.flags, codes.data_type()) {
            (Some(flags), DataType::UInt8) => gather_flags(flags, codes.as_primitive::<UInt8Type>()),
            (Some(flags), _) => gather_flags(flags, codes.as_primitive::<UInt16Type>()),
            (None, _) => take(&self.results.slice(0, for_null), codes, None)?,
        })
    }
}

fn gather_flags<T: ArrowPrimitiveType>(flags: &[bool], codes: &PrimitiveArray<T>) -> ArrayRef {
    let (values, last) = (codes.values(), flags.len() - 1);
    let gathered = BooleanBuffer::collect_bool(values.len(), |row| flags[values[row].as_usize().min(last)]);
    Arc::new(BooleanArray::new(gathered, codes.nulls().cloned()))
}
