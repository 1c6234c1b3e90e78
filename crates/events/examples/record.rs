//! Records a small made-up run into the directory given, as the engine would, and prints the log's path.
//! A second argument, `zstd`, compresses it.

use spillgate_events::*;

fn main() -> Result<(), Error> {
    let mut arguments = std::env::args().skip(1);
    let directory = arguments.next().unwrap_or_else(|| ".".to_owned()).into();
    let event_log = Some(EventLogOptions { directory, compress: arguments.next().is_some() });
    let name = "recorded".to_owned();
    let recorder = Recorder::start(ApplicationSpec {
        name,
        cores: 2,
        pool_bytes: 1 << 27,
        event_log,
        ..Default::default()
    })?;

    let spill_size = recorder.new_metric("spill size", MetricKind::Size);
    let files = recorder.new_metric("number of files read", MetricKind::Sum);
    let operator = |name: &str, metric: &PlanMetric, children| Operator {
        name: name.to_owned(),
        description: name.to_owned(),
        metrics: vec![metric.clone()],
        children,
    };
    let plan = operator("Sort", &spill_size, vec![operator("Scan parquet", &files, Vec::new())]);
    let description = "SELECT * FROM t ORDER BY id".to_owned();
    let query =
        recorder.start_execution(ExecutionSpec { description, plan: plan.clone(), ..Default::default() });
    recorder.update_plan(query, "Sort\n+- Scan parquet", &plan);

    let cache = CacheSpec { id: recorder.new_cache_id(), name: "t".to_owned(), num_partitions: 4 };
    for fails in [false, true] {
        let caches = vec![cache.clone()];
        let stage = StageSpec {
            key: recorder.new_stage(),
            name: "sort".to_owned(),
            num_tasks: 4,
            caches,
            ..Default::default()
        };
        let job = recorder.start_job(Some(query), std::slice::from_ref(&stage));
        recorder.submit_stage(&stage);
        let fix = AppliedFix {
            fix: "partitions".to_owned(),
            reason: "Cut each partition into 8 buckets.".to_owned(),
        };
        recorder.fix_applied(query, Some(stage.key), &fix);
        for index in 0..stage.num_tasks {
            let task = recorder.start_task(stage.key, index);
            let size = u64::from(index + 1) << 24;
            let metrics = TaskMetrics {
                run_time: 10,
                memory_bytes_spilled: size,
                disk_bytes_spilled: size / 3,
                shuffle_local_bytes: size / 2,
                peak_execution_memory: 1 << 26,
                ..Default::default()
            };
            let outcome = match (fails, index) {
                (true, 2) => TaskOutcome::Failed { class: "DiskFull", message: "no room" },
                (true, 3) => TaskOutcome::Killed { reason: "another task failed" },
                _ => TaskOutcome::Success,
            };
            recorder.update_block(
                cache.id,
                index,
                BlockPlace { executor: ExecutorName::driver(), memory_bytes: 1000, disk_bytes: index.into() },
            );
            recorder.end_task(task, outcome, &metrics, &[(spill_size.clone(), size as i64)]);
        }
        recorder.complete_stage(stage.key, fails.then_some("no room"));
        recorder.end_job(job, fails.then_some("no room"));
    }
    recorder.end_execution(query, Some("no room"));
    recorder.finish()?.inspect(|path| println!("{}", path.display()));
    Ok(())
}
