"""Runs one job, given as JSON, in this process."""

import importlib
import json
import os
import sys
import time

from bench.job import Job

job = Job(**json.loads(sys.argv[1]))
os.environ.update(TMPDIR=job.temp, TOKIO_WORKER_THREADS=str(job.cores))
os.mkdir(job.output)
if job.workload.to_pandas:
    importlib.import_module("pandas")
query = importlib.import_module(f"bench.peers.{job.engine.replace('-', '_')}").load(job)
start = time.perf_counter()
frame = query()
job.timing.write_text(str(time.perf_counter() - start))
if job.workload.to_pandas:
    frame.to_parquet(job.part(0), index=False)
