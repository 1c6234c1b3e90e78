//! `/executors`, `/allexecutors` and `/allmiscellaneousprocess`.

use serde_json::{Value, json};
use spillgate_events::{Application, Block, BlockId, Executor, elapsed, now, rest_date};

use super::{date, peaks, without_nulls};
use crate::reply::{Answer, Each, Reply};

pub(super) fn active(app: &Application) -> Answer {
    Reply::json(&Each(
        app.executors.values().rev().filter(|each| each.is_active()).map(|each| executor(app, each)),
    ))
}

pub(super) fn all(app: &Application) -> Answer {
    Reply::json(&Each(app.executors.values().map(|each| executor(app, each))))
}

pub(super) fn processes(app: &Application) -> Answer {
    Reply::json(&Each(app.processes.iter().map(|(id, process)| {
        json!({
            "id": id,
            "hostPort": process.host_port,
            "isActive": true,
            "totalCores": process.cores,
            "addTime": rest_date(process.add_time),
            "processLogs": process.log_urls,
        })
    })))
}

pub(super) fn host_port(executor: &Executor) -> String {
    executor.port.map_or_else(|| executor.host.clone(), |port| format!("{}:{port}", executor.host))
}

/// What some blocks take up.
#[derive(Default)]
pub(super) struct Usage {
    pub on_heap: u64,
    pub off_heap: u64,
    pub disk: u64,
}

impl Usage {
    pub fn of<'a>(blocks: impl Iterator<Item = &'a Block>) -> Self {
        let mut usage = Self::default();
        for block in blocks {
            let memory = if block.level.off_heap { &mut usage.off_heap } else { &mut usage.on_heap };
            *memory = memory.saturating_add(block.memory_size);
            usage.disk = usage.disk.saturating_add(block.disk_size);
        }
        usage
    }

    pub fn memory(&self) -> u64 {
        self.on_heap.saturating_add(self.off_heap)
    }
}

fn executor(app: &Application, executor: &Executor) -> Value {
    let (work, usage) = (&executor.work, Usage::of(executor.blocks.values()));
    // For the driver, Spark reports the whole process's times in place of its tasks'.
    let (duration, gc_time) = match executor.id.as_str() {
        "driver" => (
            app.start_time.map_or(0, |start| elapsed(start, app.end_time.unwrap_or_else(now))),
            work.peaks.as_ref().map_or(0, |peaks| peaks.get("TotalGCTime")),
        ),
        _ => (work.task_time, work.metrics.gc_time),
    };
    let memory = executor.max_on_heap_memory.map(|on_heap| {
        json!({
            "usedOnHeapStorageMemory": usage.on_heap,
            "usedOffHeapStorageMemory": usage.off_heap,
            "totalOnHeapStorageMemory": on_heap,
            "totalOffHeapStorageMemory": executor.max_off_heap_memory.unwrap_or(0),
        })
    });
    without_nulls(json!({
        "id": executor.id,
        "hostPort": host_port(executor),
        "isActive": executor.is_active(),
        "rddBlocks": executor.blocks.keys().filter(|id| matches!(id, BlockId::Rdd { .. })).count(),
        "memoryUsed": usage.memory(),
        "diskUsed": usage.disk,
        "totalCores": executor.cores,
        "maxTasks": executor.max_tasks,
        "activeTasks": work.counts.active,
        "failedTasks": work.counts.failed,
        "completedTasks": work.counts.succeeded,
        "totalTasks": executor.started_tasks,
        "totalDuration": duration,
        "totalGCTime": gc_time,
        "totalInputBytes": work.metrics.input_bytes,
        "totalShuffleRead": work.metrics.shuffle_read_bytes(),
        "totalShuffleWrite": work.metrics.shuffle_write_bytes,
        "isBlacklisted": work.excluded,
        "maxMemory": executor.max_memory,
        "addTime": rest_date(executor.add_time),
        "removeTime": date(executor.remove_time),
        "removeReason": executor.remove_reason,
        "executorLogs": executor.log_urls,
        "memoryMetrics": memory,
        "blacklistedInStages": executor.excluded_in_stages,
        "peakMemoryMetrics": peaks(work.peaks.as_deref(), &work.counts),
        "attributes": executor.attributes,
        "resources": executor.resources,
        "resourceProfileId": executor.resource_profile_id,
        "isExcluded": work.excluded,
        "excludedInStages": executor.excluded_in_stages,
    }))
}
