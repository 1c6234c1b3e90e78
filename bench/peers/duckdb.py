from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb

from bench.job import PARTITION_SQL, ROW_GROUP_ROWS, Job, quoted, table_format


def create_views(db: Any, tables: dict[str, str], kind: str = "VIEW") -> None:
    for name, path in tables.items():
        files = f"{path}/*.parquet" if Path(path).is_dir() else path
        db.execute(f"CREATE {kind} {name} AS FROM read_{table_format(path)}({quoted(files)})")


def load(job: Job) -> Callable[[], object]:
    db = duckdb.connect(
        config={
            "memory_limit": f"{job.memory}B",
            "threads": job.cores,
            "temp_directory": job.temp,
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
    )
    options = f"FORMAT {job.workload.output}"
    if job.workload.output == "parquet":
        options += f", COMPRESSION snappy, ROW_GROUP_SIZE {ROW_GROUP_ROWS}"

    if job.workload.cached:
        create_views(db, job.tables, "TABLE")

    def query() -> object:
        if not job.workload.cached:
            create_views(db, job.tables)
        if job.workload.to_pandas:
            return db.sql(job.sql()).df()
        if job.plan == "native":
            db.execute(
                f"COPY (SELECT *, {PARTITION_SQL} AS part FROM orders) TO {quoted(job.output)} "
                f"({options}, PARTITION_BY (part), ORDER_BY (customer_id, order_ts))"
            )
        elif column := job.workload.partition_by:
            db.execute(f"COPY ({job.sql()}) TO {quoted(job.output)} ({options}, PARTITION_BY ({column}))")
        else:
            for select, path in job.statements():
                db.execute(f"COPY ({select}) TO {quoted(path)} ({options})")
        return None

    return query
