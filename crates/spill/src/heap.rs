//! What the process has really allocated, as counted by the binary's allocator.
//!
//! Reservations are estimates. This count backs them up: operators spill sooner when it runs high, and a
//! query fails, with its cause named, before the process can go over its budget.

use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

use crate::{Error, Result};

static ALLOCATED: AtomicIsize = AtomicIsize::new(0);
static STRANDED: AtomicUsize = AtomicUsize::new(0);
static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX / 2);

/// Counts an allocation, or a release if negative, and returns the new total.
#[inline]
pub fn add(bytes: isize) -> usize {
    (ALLOCATED.fetch_add(bytes, Relaxed) + bytes).max(0) as usize
}

pub fn allocated() -> usize {
    ALLOCATED.load(Relaxed).max(0) as usize
}

/// Sets how much may be allocated between two batches.
pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

pub fn limit() -> usize {
    LIMIT.load(Relaxed)
}

/// Sets how much freed memory the allocator cannot return, because it shares pages with memory in use.
pub fn set_stranded(bytes: usize) {
    STRANDED.store(bytes, Relaxed);
}

/// What reservations may still take. It leaves an eighth of the limit for batches in flight.
pub(crate) fn headroom() -> usize {
    (LIMIT.load(Relaxed) / 8 * 7).saturating_sub(allocated() + STRANDED.load(Relaxed))
}

pub(crate) fn check() -> Result<()> {
    let (held, limit) = (allocated(), LIMIT.load(Relaxed));
    if held > limit { Err(Error::OverBudget { held, limit }) } else { Ok(()) }
}
