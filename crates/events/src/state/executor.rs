//! Executors, what they were given, and the blocks that they hold.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{ExecutorWork, Properties, RddInfo, StageKey};

#[derive(Debug, Clone, Default)]
pub struct Executor {
    pub id: String,
    pub host: String,
    /// The block manager's port.
    pub port: Option<u32>,
    /// 0 for a driver that runs no tasks.
    pub cores: u32,
    /// How many tasks it can run at once.
    pub max_tasks: u32,
    pub resource_profile_id: u32,
    /// The real size of the unified pool, on-heap plus off-heap. 0 if the log does not say.
    pub max_memory: u64,
    /// The two parts of `max_memory`, from Spark 2.2.
    pub max_on_heap_memory: Option<u64>,
    pub max_off_heap_memory: Option<u64>,
    pub add_time: i64,
    pub remove_time: Option<i64>,
    pub remove_reason: Option<String>,
    pub started_tasks: u64,
    pub work: ExecutorWork,
    pub excluded_in_stages: BTreeSet<u32>,
    /// Known only with `spark.eventLog.logBlockUpdates.enabled`, and for spillgate's engine.
    pub blocks: BTreeMap<BlockId, Block>,
    pub log_urls: Properties,
    pub attributes: Properties,
    pub resources: BTreeMap<String, Resource>,
}

impl Executor {
    pub fn is_active(&self) -> bool {
        self.remove_time.is_none()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Resource {
    pub name: String,
    pub addresses: Vec<String>,
}

/// A process that is neither driver nor executor, such as YARN's application master.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Process {
    pub host_port: String,
    pub cores: u32,
    #[serde(rename = "logUrlInfo")]
    pub log_urls: Properties,
    #[serde(skip)]
    pub add_time: i64,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ResourceProfile {
    #[serde(rename = "Resource Profile Id")]
    pub id: u32,
    /// By name: `cores`, `memory` (in MiB), `offHeap`, `gpu`.
    #[serde(rename = "Executor Resource Requests")]
    pub executor: BTreeMap<String, ResourceRequest>,
    /// By name: `cpus`, `gpu`.
    #[serde(rename = "Task Resource Requests")]
    pub task: BTreeMap<String, ResourceRequest>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ResourceRequest {
    #[serde(rename = "Amount")]
    pub amount: f64,
    #[serde(rename = "Discovery Script")]
    pub discovery_script: String,
    #[serde(rename = "Vendor")]
    pub vendor: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StorageLevel {
    #[serde(rename = "Use Disk")]
    pub disk: bool,
    #[serde(rename = "Use Memory")]
    pub memory: bool,
    #[serde(rename = "Use Off Heap")]
    pub off_heap: bool,
    #[serde(rename = "Deserialized")]
    pub deserialized: bool,
    #[serde(rename = "Replication")]
    pub replication: u32,
}

impl StorageLevel {
    /// Whether it keeps anything.
    pub fn is_cached(&self) -> bool {
        (self.memory || self.disk) && self.replication > 0
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlockId {
    Rdd {
        rdd: u32,
        partition: u32,
    },
    /// A broadcast piece or a stream's block.
    Other(String),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Block {
    pub level: StorageLevel,
    pub memory_size: u64,
    pub disk_size: u64,
}

#[derive(Debug, Clone)]
pub struct CachedRdd {
    pub info: RddInfo,
    /// The first stage that computed or read it.
    pub first_stage: StageKey,
    /// The event has no time of its own, so this is the time of the latest event before it.
    pub unpersist_time: Option<i64>,
}
