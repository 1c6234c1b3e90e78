//! No secret enters the state or an exported log.

use serde_json::json;
use spillgate_events::*;

use crate::support::*;

#[test]
fn text_loses_its_secrets_and_nothing_else() {
    let cases = [
        (
            "jdbc:postgresql://db/x?user=a&password=hunter2&ssl=true",
            "jdbc:postgresql://db/x?user=a&password=#&ssl=true",
        ),
        ("s3a://AKIA:hunter2@bucket/key", "s3a://AKIA:#@bucket/key"),
        ("SET fs.s3a.secret.key = 'hun ter2' -- é", "SET fs.s3a.secret.key = '#' -- é"),
        (
            "https://a.blob.core.windows.net/c?sv=1&sig=hunter2",
            "https://a.blob.core.windows.net/c?sv=1&sig=#",
        ),
        (
            "OPTIONS (user 'a', password 'hunter2', 'secret' \"x\")",
            "OPTIONS (user 'a', password '#', 'secret' \"#\")",
        ),
        (r#"{"apiKey":"hunter2","password":1,"a":"b"}"#, r##"{"apiKey":"#","password":1,"a":"b"}"##),
        ("unexpected token 'FORM' in column 'password'", "unexpected token 'FORM' in column 'password'"),
        ("Server=db;PWD=hunter2;", "Server=db;PWD=#;"),
        ("Filter (token#12 = 5), keys=[password#3]", "Filter (token#12 = 5), keys=[password#3]"),
        ("spark://Scheduler@host:7077 a@b.c password=", "spark://Scheduler@host:7077 a@b.c password="),
    ];
    let shown = |description: &str| {
        read(&text(&[sql("SQLExecutionStart", json!({"description": description}))])).executions[&0]
            .description
            .clone()
    };
    for (description, expected) in cases {
        assert_eq!(shown(description).replace(REDACTED, "#"), expected);
        assert_eq!(shown(&shown(description)), shown(description), "redacting twice changes nothing");
    }
}

#[test]
fn an_applications_own_redaction_pattern_applies_beside_the_default() {
    let properties = json!({
        "spark.redaction.regex": "(?i)pin", "spark.my.PIN": "1", "spark.x": "a TOKEN", "spark.executor.cores": "4",
        "spark.hadoop.fs.azure.account.key.me.dfs.core.windows.net": "k",
    });
    let app =
        read(&text(&[json!({"Event": "SparkListenerEnvironmentUpdate", "Spark Properties": properties})]));
    let shown: Vec<_> =
        app.environment.spark.iter().filter(|(_, value)| *value != REDACTED).map(|(key, _)| key).collect();
    assert_eq!(shown, ["spark.executor.cores"]);
}

#[test]
fn an_exported_log_keeps_its_events_and_loses_its_secrets() {
    let directory = tempfile::tempdir().unwrap();
    let mut events = run(2);
    let export = |events: &[serde_json::Value]| {
        let path = directory.path().join("app-1.zstd");
        write(&path, &compress("zstd", &text(events)));
        let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        find_logs(path.to_str().unwrap()).unwrap()[0].add_to_zip(&mut archive).unwrap();
        let mut archive = archive.finish_into_readable().unwrap();
        let mut entry = archive.by_index(0).unwrap();
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut entry, &mut bytes).unwrap();
        (entry.name().to_owned(), bytes)
    };
    assert_eq!(export(&events), ("app-1.zstd".to_owned(), compress("zstd", &text(&events))));

    let properties = json!({"a": "}", "spark.db.password": "hunter2", "spark.url": "s3a://k:hunter2@b", "spark.plain": "x"});
    events.insert(1, json!({"Event": "SparkListenerEnvironmentUpdate", "Spark Properties": properties}));
    events.push(sql(
        "SQLAdaptiveExecutionUpdate",
        json!({"physicalPlanDescription": "Scan\njdbc:x?password=hunter2&a=\"b\""}),
    ));
    let (name, exported) = export(&events);
    assert_eq!(name, "app-1");
    assert!(!String::from_utf8_lossy(&exported).contains("hunter2"));
    let state = contents(&read(&text(&events)));
    assert!(!state.contains("hunter2"));
    assert_eq!(contents(&read(&exported)), state);
}
