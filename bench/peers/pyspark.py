"""spillgate through its PySpark session, to set beside `spillgate sql`."""

from collections.abc import Callable

from spillgate import SparkSession

from bench.job import Job
from bench.peers.spark import prepare


def load(job: Job) -> Callable[[], object]:
    settings = {"spark.driver.memory": f"{job.memory >> 20}m", "spark.local.dir": job.temp}
    session = SparkSession.builder.master(f"local[{job.cores}]").config(map=settings).getOrCreate()
    return prepare(job, session)
