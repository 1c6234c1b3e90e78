//! A cached table: packed rows in storage memory, or on disk once evicted, filled when first needed.

use std::sync::Arc;

use datafusion_expr::LogicalPlan;
use parking_lot::Mutex;
use spillgate_events::{CacheSpec, Recorder};
use spillgate_spill::{Residence, Result};

use crate::output::Stored;
use crate::plan::estimate;
use crate::run::{Mode, Run};

pub(crate) struct CachedTable {
    pub name: String,
    pub plan: LogicalPlan,
    id: u32,
    recorder: Arc<Recorder>,
    contents: Mutex<Option<Arc<Stored>>>,
}

impl CachedTable {
    pub fn new(name: &str, plan: LogicalPlan, recorder: &Arc<Recorder>) -> Self {
        Self {
            name: name.to_owned(),
            plan,
            id: recorder.new_cache_id(),
            recorder: recorder.clone(),
            contents: Mutex::default(),
        }
    }

    pub fn rows(&self) -> usize {
        let filled =
            self.contents.try_lock().and_then(|contents| contents.as_ref().map(|stored| stored.rows()));
        filled.unwrap_or_else(|| estimate(&self.plan).rows as usize)
    }
}

impl Drop for CachedTable {
    fn drop(&mut self) {
        if self.contents.get_mut().is_some() {
            self.recorder.unpersist(self.id);
        }
    }
}

impl Run<'_> {
    /// The table's rows, which are computed if this is their first use.
    pub fn cached(&self, table: &CachedTable) -> Result<Arc<Stored>> {
        let mut contents = table.contents.lock();
        let stored = match contents.clone() {
            Some(stored) => stored,
            None => {
                let relation = self.lower(&table.plan)?;
                let name = format!("In-memory table {}", table.name);
                let spec = CacheSpec { id: table.id, name, num_partitions: relation.partitions.len() as u32 };
                Arc::new(self.store(relation, "InMemoryRelation", Residence::Cache, Some(spec))?)
            }
        };
        if self.mode == Mode::Execute {
            *contents = Some(stored.clone());
            for (partition, (memory, disk)) in stored.footprints().enumerate() {
                table.recorder.update_block(table.id, partition as u32, memory as u64, disk as u64);
            }
        }
        Ok(stored)
    }
}
