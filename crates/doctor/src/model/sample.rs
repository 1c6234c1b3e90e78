//! The tasks from which a stage is modelled, so that its cost does not grow with the task count.

use std::collections::BTreeMap;

use spillgate_events::{Task, TaskMetrics};

use crate::query::StageFacts;
use crate::units::ratio;

/// A large stage is modelled by its largest tasks and by an even sample of the rest.
const LARGEST_TASKS: usize = 64;
const SAMPLED_TASKS: usize = 192;

/// A task that stands for `count` tasks of its size.
pub(super) struct Sample {
    pub count: f64,
    pub metrics: TaskMetrics,
    pub updates: BTreeMap<u64, f64>,
    pub died: bool,
    /// The shuffle read of the task whose partitions come just before this one's.
    pub bytes_before: Option<f64>,
}

impl Sample {
    pub fn update(&self, id: Option<u64>) -> Option<f64> {
        self.updates.get(&id?).copied()
    }

    pub fn records(&self) -> f64 {
        self.metrics.shuffle_read_records as f64 + self.metrics.input_records as f64
    }

    /// Old versions and some operators report the disk figure alone.
    pub fn spilled(&self) -> f64 {
        self.metrics.memory_bytes_spilled.max(self.metrics.disk_bytes_spilled) as f64
    }

    pub fn spilled_all_it_read(&self) -> bool {
        let disk_per_read =
            ratio(self.metrics.disk_bytes_spilled as f64, self.metrics.shuffle_read_bytes() as f64);
        (0.95..1.05).contains(&disk_per_read)
    }

    pub fn peak(&self) -> f64 {
        let metrics = &self.metrics;
        let true_peak = metrics.peak_on_heap_execution_memory.max(metrics.peak_off_heap_execution_memory);
        (if true_peak > 0 { true_peak } else { metrics.peak_execution_memory }) as f64
    }
}

pub(super) fn sample(facts: &StageFacts, tasks: &[&Task]) -> Vec<Sample> {
    let total = &facts.stage.metrics;
    let size = |task: &Task| {
        let metrics = task.metrics();
        let share = |part: fn(&TaskMetrics) -> u64| ratio(part(&metrics) as f64, part(total) as f64);
        let died = f64::from(facts.died(task.index));
        died + share(TaskMetrics::shuffle_read_bytes)
            + share(|m| m.input_records)
            + share(|m| m.memory_bytes_spilled)
    };
    let mut sized: Vec<(f64, &Task)> = tasks.iter().map(|&task| (size(task), task)).collect();
    sized.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (largest, rest) = sized.split_at(sized.len().min(LARGEST_TASKS));
    let groups = largest.chunks(1).chain(rest.chunks(rest.len().div_ceil(SAMPLED_TASKS).max(1)));
    let by_index: BTreeMap<u32, &Task> =
        tasks.iter().filter(|task| task.succeeded()).map(|&task| (task.index, task)).collect();
    let sample = |group: &[(f64, &Task)]| {
        let task = group[group.len() / 2].1;
        let before = task.index.checked_sub(1).and_then(|index| by_index.get(&index));
        let bytes_before = before.map(|before| before.metrics().shuffle_read_bytes() as f64);
        let updates = task.sql_updates().map(|(id, value)| (id, value.max(0) as f64)).collect();
        Sample {
            count: group.len() as f64,
            metrics: task.metrics(),
            updates,
            died: facts.died(task.index),
            bytes_before,
        }
    };
    groups.map(sample).collect()
}
