//! The numbers that Spark keeps for a task and for an executor, and their names in a log.

/// The object inside `Task Metrics` that holds a metric.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Group {
    Top,
    ShuffleRead,
    PushShuffle,
    ShuffleWrite,
    Input,
    Output,
}

macro_rules! task_metrics {
    ($($(#[$doc:meta])* $field:ident: $group:ident $key:literal,)*) => {
        /// One task's metrics, or their sum. Times are milliseconds unless named `_ns`; absent numbers are 0.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        pub struct TaskMetrics {
            $($(#[$doc])* pub $field: u64,)*
        }

        impl TaskMetrics {
            pub(crate) const COUNT: usize = [$($key),*].len();
            /// Each field's place in a log, in the order of `to_array`, which is the order that Spark writes.
            pub(crate) const KEYS: [(Group, &str); Self::COUNT] = [$((Group::$group, $key)),*];

            /// The place in `to_array` of the metric that a log calls `key`.
            #[inline]
            pub(crate) fn index_of(group: Group, key: &[u8]) -> Option<usize> {
                #[allow(non_camel_case_types)]
                enum Index { $($field),* }
                $(if group == Group::$group && key == $key.as_bytes() {
                    return Some(Index::$field as usize);
                })*
                None
            }

            pub(crate) fn to_array(self) -> [u64; Self::COUNT] {
                [$(self.$field),*]
            }

            pub(crate) fn from_array([$($field),*]: [u64; Self::COUNT]) -> Self {
                Self { $($field),* }
            }
        }

        impl std::ops::AddAssign<&TaskMetrics> for TaskMetrics {
            fn add_assign(&mut self, other: &TaskMetrics) {
                $(self.$field = self.$field.saturating_add(other.$field);)*
            }
        }
    };
}

task_metrics! {
    deserialize_time: Top "Executor Deserialize Time",
    deserialize_cpu_time_ns: Top "Executor Deserialize CPU Time",
    run_time: Top "Executor Run Time",
    cpu_time_ns: Top "Executor CPU Time",
    /// The sum of the operators' peaks, so it can exceed the task's share. Before Spark 3.0 it is read
    /// from the task's accumulators.
    peak_execution_memory: Top "Peak Execution Memory",
    /// A true peak, from Spark 4.0.
    peak_on_heap_execution_memory: Top "Peak On Heap Execution Memory",
    peak_off_heap_execution_memory: Top "Peak Off Heap Execution Memory",
    result_size: Top "Result Size",
    gc_time: Top "JVM GC Time",
    result_serialization_time: Top "Result Serialization Time",
    /// The memory that spills released, summed.
    memory_bytes_spilled: Top "Memory Bytes Spilled",
    /// The same data, serialized and compressed.
    disk_bytes_spilled: Top "Disk Bytes Spilled",
    shuffle_remote_blocks: ShuffleRead "Remote Blocks Fetched",
    shuffle_local_blocks: ShuffleRead "Local Blocks Fetched",
    shuffle_fetch_wait_time: ShuffleRead "Fetch Wait Time",
    shuffle_remote_bytes: ShuffleRead "Remote Bytes Read",
    shuffle_remote_bytes_to_disk: ShuffleRead "Remote Bytes Read To Disk",
    shuffle_local_bytes: ShuffleRead "Local Bytes Read",
    shuffle_read_records: ShuffleRead "Total Records Read",
    shuffle_remote_requests_time: ShuffleRead "Remote Requests Duration",
    merged_corrupt_chunks: PushShuffle "Corrupt Merged Block Chunks",
    merged_fetch_fallbacks: PushShuffle "Merged Fetch Fallback Count",
    merged_remote_blocks: PushShuffle "Merged Remote Blocks Fetched",
    merged_local_blocks: PushShuffle "Merged Local Blocks Fetched",
    merged_remote_chunks: PushShuffle "Merged Remote Chunks Fetched",
    merged_local_chunks: PushShuffle "Merged Local Chunks Fetched",
    merged_remote_bytes: PushShuffle "Merged Remote Bytes Read",
    merged_local_bytes: PushShuffle "Merged Local Bytes Read",
    merged_remote_requests_time: PushShuffle "Merged Remote Requests Duration",
    shuffle_write_bytes: ShuffleWrite "Shuffle Bytes Written",
    shuffle_write_time_ns: ShuffleWrite "Shuffle Write Time",
    shuffle_write_records: ShuffleWrite "Shuffle Records Written",
    input_bytes: Input "Bytes Read",
    input_records: Input "Records Read",
    output_bytes: Output "Bytes Written",
    output_records: Output "Records Written",
}

impl TaskMetrics {
    pub fn shuffle_read_bytes(&self) -> u64 {
        self.shuffle_remote_bytes.saturating_add(self.shuffle_local_bytes)
    }

    /// Either spill number can be zero alone, so both are looked at.
    pub fn spilled(&self) -> bool {
        self.memory_bytes_spilled > 0 || self.disk_bytes_spilled > 0
    }
}

/// The value that Spark reports for quantile `q` of ascending values: no interpolation, the upper median.
pub fn quantile<T: Copy + Default>(ascending: &[T], q: f64) -> T {
    let index = ((q * ascending.len() as f64) as usize).min(ascending.len().saturating_sub(1));
    ascending.get(index).copied().unwrap_or_default()
}

/// Peaks of a whole executor, sampled at heartbeats. Zero means "not sampled".
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ExecutorMetrics(pub [u64; Self::NAMES.len()]);

impl ExecutorMetrics {
    pub const NAMES: [&str; 23] = [
        "JVMHeapMemory",
        "JVMOffHeapMemory",
        "OnHeapExecutionMemory",
        "OffHeapExecutionMemory",
        "OnHeapStorageMemory",
        "OffHeapStorageMemory",
        "OnHeapUnifiedMemory",
        "OffHeapUnifiedMemory",
        "DirectPoolMemory",
        "MappedPoolMemory",
        "ProcessTreeJVMVMemory",
        "ProcessTreeJVMRSSMemory",
        "ProcessTreePythonVMemory",
        "ProcessTreePythonRSSMemory",
        "ProcessTreeOtherVMemory",
        "ProcessTreeOtherRSSMemory",
        "MinorGCCount",
        "MinorGCTime",
        "MajorGCCount",
        "MajorGCTime",
        "TotalGCTime",
        "ConcurrentGCCount",
        "ConcurrentGCTime",
    ];

    /// The metric with one of `NAMES`; 0 for any other name.
    pub fn get(&self, name: &str) -> u64 {
        Self::NAMES.iter().position(|known| *known == name).map_or(0, |index| self.0[index])
    }

    pub(crate) fn raise(peaks: &mut Option<Box<Self>>, sample: &Self) {
        for (peak, value) in peaks.get_or_insert_default().0.iter_mut().zip(sample.0) {
            *peak = value.max(*peak);
        }
    }
}
