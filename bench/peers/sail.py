import atexit
import json
import os
from collections.abc import Callable

from pyspark.sql import SparkSession

from bench.job import LOOPBACK, ROW_GROUP_ROWS, Job
from bench.peers.spark import prepare


def load(job: Job) -> Callable[[], object]:
    os.environ.update(
        SAIL_RUNTIME__MEMORY_POOL__TYPE="fair",
        SAIL_RUNTIME__MEMORY_POOL__FAIR__MAX_SIZE=str(job.memory),
        SAIL_RUNTIME__TEMPORARY_FILES__PATHS=json.dumps([job.temp]),
        SAIL_EXECUTION__DEFAULT_PARALLELISM=str(job.cores),
        SAIL_PARQUET__MAX_ROW_GROUP_SIZE=str(ROW_GROUP_ROWS),
        SAIL_OPTIMIZER__PREFER_HASH_JOIN=str(not job.joins_large_sides).lower(),
    )
    from pysail.spark import SparkConnectServer  # type: ignore[import-not-found,unused-ignore]

    server = SparkConnectServer(ip=LOOPBACK, port=0)
    server.start()
    session = SparkSession.builder.remote(f"sc://{LOOPBACK}:{server.listening_address[1]}").create()
    atexit.register(server.stop)
    atexit.register(session.stop)
    return prepare(job, session)
