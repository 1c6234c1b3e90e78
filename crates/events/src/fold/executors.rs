//! Executors coming and going, their exclusions, peaks and cached blocks.

use std::collections::BTreeMap;

use super::without_secrets;
use crate::parse::wire::{
    BlockManagerAdded, BlockUpdate, Exclusion, ExecutorChange, ExecutorPeaks, ProcessAdded,
};
use crate::redact::{Redactor, redact_text};
use crate::state::*;

pub(super) fn executor<'a>(
    executors: &'a mut BTreeMap<String, Executor>,
    id: &str,
    time: i64,
) -> &'a mut Executor {
    if !executors.contains_key(id) {
        executors
            .insert(id.to_owned(), Executor { id: id.to_owned(), add_time: time, ..Executor::default() });
    }
    executors.get_mut(id).expect("inserted above")
}

pub(super) fn added(app: &mut Application, event: ExecutorChange, redactor: &Redactor) {
    let info = event.info;
    let of_profile =
        app.resource_profiles.get(&info.resource_profile_id).and_then(|profile| profile.task.get("cpus"));
    let of_application = || app.property("spark.task.cpus")?.trim().parse().ok();
    let cpus_per_task: f64 =
        of_profile.map(|cpus| cpus.amount).or_else(of_application).filter(|&cpus| cpus > 0.0).unwrap_or(1.0);
    app.saw(event.time);
    let executor = executor(&mut app.executors, &event.id, event.time);
    executor.remove_time = None;
    if executor.port.is_none() {
        executor.host = info.host;
    }
    executor.cores = info.cores;
    executor.max_tasks = (f64::from(info.cores) / cpus_per_task) as u32;
    executor.resource_profile_id = info.resource_profile_id;
    executor.log_urls = info.log_urls;
    executor.log_urls.values_mut().for_each(redact_text);
    executor.attributes = info.attributes;
    redactor.properties(&mut executor.attributes);
    executor.resources = info.resources;
}

pub(super) fn removed(app: &mut Application, event: ExecutorChange) {
    app.saw(event.time);
    if let Some(executor) = app.executors.get_mut(&event.id).filter(|executor| executor.is_active()) {
        executor.remove_time = Some(event.time);
        executor.remove_reason = Some(without_secrets(event.removed_reason));
        executor.blocks.clear();
    }
}

pub(super) fn block_manager_added(app: &mut Application, event: BlockManagerAdded) {
    app.saw(event.time);
    let executor = executor(&mut app.executors, &event.id.executor_id, event.time);
    executor.host = event.id.host;
    executor.port = Some(event.id.port);
    executor.max_memory = event.max_memory;
    executor.max_on_heap_memory = event.max_on_heap;
    executor.max_off_heap_memory = event.max_off_heap;
}

pub(super) fn block_updated(app: &mut Application, update: BlockUpdate) {
    let Some(executor) = app.executors.get_mut(&update.manager.executor_id) else { return };
    let rdd_block = || {
        let (rdd, partition) = update.block.strip_prefix("rdd_")?.split_once('_')?;
        Some(BlockId::Rdd { rdd: rdd.parse().ok()?, partition: partition.parse().ok()? })
    };
    let id = rdd_block().unwrap_or(BlockId::Other(update.block));
    if update.level.is_cached() {
        // A size whose store the level lacks is what the block has just given up.
        let memory_size = if update.level.memory { update.memory_size } else { 0 };
        let disk_size = if update.level.disk { update.disk_size } else { 0 };
        let block = Block { level: update.level, memory_size, disk_size };
        executor.blocks.insert(id, block);
    } else {
        executor.blocks.remove(&id);
    }
}

pub(super) fn unpersist(app: &mut Application, id: u32) {
    if let Some(cached) = app.cached_rdds.get_mut(&id) {
        cached.unpersist_time = Some(app.last_event_time);
    }
    for executor in app.executors.values_mut() {
        executor.blocks.retain(|block, _| !matches!(block, BlockId::Rdd { rdd, .. } if *rdd == id));
    }
}

/// An exclusion names an executor or a whole host, and may hold for one stage only.
pub(super) fn exclude(app: &mut Application, event: &Exclusion, excluded: bool) {
    let is_named = |executor: &&mut Executor| match &event.executor_id {
        Some(id) => executor.id == *id,
        None => {
            event.host.as_ref() == Some(&executor.host) && executor.id != "driver" && executor.is_active()
        }
    };
    for executor in app.executors.values_mut().filter(is_named) {
        let Some(stage_id) = event.stage_id else {
            executor.work.excluded = excluded;
            continue;
        };
        if let Some(stage) = app.stages.get_mut(&StageKey::new(stage_id, event.stage_attempt)) {
            stage.executors.entry(executor.id.clone()).or_default().excluded = true;
            executor.excluded_in_stages.insert(stage_id);
        }
    }
}

pub(super) fn peaks(app: &mut Application, event: &ExecutorPeaks) {
    let sample = ExecutorMetrics(
        ExecutorMetrics::NAMES.map(|name| event.metrics.get(name).map_or(0, |&value| value.max(0) as u64)),
    );
    if let Some(executor) = app.executors.get_mut(&event.executor_id) {
        ExecutorMetrics::raise(&mut executor.work.peaks, &sample);
    }
    if let (Ok(id), Ok(attempt)) = (event.stage_id.try_into(), event.stage_attempt.try_into())
        && let Some(stage) = app.stages.get_mut(&StageKey::new(id, attempt))
    {
        ExecutorMetrics::raise(&mut stage.peak_executor_metrics, &sample);
        ExecutorMetrics::raise(
            &mut stage.executors.entry(event.executor_id.clone()).or_default().peaks,
            &sample,
        );
    }
}

pub(super) fn process_added(app: &mut Application, mut event: ProcessAdded) {
    event.info.log_urls.values_mut().for_each(redact_text);
    app.processes.insert(event.id, Process { add_time: event.time, ..event.info });
}
