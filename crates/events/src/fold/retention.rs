//! Bounds the state of a long-lived server to a few MiB, by dropping the oldest of what has finished.
//!
//! The limits are tighter than Spark's, because the state counts against the engine's memory budget.

use super::Folder;
use crate::state::*;

const KEPT_JOBS: usize = 500;
const KEPT_STAGES: usize = 500;
const KEPT_TASKS: usize = 20_000;
const KEPT_EXECUTIONS: usize = 100;
/// The newest execution is kept whatever its size.
const KEPT_PLAN_BYTES: usize = 1 << 20;

impl Folder {
    pub fn trim(&mut self, app: &mut Application) {
        drop_oldest(&mut app.jobs, KEPT_JOBS, |job| {
            job.status != JobStatus::Running && job.counts.active == 0
        });
        let is_over = |stage: &Stage| {
            !matches!(stage.status, StageStatus::Active | StageStatus::Pending) && stage.counts.active == 0
        };
        app.gaps.dropped_stages += drop_oldest(&mut app.stages, KEPT_STAGES, is_over);
        drop_oldest(&mut app.cached_rdds, KEPT_STAGES, |rdd| rdd.unpersist_time.is_some());

        let mut bytes = 0;
        let fitting = app.executions.values().rev().take(KEPT_EXECUTIONS).take_while(|execution| {
            bytes += execution.plan_text.len() + execution.description.len();
            bytes <= KEPT_PLAN_BYTES
        });
        let kept = fitting.count().max(1);
        drop_oldest(&mut app.executions, kept, |execution| execution.completion_time.is_some());
        self.trim_tasks(app);
    }

    fn trim_tasks(&mut self, app: &mut Application) {
        let mut excess =
            app.stages.values().map(|stage| stage.tasks.len()).sum::<usize>().saturating_sub(KEPT_TASKS);
        for stage in app.stages.values_mut() {
            if excess == 0 {
                return;
            }
            let dropped =
                stage.tasks.extract_if(.., |task| task.status != TaskStatus::Running).take(excess).count();
            excess -= dropped;
            stage.dropped_tasks += dropped as u64;
            app.gaps.dropped_tasks += dropped as u64;
            stage.tasks.shrink_to_fit();
            for (place, task) in
                stage.tasks.iter().enumerate().filter(|(_, task)| task.status == TaskStatus::Running)
            {
                self.running_tasks.insert(task.id, (stage.key, place));
            }
        }
    }
}

/// Drops entries that are over, lowest key first, until `kept` remain. Returns how many it dropped.
fn drop_oldest<K: Ord, V>(
    map: &mut std::collections::BTreeMap<K, V>,
    kept: usize,
    is_over: impl Fn(&V) -> bool,
) -> u64 {
    let excess = map.len().saturating_sub(kept);
    map.extract_if(.., |_, value| is_over(value)).take(excess).count() as u64
}
