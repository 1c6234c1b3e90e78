import os
import sys
from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession

from bench.job import LOOPBACK, PARTITION_SQL, SPARK_LEAST_MIB, Job, table_format
from bench.workloads import ORDERS_JOB

COLLECTOR = "-XX:+UseParallelGC"


def create_views(job: Job, session: Any) -> None:
    for name, path in job.tables.items():
        options = {"header": True, "inferSchema": True} if table_format(path) == "csv" else {}
        session.read.load(path, table_format(path), **options).createOrReplaceTempView(name)


def prepare(job: Job, session: Any) -> Callable[[], object]:
    """The job, ready to run on any engine behind a SparkSession."""
    if job.workload.cached:
        create_views(job, session)
        for name in job.tables:
            session.sql(f"CACHE TABLE {name}")

    def query() -> object:
        if not job.workload.cached:
            create_views(job, session)
        if job.workload.to_pandas:
            return session.sql(job.sql()).toPandas()
        write(job, session)
        return None

    return query


def write(job: Job, session: Any) -> None:
    writing = {"csv": {"header": "true"}, "parquet": {"compression": "snappy"}}.get(job.workload.output, {})
    for select, path in [(ORDERS_JOB, job.part(0))] if job.plan == "native" else job.statements():
        frame, column = session.sql(select), job.workload.partition_by
        # Sail keeps the order only if the rows go to one directory, which gets one file.
        if job.plan == "split" or (job.engine == "sail" and job.workload.order):
            frame, column = (
                frame.selectExpr("*", f"{PARTITION_SQL if job.plan == 'split' else 0} AS part"),
                "part",
            )
        frame.write.options(**writing).save(
            os.path.splitext(path)[0], job.workload.output, partitionBy=column
        )


def start(job: Job, master: str, more_settings: dict[str, str]) -> SparkSession:
    os.environ.update(SPARK_LOCAL_IP=LOOPBACK, PYSPARK_PYTHON=sys.executable)
    settings: dict[str, Any] = {
        "spark.driver.memory": f"{max(job.executor_memory >> 20, SPARK_LEAST_MIB)}m",
        "spark.driver.bindAddress": LOOPBACK,
        "spark.driver.host": LOOPBACK,
        "spark.driver.extraJavaOptions": COLLECTOR,
        "spark.local.dir": job.temp,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "32",
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        "spark.hadoop.parquet.block.size": str(16 << 20),
    }
    return SparkSession.builder.master(master).config(map=settings | more_settings).getOrCreate()


def load(job: Job) -> Callable[[], object]:
    session = start(job, f"local[{job.cores}]", {})
    return prepare(job, session)
