//! The server of a running job.

use std::io::{Read, Write};
use std::net::TcpStream;

use spillgate_events::*;
use spillgate_ui::{Error, Server, serve_live};

/// Sends a request, and leaves the answer unread.
fn ask(server: &Server, path: &str) -> TcpStream {
    let (host, secret) = server.url().trim_start_matches("http://").split_once('/').unwrap();
    let mut stream = TcpStream::connect(host).unwrap();
    write!(stream, "GET /{secret}{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    stream
}

fn get(server: &Server, path: &str) -> String {
    let mut answer = String::new();
    ask(server, path).read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{path}: {answer}");
    answer
}

fn start(tasks: u32) -> (Recorder, Server, StageKey) {
    let spec =
        ApplicationSpec { id: Some("job".into()), cores: 2, pool_bytes: 1 << 27, ..Default::default() };
    let recorder = Recorder::start(spec).unwrap();
    let server = serve_live(recorder.state().clone(), "127.0.0.1", 0).unwrap();
    let query = recorder.start_execution(ExecutionSpec::default());
    let stage = StageSpec { key: recorder.new_stage(), num_tasks: tasks, ..Default::default() };
    recorder.start_job(Some(query), std::slice::from_ref(&stage));
    recorder.submit_stage(&stage);
    (recorder, server, stage.key)
}

fn run_task(recorder: &Recorder, stage: StageKey, index: u32) {
    let metrics =
        TaskMetrics { run_time: 9, memory_bytes_spilled: 100, shuffle_local_bytes: 5, ..Default::default() };
    recorder.end_task(recorder.start_task(stage, index), TaskOutcome::Success, &metrics, &[]);
}

#[test]
fn every_answer_is_current() {
    let (recorder, server, stage) = start(4);
    for index in 0..3 {
        run_task(&recorder, stage, index);
        let spilled = format!("\"memoryBytesSpilled\":{},", 100 * (index + 1));
        assert!(get(&server, "/api/v1/applications/job/stages").contains(&spilled));
    }
    recorder.fix_applied(
        0,
        Some(stage),
        &AppliedFix { fix: "cores".into(), reason: "Ran one task at a time.".into() },
    );
    for page in ["", "/app/job/stages/0/0"] {
        assert!(get(&server, page).contains("Ran one task at a time."), "{page}");
    }
    for page in ["fixes", "memory", "queries", "queries/0", "settings"] {
        assert!(get(&server, &format!("/app/job/{page}")).contains("<h1"), "{page}");
    }
}

#[test]
fn the_doctor_reads_a_job_that_writes_no_log() {
    let (recorder, server, stage) = start(4500);
    (0..4100).for_each(|index| run_task(&recorder, stage, index));
    let app = find_logs(server.url()).unwrap()[0].read().unwrap();
    assert_eq!((&app.totals, app.is_complete()), (&recorder.state().read().totals, false));
}

#[test]
fn clients_that_never_read_hold_up_neither_the_job_nor_other_clients() {
    let (recorder, server, stage) = start(6000);
    (0..5000).for_each(|index| run_task(&recorder, stage, index));
    let _stuck: Vec<_> =
        (0..8).map(|_| ask(&server, "/api/v1/applications/job/stages?details=true")).collect();
    (5000..6000).for_each(|index| run_task(&recorder, stage, index));
    assert!(get(&server, "/api/v1/applications/job/jobs").contains("\"numCompletedTasks\":6000,"));
}

#[test]
fn a_busy_port_is_named_and_a_dropped_server_frees_it() {
    let (recorder, server, _) = start(1);
    let port = url::Url::parse(server.url()).unwrap().port().unwrap();
    let again = || serve_live(recorder.state().clone(), "127.0.0.1", port);
    assert!(matches!(again(), Err(Error::PortInUse { port: named, .. }) if named == port));
    drop(server);
    assert!(again().is_ok());
}
