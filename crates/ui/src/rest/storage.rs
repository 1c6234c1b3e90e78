//! `/storage/rdd`. Sizes are known only from logs that hold block updates.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use spillgate_events::{Application, Block, BlockId, CachedRdd, Executor, StorageLevel};

use super::executors::{Usage, host_port};
use super::without_nulls;
use crate::reply::{Answer, Each, Refusal, Reply};

pub(super) fn list(app: &Application) -> Answer {
    let is_stored =
        |rdd: &&CachedRdd| app.executors.values().any(|executor| blocks(executor, rdd).next().is_some());
    Reply::json(&Each(app.cached_rdds.values().filter(is_stored).map(|cached| rdd(app, cached))))
}

pub(super) fn one(app: &Application, id: u32) -> Answer {
    let cached = app.cached_rdds.get(&id).filter(|rdd| rdd.unpersist_time.is_none());
    Reply::json(&rdd(app, cached.ok_or_else(|| Refusal::not_found(format!("no rdd found w/ id {id}")))?))
}

fn blocks<'a>(
    executor: &'a Executor,
    cached: &CachedRdd,
) -> impl Iterator<Item = (&'a BlockId, &'a Block)> + use<'a> {
    let rdd = cached.info.id;
    executor.blocks.range(BlockId::Rdd { rdd, partition: 0 }..=BlockId::Rdd { rdd, partition: u32::MAX })
}

fn rdd(app: &Application, cached: &CachedRdd) -> Value {
    let mut partitions: BTreeMap<&BlockId, Vec<(&Executor, &Block)>> = BTreeMap::new();
    let mut distribution = Vec::new();
    for executor in app.executors.values().filter(|executor| blocks(executor, cached).next().is_some()) {
        blocks(executor, cached)
            .for_each(|(id, block)| partitions.entry(id).or_default().push((executor, block)));
        distribution
            .push(on_executor(executor, &Usage::of(blocks(executor, cached).map(|(_, block)| block))));
    }
    let total = Usage::of(partitions.values().flatten().map(|(_, block)| *block));
    let described = partitions.iter().filter_map(|(id, copies)| {
        let BlockId::Rdd { rdd, partition } = id else { return None };
        let usage = Usage::of(copies.iter().map(|(_, block)| *block));
        let (memory, disk, replication) = (usage.memory() > 0, usage.disk > 0, copies.len() as u32);
        let wanted = cached.info.storage_level;
        let level =
            StorageLevel { memory, disk, replication, deserialized: memory && wanted.deserialized, ..wanted };
        Some(json!({
            "blockName": format!("rdd_{rdd}_{partition}"),
            "storageLevel": describe(level),
            "memoryUsed": usage.memory(),
            "diskUsed": usage.disk,
            "executors": copies.iter().map(|(executor, _)| executor.id.as_str()).collect::<Value>(),
        }))
    });
    without_nulls(json!({
        "id": cached.info.id,
        "name": cached.info.name,
        "numPartitions": cached.info.num_partitions,
        "numCachedPartitions": partitions.len(),
        "storageLevel": describe(cached.info.storage_level),
        "memoryUsed": total.memory(),
        "diskUsed": total.disk,
        "dataDistribution": (!distribution.is_empty()).then_some(distribution),
        "partitions": described.collect::<Value>(),
    }))
}

fn on_executor(executor: &Executor, usage: &Usage) -> Value {
    let all = Usage::of(executor.blocks.values());
    without_nulls(json!({
        "address": host_port(executor),
        "memoryUsed": usage.memory(),
        "memoryRemaining": executor.max_memory.saturating_sub(all.memory()),
        "diskUsed": usage.disk,
        "onHeapMemoryUsed": executor.max_on_heap_memory.map(|_| usage.on_heap),
        "offHeapMemoryUsed": executor.max_off_heap_memory.map(|_| usage.off_heap),
        "onHeapMemoryRemaining": executor.max_on_heap_memory.map(|max| max.saturating_sub(all.on_heap)),
        "offHeapMemoryRemaining": executor.max_off_heap_memory.map(|max| max.saturating_sub(all.off_heap)),
    }))
}

fn describe(level: StorageLevel) -> String {
    let disk = if level.disk { "Disk " } else { "" };
    let memory = match (level.memory, level.off_heap) {
        (true, true) => "Memory (off heap) ",
        (true, false) => "Memory ",
        (false, _) => "",
    };
    let form = if level.deserialized { "Deserialized" } else { "Serialized" };
    format!("{disk}{memory}{form} {}x Replicated", level.replication)
}
