//! The numbers behind a finding, as Spark's own stage page would show them.

use serde::Serialize;
use spillgate_events::{Stage, Task, quantile};

use crate::model::Model;
use crate::{Cache, MemoryLayout};

/// One row of Summary Metrics: successful tasks only, with Spark's arithmetic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Quantiles {
    pub min: u64,
    pub p25: u64,
    pub median: u64,
    pub p75: u64,
    pub max: u64,
}

impl Quantiles {
    fn of(stage: &Stage, metric: impl Fn(&Task) -> u64) -> Self {
        let mut values: Vec<u64> = stage.tasks.iter().filter(|task| task.succeeded()).map(metric).collect();
        values.sort_unstable();
        let [min, p25, median, p75, max] = [0.0, 0.25, 0.5, 0.75, 1.0].map(|q| quantile(&values, q));
        Self { min, p25, median, p75, max }
    }

    pub fn values(self) -> [u64; 5] {
        [self.min, self.p25, self.median, self.p75, self.max]
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// Task attempts: all, those that succeeded, those that failed, and those that spilled.
    pub tasks: u64,
    pub succeeded_tasks: u64,
    pub failed_tasks: u64,
    pub spilling_tasks: u64,

    pub duration_ms: Quantiles,
    pub memory_spill: Quantiles,
    pub disk_spill: Quantiles,
    pub shuffle_read: Quantiles,
    pub shuffle_read_records: Quantiles,
    pub input_records: Quantiles,

    /// Sums over all attempts.
    pub memory_bytes_spilled: u64,
    pub disk_bytes_spilled: u64,
    /// Memory over disk: how much larger the same data was in memory. Absent if either figure is 0.
    pub spill_ratio: Option<f64>,
    pub shuffle_read_bytes: u64,
    /// The stage's normal output, which is no spill.
    pub shuffle_write_bytes: u64,

    pub memory: MemoryLayout,
    pub caches: Vec<Cache>,
    /// Absent where this Spark version did not log it.
    pub peak_execution_memory: Option<u64>,
    /// The share in which the largest task would not have spilled, by the model.
    pub largest_task_need: u64,
}

impl Evidence {
    pub(crate) fn of(model: &Model) -> Self {
        let (stage, metrics) = (model.facts.stage, &model.facts.stage.metrics);
        let (memory, disk) = (metrics.memory_bytes_spilled, metrics.disk_bytes_spilled);
        let peak = stage.tasks.iter().map(|task| task.metrics().peak_execution_memory).max();
        Self {
            tasks: stage.tasks.len() as u64,
            succeeded_tasks: stage.counts.succeeded,
            failed_tasks: stage.counts.failed,
            spilling_tasks: stage.tasks.iter().filter(|task| task.metrics().spilled()).count() as u64,
            duration_ms: Quantiles::of(stage, Task::duration),
            memory_spill: Quantiles::of(stage, |task| task.metrics().memory_bytes_spilled),
            disk_spill: Quantiles::of(stage, |task| task.metrics().disk_bytes_spilled),
            shuffle_read: Quantiles::of(stage, |task| task.metrics().shuffle_read_bytes()),
            shuffle_read_records: Quantiles::of(stage, |task| task.metrics().shuffle_read_records),
            input_records: Quantiles::of(stage, |task| task.metrics().input_records),
            memory_bytes_spilled: memory,
            disk_bytes_spilled: disk,
            spill_ratio: (memory > 0 && disk > 0)
                .then(|| (10.0 * memory as f64 / disk as f64).round() / 10.0),
            shuffle_read_bytes: metrics.shuffle_read_bytes(),
            shuffle_write_bytes: metrics.shuffle_write_bytes,
            memory: model.layout(),
            caches: model.facts.caches.clone(),
            peak_execution_memory: peak.filter(|&peak| peak > 0),
            largest_task_need: model.largest_need() as u64,
        }
    }
}
