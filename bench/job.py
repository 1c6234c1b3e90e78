"""What to run: the settings of a whole benchmark, and one run of one engine."""

from dataclasses import dataclass
from pathlib import Path

from bench.workloads import ORDERS_PARTITIONS, WORKLOADS, Workload

ROOT = Path(__file__).resolve().parent.parent
OURS, CLUSTER = "spillgate", "cluster"
OUR_ENGINES = (OURS, "pyspark", CLUSTER)
# Those that can run the workloads of the `session` suite.
SESSION_ENGINES = ("pyspark", "duckdb", "polars", "spark")
LOOPBACK = "127.0.0.1"
# Spark refuses to start with less.
SPARK_LEAST_MIB = 512
ROW_GROUP_ROWS = 122_880

# Each engine's ways to run `orders` (a customer is in one file, each file is sorted), best first:
#   native  the engine's own partition-then-sort verb
#   split   one global sort, then a writer that splits the rows by partition
#   passes  one filtered scan and sort per partition
# Where no verb hashes, the partition is PARTITION_SQL.
ENGINES = {
    OURS: ("native",),
    # The same engine, through its PySpark session.
    "pyspark": ("native",),
    # The same engine, on a scheduler and executors.
    CLUSTER: ("native",),
    "duckdb": ("passes", "native"),
    "polars": ("passes", "split"),
    "datafusion": ("split", "passes"),
    # Sail's writer deals batches out to its files in turn, so `native` would lose the guarantee.
    "sail": ("split", "passes"),
    "spark": ("native", "passes"),
    "spark-standalone": ("native", "passes"),
    "ballista": ("split", "passes"),
}
PARTITION_SQL = f"customer_id % {ORDERS_PARTITIONS}"


@dataclass(frozen=True)
class Settings:
    engines: list[str]
    rows: int
    scale: float
    memory: int | None
    budgets: list[int]
    cores: int
    executors: int
    repeats: int
    timeout: float
    rest: float
    all_plans: bool
    to_disk: bool
    conf: list[str]
    binary: Path | None
    ballista_python: Path | None
    work: Path
    data: Path


@dataclass(frozen=True)
class Job:
    """It reaches a peer's process as JSON."""

    engine: str
    name: str
    plan: str | None
    tables: dict[str, str]
    rows: int
    scale: float
    memory: int
    cores: int
    directory: str
    # On a cluster: how many executors share the memory and the cores, and where its scheduler is.
    executors: int = 1
    address: str = ""

    @property
    def executor_memory(self) -> int:
        return self.memory // self.executors >> 20 << 20

    @property
    def executor_cores(self) -> int:
        return max(1, self.cores // self.executors)

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.name]

    @property
    def output(self) -> str:
        return f"{self.directory}/output"

    @property
    def temp(self) -> str:
        return f"{self.directory}/temp"

    @property
    def timing(self) -> Path:
        """Where a peer leaves the seconds from its first plan to its last byte."""
        return Path(self.directory, "query_seconds")

    @property
    def joins_large_sides(self) -> bool:
        """Where a hash join cannot spill, these workloads need a sort-merge join."""
        return self.name in ("join", "flat-join", "text-join")

    def sql(self) -> str:
        return self.workload.sql_for(self.engine, self.rows, self.scale)

    def part(self, number: int) -> str:
        return f"{self.output}/part-{number}.{self.workload.output}"

    def statements(self) -> list[tuple[str, str]]:
        """Each query with its output file: one, or one per partition for `passes`."""
        if self.plan != "passes":
            return [(self.sql(), self.part(0))]
        return [
            (self.sql().replace("ORDER BY", f"WHERE {PARTITION_SQL} = {number} ORDER BY"), self.part(number))
            for number in range(ORDERS_PARTITIONS)
        ]


def table_format(path: str) -> str:
    return next((name for name in ("csv", "json") if f".{name}" in Path(path).suffixes), "parquet")


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
