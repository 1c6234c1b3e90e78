"""Runs one workload on every engine in turn, again and again, and checks each output."""

import json
import os
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from bench import data, environments
from bench.check import Checker
from bench.job import CLUSTER, ENGINES, OURS, SESSION_ENGINES, Job, Settings
from bench.measure import Usage, measure
from bench.servers import StartError, cluster_for
from bench.workloads import ORDERS_JOB, SESSION, WORKLOADS


@dataclass(frozen=True)
class Run:
    workload: str
    engine: str
    plan: str | None
    memory: int
    # What the peak RSS is held to: the memory, or on a cluster one executor's part of it.
    limit: int
    # Ours is the whole process. A peer's leaves out starting Python, the engine and any JVM.
    seconds: float
    output_bytes: int
    usage: Usage
    error: str | None


def interpreter(engine: str, settings: Settings) -> Path:
    if engine == "ballista" and settings.ballista_python:
        return settings.ballista_python
    if engine in ("sail", "ballista"):
        return environments.prepare(settings.work, engine)
    return Path(sys.executable)


def executors(engine: str, settings: Settings) -> int:
    """Ballista's package gives every executor the same gRPC port, so it gets one, with all the cores."""
    return settings.executors if engine in (CLUSTER, "spark-standalone") else 1


def command(job: Job, settings: Settings) -> list[str]:
    if job.engine not in (OURS, CLUSTER):
        return [str(interpreter(job.engine, settings)), "-m", "bench.peers", json.dumps(asdict(job))]
    return [
        str(settings.binary),
        "sql",
        *(f"--table={name}={path}" for name, path in job.tables.items()),
        *(f"--conf={setting}" for setting in settings.conf),
        *([f"--partition-by={job.workload.partition_by}"] if job.workload.partition_by else []),
        f"--memory={job.executor_memory >> 20}m",
        f"--cluster={job.address}" if job.address else f"--cores={job.cores}",
        f"--spill-dir={job.temp}",
        f"--output={job.output}",
        f"--format={job.workload.output}",
        ORDERS_JOB if job.plan else job.sql(),
    ]


def run_engine(job: Job, settings: Settings) -> Usage:
    try:
        with cluster_for(job, settings, interpreter(job.engine, settings)) as cluster:
            job = replace(job, address=cluster.address)
            return measure(command(job, settings), cluster.env, cluster.workers, job, settings)
    except StartError as error:
        return Usage(error=str(error))


def run_job(job: Job, settings: Settings, checker: Checker) -> Run:
    with tempfile.TemporaryDirectory(prefix="run-", dir=settings.work) as directory:
        job = replace(job, directory=directory, executors=executors(job.engine, settings))
        os.mkdir(job.temp)
        time.sleep(settings.rest)
        usage = run_engine(job, settings)
        seconds = float(job.timing.read_text()) if job.timing.exists() else usage.seconds
        files = sorted(
            file for file in Path(job.output).rglob(f"[!._]*.{job.workload.output}") if file.is_file()
        )
        error = usage.error
        if error is None and (problem := checker.problem(job, files)):
            error = f"wrong result: {problem}"
        size = sum(file.stat().st_size for file in files)
    outcome = error or f"{seconds:.3f} s, {usage.peak_rss_bytes >> 20} MiB"
    print(f"{job.name}, {job.engine} at {job.memory >> 20}m: {outcome}", file=sys.stderr)
    return Run(job.name, job.engine, job.plan, job.memory, job.executor_memory, seconds, size, usage, error)


def run_workload(name: str, settings: Settings) -> list[Run]:
    settings.work.mkdir(parents=True, exist_ok=True)
    tables = {table: str(data.prepare(place, settings)) for table, place in WORKLOADS[name].tables.items()}
    memory = settings.memory or WORKLOADS[name].memory
    jobs = [
        Job(engine, name, plan, tables, settings.rows, settings.scale, budget, settings.cores, directory="")
        for engine in settings.engines
        if name not in SESSION or engine in SESSION_ENGINES
        for plan in (ENGINES[engine][: None if settings.all_plans else 1] if name == "orders" else [None])
        for budget in sorted({memory, *(settings.budgets if engine == OURS else [])})
    ]
    if not jobs:
        return []
    # The reference run also brings the inputs into the page cache.
    checker = Checker(jobs[0], settings.work / "reference")
    runs: list[Run] = []
    for _ in range(settings.repeats):
        latest = [run_job(job, settings, checker) for job in jobs]
        runs += latest
        jobs = [job for job, run in zip(jobs, latest, strict=True) if run.error is None]
    return runs
