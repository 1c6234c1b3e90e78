//! One attempt of one task. A log can hold millions, so their numbers are packed.
//!
//! `Task::packed` is empty for a running task, and otherwise holds LEB128 numbers:
//!
//! ```text
//! 0 without metrics, else 1 + a bit mask of the non-zero metrics;  those metrics
//! the length in bytes of the SQL updates;  for each, the accumulator id and the value, zigzagged
//! to the end, for each user accumulator: its id, then name, update and value, each after its length
//! ```

use std::sync::Arc;

use super::{TaskMetrics, elapsed};

#[derive(Debug, Clone)]
pub struct Task {
    pub id: u64,
    /// The position within the stage attempt. Retries and speculative copies share it.
    pub index: u32,
    pub attempt: u32,
    /// The partition, from Spark 3.3; otherwise -1.
    pub partition_id: i32,
    pub status: TaskStatus,
    pub speculative: bool,
    pub launch_time: i64,
    /// 0 while the task runs.
    pub finish_time: i64,
    /// When the driver began to fetch a large result; usually 0.
    pub getting_result_time: i64,
    /// Rises with each task end in the log, so it orders tasks that finished in the same millisecond.
    pub end_order: u32,
    pub placement: Arc<Placement>,
    /// Set for every failed or killed task.
    pub failure: Option<Arc<TaskFailure>>,
    pub(crate) packed: Box<[u8]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskStatus {
    Running,
    Success,
    Failed,
    /// `TaskKilled` or `TaskCommitDenied`.
    Killed,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub executor_id: String,
    pub host: String,
    pub locality: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct TaskFailure {
    /// Spark's name for the end, such as `ExceptionFailure`, `FetchFailed` or `ExecutorLostFailure`.
    pub reason: String,
    /// The class of an `ExceptionFailure`'s exception.
    pub class_name: Option<String>,
    /// The text that Spark's UI shows, with the stack trace if there is one.
    pub message: String,
}

/// An accumulator that the user's code made.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Accumulable {
    pub id: u64,
    pub name: String,
    /// The task's own part; a stage has none.
    pub update: Option<String>,
    pub value: String,
}

impl Task {
    pub fn succeeded(&self) -> bool {
        self.status == TaskStatus::Success
    }

    pub fn executor_id(&self) -> &str {
        &self.placement.executor_id
    }

    /// Milliseconds from launch to finish; 0 while the task runs.
    pub fn duration(&self) -> u64 {
        if self.finish_time > 0 { elapsed(self.launch_time, self.finish_time) } else { 0 }
    }

    /// Milliseconds that the driver spent fetching the result.
    pub fn result_fetch_time(&self) -> u64 {
        if self.getting_result_time > 0 { elapsed(self.getting_result_time, self.finish_time) } else { 0 }
    }

    /// The part of the duration that the task's own `metrics` do not account for.
    pub fn scheduler_delay(&self, metrics: &TaskMetrics) -> u64 {
        let parts = [
            metrics.run_time,
            metrics.deserialize_time,
            metrics.result_serialization_time,
            self.result_fetch_time(),
        ];
        parts.into_iter().fold(self.duration(), u64::saturating_sub)
    }

    /// False for a running task, and often for one whose executor was lost.
    pub fn has_metrics(&self) -> bool {
        self.packed.first().is_some_and(|&mask| mask != 0)
    }

    /// Unpacks the metrics, which are all 0 if there are none.
    pub fn metrics(&self) -> TaskMetrics {
        Unpacker(&self.packed).metrics()
    }

    /// The task's own part of each SQL metric: accumulator id and value. A negative value means "unset".
    pub fn sql_updates(&self) -> impl Iterator<Item = (u64, i64)> {
        let mut packed = Unpacker(&self.packed);
        packed.metrics();
        let mut updates = Unpacker(packed.bytes());
        std::iter::from_fn(move || {
            let id = (!updates.0.is_empty()).then(|| updates.number())?;
            let zigzag = updates.number();
            Some((id, (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)))
        })
    }

    pub fn accumulables(&self) -> Vec<Accumulable> {
        let mut packed = Unpacker(&self.packed);
        packed.metrics();
        packed.bytes();
        let mut accumulables = Vec::new();
        while !packed.0.is_empty() {
            let (id, name, update, value) = (packed.number(), packed.text(), packed.text(), packed.text());
            accumulables.push(Accumulable {
                id,
                name,
                update: Some(update).filter(|u| !u.is_empty()),
                value,
            });
        }
        accumulables
    }
}

/// Builds `Task::packed`. Its buffers are reused from task to task.
#[derive(Default)]
pub(crate) struct Packer {
    sql_updates: Vec<u8>,
    accumulables: Vec<u8>,
    whole: Vec<u8>,
}

impl Packer {
    pub fn clear(&mut self) {
        self.sql_updates.clear();
        self.accumulables.clear();
    }

    pub fn add_sql_update(&mut self, id: u64, value: i64) {
        push_number(&mut self.sql_updates, id);
        push_number(&mut self.sql_updates, ((value << 1) ^ (value >> 63)) as u64);
    }

    pub fn add_accumulable(&mut self, id: u64, name: &str, update: &str, value: &str) {
        push_number(&mut self.accumulables, id);
        for text in [name, update, value] {
            push_bytes(&mut self.accumulables, text.as_bytes());
        }
    }

    pub fn pack(&mut self, metrics: Option<&TaskMetrics>) -> Box<[u8]> {
        self.whole.clear();
        match metrics.map(|metrics| metrics.to_array()) {
            None => self.whole.push(0),
            Some(values) => {
                let mask = values.iter().rev().fold(0, |mask, &value| mask << 1 | u64::from(value != 0));
                push_number(&mut self.whole, mask + 1);
                for value in values.into_iter().filter(|&value| value != 0) {
                    push_number(&mut self.whole, value);
                }
            }
        }
        push_bytes(&mut self.whole, &self.sql_updates);
        self.whole.extend_from_slice(&self.accumulables);
        self.whole.as_slice().into()
    }
}

fn push_number(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn push_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    push_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Reads what `Packer` wrote; past the end, every number is 0.
pub(crate) struct Unpacker<'a>(pub &'a [u8]);

impl<'a> Unpacker<'a> {
    fn number(&mut self) -> u64 {
        let (mut value, mut shift) = (0, 0);
        while let Some(&byte) = self.0.split_off_first() {
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
            shift += 7;
        }
        value
    }

    fn bytes(&mut self) -> &'a [u8] {
        let length = self.number() as usize;
        self.0.split_off(..length).unwrap_or_default()
    }

    fn text(&mut self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    pub fn metrics(&mut self) -> TaskMetrics {
        let mut mask = self.number().saturating_sub(1);
        let mut values = [0; TaskMetrics::COUNT];
        while mask != 0 {
            values[mask.trailing_zeros() as usize] = self.number();
            mask &= mask - 1;
        }
        TaskMetrics::from_array(values)
    }
}
