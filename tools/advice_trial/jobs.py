"""Small Spark jobs that spill, on which the doctor's advice is scored.

The doctor's rules must not be fitted to these jobs: after a change to the rules, score on new ones.
Sizes are chosen against heaps of about 512 MiB, which leave a task 30 to 120 MiB.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

PARTITIONS = "spark.sql.shuffle.partitions"
ADAPTIVE = "spark.sql.adaptive.enabled"
ADVISORY = "spark.sql.adaptive.advisoryPartitionSizeInBytes"
BROADCAST = "spark.sql.autoBroadcastJoinThreshold"
SPLIT_SIZE = "spark.sql.files.maxPartitionBytes"
CORES = "spark.executor.cores"
MEMORY = "spark.executor.memory"
FRACTION = "spark.memory.fraction"
STORAGE_FRACTION = "spark.memory.storageFraction"

Conf = Mapping[str, str]
Body = Callable[[SparkSession, Path], None]


@dataclass(frozen=True)
class Job:
    """A job, the settings under which it spills, and the changes whose effect `--what-if` must predict."""

    body: Body
    conf: Conf
    probes: list[Conf] = field(default_factory=list)
    prepare: Body | None = None
    """Writes the job's input files into the folder, in a run of its own."""


JOBS: dict[str, Job] = {}


def job(conf: Conf, *probes: Conf, prepare: Body | None = None) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        JOBS[body.__name__] = Job(body, {CORES: "2", MEMORY: "512m", **conf}, list(probes), prepare)
        return body

    return register


def number(below: int, seed: int) -> Column:
    return F.pmod(F.xxhash64("id", F.lit(seed)), F.lit(below))


def text(length: int, seed: int) -> Column:
    """Text that is unique to a row, and compresses to about 40 bytes."""
    return F.rpad(F.hex(F.xxhash64("id", F.lit(seed))), length, F.hex(F.xxhash64("id", F.lit(-seed))))


def table(spark: SparkSession, rows: int, splits: int = 10, **columns: Column) -> DataFrame:
    return spark.range(0, rows, 1, splits).withColumns(columns)


def drain(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


@job({}, {ADVISORY: "16m"}, {FRACTION: "0.8"})
def narrow_sort(spark: SparkSession, _: Path) -> None:
    """Rows so narrow that the sort's index outweighs them, with every setting at its default."""
    drain(table(spark, 3_500_000, score=number(10**9, 1)).orderBy("score"))


@job({}, {ADVISORY: "4m"}, {CORES: "1"})
def distinct_urls(spark: SparkSession, _: Path) -> None:
    drain(table(spark, 1_100_000, 20, url=text(140, 2)).select("url").distinct())


@job({PARTITIONS: "5", ADAPTIVE: "false", BROADCAST: "-1"}, {PARTITIONS: "12"}, {FRACTION: "0.7"})
def two_large_tables(spark: SparkSession, _: Path) -> None:
    """A join in which neither side alone would spill."""
    sales = table(spark, 700_000, detail=text(260, 3))
    returns = table(spark, 500_000, sale=number(700_000, 4), reason=text(330, 5)).drop("id")
    drain(sales.join(returns, sales.id == returns.sale, "full"))


@job({PARTITIONS: "6", ADAPTIVE: "false", CORES: "3"}, {CORES: "2"}, {PARTITIONS: "7"})
def running_total(spark: SparkSession, _: Path) -> None:
    """A window over only 300 keys, so that partitions are lumpy."""
    moves = table(spark, 800_000, account=number(300, 6), amount=number(500, 7), memo=text(300, 8))
    drain(moves.withColumn("balance", F.sum("amount").over(Window.partitionBy("account").orderBy("id"))))


@job({BROADCAST: "-1", FRACTION: "0.4"}, {ADVISORY: "8m"}, {PARTITIONS: "100"})
def join_then_aggregate(spark: SparkSession, _: Path) -> None:
    """Two stages spill, and one setting must cure both."""
    clicks = table(spark, 600_000, user=number(300_000, 9), page=text(200, 10))
    users = table(spark, 300_000, city=text(64, 11)).withColumnRenamed("id", "user")
    drain(clicks.join(users, "user").groupBy("page", "city").count())


@job({PARTITIONS: "24", BROADCAST: "-1"}, {PARTITIONS: "96"}, {ADVISORY: "4m"})
def null_keys_in_outer_join(spark: SparkSession, _: Path) -> None:
    coupon = F.when(number(100, 12) >= 55, number(250_000, 13))
    orders = table(spark, 600_000, 16, coupon=coupon, note=text(480, 14))
    coupons = table(spark, 250_000, terms=text(120, 15)).withColumnRenamed("id", "coupon")
    drain(orders.join(coupons, "coupon", "left"))


def write_csv(spark: SparkSession, folder: Path) -> None:
    table(spark, 450_000, 3, region=number(6, 16), body=text(320, 17)).write.csv(str(folder / "in"))


@job({}, {SPLIT_SIZE: "24m"}, {FRACTION: "0.7"}, prepare=write_csv)
def partitioned_write(spark: SparkSession, folder: Path) -> None:
    """The sort that a partitioned write adds, in a stage with no shuffle."""
    rows = spark.read.csv(str(folder / "in"), "id long, region long, body string")
    rows.write.mode("overwrite").partitionBy("region").parquet(str(folder / "out"))


def write_parquet(spark: SparkSession, folder: Path) -> None:
    table(spark, 600_000, 12, body=text(400, 18)).write.parquet(str(folder / "in"))


@job({}, {SPLIT_SIZE: "8m"}, {CORES: "1"}, prepare=write_parquet)
def round_robin(spark: SparkSession, folder: Path) -> None:
    """Several files to a task, and the sort that `repartition(n)` hides."""
    drain(spark.read.parquet(str(folder / "in")).repartition(7))


@job({PARTITIONS: "3", ADAPTIVE: "false"}, {PARTITIONS: "4"}, {PARTITIONS: "10"})
def collected_lists(spark: SparkSession, _: Path) -> None:
    views = table(spark, 600_000, 20, user=number(40_000, 19), item=text(380, 20))
    drain(views.groupBy("user").agg(F.collect_list("item")))


@job({PARTITIONS: "5", ADAPTIVE: "false"}, {STORAGE_FRACTION: "0.3"}, {PARTITIONS: "14"})
def sort_of_a_cached_table(spark: SparkSession, _: Path) -> None:
    """The query reads the cache that crowds it."""
    rows = table(spark, 480_000, 24, shop=number(9_000, 21), body=text(410, 22)).cache()
    rows.count()
    drain(rows.repartition("shop").sortWithinPartitions("shop", "id"))


@job({PARTITIONS: "40"}, {CORES: "1"}, {"spark.sql.adaptive.coalescePartitions.enabled": "false"})
def exploded_words(spark: SparkSession, _: Path) -> None:
    words = F.array(*(text(24, seed) for seed in range(23, 35)))
    posts = table(spark, 130_000, author=number(5_000, 35), title=text(90, 36), words=words)
    exploded = posts.repartition("author").select("author", "title", F.explode("words").alias("word"))
    drain(exploded.sortWithinPartitions("word"))


@job({CORES: "4", MEMORY: "700m"}, {CORES: "3"}, {CORES: "1"})
def latest_per_key(spark: SparkSession, _: Path) -> None:
    """The partition count is in the code, and four tasks run at once."""
    changes = table(spark, 900_000, row=number(600_000, 37), state=text(520, 38)).repartition(6, "row")
    rank = F.row_number().over(Window.partitionBy("row").orderBy(F.desc("id")))
    drain(changes.withColumn("rank", rank).filter("rank = 1"))


@job(
    {"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "80m", PARTITIONS: "3"},
    {"spark.memory.offHeap.size": "400m"},
    {PARTITIONS: "30"},
)
def off_heap_sort(spark: SparkSession, _: Path) -> None:
    drain(table(spark, 700_000, name=text(230, 39)).orderBy("name"))


@job({PARTITIONS: "4", ADAPTIVE: "false"}, {PARTITIONS: "6"}, {PARTITIONS: "16"})
def cross_join_then_sort(spark: SparkSession, _: Path) -> None:
    stores = table(spark, 6_000, store=text(150, 40)).repartition("id")
    days = table(spark, 200, 1, label=text(110, 41)).withColumnRenamed("id", "day")
    drain(stores.crossJoin(F.broadcast(days)).sortWithinPartitions("day", "store"))
