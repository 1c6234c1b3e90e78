//! Refuses a schema that is nested too deeply, before the `parquet` crate recurses into it.
//!
//! In the footer, the schema is a flat list of elements in depth-first order, each with its number of children.

use super::thrift::Thrift;

const MAX_LEVELS: usize = 10_000;
const SCHEMA_FIELD: u64 = 2;
const CHILDREN_FIELD: u64 = 5;

/// A footer that cannot be followed passes: the `parquet` crate says what is wrong with it.
pub(super) fn check_nesting(footer: &[u8]) -> Result<(), String> {
    let mut too_deep = false;
    Thrift { bytes: footer, at: 0 }.fields(|thrift, field| {
        too_deep = field == SCHEMA_FIELD && is_too_deep(thrift)?;
        (field != SCHEMA_FIELD).then_some(false)
    });
    if too_deep {
        return Err(format!("its schema is nested more deeply than the limit of {MAX_LEVELS} levels"));
    }
    Ok(())
}

fn is_too_deep(schema: &mut Thrift) -> Option<bool> {
    // For the root and each group around the next element, the children still to come.
    let mut open: Vec<usize> = Vec::new();
    for _ in 0..schema.list()?.0 {
        open.last_mut().into_iter().for_each(|left| *left -= 1);
        schema.fields(|element, field| {
            if field == CHILDREN_FIELD {
                open.push(element.count()?);
            }
            Some(field == CHILDREN_FIELD)
        })?;
        while open.pop_if(|left| *left == 0).is_some() {}
        if open.len() > MAX_LEVELS + 1 {
            return Some(true);
        }
    }
    Some(false)
}
