//! The starts and ends of jobs and stage attempts.

use std::collections::BTreeMap;

use super::{Folder, sql, without_secrets};
use crate::parse::wire::{JobEnd, JobStart, StageAccumulable, StageChange, StageInfo};
use crate::redact::redact_text;
use crate::state::*;

const DESCRIPTION: &str = "spark.job.description";
const EXECUTION_ID: &str = "spark.sql.execution.id";

pub(super) fn stage(stages: &mut BTreeMap<StageKey, Stage>, key: StageKey) -> &mut Stage {
    stages.entry(key).or_insert_with(|| Stage { key, ..Stage::default() })
}

impl Folder {
    pub(super) fn job_start(&mut self, app: &mut Application, event: JobStart) {
        let mut properties = event.properties.0;
        let tags = properties.remove("spark.job.tags").unwrap_or_default();
        let mut job = Job {
            id: event.id,
            name: event
                .stages
                .iter()
                .max_by_key(|info| info.id)
                .map(|info| without_secrets(info.name.clone()))
                .unwrap_or_default(),
            description: properties.remove(DESCRIPTION).map(without_secrets),
            group: properties.remove("spark.jobGroup.id").map(without_secrets),
            tags: tags.split(',').filter(|tag| !tag.is_empty()).map(str::to_owned).collect(),
            execution_id: properties.remove(EXECUTION_ID).and_then(|id| id.parse().ok()),
            submission_time: Some(app.saw(event.time)).filter(|&time| time > 0),
            stage_ids: event.stage_ids,
            ..Job::default()
        };
        job.tags.sort();
        let is_identity = |key: &str| key.starts_with("spark.sql.execution.") && key.ends_with(".id");
        properties.retain(|key, _| key.starts_with("spark.sql.") && !is_identity(key));
        self.redactor.properties(&mut properties);
        properties.retain(|key, value| app.property(key) != Some(value));
        job.sql_properties = properties;

        for info in event.stages {
            if info.completion_time.is_none() {
                job.num_tasks += u64::from(info.num_tasks);
            }
            let stage = stage(&mut app.stages, StageKey::new(info.id, info.attempt));
            match stage.status {
                // An earlier job ran it, and keeps its numbers.
                StageStatus::Complete | StageStatus::Failed => {
                    job.skip(stage);
                    continue;
                }
                StageStatus::Pending | StageStatus::Skipped => {
                    stage.status = StageStatus::Pending;
                    describe(stage, info);
                }
                StageStatus::Active => {}
            }
            stage.job_ids.push(job.id);
            stage.execution_id = stage.execution_id.or(job.execution_id);
        }
        if let Some(id) = job.execution_id {
            sql::execution(app, id).job_ids.push(job.id);
        }
        self.running_jobs.insert(job.id);
        app.jobs.insert(job.id, job);
    }

    pub(super) fn job_end(&mut self, app: &mut Application, event: JobEnd) {
        app.saw(event.time);
        self.running_jobs.remove(&event.id);
        let Some(job) = app.jobs.get_mut(&event.id) else { return };
        job.status =
            if event.result.result == "JobSucceeded" { JobStatus::Succeeded } else { JobStatus::Failed };
        job.failure = event.result.exception.message.map(without_secrets);
        job.completion_time = Some(event.time).filter(|&time| time > 0);
        for id in job.stage_ids.clone() {
            for (_, stage) in app.stages.range_mut(StageKey::new(id, 0)..=StageKey::new(id, u32::MAX)) {
                if stage.status == StageStatus::Pending {
                    stage.status = StageStatus::Skipped;
                    job.skip(stage);
                }
            }
        }
        self.forget_if_over(job);
    }

    pub(super) fn stage_submitted(&mut self, app: &mut Application, event: StageChange) {
        let mut properties = event.properties.0;
        let key = StageKey::new(event.info.id, event.info.attempt);
        app.saw(event.info.submission_time.unwrap_or(0));
        let stage = stage(&mut app.stages, key);
        describe(stage, event.info);
        stage.status = StageStatus::Active;
        stage.description = properties.remove(DESCRIPTION).map(without_secrets);
        stage.scheduling_pool = properties.remove("spark.scheduler.pool");
        stage.execution_id =
            properties.get(EXECUTION_ID).and_then(|id| id.parse().ok()).or(stage.execution_id);

        stage.job_ids.clear();
        for id in &self.running_jobs {
            if let Some(job) = app.jobs.get_mut(id).filter(|job| job.stage_ids.contains(&key.id)) {
                job.completed_stages.remove(&key.id);
                job.active_stages += 1;
                stage.job_ids.push(job.id);
                stage.execution_id = stage.execution_id.or(job.execution_id);
            }
        }
        for info in stage.rdds.iter().filter(|info| info.storage_level.is_cached()) {
            let cached = || CachedRdd { info: info.clone(), first_stage: key, unpersist_time: None };
            app.cached_rdds.entry(info.id).or_insert_with(cached).unpersist_time = None;
        }
    }

    pub(super) fn stage_completed(&mut self, app: &mut Application, event: StageChange) {
        let key = StageKey::new(event.info.id, event.info.attempt);
        app.saw(event.info.completion_time.unwrap_or(0));
        let stage = stage(&mut app.stages, key);
        describe(stage, event.info);
        stage.status = match (&stage.failure_reason, stage.submission_time.or(stage.first_launch_time)) {
            (Some(_), _) => StageStatus::Failed,
            (None, Some(_)) => StageStatus::Complete,
            (None, None) => StageStatus::Skipped,
        };
        for id in &stage.job_ids {
            let Some(job) = app.jobs.get_mut(id) else { continue };
            job.active_stages = job.active_stages.saturating_sub(1);
            match stage.status {
                StageStatus::Complete => drop(job.completed_stages.insert(key.id)),
                StageStatus::Skipped => job.skip(stage),
                _ => job.failed_stages += 1,
            }
        }
        for (id, _) in stage.executors.iter().filter(|(_, work)| work.excluded) {
            if let Some(executor) = app.executors.get_mut(id) {
                executor.excluded_in_stages.remove(&key.id);
            }
        }
        self.close_if_over(stage);
    }

    /// Frees what a stage needs only while tasks can still end. They can after the stage has completed.
    pub(super) fn close_if_over(&mut self, stage: &mut Stage) {
        if stage.status != StageStatus::Active
            && stage.counts.active == 0
            && self.stage_indices.remove(&stage.key).is_some()
        {
            stage.tasks.shrink_to_fit();
        }
    }

    pub(super) fn forget_if_over(&mut self, job: &Job) {
        if job.status != JobStatus::Running && job.counts.active == 0 {
            self.job_indices.remove(&job.id);
        }
    }
}

impl Job {
    fn skip(&mut self, stage: &Stage) {
        self.skipped_stages.insert(stage.key.id);
        self.skipped_tasks += u64::from(stage.num_tasks);
    }
}

fn describe(stage: &mut Stage, info: StageInfo) {
    stage.name = without_secrets(info.name);
    stage.details = without_secrets(info.details);
    stage.num_tasks = info.num_tasks;
    stage.parent_ids = info.parent_ids;
    stage.rdds = info.rdds;
    stage.rdds.shrink_to_fit();
    for rdd in &mut stage.rdds {
        [&mut rdd.name].into_iter().chain(&mut rdd.scope).chain(&mut rdd.call_site).for_each(redact_text);
    }
    stage.submission_time = info.submission_time;
    stage.completion_time = info.completion_time;
    stage.failure_reason = info.failure_reason.map(without_secrets);
    stage.accumulables = info.accumulables.into_iter().filter_map(StageAccumulable::into_users).collect();
    stage.accumulables.shrink_to_fit();
    stage.resource_profile_id = info.resource_profile_id;
    stage.shuffle_push_enabled = info.shuffle_push_enabled;
    stage.shuffle_mergers = info.shuffle_mergers;
}
