//! Builds logs line by line, and stores them as Spark and other tools do.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use spillgate_events::*;

pub fn start() -> Vec<Value> {
    vec![
        json!({"Event": "SparkListenerLogStart", "Spark Version": "3.5.0"}),
        json!({"Event": "SparkListenerApplicationStart", "App Name": "test", "App ID": "app-1", "Timestamp": 1000, "User": "u"}),
    ]
}

pub fn end() -> Value {
    json!({"Event": "SparkListenerApplicationEnd", "Timestamp": 9000})
}

pub fn stage_event(name: &str, attempt: u32, tasks: u32, failure: Option<&str>) -> Value {
    json!({"Event": format!("SparkListenerStage{name}"), "Stage Info": {
        "Stage ID": 0, "Stage Attempt ID": attempt, "Stage Name": "sort", "Number of Tasks": tasks,
        "Submission Time": 2000, "Completion Time": (name == "Completed").then_some(5000), "Failure Reason": failure,
    }})
}

/// The start and the end of a task of stage 0.
pub fn task(attempt: u32, id: u64, index: u32, reason: &str, spilled: u64) -> [Value; 2] {
    let start = json!({
        "Event": "SparkListenerTaskStart", "Stage ID": 0, "Stage Attempt ID": attempt,
        "Task Info": {"Task ID": id, "Index": index, "Launch Time": 2000, "Executor ID": "1", "Host": "h"},
    });
    let mut end = start.clone();
    end["Event"] = "SparkListenerTaskEnd".into();
    end["Task End Reason"] = json!({"Reason": reason});
    end["Task Info"]["Finish Time"] = 3000.into();
    end["Task Metrics"] =
        json!({"Memory Bytes Spilled": spilled, "Shuffle Read Metrics": {"Local Bytes Read": 7}});
    [start, end]
}

pub fn sql(name: &str, members: Value) -> Value {
    let mut event =
        json!({"Event": format!("org.apache.spark.sql.execution.ui.SparkListener{name}"), "executionId": 0});
    event.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    event
}

/// A whole run with one query and one stage, whose tasks each spill 100 bytes.
pub fn run(tasks: u32) -> Vec<Value> {
    let mut events = start();
    let metrics = json!([{"name": "spill size", "accumulatorId": 5, "metricType": "size"}]);
    let plan =
        json!({"nodeName": "Sort", "children": [{"nodeName": "Scan", "children": []}], "metrics": metrics});
    events.push(sql("SQLExecutionStart", json!({"time": 1500, "sparkPlanInfo": plan})));
    events.push(stage_event("Submitted", 0, tasks, None));
    events.extend((0..tasks).flat_map(|index| task(0, index.into(), index, "Success", 100)));
    events.extend([
        stage_event("Completed", 0, tasks, None),
        sql("SQLExecutionEnd", json!({"time": 6000})),
        end(),
    ]);
    events
}

pub fn text(events: &[Value]) -> Vec<u8> {
    events.iter().flat_map(|event| format!("{event}\n").into_bytes()).collect()
}

pub fn read(stored: &[u8]) -> Application {
    read_events("log", stored).unwrap()
}

pub fn read_path(path: &Path) -> Application {
    let logs = find_logs(path.to_str().unwrap()).unwrap();
    assert_eq!(logs.len(), 1, "{logs:?}");
    logs[0].read().unwrap()
}

pub fn write(path: &Path, bytes: &[u8]) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, bytes).unwrap();
}

pub const CODECS: [&str; 5] = ["zstd", "gz", "lz4", "snappy", "lzf"];

/// In blocks of 500 bytes, so that a small log has several.
pub fn compress(codec: &str, text: &[u8]) -> Vec<u8> {
    let block = |text: &[u8]| match codec {
        "zstd" => zstd::bulk::compress(text, 1).unwrap(),
        "gz" => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(text).unwrap();
            encoder.finish().unwrap()
        }
        "lz4" => {
            let stored = lz4_flex::block::compress(text);
            let checksum = twox_hash::XxHash32::oneshot(0x9747_b28c, text) & 0x0fff_ffff;
            let numbers = [stored.len() as u32, text.len() as u32, checksum].map(u32::to_le_bytes);
            [b"LZ4Block\x25", numbers.as_flattened(), &stored].concat()
        }
        "snappy" => {
            let stored = snap::raw::Encoder::new().compress_vec(text).unwrap();
            [&(stored.len() as u32).to_be_bytes(), &stored[..]].concat()
        }
        _ => {
            let stored: Vec<u8> =
                text.chunks(32).flat_map(|run| [&[run.len() as u8 - 1], run].concat()).collect();
            [
                b"ZV\x01",
                [stored.len() as u16, text.len() as u16].map(u16::to_be_bytes).as_flattened(),
                &stored,
            ]
            .concat()
        }
    };
    let header: &[u8] = if codec == "snappy" { b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01" } else { b"" };
    header.iter().copied().chain(text.chunks(500).flat_map(block)).collect()
}

pub fn zip(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// All that a state holds, for comparing two.
pub fn contents(app: &Application) -> String {
    format!("{app:?}")
}
