//! `/applications`, one application or attempt, and the download of its logs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::{Value, json};
use spillgate_events::{elapsed, now, parse_rest_date, rest_date};

use super::without_nulls;
use crate::catalog::{Catalog, Summary};
use crate::reply::{Answer, Each, Refusal, Reply};
use crate::request::Request;

pub(super) fn list(catalog: &Catalog, request: &Request) -> Answer {
    let statuses = request.choices("status", &["COMPLETED", "RUNNING"])?;
    let (starts, ends) = (dates(request, "minDate", "maxDate")?, dates(request, "minEndDate", "maxEndDate")?);
    let limit = request.number("limit", i32::MAX)?.max(0) as usize;
    let mut applications = applications(catalog);
    applications.retain(|attempts| {
        let is_running = attempts[0].end_time.is_none();
        let ends_in_range = |attempt: &Summary| {
            if is_running { *ends.end() > now() } else { ends.contains(&attempt.end_time.unwrap_or(-1)) }
        };
        attempts[0].copy == 0
            && statuses.admit(if is_running { "RUNNING" } else { "COMPLETED" })
            && attempts
                .iter()
                .any(|attempt| starts.contains(&attempt.start_time.unwrap_or(-1)) && ends_in_range(attempt))
    });
    Reply::json(&Each(applications.iter().take(limit).map(|attempts| application(catalog, attempts))))
}

pub(super) fn one(catalog: &Catalog, id: &str, attempt_id: Option<&str>) -> Answer {
    let attempts = applications(catalog).into_iter().find(|attempts| attempts[0].unique_id() == id);
    let Some(attempt_id) = attempt_id else {
        return Reply::json(&application(
            catalog,
            &attempts.ok_or_else(|| Refusal::not_found(format!("unknown app: {id}")))?,
        ));
    };
    let found =
        attempts.into_iter().flatten().find(|attempt| attempt.attempt_id.as_deref() == Some(attempt_id));
    Reply::json(&attempt(
        catalog,
        &found.ok_or_else(|| Refusal::not_found(format!("unknown app {id}, attempt {attempt_id}")))?,
    ))
}

pub(super) fn download(catalog: &Catalog, id: &str, attempt: Option<&str>) -> Answer {
    let logs = catalog.logs_of(id, attempt)?;
    let mut reply = Reply::written("application/octet-stream", |out| {
        let mut archive = zip::ZipWriter::new(out);
        logs.iter().try_for_each(|log| log.add_to_zip(&mut archive))?;
        Ok(archive.finish().map(drop)?)
    })?;
    reply.attachment = Some(format!(
        "eventLogs-{id}{}.zip",
        attempt.map(|attempt| format!("-{attempt}")).unwrap_or_default()
    ));
    Ok(reply)
}

fn dates(request: &Request, min: &str, max: &str) -> Result<RangeInclusive<i64>, Refusal> {
    let date = |name, default| match request.text(name) {
        Some(text) => {
            parse_rest_date(text).ok_or_else(|| Refusal::bad_request(format!("Couldn't parse date: {text}")))
        }
        None => Ok(default),
    };
    Ok(date(min, i64::MIN)?..=date(max, i64::MAX)?)
}

/// The attempts of each application, the latest first; the application that ended last comes first.
fn applications(catalog: &Catalog) -> Vec<Vec<Summary>> {
    let mut by_id: BTreeMap<String, Vec<Summary>> = BTreeMap::new();
    for attempt in catalog.listing(None).applications {
        by_id.entry(attempt.unique_id()).or_default().push(attempt);
    }
    let mut applications: Vec<Vec<Summary>> = by_id.into_values().rev().collect();
    applications.iter_mut().for_each(|attempts| attempts.sort_by_key(|attempt| Reverse(attempt.start_time)));
    applications.sort_by_key(|attempts| Reverse(attempts[0].end_time));
    applications
}

fn application(catalog: &Catalog, attempts: &[Summary]) -> Value {
    let each = attempts.iter().map(|summary| attempt(catalog, summary));
    json!({"id": attempts[0].unique_id(), "name": attempts[0].name, "attempts": each.collect::<Value>()})
}

fn attempt(catalog: &Catalog, attempt: &Summary) -> Value {
    let (start, end) = (attempt.start_time.unwrap_or(-1), attempt.end_time.unwrap_or(-1));
    let until = attempt.end_time.or(matches!(catalog, Catalog::Live(_)).then(now));
    without_nulls(json!({
        "attemptId": attempt.attempt_id,
        "startTime": rest_date(start),
        "endTime": rest_date(end),
        "lastUpdated": rest_date(attempt.last_updated),
        "duration": attempt.start_time.zip(until).map_or(0, |(start, until)| elapsed(start, until)),
        "sparkUser": attempt.user,
        "completed": attempt.end_time.is_some(),
        "appSparkVersion": attempt.spark_version,
        "exitCode": attempt.exit_code,
        "startTimeEpoch": start,
        "endTimeEpoch": end,
        "lastUpdatedEpoch": attempt.last_updated,
    }))
}
