//! The events that are rare enough for serde, with their names in a log. Absent members get defaults.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{AppliedFix, Process, Properties, RddInfo, Resource, StorageLevel};

/// Declares structs whose members are each read from the given name, and default if absent or null.
macro_rules! wire {
    ($(struct $name:ident { $($field:ident: $type:ty = $key:literal,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default)]
        pub(crate) struct $name {
            $(#[serde(rename = $key, deserialize_with = "or_default")] pub $field: $type,)*
        }
    )*};
}

wire! {
    struct LogStart {
        spark_version: String = "Spark Version",
        rollover_number: Option<u64> = "Rollover Number",
    }
    struct ApplicationStart {
        name: String = "App Name",
        id: Option<String> = "App ID",
        attempt_id: Option<String> = "App Attempt ID",
        time: i64 = "Timestamp",
        user: String = "User",
        driver_logs: Properties = "Driver Logs",
        driver_attributes: Properties = "Driver Attributes",
    }
    struct ApplicationEnd {
        time: i64 = "Timestamp",
        exit_code: Option<i32> = "ExitCode",
    }
    struct ExecutorChange {
        time: i64 = "Timestamp",
        id: String = "Executor ID",
        info: ExecutorInfo = "Executor Info",
        removed_reason: String = "Removed Reason",
    }
    struct ExecutorInfo {
        host: String = "Host",
        cores: u32 = "Total Cores",
        log_urls: Properties = "Log Urls",
        attributes: Properties = "Attributes",
        resources: BTreeMap<String, Resource> = "Resources",
        resource_profile_id: u32 = "Resource Profile Id",
    }
    struct BlockManagerId {
        executor_id: String = "Executor ID",
        host: String = "Host",
        port: u32 = "Port",
    }
    struct BlockManagerAdded {
        id: BlockManagerId = "Block Manager ID",
        time: i64 = "Timestamp",
        max_memory: u64 = "Maximum Memory",
        max_on_heap: Option<u64> = "Maximum Onheap Memory",
        max_off_heap: Option<u64> = "Maximum Offheap Memory",
    }
    struct BlockUpdated {
        info: BlockUpdate = "Block Updated Info",
    }
    struct BlockUpdate {
        manager: BlockManagerId = "Block Manager ID",
        block: String = "Block ID",
        level: StorageLevel = "Storage Level",
        memory_size: u64 = "Memory Size",
        disk_size: u64 = "Disk Size",
    }
    struct Unpersist {
        rdd: u32 = "RDD ID",
    }
    struct Exclusion {
        executor_id: Option<String> = "executorId",
        host: Option<String> = "hostId",
        stage_id: Option<u32> = "stageId",
        stage_attempt: u32 = "stageAttemptId",
    }
    struct ExecutorPeaks {
        executor_id: String = "Executor ID",
        stage_id: i64 = "Stage ID",
        stage_attempt: i64 = "Stage Attempt ID",
        metrics: BTreeMap<String, i64> = "Executor Metrics",
    }
    struct ProcessAdded {
        time: i64 = "time",
        id: String = "processId",
        info: Process = "info",
    }
    struct JobStart {
        id: u32 = "Job ID",
        time: i64 = "Submission Time",
        stages: Vec<StageInfo> = "Stage Infos",
        stage_ids: Vec<u32> = "Stage IDs",
        properties: LocalProperties = "Properties",
    }
    struct JobEnd {
        id: u32 = "Job ID",
        time: i64 = "Completion Time",
        result: JobResult = "Job Result",
    }
    struct JobResult {
        result: String = "Result",
        exception: Exception = "Exception",
    }
    struct Exception {
        message: Option<String> = "Message",
    }
    struct StageChange {
        info: StageInfo = "Stage Info",
        properties: LocalProperties = "Properties",
    }
    struct StageInfo {
        id: u32 = "Stage ID",
        attempt: u32 = "Stage Attempt ID",
        name: String = "Stage Name",
        num_tasks: u32 = "Number of Tasks",
        rdds: Vec<RddInfo> = "RDD Info",
        parent_ids: Vec<u32> = "Parent IDs",
        details: String = "Details",
        submission_time: Option<i64> = "Submission Time",
        completion_time: Option<i64> = "Completion Time",
        failure_reason: Option<String> = "Failure Reason",
        accumulables: Vec<StageAccumulable> = "Accumulables",
        resource_profile_id: u32 = "Resource Profile Id",
        shuffle_push_enabled: bool = "Shuffle Push Enabled",
        shuffle_mergers: u32 = "Shuffle Push Mergers Count",
    }
    struct StageAccumulable {
        id: u64 = "ID",
        name: String = "Name",
        value: Option<Box<RawValue>> = "Value",
        internal: bool = "Internal",
        metadata: Value = "Metadata",
    }
    struct ExecutionEnd {
        id: u64 = "executionId",
        time: i64 = "time",
        error_message: Option<String> = "errorMessage",
    }
    struct DriverUpdates {
        id: u64 = "executionId",
        updates: Vec<(u64, i64)> = "accumUpdates",
    }
    struct FixApplied {
        execution_id: Option<u64> = "executionId",
        stage_id: Option<u32> = "stageId",
        stage_attempt: u32 = "stageAttemptId",
        applied: AppliedFix = "applied",
    }
}

/// The properties of a job or stage that the state uses. Some versions repeat every setting there.
#[derive(Default)]
pub(crate) struct LocalProperties(pub Properties);

impl<'de> Deserialize<'de> for LocalProperties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(deserializer)?;
        let mut properties = Properties::new();
        super::scanner::Scanner::new(raw.get().as_bytes()).object(|scanner, key| {
            let value = scanner.string_or_empty()?;
            if ["spark.sql.", "spark.job", "spark.scheduler.pool"]
                .iter()
                .any(|used| key.starts_with(used.as_bytes()))
            {
                properties.insert(String::from_utf8_lossy(key).into_owned(), value.text().into_owned());
            }
            Some(())
        });
        Ok(Self(properties))
    }
}

fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// An object of settings, whose values some vendors write as numbers or nulls.
pub(crate) fn text_map<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Properties, D::Error> {
    let values: BTreeMap<String, Value> = or_default(deserializer)?;
    let text = |value| match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    Ok(values.into_iter().map(|(key, value)| (key, text(value))).collect())
}

/// An RDD's scope is JSON inside a string.
pub(crate) fn scope_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    struct Scope {
        name: String,
    }
    let json: String = or_default(deserializer)?;
    Ok(serde_json::from_str::<Scope>(&json).ok().map(|scope| scope.name))
}
