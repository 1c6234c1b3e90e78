import os
from collections.abc import Callable
from typing import Any

from bench.job import ROW_GROUP_ROWS, Job, table_format
from bench.workloads import ORDERS_PARTITIONS


def scan(job: Job) -> dict[str, Any]:
    import polars as pl

    scans: dict[str, Callable[[str], pl.LazyFrame]] = {
        "parquet": pl.scan_parquet,
        "csv": lambda path: pl.scan_csv(path, try_parse_dates=True),
        "json": pl.scan_ndjson,
    }
    return {name: scans[table_format(path)](path) for name, path in job.tables.items()}


def frame(job: Job, tables: dict[str, Any]) -> Any:
    """The workload as a LazyFrame: spelled out for the core workloads, else from its SQL."""
    import polars as pl

    col, orders = pl.col, tables.get("orders", pl.LazyFrame())
    match job.name:
        case "join":
            other = pl.scan_parquet(job.tables["orders"]).select(
                order_id=col("order_id") * 7919 % job.rows + 1,
                other_id="order_id",
                other_total="total",
                other_items="items",
            )
            return orders.join(other, on="order_id")
        case "agg":
            return orders.group_by("customer_id", "country", bucket=col("order_id") % 16).agg(
                orders=pl.len(),
                spend=col("total").sum(),
                first_ts=col("order_ts").min(),
                last_ts=col("order_ts").max(),
            )
        case "window":
            order = ["order_ts", "order_id"]
            return orders.drop("items").with_columns(
                running_total=col("total").cum_sum().over("customer_id", order_by=order),
                nth=col("order_id").cum_count().over("customer_id", order_by=order),
            )
        case "explode":
            items = orders.select("customer_id", "items").explode("items").unnest("items")
            return items.group_by("sku", "customer_id").agg(
                units=col("qty").cast(pl.Int64).sum(), spend=(col("qty") * col("price")).sum()
            )
        case "skewjoin":
            return orders.join(tables["customers"].drop("country"), on="customer_id")
        case "collect":
            return orders.group_by("customer_id").agg(history=pl.struct("order_id", "order_ts", "total"))
    return pl.SQLContext(tables).execute(job.sql())


def load(job: Job) -> Callable[[], object]:
    os.environ.update(
        POLARS_MAX_THREADS=str(job.cores),
        POLARS_OOC_MEMORY_BUDGET_MB=str(job.memory // 10**6),
        POLARS_OOC_SPILL_DIR=job.temp,
        POLARS_TEMP_DIR=job.temp,
    )
    import polars as pl  # It reads its settings as it loads.

    def sink(rows: Any, target: Any) -> None:
        options = {"maintain_order": bool(job.workload.order), "engine": "streaming"}
        match job.workload.output:
            case "csv":
                rows.sink_csv(target, **options)
            case "json":
                rows.sink_ndjson(target, **options)
            case _:
                rows.sink_parquet(target, compression="snappy", row_group_size=ROW_GROUP_ROWS, **options)

    def directories(key: Any) -> Any:
        return pl.PartitionBy(job.output, key=key, include_key=False, approximate_bytes_per_file=None)

    cached = (
        {name: table.collect().lazy() for name, table in scan(job).items()} if job.workload.cached else {}
    )

    def query() -> object:
        rows, part = frame(job, cached or scan(job)), pl.col("customer_id") % ORDERS_PARTITIONS
        if job.workload.to_pandas:
            return rows.collect(engine="streaming").to_pandas()
        if job.plan == "passes":
            for number in range(ORDERS_PARTITIONS):
                sink(rows.filter(part == number), job.part(number))
        elif job.plan == "split":
            sink(rows, directories({"part": part}))
        else:
            sink(rows, directories(job.workload.partition_by) if job.workload.partition_by else job.part(0))
        return None

    return query
