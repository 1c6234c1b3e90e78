//! `/environment`. The state holds no secrets, so nothing is redacted here.

use serde_json::{Value, json};
use spillgate_events::{Application, Properties, ResourceProfile};

use super::without_nulls;
use crate::reply::{Answer, Reply};

pub(super) fn all(app: &Application) -> Answer {
    let environment = &app.environment;
    let pairs = |properties: &Properties| json!(properties.iter().collect::<Vec<_>>());
    Reply::json(&json!({
        "runtime": without_nulls(json!({
            "javaVersion": environment.jvm.get("Java Version"),
            "javaHome": environment.jvm.get("Java Home"),
            "scalaVersion": environment.jvm.get("Scala Version"),
        })),
        "sparkProperties": pairs(&environment.spark),
        "hadoopProperties": pairs(&environment.hadoop),
        "systemProperties": pairs(&environment.system),
        "metricsProperties": pairs(&environment.metrics),
        "classpathEntries": pairs(&environment.classpath),
        "resourceProfiles": app.resource_profiles.values().map(profile).collect::<Value>(),
    }))
}

fn profile(profile: &ResourceProfile) -> Value {
    let of_executor = profile.executor.iter().map(|(name, request)| {
        let (amount, script, vendor) = (request.amount as i64, &request.discovery_script, &request.vendor);
        (name, json!({"resourceName": name, "amount": amount, "discoveryScript": script, "vendor": vendor}))
    });
    let of_task = profile
        .task
        .iter()
        .map(|(name, request)| (name, json!({"resourceName": name, "amount": request.amount})));
    json!({"id": profile.id, "executorResources": of_executor.collect::<Value>(), "taskResources": of_task.collect::<Value>()})
}
