//! What a stage's spill cost in time. Spark does not log it, so it is estimated from the bytes.

use serde::Serialize;
use spillgate_events::{Application, Stage, StageKey, Task, elapsed};

use crate::query::StageFacts;
use crate::units::{MIB, ratio};
use crate::{Evidence, Verdict};

/// Encoding, compressing and merging. Real Spark's task CPU fell by 3 ms for each MiB once spill ended.
const MEMORY_BYTES_PER_MS: f64 = MIB as f64 / 3.0;
/// On a crowded machine, CPU work takes longer by a task's run time over its CPU time, up to this.
const MOST_SLOWDOWN: f64 = 4.0;
/// A disk that writes, and then reads, 200 MiB a second.
const DISK_BYTES_PER_MS: f64 = MIB as f64 / 10.0;
/// On a machine faster than that, a task still did its own work.
const MOST_OF_A_TASK: f64 = 0.6;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    /// The sum of the next three, by which findings rank.
    pub total_ms: u64,
    /// Task time spent writing spills and reading them back.
    pub spill_ms: u64,
    /// With skew, how much longer than the median task the slowest spilling task ran.
    pub straggler_ms: u64,
    /// The time of attempts that ran out of memory.
    pub lost_ms: u64,
    /// `total_ms` over the application's task time.
    pub share_of_task_time: f64,
    /// The stage's whole task time over the same: the most that a fix could save.
    pub share_at_stake: f64,
    /// `straggler_ms` over the time during which any stage ran.
    pub share_of_wall_time: f64,
    pub on_longest_stage: bool,
}

/// The application's times, against which a stage's are judged.
pub(crate) struct Clock {
    task_time: f64,
    busy_time: f64,
    longest_stage: Option<StageKey>,
}

impl Clock {
    pub fn of(app: &Application) -> Self {
        let now = app.last_event_time;
        let span = |stage: &Stage| Some((stage.submission_time?, stage.completion_time.unwrap_or(now)));
        let ran = || app.stages.values().filter(|stage| !stage.tasks.is_empty());
        let mut spans: Vec<_> = ran().filter_map(span).collect();
        spans.sort_unstable();
        let (mut busy_time, mut until) = (0.0, i64::MIN);
        for (start, end) in spans {
            busy_time += elapsed(start.max(until), end) as f64;
            until = until.max(end);
        }
        let longest_stage = ran().max_by_key(|stage| stage.duration(now)).map(|stage| stage.key);
        Self { task_time: app.totals.metrics.run_time as f64, busy_time, longest_stage }
    }
}

impl Cost {
    pub(crate) fn of(facts: &StageFacts, verdict: Verdict, evidence: &Evidence, clock: &Clock) -> Self {
        let spilling = || facts.stage.tasks.iter().filter(|task| task.metrics().spilled());
        let spill_time = |task: &Task| {
            let metrics = task.metrics();
            let slowdown =
                ratio(metrics.run_time as f64, metrics.cpu_time_ns as f64 / 1e6).clamp(1.0, MOST_SLOWDOWN);
            let by_bytes = slowdown * metrics.memory_bytes_spilled as f64 / MEMORY_BYTES_PER_MS
                + metrics.disk_bytes_spilled as f64 / DISK_BYTES_PER_MS;
            by_bytes.min(MOST_OF_A_TASK * metrics.run_time as f64)
        };
        let spill_ms = spilling().map(spill_time).sum::<f64>() as u64;
        // A lone task is compared with what it would take on all slots.
        let usual = match evidence.tasks {
            1 => {
                evidence.duration_ms.median
                    / (u64::from(evidence.memory.slots) * facts.executors.count as u64).max(1)
            }
            _ => evidence.duration_ms.median,
        };
        let slowest = spilling().map(Task::duration).max().filter(|_| verdict == Verdict::Skew);
        let straggler_ms = slowest.unwrap_or(0).saturating_sub(usual);
        let lost_ms = facts.failure.as_ref().map_or(0, |failure| failure.lost_time_ms);
        // A straggler's extra time includes its spilling, and a dead task's time includes both.
        let straggler_ms = straggler_ms.saturating_sub(spill_ms).saturating_sub(lost_ms);
        let total_ms = spill_ms.saturating_add(straggler_ms).saturating_add(lost_ms);
        let share = |part: f64, whole: f64| (ratio(part, whole).min(1.0) * 1e4).round() / 1e4;
        Self {
            total_ms,
            spill_ms,
            straggler_ms,
            lost_ms,
            share_of_task_time: share(total_ms as f64, clock.task_time),
            share_at_stake: share(facts.stage.metrics.run_time as f64, clock.task_time),
            share_of_wall_time: share(straggler_ms as f64, clock.busy_time),
            on_longest_stage: clock.longest_stage == Some(facts.stage.key),
        }
    }
}
