//! The task that this thread is running, for `spark_partition_id`, `monotonically_increasing_id`,
//! `rand` and samples. Outside any task, the partition is 0.

use std::cell::RefCell;
use std::collections::HashMap;

#[derive(Default)]
struct Task {
    partition: usize,
    /// One word for each stateful expression: a row count or a generator's seed.
    states: HashMap<u64, u64>,
}

thread_local! {
    static TASK: RefCell<Task> = RefCell::default();
}

/// The engine calls this as a task starts, on the thread that will evaluate its expressions.
pub fn begin(partition: usize) {
    TASK.set(Task { partition, states: HashMap::new() });
}

/// The state of a partition that the running task computes on the way to its own.
pub struct Inner(Task);

impl Inner {
    pub fn new(partition: usize) -> Self {
        Self(Task { partition, ..Task::default() })
    }

    /// Makes it this thread's state, or on every second call puts the other back.
    pub fn switch(&mut self) {
        TASK.with_borrow_mut(|task| std::mem::swap(task, &mut self.0));
    }
}

pub(crate) fn partition() -> usize {
    TASK.with_borrow(|task| task.partition)
}

/// Lends `expression` its state in this task, which starts as `initial`.
pub(crate) fn with_state<T>(expression: u64, initial: u64, work: impl FnOnce(&mut u64) -> T) -> T {
    let mut state = TASK.with_borrow(|task| task.states.get(&expression).copied().unwrap_or(initial));
    let result = work(&mut state);
    TASK.with_borrow_mut(|task| task.states.insert(expression, state));
    result
}
