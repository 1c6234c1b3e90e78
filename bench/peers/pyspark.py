"""spillgate through its PySpark session, to set beside `spillgate sql`."""

from collections.abc import Callable

from spillgate import SparkSession

from bench.job import Job
from bench.peers.spark import run


def load(job: Job) -> Callable[[], None]:
    settings = {"spark.driver.memory": f"{job.memory >> 20}m", "spark.local.dir": job.temp}
    session = SparkSession.builder.master(f"local[{job.cores}]").config(map=settings).getOrCreate()
    return lambda: run(job, session)
