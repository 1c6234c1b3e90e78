//! Unified memory: one pool for execution and storage.
//!
//! Each of N running tasks can count on 1/2N of execution memory and may have up to 1/N. A task that is
//! known to need more asks for it on admission and waits, holding nothing, until it is free: so fewer tasks
//! run at once, and no task ever waits for memory while it holds some.
//!
//! Execution evicts stored blocks to disk: shuffle output first, then cached tables down to the protected
//! fraction. Storage takes only what is free.
//!
//! Not counted here: batches in flight between operators, plans and servers. They live in the part of the
//! budget that `spark.memory.fraction` leaves out.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::{Cancellation, Residence, Result, Store};

/// Cached tables and broadcast tables together leave this fraction of the pool to tasks.
const KEPT_FOR_TASKS: f64 = 0.25;
const CANCELLATION_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PoolConfig {
    pub bytes: usize,
    /// The part of the pool in which cached tables are safe from eviction.
    pub storage_fraction: f64,
    /// The most tasks that run at once.
    pub slots: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolUsage {
    pub tasks: usize,
    /// What running tasks hold or were promised on admission.
    pub claimed: usize,
    /// Execution memory that outlives a task, such as a broadcast table.
    pub shared: usize,
    pub cached: usize,
    pub shuffle: usize,
}

impl PoolUsage {
    fn total(&self) -> usize {
        self.claimed + self.shared + self.cached + self.shuffle
    }

    fn stored(&mut self, residence: Residence) -> &mut usize {
        if residence == Residence::Cache { &mut self.cached } else { &mut self.shuffle }
    }
}

#[derive(Default)]
struct Ledger {
    usage: PoolUsage,
    /// Stores that hold memory, oldest first.
    residents: VecDeque<(Residence, Weak<Store>)>,
    /// Tickets of the tasks that wait for admission, in order of arrival.
    queue: VecDeque<u64>,
    next_ticket: u64,
    evicted_cache: usize,
}

pub struct MemoryPool {
    config: PoolConfig,
    ledger: Mutex<Ledger>,
    changed: Condvar,
}

impl MemoryPool {
    pub fn new(config: PoolConfig) -> Arc<Self> {
        Arc::new(Self { config, ledger: Mutex::default(), changed: Condvar::new() })
    }

    pub fn config(&self) -> PoolConfig {
        self.config
    }

    pub fn usage(&self) -> PoolUsage {
        self.ledger.lock().usage
    }

    /// The most that all tasks together can have now.
    pub fn execution_limit(&self) -> usize {
        self.limit_with(&self.usage())
    }

    /// What one task can have while every slot is busy.
    pub fn task_share(&self) -> usize {
        self.execution_limit() / self.config.slots
    }

    fn protected(&self) -> usize {
        (self.config.bytes as f64 * self.config.storage_fraction) as usize
    }

    fn limit_with(&self, usage: &PoolUsage) -> usize {
        self.config.bytes.saturating_sub(usage.shared + usage.cached.min(self.protected()))
    }

    fn pinned_limit(&self) -> usize {
        (self.config.bytes as f64 * (1.0 - KEPT_FOR_TASKS)) as usize
    }

    /// Waits for a slot and for `need` bytes, or as many as the pool has. Returns the bytes promised.
    pub(crate) fn admit(&self, need: usize, cancellation: &Cancellation) -> Result<usize> {
        let mut ledger = self.ledger.lock();
        let ticket = ledger.next_ticket;
        ledger.next_ticket += 1;
        ledger.queue.push_back(ticket);
        let outcome = loop {
            let (usage, limit) = (ledger.usage, self.limit_with(&ledger.usage));
            let (fair, free) = (limit / (2 * self.config.slots), limit.saturating_sub(usage.claimed));
            // A task that is known to need little does not wait for a large one to leave it the usual minimum.
            let least = if need > 0 { fair / 2 } else { fair };
            let floor = need.max(free.clamp(least, fair)).min(limit);
            if ledger.queue[0] == ticket && usage.tasks < self.config.slots && usage.claimed + floor <= limit
            {
                ledger.usage.tasks += 1;
                ledger.usage.claimed += floor;
                break Ok(floor);
            }
            if let Err(cancelled) = cancellation.check() {
                break Err(cancelled);
            }
            self.changed.wait_for(&mut ledger, CANCELLATION_POLL);
        };
        ledger.queue.retain(|&waiting| waiting != ticket);
        self.changed.notify_all();
        outcome
    }

    /// Takes a slot and `need` bytes if both are idle, and no task waits for them.
    pub(crate) fn admit_if_idle(&self, need: usize) -> bool {
        let mut ledger = self.ledger.lock();
        let (usage, limit) = (ledger.usage, self.limit_with(&ledger.usage));
        let fits = need <= limit / self.config.slots && usage.claimed + need <= limit;
        let is_idle = ledger.queue.is_empty() && usage.tasks < self.config.slots && fits;
        if is_idle {
            ledger.usage.tasks += 1;
            ledger.usage.claimed += need;
        }
        is_idle
    }

    /// The most that a task which claims `claim` bytes can hold now: its fair share, or with `fair` off,
    /// all that other tasks have not claimed.
    pub(crate) fn ceiling(&self, claim: usize, fair: bool) -> usize {
        self.ceiling_with(&self.usage(), claim, fair)
    }

    fn ceiling_with(&self, usage: &PoolUsage, claim: usize, fair: bool) -> usize {
        let limit = self.limit_with(usage);
        let unclaimed = claim + limit.saturating_sub(usage.claimed);
        if fair { unclaimed.min(limit / usage.tasks.max(1)).max(claim) } else { unclaimed }
    }

    /// Changes a task's claim, unless that takes it over its ceiling.
    pub(crate) fn reclaim(&self, old: usize, new: usize, fair: bool) -> bool {
        let mut ledger = self.ledger.lock();
        if new > self.ceiling_with(&ledger.usage, old, fair) {
            return false;
        }
        ledger.usage.claimed = ledger.usage.claimed - old + new;
        if new < old {
            self.changed.notify_all();
        }
        true
    }

    pub(crate) fn leave(&self, claim: usize) {
        let mut ledger = self.ledger.lock();
        ledger.usage.tasks -= 1;
        ledger.usage.claimed -= claim;
        self.changed.notify_all();
    }

    /// Evicts stored blocks until what execution has claimed is really free, in the pool and in the process.
    pub(crate) fn make_room(&self) -> Result<()> {
        loop {
            let victim = {
                let mut ledger = self.ledger.lock();
                if ledger.usage.total() <= self.config.bytes && crate::heap::headroom() > 0 {
                    return Ok(());
                }
                let oldest = |kind| ledger.residents.iter().position(|(residence, _)| *residence == kind);
                let unprotected = ledger.usage.cached > self.protected();
                let position = oldest(Residence::Memory).or(oldest(Residence::Cache).filter(|_| unprotected));
                // With no victim left, another thread is part-way through evicting it.
                let Some(position) = position else { return Ok(()) };
                ledger.residents.remove(position)
            };
            if let Some(store) = victim.and_then(|(_, store)| store.upgrade()) {
                store.evict()?;
            }
        }
    }

    /// For a process at its budget: evicts any store, a protected one too, that no waiting thread has locked.
    pub fn relieve(&self) -> Result<()> {
        let mut residents = Vec::from(self.ledger.lock().residents.clone());
        residents.sort_by_key(|(residence, _)| *residence == Residence::Cache);
        let stores = residents.iter().filter_map(|(_, store)| store.upgrade());
        stores.take_while(|_| crate::heap::headroom() == 0).try_for_each(|store| store.evict_if_idle())
    }

    /// Takes free memory for a stored block. `first` names a store that held no memory until now.
    pub(crate) fn try_store(&self, bytes: usize, residence: Residence, first: Option<Weak<Store>>) -> bool {
        let mut ledger = self.ledger.lock();
        let usage = ledger.usage;
        let stored =
            usage.shared + usage.cached + if residence == Residence::Cache { 0 } else { usage.shuffle };
        let is_free = usage.total() + bytes <= self.config.bytes && bytes <= crate::heap::headroom();
        if !is_free || stored + bytes > self.pinned_limit() {
            return false;
        }
        *ledger.usage.stored(residence) += bytes;
        if let Some(store) = first {
            if ledger.residents.len().is_power_of_two() {
                ledger.residents.retain(|(_, store)| store.strong_count() > 0);
            }
            ledger.residents.push_back((residence, store));
        }
        true
    }

    pub(crate) fn release_stored(&self, bytes: usize, residence: Residence) {
        *self.ledger.lock().usage.stored(residence) -= bytes;
        self.changed.notify_all();
    }

    pub(crate) fn release_evicted(&self, bytes: usize, residence: Residence) {
        if residence == Residence::Cache {
            self.ledger.lock().evicted_cache += bytes;
        }
        self.release_stored(bytes, residence);
    }

    /// The bytes of cached tables that have ever been moved to disk.
    pub fn evicted_cache(&self) -> usize {
        self.ledger.lock().evicted_cache
    }

    /// Reserves execution memory that all tasks read, if tasks would still have enough.
    pub fn try_share(self: &Arc<Self>, bytes: usize) -> Result<Option<SharedReservation>> {
        {
            let mut ledger = self.ledger.lock();
            let usage = ledger.usage;
            let pinned = usage.shared + usage.cached.min(self.protected()) + bytes;
            let too_much = usage.shared + bytes > self.config.bytes * 3 / 5 || pinned > self.pinned_limit();
            if too_much || pinned + usage.claimed > self.config.bytes {
                return Ok(None);
            }
            ledger.usage.shared += bytes;
        }
        let reservation = SharedReservation { pool: self.clone(), bytes };
        self.make_room()?;
        Ok(Some(reservation))
    }
}

/// Execution memory that belongs to no one task. Freed on drop.
pub struct SharedReservation {
    pool: Arc<MemoryPool>,
    bytes: usize,
}

impl SharedReservation {
    pub fn shrink_to(&mut self, bytes: usize) {
        let freed = self.bytes.saturating_sub(bytes);
        self.bytes -= freed;
        self.pool.ledger.lock().usage.shared -= freed;
        self.pool.changed.notify_all();
    }
}

impl Drop for SharedReservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
