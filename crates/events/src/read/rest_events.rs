//! Turns the REST answers of a live Spark UI back into the events of a log.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};

use serde_json::{Value, json};

use super::rest_plan::{self, StageMetric};
use crate::parse::SQL_EVENT;
use crate::{StageKey, TaskMetrics};

pub(super) const CAVEAT: &str = "This was read from a live UI, which keeps only recent stages and gives rounded totals for operators: the event log tells more.";
const PAGE: usize = 2000;

/// Gets the answer to a request, given as a path below the application's.
type Ask<'a> = &'a dyn Fn(&str) -> io::Result<Value>;

/// `listed` is the application as the server lists it, with one attempt.
pub(super) fn write(listed: &Value, ask: Ask, out: &mut dyn Write) -> io::Result<()> {
    let mut rebuilder =
        Rebuilder { ask, out, stage_metrics: HashMap::new(), execution_of_job: HashMap::new() };
    let attempt = &listed["attempts"][0];
    rebuilder.application_start(listed, attempt)?;
    rebuilder.executions()?;
    let (jobs, stages) = (ask("jobs")?, ask("stages")?);
    let cached = rebuilder.optional("storage/rdd")?;
    for job in each(&jobs).rev() {
        rebuilder.job_start(job, &stages)?;
    }
    for stage in each(&stages).rev().filter(|stage| !stage["submissionTime"].is_null()) {
        rebuilder.stage(stage, &cached)?;
    }
    for job in each(&jobs).rev().filter(|job| job["status"] != "RUNNING") {
        let result = if job["status"] == "SUCCEEDED" { "JobSucceeded" } else { "JobFailed" };
        rebuilder.emit(json!({
            "Event": "SparkListenerJobEnd", "Job ID": job["jobId"], "Completion Time": time(&job["completionTime"]),
            "Job Result": {"Result": result},
        }))?;
    }
    if attempt["completed"] == true {
        rebuilder
            .emit(json!({"Event": "SparkListenerApplicationEnd", "Timestamp": attempt["endTimeEpoch"]}))?;
    }
    Ok(())
}

struct Rebuilder<'a> {
    ask: Ask<'a>,
    out: &'a mut dyn Write,
    stage_metrics: HashMap<StageKey, Vec<StageMetric>>,
    execution_of_job: HashMap<u64, u64>,
}

impl Rebuilder<'_> {
    fn emit(&mut self, event: Value) -> io::Result<()> {
        writeln!(self.out, "{event}")
    }

    /// Null if the server has no such answer: it may run no SQL, or have just dropped a stage.
    fn optional(&self, request: &str) -> io::Result<Value> {
        match (self.ask)(request) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Value::Null),
            answer => answer,
        }
    }

    /// Hands over each element of a paged answer.
    fn paged(
        &mut self,
        path: &str,
        page: usize,
        mut take: impl FnMut(&mut Self, &Value) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut last = Value::Null;
        for offset in (0..).step_by(page) {
            let answer = self.optional(&format!("{path}?offset={offset}&length={page}"))?;
            // A server that ignores the offset would otherwise be asked for ever.
            if answer[0] == last {
                break;
            }
            last = answer[0].clone();
            each(&answer).try_for_each(|element| take(self, element))?;
            if each(&answer).len() != page {
                break;
            }
        }
        Ok(())
    }

    fn application_start(&mut self, listed: &Value, attempt: &Value) -> io::Result<()> {
        self.emit(json!({"Event": "SparkListenerLogStart", "Spark Version": attempt["appSparkVersion"]}))?;
        let environment = (self.ask)("environment")?;
        let pairs = |name: &str| -> serde_json::Map<_, _> {
            each(&environment[name])
                .filter_map(|pair| Some((pair[0].as_str()?.to_owned(), pair[1].clone())))
                .collect()
        };
        let runtime = &environment["runtime"];
        self.emit(json!({
            "Event": "SparkListenerEnvironmentUpdate",
            "JVM Information": {
                "Java Home": runtime["javaHome"], "Java Version": runtime["javaVersion"], "Scala Version": runtime["scalaVersion"],
            },
            "Spark Properties": pairs("sparkProperties"), "Hadoop Properties": pairs("hadoopProperties"),
            "System Properties": pairs("systemProperties"), "Metrics Properties": pairs("metricsProperties"),
            "Classpath Entries": pairs("classpathEntries"),
        }))?;
        self.emit(json!({
            "Event": "SparkListenerApplicationStart", "App Name": listed["name"], "App ID": listed["id"],
            "App Attempt ID": attempt["attemptId"], "Timestamp": attempt["startTimeEpoch"], "User": attempt["sparkUser"],
        }))?;
        each(&(self.ask)("allexecutors")?).try_for_each(|executor| self.executor(executor))
    }

    fn executor(&mut self, executor: &Value) -> io::Result<()> {
        let (id, added, memory) = (&executor["id"], time(&executor["addTime"]), &executor["memoryMetrics"]);
        let address = executor["hostPort"].as_str().unwrap_or_default();
        let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
        self.emit(json!({
            "Event": "SparkListenerExecutorAdded", "Timestamp": added, "Executor ID": id,
            "Executor Info": {"Host": host, "Total Cores": executor["totalCores"], "Log Urls": executor["executorLogs"]},
        }))?;
        self.emit(json!({
            "Event": "SparkListenerBlockManagerAdded", "Timestamp": added, "Maximum Memory": executor["maxMemory"],
            "Block Manager ID": {"Executor ID": id, "Host": host, "Port": port.parse::<u32>().ok()},
            "Maximum Onheap Memory": memory["totalOnHeapStorageMemory"],
            "Maximum Offheap Memory": memory["totalOffHeapStorageMemory"],
        }))?;
        let Some(removed) = time(&executor["removeTime"]) else { return Ok(()) };
        self.emit(json!({
            "Event": "SparkListenerExecutorRemoved", "Timestamp": removed, "Executor ID": id,
            "Removed Reason": executor["removeReason"],
        }))
    }

    fn executions(&mut self) -> io::Result<()> {
        let mut next_metric = 0;
        self.paged("sql", 20, |rebuilder, execution| {
            let id = execution["id"].as_u64().unwrap_or(0);
            for job in ["runningJobIds", "successJobIds", "failedJobIds"].iter().flat_map(|name| each(&execution[name])) {
                rebuilder.execution_of_job.extend(job.as_u64().map(|job| (job, id)));
            }
            let plan = rest_plan::rebuild(execution, &mut next_metric);
            for metric in plan.stage_metrics {
                rebuilder.stage_metrics.entry(metric.stage).or_default().push(metric);
            }
            let start = time(&execution["submissionTime"]).unwrap_or(0);
            let event = json!({
                "Event": format!("{SQL_EVENT}SQLExecutionStart"), "executionId": id, "time": start,
                "rootExecutionId": execution["rootExecutionId"], "description": execution["description"],
                "physicalPlanDescription": execution["planDescription"], "modifiedConfigs": execution["modifiedConfigs"],
            });
            let event = event.to_string();
            writeln!(rebuilder.out, "{},\"sparkPlanInfo\":{}}}", &event[..event.len() - 1], plan.json)?;
            rebuilder.emit(json!({"Event": format!("{SQL_EVENT}DriverAccumUpdates"), "executionId": id, "accumUpdates": plan.totals}))?;
            if execution["status"] == "RUNNING" {
                return Ok(());
            }
            rebuilder.emit(json!({
                "Event": format!("{SQL_EVENT}SQLExecutionEnd"), "executionId": id, "errorMessage": execution["errorMessage"],
                "time": start.saturating_add(execution["duration"].as_i64().unwrap_or(0)),
            }))
        })
    }

    fn job_start(&mut self, job: &Value, stages: &Value) -> io::Result<()> {
        let is_named = |stage: &&Value| {
            stage["attemptId"] == 0 && each(&job["stageIds"]).any(|id| *id == stage["stageId"])
        };
        let execution = job["jobId"].as_u64().and_then(|id| self.execution_of_job.get(&id));
        let mut properties = json!({});
        if let Some(id) = execution {
            properties["spark.sql.execution.id"] = id.to_string().into();
        }
        self.emit(json!({
            "Event": "SparkListenerJobStart", "Job ID": job["jobId"], "Submission Time": time(&job["submissionTime"]),
            "Stage IDs": job["stageIds"], "Properties": properties,
            "Stage Infos": each(stages).filter(is_named).map(|stage| stage_info(stage, &Value::Null)).collect::<Value>(),
        }))
    }

    fn stage(&mut self, stage: &Value, cached: &Value) -> io::Result<()> {
        let number = |name: &str| stage[name].as_u64().unwrap_or(0);
        let key = StageKey::new(number("stageId") as u32, number("attemptId") as u32);
        let mut info = stage_info(stage, cached);
        info["Submission Time"] = time(&stage["submissionTime"]).into();
        let properties = stage.get("description").map(|text| json!({"spark.job.description": text}));
        self.emit(
            json!({"Event": "SparkListenerStageSubmitted", "Stage Info": info, "Properties": properties}),
        )?;

        let metrics = self.stage_metrics.remove(&key).unwrap_or_default();
        self.paged(&format!("stages/{}/{}/taskList", key.id, key.attempt), PAGE, |rebuilder, task| {
            let parts = metrics.iter().map(|metric| {
                let update = metric.part_of(task["taskId"].as_u64().unwrap_or(0), number("numCompleteTasks"));
                json!({"ID": metric.id, "Update": update, "Metadata": "sql"})
            });
            rebuilder.task(key, task, parts.collect())
        })?;

        let Some(completed) = time(&stage["completionTime"]) else { return Ok(()) };
        info["Completion Time"] = completed.into();
        info["Failure Reason"] = stage["failureReason"].clone();
        self.emit(json!({"Event": "SparkListenerStageCompleted", "Stage Info": info}))
    }

    fn task(&mut self, stage: StageKey, task: &Value, accumulables: Value) -> io::Result<()> {
        let launched = time(&task["launchTime"]).unwrap_or(0);
        let mut event = json!({
            "Event": "SparkListenerTaskStart", "Stage ID": stage.id, "Stage Attempt ID": stage.attempt,
            "Task Info": {
                "Task ID": task["taskId"], "Index": task["index"], "Attempt": task["attempt"],
                "Partition ID": task["partitionId"].as_i64().unwrap_or(-1), "Launch Time": launched,
                "Executor ID": task["executorId"], "Host": task["host"], "Locality": task["taskLocality"],
                "Speculative": task["speculative"], "Getting Result Time": time(&task["resultFetchStart"]),
            },
        });
        writeln!(self.out, "{event}")?;
        let message = task["errorMessage"].as_str().unwrap_or_default();
        let class = message.split([':', ' ', '(', '\n']).next();
        event["Task End Reason"] = match task["status"].as_str() {
            Some("SUCCESS") => json!({"Reason": "Success"}),
            Some("KILLED") => json!({"Reason": "TaskKilled", "Kill Reason": message}),
            Some("FAILED") if class == Some("FetchFailed") => json!({"Reason": class, "Message": message}),
            Some("FAILED") if class == Some("ExecutorLostFailure") => json!({
                "Reason": class, "Executor ID": task["executorId"], "Exit Caused By App": !message.contains("unrelated"),
                "Loss Reason": message.split_once(" Reason: ").map(|(_, reason)| reason),
            }),
            Some("FAILED") => {
                json!({"Reason": "ExceptionFailure", "Class Name": class, "Full Stack Trace": message})
            }
            _ => return Ok(()),
        };
        event["Event"] = "SparkListenerTaskEnd".into();
        event["Task Info"]["Finish Time"] =
            launched.saturating_add(task["duration"].as_i64().unwrap_or(0)).into();
        event["Task Info"]["Accumulables"] = accumulables;
        event["Task Metrics"] =
            task.get("taskMetrics").map(|json| TaskMetrics::from_rest_json(json).to_log_json()).into();
        self.emit(event)
    }
}

/// Of a stage's RDDs, the API describes only the cached ones.
fn stage_info(stage: &Value, cached: &Value) -> Value {
    let rdds = each(cached).filter(|rdd| each(&stage["rddIds"]).any(|id| *id == rdd["id"])).map(|rdd| {
        let has = |word| rdd["storageLevel"].as_str().is_some_and(|level| level.contains(word));
        json!({
            "RDD ID": rdd["id"], "Name": rdd["name"], "Number of Partitions": rdd["numPartitions"],
            "Storage Level": {"Use Disk": has("Disk"), "Use Memory": has("Memory"), "Deserialized": has("Deserialized"), "Replication": 1},
        })
    });
    json!({
        "Stage ID": stage["stageId"], "Stage Attempt ID": stage["attemptId"], "Stage Name": stage["name"],
        "Number of Tasks": stage["numTasks"], "Details": stage["details"], "RDD Info": rdds.collect::<Value>(),
    })
}

pub(super) fn each(array: &Value) -> std::slice::Iter<'_, Value> {
    array.as_array().map_or([].iter(), |elements| elements.iter())
}

fn time(date: &Value) -> Option<i64> {
    crate::parse_rest_date(date.as_str()?)
}
