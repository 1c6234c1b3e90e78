//! Refuses a schema that is nested too deeply, before the `parquet` crate recurses into it.
//!
//! The footer is in Thrift's compact protocol. Its schema is a flat list of elements in depth-first order, each
//! with its number of children.

use crate::encoding::read_varint;

const MAX_LEVELS: usize = 10_000;
/// The `parquet` crate's limit for a value that it skips.
const MAX_SKIP_DEPTH: usize = 64;
const SCHEMA_FIELD: u64 = 2;
const CHILDREN_FIELD: u64 = 5;

/// A footer that cannot be followed passes: the `parquet` crate says what is wrong with it.
pub(super) fn check_nesting(footer: &[u8]) -> Result<(), String> {
    if (Thrift { bytes: footer, at: 0 }).is_too_deep() == Some(true) {
        return Err(format!("its schema is nested more deeply than the limit of {MAX_LEVELS} levels"));
    }
    Ok(())
}

struct Thrift<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Thrift<'_> {
    fn is_too_deep(&mut self) -> Option<bool> {
        self.find_field(SCHEMA_FIELD)?.then_some(())?;
        // For the root and each group around the next element, the children still to come.
        let mut open: Vec<u64> = Vec::new();
        for _ in 0..self.list()?.0 {
            open.last_mut().into_iter().for_each(|left| *left -= 1);
            if self.find_field(CHILDREN_FIELD)? {
                open.push(self.varint()? / 2);
                self.skip_fields(0)?;
            }
            while open.pop_if(|left| *left == 0).is_some() {}
            if open.len() > MAX_LEVELS + 1 {
                return Some(true);
            }
        }
        Some(false)
    }

    /// The high and the low half of a byte.
    fn halves(&mut self) -> Option<(u64, u8)> {
        let byte = *self.bytes.get(self.at)?;
        self.at += 1;
        Some((u64::from(byte >> 4), byte & 15))
    }

    fn varint(&mut self) -> Option<u64> {
        read_varint(self.bytes, &mut self.at).ok()
    }

    /// The number and the type of the items.
    fn list(&mut self) -> Option<(u64, u8)> {
        let (count, kind) = self.halves()?;
        Some((if count == 15 { self.varint()? } else { count }, kind))
    }

    /// The number and the type of the field after `last`. Type 0 ends the struct.
    fn field(&mut self, last: u64) -> Option<(u64, u8)> {
        let (step, kind) = self.halves()?;
        Some((if step == 0 && kind != 0 { self.varint()? / 2 } else { last + step }, kind))
    }

    /// Moves from a struct's start to the value of a field or, if it has none such, past its end.
    fn find_field(&mut self, wanted: u64) -> Option<bool> {
        let mut field = self.field(0)?;
        while field.1 != 0 && field.0 != wanted {
            self.skip(field.1, 0)?;
            field = self.field(field.0)?;
        }
        Some(field.1 != 0)
    }

    fn skip_fields(&mut self, depth: usize) -> Option<()> {
        while let (_, kind @ 1..) = self.field(0)? {
            self.skip(kind, depth)?;
        }
        Some(())
    }

    fn skip_items(&mut self, count: u64, kinds: &[u8], depth: usize) -> Option<usize> {
        // As an item, a boolean takes a byte. So every item does, and a longer list is cut short.
        let mut items = (0..count.min(self.bytes.len() as u64)).flat_map(|_| kinds);
        items.try_for_each(|&kind| self.skip(kind.max(3), depth + 1)).map(|()| 0)
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        let length = match kind {
            _ if depth > MAX_SKIP_DEPTH || self.at > self.bytes.len() => return None,
            // Booleans, a byte, integers, a double, a string, a list or set, a map, a struct and a UUID.
            1 | 2 => 0,
            3 => 1,
            4..=6 => self.varint().map(|_| 0)?,
            7 => 8,
            8 => self.varint()? as usize,
            9 | 10 => self.list().and_then(|(count, kind)| self.skip_items(count, &[kind], depth))?,
            11 => match self.varint()? {
                0 => 0,
                count => self
                    .halves()
                    .and_then(|(key, value)| self.skip_items(count, &[key as u8, value], depth))?,
            },
            12 => self.skip_fields(depth + 1).map(|()| 0)?,
            13 => 16,
            _ => return None,
        };
        self.at = self.at.checked_add(length)?;
        Some(())
    }
}
