//! Packed rows: each row is one run of bytes, nested values inline, so moving it is one copy.
//!
//! ```text
//! record = [length: u32, if it varies] [null bits] [fixed part of each slot] [variable part of each slot]
//! ```
//!
//! | Slot | Fixed part | Variable part |
//! |---|---|---|
//! | number, date, fixed binary | its bytes | |
//! | boolean | one byte | |
//! | string, binary | length: `u32` | its bytes |
//! | list, map | length in bytes: `u32` | a record for each element |
//! | struct | none: its fields are slots of the same record | |
//!
//! Every slot has a null bit, and a null's bytes are zero, so equal rows have equal bytes. Numbers are in
//! the machine's byte order: packed rows are private to a run.
//!
//! Rows are packed and unpacked a column at a time through raw pointers. That is sound because packing
//! writes exactly the lengths that it computed, and unpacking sees only what packing wrote with the same
//! layout: bytes that come back from a store have passed their checksum.

mod buffer;
mod layout;
mod pack;
mod pages;
mod unpack;

pub use buffer::RowBuffer;
pub use layout::RowLayout;
pub use pack::Prepared;
pub(crate) use pages::BucketPages;

/// The address of each row of a batch.
trait Places: Copy {
    fn iter(self) -> impl ExactSizeIterator<Item = *mut u8>;
    fn at(self, row: usize) -> *mut u8;
}

/// Rows of one width, side by side.
#[derive(Clone, Copy)]
struct Strided {
    base: *mut u8,
    stride: usize,
    rows: usize,
}

impl Places for Strided {
    #[inline(always)]
    fn iter(self) -> impl ExactSizeIterator<Item = *mut u8> {
        (0..self.rows).map(move |row| self.at(row))
    }

    #[inline(always)]
    fn at(self, row: usize) -> *mut u8 {
        self.base.wrapping_add(row * self.stride)
    }
}

impl Places for &[*mut u8] {
    #[inline(always)]
    fn iter(self) -> impl ExactSizeIterator<Item = *mut u8> {
        <[*mut u8]>::iter(self).copied()
    }

    #[inline(always)]
    fn at(self, row: usize) -> *mut u8 {
        self[row]
    }
}

/// Calls `$function::<WIDTH>(...)` for the common widths, so that each copy is one instruction.
macro_rules! with_width {
    ($width:expr, $function:ident($($argument:expr),*)) => {
        match $width {
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            4 => $function::<4>($($argument),*),
            8 => $function::<8>($($argument),*),
            16 => $function::<16>($($argument),*),
            _ => $function::<0>($($argument),*),
        }
    };
}
use with_width;
