//! An executor's memory as Spark's unified memory manager divides it, down to one task's share.
//!
//! The pool's size is read from the log where it is there, since a JVM reports less than its `-Xmx`.

use std::collections::BTreeSet;

use serde::Serialize;
use spillgate_events::{Application, Executor, Stage};

use crate::settings::{Key, Settings};
use crate::units::{MIB, parse_size};

const RESERVED: f64 = (300 * MIB) as f64;

/// Small enough to stand for no pages at all.
const ENGINE_BLOCK: u64 = MIB / 4;

/// Sizes are bytes, for one executor.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryLayout {
    /// As the JVM reports it: `reserved + user + pool`, unless `off_heap`.
    pub heap: u64,
    pub reserved: u64,
    /// For objects that Spark does not track.
    pub user: u64,
    /// Shared by execution and storage.
    pub pool: u64,
    /// Whether `pool` is the off-heap one, which SQL operators use instead of the heap when it is enabled.
    pub off_heap: bool,
    pub memory_fraction: f64,
    pub storage_fraction: f64,
    /// The part of the pool from which execution cannot evict cached blocks.
    pub storage_region: u64,
    /// The cached blocks and broadcast tables inside that part.
    pub protected_cache: u64,
    /// How many tasks the executor can run at once.
    pub slots: u32,
    /// How many of them share the pool. A small stage leaves slots idle.
    pub running_tasks: u32,
    /// `(pool - protected_cache) / running_tasks`.
    pub task_share: u64,
    pub page_size: u64,
    /// Whether the pool's size is the log's own figure, and not worked out from settings.
    pub measured: bool,
}

/// What is known of the executors on which a stage ran.
#[derive(Debug, Clone)]
pub(crate) struct Executors {
    pub count: f64,
    pub local: bool,
    /// Whether this is spillgate's engine, whose budget stands for the heap and which has no pages.
    pub own_engine: bool,
    /// Whether other stages ran at the same time, and so filled the slots that this one left.
    pub shared: bool,
    /// Bytes that each executor has cached.
    pub cached: f64,
    /// Bytes of broadcast tables, which each executor stores like a cache.
    pub broadcast: f64,
    reserved: f64,
    /// The heap that the JVM reports, for each byte that it was given.
    reported_heap: f64,
    measured: bool,
}

impl Default for Executors {
    fn default() -> Self {
        Self {
            count: 1.0,
            local: true,
            own_engine: false,
            reserved: RESERVED,
            shared: false,
            cached: 0.0,
            broadcast: 0.0,
            reported_heap: 1.0,
            measured: false,
        }
    }
}

impl Executors {
    /// Also puts the executors' real cores and heap into `settings`.
    pub fn of_stage(app: &Application, stage: &Stage, settings: &mut Settings) -> Self {
        let local = is_local(app);
        let used: Vec<&Executor> = stage.executors.keys().filter_map(|id| app.executors.get(id)).collect();
        let cores = used.iter().map(|executor| executor.cores).max().filter(|&cores| cores > 0);
        if let Some(cores) = cores {
            settings.set(Key::Cores, cores.into());
        }

        let on_heap_pool = |executor: &&Executor| executor.max_on_heap_memory.unwrap_or(executor.max_memory);
        let pool = used.iter().map(on_heap_pool).filter(|&pool| pool > 0).min();
        let usable = pool.map(|pool| (pool as f64 / settings.get(Key::Fraction)).round());
        let (given, own_engine) = (given_heap(app, stage, local), is_own_engine(app));
        let reserved = given
            .zip(usable)
            .filter(|_| own_engine)
            .map_or(RESERVED, |(budget, usable)| (budget - usable).max(0.0));
        let reported = usable.map(|usable| usable + reserved);
        let heap = given.or(reported).unwrap_or(settings.get(Key::Heap));
        settings.set(Key::Heap, heap);

        let (start, end) = span(app, stage);
        let at_start = |executor: &&Executor| {
            executor.cores > 0
                && executor.add_time <= start
                && executor.remove_time.is_none_or(|time| time > start)
        };
        let present: BTreeSet<&str> =
            app.executors.values().filter(at_start).chain(used).map(|executor| &*executor.id).collect();
        let beside = app.stages.range(..stage.key).rev().take(NEIGHBOURS);
        let beside = beside.chain(app.stages.range(stage.key..).skip(1).take(NEIGHBOURS));
        let shared = beside.filter(|(_, other)| !other.tasks.is_empty()).any(|(_, other)| {
            let (other_start, other_end) = span(app, other);
            other_start < end && start < other_end
        });
        Self {
            count: present.len().max(1) as f64,
            local,
            own_engine,
            reserved,
            shared,
            cached: 0.0,
            broadcast: 0.0,
            reported_heap: reported.map_or(1.0, |reported| reported / heap),
            measured: pool.is_some(),
        }
    }

    /// Spark's default parallelism, which AQE and file scans aim at.
    pub fn parallelism(&self, settings: &Settings) -> f64 {
        let cores = self.count * settings.get(Key::Cores);
        settings.given(Key::Parallelism).unwrap_or(if self.local { cores } else { cores.max(2.0) })
    }

    /// The layout for a stage of `tasks` tasks.
    pub fn layout(&self, settings: &Settings, tasks: f64) -> MemoryLayout {
        let heap = settings.get(Key::Heap) * self.reported_heap;
        let usable = (heap - self.reserved).max(MIB as f64);
        let on_heap_pool = usable * settings.get(Key::Fraction);
        let off_heap = settings.is_on(Key::OffHeap);
        let pool = if off_heap { settings.get(Key::OffHeap) } else { on_heap_pool };
        let storage_region = pool * settings.get(Key::StorageFraction);
        // Caches live on the heap unless their level says otherwise.
        let protected = if off_heap { 0.0 } else { (self.cached + self.broadcast).min(storage_region) };
        let slots = settings.slots();
        let running = if self.shared { slots } else { (tasks / self.count).ceil().clamp(1.0, slots) };
        let page = (((pool - storage_region) / settings.get(Key::Cores) / 16.0) as u64).clamp(MIB, 64 * MIB);
        let page = if self.own_engine { ENGINE_BLOCK } else { page };
        MemoryLayout {
            heap: heap as u64,
            reserved: self.reserved as u64,
            user: (usable - on_heap_pool) as u64,
            pool: pool as u64,
            off_heap,
            memory_fraction: settings.get(Key::Fraction),
            storage_fraction: settings.get(Key::StorageFraction),
            storage_region: storage_region as u64,
            protected_cache: protected as u64,
            slots: slots as u32,
            running_tasks: running as u32,
            task_share: ((pool - protected) / running).max(1.0) as u64,
            page_size: settings.given(Key::PageSize).map_or(page.next_power_of_two(), |size| size as u64),
            measured: self.measured,
        }
    }
}

/// Stages that run together are submitted together, so only this many on each side are looked at.
const NEIGHBOURS: usize = 64;

pub(crate) fn is_local(app: &Application) -> bool {
    app.property("spark.master").is_some_and(|master| master == "local" || master.starts_with("local["))
}

pub(crate) fn is_own_engine(app: &Application) -> bool {
    app.environment.system.contains_key("spillgate.version")
}

fn span(app: &Application, stage: &Stage) -> (i64, i64) {
    let start = stage.submission_time.or(stage.first_launch_time).unwrap_or(0);
    (start, stage.completion_time.unwrap_or(app.last_event_time))
}

fn given_heap(app: &Application, stage: &Stage, local: bool) -> Option<f64> {
    let profile = app.resource_profiles.get(&stage.resource_profile_id).filter(|profile| profile.id > 0);
    let of_profile = profile.and_then(|profile| profile.executor.get("memory"));
    let key = if local { "spark.driver.memory" } else { Key::Heap.name() };
    let of_application = || parse_size(app.property(key)?, MIB).map(|bytes| bytes as f64);
    of_profile.map(|request| request.amount * MIB as f64).or_else(of_application).filter(|&heap| heap > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Change;
    use crate::units::GIB;

    #[test]
    fn a_task_gets_far_less_than_heap_over_cores() {
        let big = [Change::to(Key::Heap, (64 * GIB) as f64), Change::to(Key::Cores, 16)];
        let settings = Settings::default().with(&big);
        let mut executors = Executors::default();
        assert_eq!(executors.layout(&settings, 200.0).task_share / MIB, 2446);
        assert_eq!(executors.layout(&settings, 2.0).task_share / MIB, 19570);
        assert_eq!(executors.layout(&settings, 200.0).page_size, 64 * MIB);
        executors.cached = (60 * GIB) as f64;
        assert_eq!(executors.layout(&settings, 200.0).task_share / MIB, 1223);
    }
}
