"""The workloads. Each reads files, runs one query and writes files."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

ORDERS_PARTITIONS = 4
TPCH_TABLES = ("customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier")


@dataclass(frozen=True)
class Workload:
    # {rows} and {scale} give the data's size; {explode} and {order_struct} are spelled for each engine.
    sql: str
    # From a table's name to its place in the data directory: see `bench.data`.
    tables: dict[str, str]
    output: str = "parquet"
    partition_by: str | None = None
    memory: int = 512 << 20
    # Whether its floats depend on the order in which they were added up.
    inexact: bool = False
    # A list column whose items may come in any order.
    unordered_list: str | None = None
    # Whether the clock stops once the rows are a pandas DataFrame. They are then written, to be checked.
    to_pandas: bool = False
    # Whether the tables are put in memory before the clock starts.
    cached: bool = False

    def sql_for(self, engine: str, rows: int, scale: float) -> str:
        named = "named_struct('order_id', order_id, 'order_ts', order_ts, 'total', total)"
        return self.sql.format(
            rows=rows,
            scale=f"{scale:g}",
            explode="unnest" if engine in ("duckdb", "datafusion", "ballista") else "explode",
            order_struct="struct_pack(order_id, order_ts, total)" if engine == "duckdb" else named,
        )

    @property
    def order(self) -> list[tuple[str, bool]]:
        """The result's sort columns, each with whether it descends."""
        clause = re.search(r"ORDER BY ([\w\s,]+?)(\s+LIMIT \d+)?$", self.sql)
        keys = [key.split() for key in clause[1].split(",")] if clause else []
        return [(words[0], "DESC" in words) for words in keys]


EVEN = {"orders": "even/orders.parquet"}
SKEWED = {"orders": "skewed/orders.parquet"}

# The peers' form of it is the `orders` workload, with one of the plans in `bench.job`.
ORDERS_JOB = (
    f"SELECT /*+ REPARTITION({ORDERS_PARTITIONS}, customer_id) */ * FROM orders SORT BY customer_id, order_ts"
)

CORE = {
    "copy": Workload("SELECT * FROM orders", EVEN),
    "orders": Workload("SELECT * FROM orders ORDER BY customer_id, order_ts", EVEN),
    "sort": Workload("SELECT * FROM orders ORDER BY order_ts, order_id", EVEN),
    # Multiplying by a prime permutes the ids: one match per row, with no locality.
    "join": Workload(
        """SELECT a.*, b.order_id AS other_id, b.total AS other_total, b.items AS other_items
        FROM orders a JOIN orders b ON a.order_id = b.order_id * 7919 % {rows} + 1""",
        EVEN,
    ),
    # About 1.35 rows per group.
    "agg": Workload(
        """SELECT customer_id, country, order_id % 16 AS bucket, count(*) AS orders,
               sum(total) AS spend, min(order_ts) AS first_ts, max(order_ts) AS last_ts
        FROM orders GROUP BY customer_id, country, order_id % 16""",
        EVEN,
        inexact=True,
    ),
    "window": Workload(
        """SELECT order_id, customer_id, order_ts, status, country, total,
               sum(total) OVER w AS running_total, row_number() OVER w AS nth
        FROM orders
        WINDOW w AS (PARTITION BY customer_id ORDER BY order_ts, order_id
                     ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)""",
        SKEWED,
        inexact=True,
    ),
    "explode": Workload(
        """SELECT sku, customer_id, CAST(sum(qty) AS BIGINT) AS units, sum(qty * price) AS spend
        FROM (SELECT customer_id, item['sku'] AS sku, item['qty'] AS qty, item['price'] AS price
              FROM (SELECT customer_id, {explode}(items) AS item FROM orders) nested) flat
        GROUP BY sku, customer_id""",
        EVEN,
        inexact=True,
    ),
    "skewjoin": Workload(
        """SELECT o.*, c.name, c.segment, c.signup_date
        FROM orders o JOIN customers c ON o.customer_id = c.customer_id""",
        {**SKEWED, "customers": "skewed/customers.parquet"},
    ),
    "collect": Workload(
        "SELECT customer_id, array_agg({order_struct}) AS history FROM orders GROUP BY customer_id",
        SKEWED,
        unordered_list="history",
    ),
}


def shape(file: str) -> dict[str, str]:
    return {"t": f"shapes/{file}"}


SMALL_BUDGET = 256 << 20
HARD_SORTS = {
    "sort-lineitem": Workload(
        "SELECT * FROM t ORDER BY l_shipdate, l_partkey", {"t": "tpch/lineitem.parquet"}, memory=SMALL_BUDGET
    ),
    "sort-one-row-group": Workload(
        "SELECT * FROM t ORDER BY k", shape("one-row-group.parquet"), memory=SMALL_BUDGET
    ),
    "sort-equal-keys": Workload(
        "SELECT * FROM t ORDER BY k", shape("equal-keys.parquet"), memory=SMALL_BUDGET
    ),
    "sort-common-prefix": Workload(
        "SELECT * FROM t ORDER BY url", shape("common-prefix.parquet"), memory=SMALL_BUDGET
    ),
}

FLAT = shape("flat.parquet")
SORT_FLAT = "SELECT * FROM t ORDER BY device, id"
TOTALS = "SELECT city, count(*) AS events, sum(amount) AS amount FROM t GROUP BY city"
SHAPES = {
    "flat-sort": Workload(SORT_FLAT, FLAT),
    "flat-join": Workload(
        "SELECT a.*, b.city AS other_city, b.amount AS other_amount FROM t a JOIN t b ON a.id = b.parent",
        FLAT,
    ),
    "flat-distinct": Workload("SELECT DISTINCT device, city, flagged FROM t", FLAT),
    "text-sort": Workload("SELECT * FROM t ORDER BY token", shape("unique-text.parquet")),
    "text-join": Workload(
        "SELECT a.*, b.id AS other_id FROM t a JOIN t b ON a.token = b.parent_token",
        shape("unique-text.parquet"),
    ),
    "text-distinct": Workload("SELECT DISTINCT email FROM t", shape("unique-text.parquet")),
    "polars-zstd-sort": Workload(SORT_FLAT, shape("flat-polars-zstd.parquet")),
    "pyarrow-gzip-sort": Workload(SORT_FLAT, shape("flat-pyarrow-gzip.parquet")),
    "delta-lz4-sort": Workload(SORT_FLAT, shape("flat-delta-lz4.parquet")),
    "small-files-sort": Workload(SORT_FLAT, shape("small-files")),
    "wide-sort": Workload("SELECT * FROM t ORDER BY c0", shape("wide.parquet")),
    "long-text-sort": Workload("SELECT * FROM t ORDER BY k", shape("long-text.parquet")),
    "partition-by": Workload("SELECT * FROM t", FLAT, partition_by="city"),
    "csv-in": Workload("SELECT * FROM t", shape("flat.csv")),
    "csv-totals": Workload(TOTALS, shape("flat.csv"), inexact=True),
    "csv-out": Workload("SELECT * FROM t", FLAT, output="csv"),
    "json-in": Workload("SELECT amount, city, device, flagged, id, parent FROM t", shape("flat.json")),
    "json-totals": Workload(TOTALS, shape("flat.json"), inexact=True),
    "json-out": Workload("SELECT * FROM t", FLAT, output="json"),
}

# These need a session: run them with `--engines pyspark,duckdb,polars`. The limit has room for the DataFrame.
SESSION = {
    "to-pandas": Workload("SELECT * FROM t WHERE id % 4 = 0", FLAT, memory=2 << 30, to_pandas=True),
    "to-pandas-small": Workload(TOTALS, FLAT, inexact=True, to_pandas=True),
    "cached-totals": Workload(TOTALS, FLAT, memory=2 << 30, inexact=True, cached=True),
    "cached-sort": Workload(SORT_FLAT, FLAT, memory=2 << 30, cached=True),
}


def tpch() -> dict[str, Workload]:
    queries = re.findall(r"-- (q\d+)\n(.*?);", Path(__file__).with_name("tpch.sql").read_text(), re.DOTALL)
    return {
        name: Workload(
            sql,
            {table: f"tpch/{table}.parquet" for table in TPCH_TABLES if re.search(rf"\b{table}\b", sql)},
            inexact=True,
        )
        for name, sql in queries
    }


GROUPS = {
    "core": CORE,
    "sorts": HARD_SORTS,
    "shapes": SHAPES,
    "session": SESSION,
    "tpch": tpch(),
    "startup": {"select-1": Workload("SELECT 1 AS one", {})},
}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}
SUITES = {"all": list(WORKLOADS), **{suite: list(group) for suite, group in GROUPS.items()}}


def select(names: Iterable[str]) -> list[str]:
    """The workloads that `names` and the suites among them stand for, each once."""
    return list(dict.fromkeys(workload for name in names for workload in SUITES.get(name, [name])))
