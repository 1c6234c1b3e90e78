//! `/jobs`.

use serde_json::{Value, json};
use spillgate_events::{Application, Job, JobStatus};

use super::{date, without_nulls};
use crate::reply::{Answer, Each, Refusal, Reply};
use crate::request::Request;

pub(super) fn list(app: &Application, request: &Request) -> Answer {
    let statuses = request.choices("status", &["RUNNING", "SUCCEEDED", "FAILED", "UNKNOWN"])?;
    Reply::json(&Each(app.jobs.values().rev().filter(|job| statuses.admit(status(job))).map(job)))
}

pub(super) fn one(app: &Application, id: u32) -> Answer {
    Reply::json(&job(app.jobs.get(&id).ok_or_else(|| Refusal::not_found(format!("unknown job: {id}")))?))
}

fn status(job: &Job) -> &'static str {
    match job.status {
        JobStatus::Running => "RUNNING",
        JobStatus::Succeeded => "SUCCEEDED",
        JobStatus::Failed => "FAILED",
    }
}

fn job(job: &Job) -> Value {
    without_nulls(json!({
        "jobId": job.id,
        "name": job.name,
        "description": job.description,
        "submissionTime": date(job.submission_time),
        "completionTime": date(job.completion_time),
        "stageIds": job.stage_ids,
        "jobGroup": job.group,
        "jobTags": job.tags,
        "status": status(job),
        "numTasks": job.num_tasks,
        "numActiveTasks": job.counts.active,
        "numCompletedTasks": job.counts.succeeded,
        "numSkippedTasks": job.skipped_tasks,
        "numFailedTasks": job.counts.failed,
        "numKilledTasks": job.counts.killed,
        "numCompletedIndices": job.completed_indices,
        "numActiveStages": job.active_stages,
        "numCompletedStages": job.completed_stages.len(),
        "numSkippedStages": job.skipped_stages.len(),
        "numFailedStages": job.failed_stages,
        "killedTasksSummary": job.counts.kill_reasons,
    }))
}
