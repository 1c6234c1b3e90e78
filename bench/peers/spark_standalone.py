"""Spark on a master and workers of its own."""

from collections.abc import Callable

from bench.job import SPARK_LEAST_MIB, Job
from bench.peers.spark import COLLECTOR, prepare, start


def load(job: Job) -> Callable[[], object]:
    settings = {
        "spark.executor.memory": f"{max(job.executor_memory >> 20, SPARK_LEAST_MIB)}m",
        "spark.executor.cores": str(job.executor_cores),
        "spark.executor.extraJavaOptions": COLLECTOR,
        # With these, the session starts only once every executor has.
        "spark.cores.max": str(job.executors * job.executor_cores),
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "1h",
    }
    session = start(job, job.address, settings)
    return prepare(job, session)
