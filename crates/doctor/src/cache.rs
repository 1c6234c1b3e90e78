//! The cached data that held part of the pool while a stage ran.
//!
//! Spark logs no sizes for it by default, but a stage that reads a cache counts the blocks as its input.

use serde::Serialize;
use spillgate_events::{Application, BlockId, CachedRdd, Stage};

use crate::report::excerpt;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cache {
    pub rdd_id: u32,
    pub name: String,
    /// Over all executors. Absent where the log does not tell.
    pub bytes: Option<u64>,
    /// Whether this query or a later one uses it.
    pub still_used: bool,
}

/// Every RDD that an application kept in memory.
pub(crate) struct Caches<'a>(Vec<Kept<'a>>);

struct Kept<'a> {
    rdd: &'a CachedRdd,
    bytes: Option<u64>,
    last_stage: u32,
}

impl<'a> Caches<'a> {
    pub fn of(app: &'a Application) -> Self {
        let in_memory = app.cached_rdds.values().filter(|rdd| rdd.info.storage_level.memory);
        let mut kept: Vec<_> = in_memory.map(|rdd| Kept { rdd, bytes: None, last_stage: 0 }).collect();
        let position = |kept: &[Kept], id: u32| kept.binary_search_by_key(&id, |kept| kept.rdd.info.id).ok();
        for stage in app.stages.values().filter(|stage| !stage.tasks.is_empty()) {
            // Only the last cached RDD of a chain is read: it stands in for those before it.
            let Some(index) = stage.rdds.iter().filter_map(|rdd| position(&kept, rdd.id)).max() else {
                continue;
            };
            let cache = &mut kept[index];
            cache.last_stage = stage.key.id;
            if stage.key.id > cache.rdd.first_stage.id && stage.metrics.input_bytes > 0 {
                cache.bytes = cache.bytes.max(Some(stage.metrics.input_bytes));
            }
        }
        let mut logged = vec![0_u64; kept.len()];
        for (id, block) in app.executors.values().flat_map(|executor| &executor.blocks) {
            if let BlockId::Rdd { rdd, .. } = id
                && let Some(index) = position(&kept, *rdd)
            {
                logged[index] = logged[index].saturating_add(block.memory_size);
            }
        }
        for (cache, logged) in kept.iter_mut().zip(logged).filter(|(_, logged)| *logged > 0) {
            cache.bytes = cache.bytes.max(Some(logged));
        }
        Self(kept)
    }

    /// Those that were filled, or being filled, and not yet dropped when the stage began.
    /// `first_of_query` is the id of its query's first stage.
    pub fn during(&self, stage: &Stage, first_of_query: u32) -> Vec<Cache> {
        let start = stage.submission_time.unwrap_or(0);
        let held = |kept: &&Kept| {
            kept.rdd.first_stage <= stage.key && kept.rdd.unpersist_time.is_none_or(|time| time > start)
        };
        let describe = |kept: &Kept| Cache {
            rdd_id: kept.rdd.info.id,
            name: excerpt(&kept.rdd.info.name, 60),
            bytes: kept.bytes,
            still_used: kept.last_stage >= first_of_query,
        };
        self.0.iter().filter(held).map(describe).collect()
    }
}
