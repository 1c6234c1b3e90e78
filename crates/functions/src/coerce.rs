//! Spark's implicit conversions in ANSI mode.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, Fields};

use crate::{Typed, decimal, types};

/// Converts a value of a Parquet type that Spark lacks, as an expression is about to use it.
pub fn make_native(value: &mut Typed) {
    let native = types::native(&value.data_type);
    if native != value.data_type {
        value.expr = datafusion_expr::cast(std::mem::take(&mut value.expr), native.clone());
        value.data_type = native;
    }
}

/// Whether a function that wants `to` accepts `from`.
pub(crate) fn is_implicit(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        _ if from == to => true,
        (Null, _) => true,
        (List(from), List(to)) => is_implicit(from.data_type(), to.data_type()),
        _ if from.is_nested() || to.is_nested() => wider(from, to).is_some(),
        (Utf8, _) | (_, Utf8) => true,
        _ => (from.is_numeric() && to.is_numeric()) || (types::is_datetime(from) && types::is_datetime(to)),
    }
}

/// The narrowest type that holds values of all these types.
pub fn common_type<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Option<DataType> {
    types.into_iter().try_fold(Null, |common, next| wider(&common, next))
}

pub fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    if a == b {
        return Some(a.clone());
    }
    let (a, b) = (&types::native(a), &types::native(b));
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Utf8, other) | (other, Utf8) => match other {
            _ if other.is_integer() => Int64,
            _ if other.is_numeric() => Float64,
            _ if other.is_nested() || types::is_interval(other) => return None,
            _ => other.clone(),
        },
        _ if a.is_integer() && b.is_integer() => {
            if a.primitive_width() > b.primitive_width() { a } else { b }.clone()
        }
        _ if a.is_numeric() && b.is_numeric() => match (decimal::shape(a), decimal::shape(b)) {
            (Some((p1, s1)), Some((p2, s2))) => {
                let whole = (p1 - s1).max(p2 - s2);
                let scale = s1.max(s2).min(decimal::MAX_PRECISION - whole);
                decimal::bounded(whole + scale, scale)
            }
            _ => Float64,
        },
        (Date32, other @ Timestamp(..)) | (other @ Timestamp(..), Date32) => other.clone(),
        (Timestamp(..), Timestamp(..)) => types::timestamp(),
        (List(a), List(b)) => List(wider_field(a, b)?.with_name("element").into()),
        (Map(..), Map(..)) => {
            let ((key_a, value_a), (key_b, value_b)) = (types::map_fields(a)?, types::map_fields(b)?);
            let value = wider_field(value_a, value_b)?;
            types::map(
                wider(key_a.data_type(), key_b.data_type())?,
                value.data_type().clone(),
                value.is_nullable(),
            )
        }
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let pairs = a.iter().zip(b);
            let fields =
                pairs.map(|(a, b)| wider_field(a, b).filter(|_| a.name().eq_ignore_ascii_case(b.name())));
            Struct(fields.collect::<Option<Fields>>()?)
        }
        _ => return None,
    })
}

fn wider_field(a: &Field, b: &Field) -> Option<Field> {
    let data_type = wider(a.data_type(), b.data_type())?;
    let forced = [a, b].iter().any(|field| crate::cast::may_give_null(field.data_type(), &data_type));
    Some(Field::new(a.name(), data_type, a.is_nullable() || b.is_nullable() || forced))
}

/// `from`, with the field names of `like`: structs are compared and united by position.
pub fn with_names_of(from: &DataType, like: &DataType) -> DataType {
    let renamed = |field: &Field, like: &Field| {
        Field::new(like.name(), with_names_of(field.data_type(), like.data_type()), field.is_nullable())
    };
    match (from, like) {
        (List(a), List(b)) => List(renamed(a, b).into()),
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            Struct(a.iter().zip(b).map(|(a, b)| renamed(a, b)).collect())
        }
        _ => from.clone(),
    }
}
