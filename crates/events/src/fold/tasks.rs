//! Task starts and ends, and the counts and sums that they feed.

use std::sync::Arc;

use super::Folder;
use super::executors::executor;
use super::jobs::stage;
use crate::parse::TaskEvent;
use crate::state::*;

const MAX_SHARED_FAILURES: usize = 256;

impl Folder {
    pub(super) fn task_start(
        &mut self,
        app: &mut Application,
        TaskEvent { stage: key, task, .. }: TaskEvent,
    ) {
        if self.running_tasks.contains_key(&task.id) {
            return;
        }
        app.saw(task.launch_time);
        let executor = executor(&mut app.executors, task.executor_id(), task.launch_time);
        executor.started_tasks += 1;
        executor.work.counts.active += 1;

        let stage = stage(&mut app.stages, key);
        note_launch(stage, &task);
        stage.counts.active += 1;
        stage.speculative_counts.active += u64::from(task.speculative);
        for id in &stage.job_ids {
            app.jobs.entry(*id).and_modify(|job| job.counts.active += 1);
        }
        self.running_tasks.insert(task.id, (key, stage.tasks.len()));
        stage.tasks.push(task);
    }

    pub(super) fn task_getting_result(&mut self, app: &mut Application, task: &Task) {
        if let Some((key, place)) = self.running_tasks.get(&task.id)
            && let Some(stage) = app.stages.get_mut(key)
        {
            stage.tasks[*place].getting_result_time = task.getting_result_time;
        }
    }

    pub(super) fn task_end(&mut self, app: &mut Application, event: TaskEvent) {
        let TaskEvent { stage: key, mut task, executor_peaks, has_peak_memory, has_accumulated_peak_memory } =
            event;
        // A resubmission is a second end for a task that had succeeded: a failure with no new work.
        let resubmitted = task.failure.as_ref().is_some_and(|failure| failure.reason == "Resubmitted");
        let started = if resubmitted { None } else { self.running_tasks.remove(&task.id) };
        let key = started.map_or(key, |(key, _)| key);
        let (metrics, duration) =
            if resubmitted { Default::default() } else { (task.metrics(), task.duration()) };
        task.end_order = app.totals.tasks as u32;
        task.failure = task.failure.map(|failure| self.shared(failure));
        let end = End {
            task: &task,
            was_active: started.is_some(),
            duration,
            metrics: &metrics,
            peaks: executor_peaks.as_deref(),
        };

        app.saw(task.finish_time);
        app.totals.tasks += 1;
        app.totals.metrics += &metrics;
        app.records_peak_memory |= has_peak_memory || has_accumulated_peak_memory;
        app.peak_memory_is_accumulated |= has_accumulated_peak_memory;
        let executor = executor(&mut app.executors, task.executor_id(), task.launch_time);
        if executor.is_active() {
            end.add_to(&mut executor.work);
        } else {
            // Spark closes an executor's counts when it is removed.
            executor.work.counts.active =
                executor.work.counts.active.saturating_sub(u64::from(end.was_active));
        }

        let stage = stage(&mut app.stages, key);
        end.count(&mut stage.counts);
        if task.speculative {
            end.count(&mut stage.speculative_counts);
        }
        stage.metrics += &metrics;
        end.raise(&mut stage.peak_executor_metrics);
        match stage.executors.get_mut(task.executor_id()) {
            Some(work) => end.add_to(work),
            None => end.add_to(stage.executors.entry(task.executor_id().to_owned()).or_default()),
        }
        if task.succeeded() {
            stage.completed_indices +=
                u64::from(self.stage_indices.entry(key).or_default().insert(task.index));
        }
        for id in &stage.job_ids {
            let Some(job) = app.jobs.get_mut(id) else { continue };
            end.count(&mut job.counts);
            if task.succeeded() {
                job.completed_indices +=
                    u64::from(self.job_indices.entry(*id).or_default().insert((key.id, task.index)));
            }
            self.forget_if_over(job);
        }

        match started {
            Some((_, place)) => stage.tasks[place] = task,
            None if resubmitted => {}
            None => {
                app.gaps.tasks_without_start += 1;
                executor.started_tasks += 1;
                note_launch(stage, &task);
                stage.tasks.push(task);
            }
        }
        self.close_if_over(stage);
    }

    fn shared(&mut self, failure: Arc<TaskFailure>) -> Arc<TaskFailure> {
        if let Some(known) = self.failures.get(&failure) {
            return Arc::clone(known);
        }
        if self.failures.len() == MAX_SHARED_FAILURES {
            self.failures.clear();
        }
        self.failures.insert(Arc::clone(&failure));
        failure
    }
}

fn note_launch(stage: &mut Stage, task: &Task) {
    stage.first_launch_time =
        Some(stage.first_launch_time.map_or(task.launch_time, |first| first.min(task.launch_time)));
    if matches!(stage.status, StageStatus::Pending | StageStatus::Skipped) {
        stage.status = StageStatus::Active;
    }
}

/// What one task end adds to each tally.
struct End<'a> {
    task: &'a Task,
    was_active: bool,
    duration: u64,
    metrics: &'a TaskMetrics,
    peaks: Option<&'a ExecutorMetrics>,
}

impl End<'_> {
    fn count(&self, counts: &mut TaskCounts) {
        counts.active = counts.active.saturating_sub(u64::from(self.was_active));
        match (self.task.status, &self.task.failure) {
            (TaskStatus::Killed, Some(failure)) => {
                counts.killed += 1;
                *counts.kill_reasons.entry(failure.message.clone()).or_default() += 1;
            }
            (TaskStatus::Success, _) => counts.succeeded += 1,
            _ => counts.failed += 1,
        }
    }

    fn add_to(&self, work: &mut ExecutorWork) {
        self.count(&mut work.counts);
        work.task_time = work.task_time.saturating_add(self.duration);
        work.metrics += self.metrics;
        self.raise(&mut work.peaks);
    }

    fn raise(&self, peaks: &mut Option<Box<ExecutorMetrics>>) {
        if let Some(sample) = self.peaks {
            ExecutorMetrics::raise(peaks, sample);
        }
    }
}
