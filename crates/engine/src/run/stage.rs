//! Runs the tasks of one stage on as many threads as there are slots, largest first.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use spillgate_events::{CacheSpec, StageKey, StageSpec, TaskOutcome};
use spillgate_spill::{Bytes, Cancellation, Error, MIB, Result, Task};

use super::{Fix, Mode, Node, Run, TaskContext};
use crate::Engine;

/// Plans and expressions are walked by recursion. Only the pages that a thread touches count as memory.
pub const STACK_BYTES: usize = 256 * MIB;

pub(crate) struct Stage<'a> {
    /// The operator that the stage ends in.
    pub top: &'a Arc<Node>,
    /// For each task, about the bytes that it reads, and the memory that it needs so as not to spill.
    pub tasks: Vec<(usize, usize)>,
    pub cache: Option<CacheSpec>,
}

impl Run<'_> {
    /// Runs `work` for each task, and returns the results in task order: none when only estimating.
    pub fn stage<T: Send>(
        &self,
        stage: Stage,
        work: impl Fn(&TaskContext, usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let needs = self.admission_needs(&stage);
        if self.mode == Mode::Estimate {
            return Ok(Vec::new());
        }
        let (engine, recorder) = (self.engine, &self.engine.recorder);
        let mut steps = Vec::new();
        stage.top.stage_steps(&mut steps);
        let spec = StageSpec {
            key: recorder.new_stage(),
            name: steps.join(" > "),
            num_tasks: stage.tasks.len() as u32,
            parent_ids: stage.top.parent_stages(),
            caches: stage.cache.into_iter().collect(),
        };
        self.publish_plan(stage.top);
        let job = recorder.start_job(self.execution, std::slice::from_ref(&spec));
        recorder.submit_stage(&spec);
        let cached_before = engine.pool.usage().cached;

        // Tasks of about one size keep their order.
        let mut order: Vec<usize> = (0..stage.tasks.len()).collect();
        let mean = stage.tasks.iter().map(|task| task.0).sum::<usize>() / stage.tasks.len().max(1);
        order.sort_by_key(|&index| std::cmp::Reverse(2 * stage.tasks[index].0 / (3 * mean + 1)));
        let (next, cancellation, force_spill) =
            (AtomicUsize::new(0), self.cancellation.child(), self.settings.force_spill);
        let (results, failure) = (Mutex::new(Vec::new()), Mutex::new(None));
        let worker = || {
            while let Some(&index) = order.get(next.fetch_add(1, Ordering::Relaxed)) {
                match run_task(engine, spec.key, index, needs[index], force_spill, &cancellation, &work) {
                    Ok(result) => results.lock().push((index, result)),
                    Err(mut error) => {
                        if let Error::OutOfMemory { enough, .. } = &mut error {
                            *enough = (stage.tasks[index].1 / 3 * 4).max(*enough);
                        }
                        failure.lock().get_or_insert(error);
                        return cancellation.cancel();
                    }
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..self.slots().min(order.len()) {
                // A thread that cannot start leaves its tasks to the others.
                let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, worker);
            }
            worker();
        });

        let failure = failure.into_inner();
        let message = failure.as_ref().map(Error::to_string);
        recorder.complete_stage(spec.key, message.as_deref());
        recorder.end_job(job, message.as_deref());
        *stage.top.stage.lock() = Some(spec.key.id);
        if let Some(evicted @ 1..) = cached_before.checked_sub(engine.pool.usage().cached) {
            self.applied(
                stage.top,
                Fix::Cache,
                format!("moved {} of cached blocks to disk to make room for tasks", Bytes(evicted)),
            );
        }
        let mut results = results.into_inner();
        results.sort_unstable_by_key(|(index, _)| *index);
        failure.map_or_else(|| Ok(results.into_iter().map(|(_, result)| result).collect()), Err)
    }

    /// What each task asks the pool for before it starts. More than its share means that fewer run at once.
    fn admission_needs(&self, stage: &Stage) -> Vec<usize> {
        let (share, limit) = (self.engine.pool.task_share(), self.engine.pool.execution_limit());
        let asks = self.settings.adaptive && self.settings.limit_concurrency;
        // An operator gets three quarters of its task's memory. A task that spills anyway asks for nothing.
        let need = |&(_, memory): &(usize, usize)| {
            if asks && (1..=limit).contains(&memory) { (memory + memory / 3 + MIB).min(limit) } else { 0 }
        };
        let needs: Vec<usize> = stage.tasks.iter().map(need).collect();
        let (large, largest) =
            (needs.iter().filter(|&&need| need > share).count(), needs.iter().copied().max().unwrap_or(0));
        if large > 0 && stage.tasks.len() > 1 {
            let (tasks, largest, share) = (stage.tasks.len(), Bytes(largest), Bytes(share));
            let reason = format!(
                "{large} of {tasks} tasks need up to {largest}, and a task's share is {share}: fewer run beside them"
            );
            self.applied(stage.top, Fix::Cores, reason);
        }
        needs
    }
}

fn run_task<T>(
    engine: &Engine,
    stage: StageKey,
    index: usize,
    need: usize,
    force_spill: bool,
    cancellation: &Cancellation,
    work: impl Fn(&TaskContext, usize) -> Result<T>,
) -> Result<T> {
    cancellation.check()?;
    let context = TaskContext::new(
        Task::admit(&engine.pool, &engine.scratch, need, cancellation)?.with_forced_spill(force_spill),
    );
    let running = engine.recorder.start_task(stage, index as u32);
    let (started, cpu_before) = (Instant::now(), thread_cpu_ns());
    let result = catch_unwind(AssertUnwindSafe(|| work(&context, index))).unwrap_or_else(|panic| {
        let text = panic_text(panic.as_ref());
        Err(Error::external(format!("internal error: {}", text.unwrap_or("a task panicked"))))
    });
    let (mut metrics, updates) = context.finish();
    metrics.run_time = started.elapsed().as_millis() as u64;
    metrics.cpu_time_ns = thread_cpu_ns() - cpu_before;
    let message = result.as_ref().err().map(Error::to_string).unwrap_or_default();
    let outcome = match &result {
        Ok(_) => TaskOutcome::Success,
        Err(Error::Cancelled) => TaskOutcome::Killed { reason: &message },
        Err(Error::OutOfMemory { .. } | Error::OverBudget { .. }) => {
            TaskOutcome::Failed { class: "spillgate.OutOfMemoryError", message: &message }
        }
        Err(_) => TaskOutcome::Failed { class: "spillgate.TaskError", message: &message },
    };
    engine.recorder.end_task(running, outcome, &metrics, &updates);
    result
}

/// The message of a caught panic, if it has one.
pub fn panic_text(panic: &(dyn Any + Send)) -> Option<&str> {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied())
}

fn thread_cpu_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid to write.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
