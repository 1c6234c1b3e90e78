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
    return spark.range(0, rows, 1, splits).select(
        "id", *(value.alias(name) for name, value in columns.items())
    )


def drain(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


@job({}, {ADVISORY: "12m"}, {ADVISORY: "2m"})
def narrow_pairs_joined(spark: SparkSession, _: Path) -> None:
    """Rows so narrow that the sorts' indexes outweigh them, with every setting at its default."""
    follows = table(spark, 2_600_000, target=number(2_000_000, 1))
    people = table(spark, 2_000_000, age=number(90, 2)).withColumnRenamed("id", "target")
    drain(follows.join(people, "target"))


@job({PARTITIONS: "5", ADAPTIVE: "false", CORES: "3"}, {CORES: "1"}, {PARTITIONS: "7"})
def moving_average(spark: SparkSession, _: Path) -> None:
    """A window over only 120 keys, so that partitions are lumpy."""
    readings = table(spark, 700_000, sensor=number(120, 3), value=number(999, 4), raw=text(310, 5))
    recent = Window.partitionBy("sensor").orderBy("id").rowsBetween(-3, 0)
    drain(readings.repartition("sensor").select("*", F.avg("value").over(recent)))


@job({PARTITIONS: "12"}, {PARTITIONS: "60"}, {MEMORY: "1500m"})
def share_of_a_hot_tenant(spark: SparkSession, _: Path) -> None:
    """Skew in a window, which no setting but memory cures."""
    tenant = F.when(number(100, 6) < 35, 1).otherwise(number(9_000, 7))
    calls = table(spark, 620_000, tenant=tenant, request=text(440, 8)).repartition("tenant")
    drain(calls.select("*", F.count("*").over(Window.partitionBy("tenant"))))


@job({PARTITIONS: "20", ADAPTIVE: "false", BROADCAST: "-1"}, {ADAPTIVE: "true"}, {FRACTION: "0.75"})
def three_hot_products(spark: SparkSession, _: Path) -> None:
    """The skew is on the right side of the join."""
    product = F.when(number(100, 9) < 72, number(3, 10)).otherwise(number(180_000, 11))
    lines = table(spark, 800_000, 24, product=product, comment=text(400, 12)).drop("id")
    products = table(spark, 180_000, name=text(150, 13)).withColumnRenamed("id", "product")
    drain(products.join(lines, "product"))


def write_json(spark: SparkSession, folder: Path) -> None:
    table(spark, 420_000, 1, day=number(5, 14), body=text(450, 15)).write.json(str(folder / "in"))


@job({}, {SPLIT_SIZE: "80m"}, {SPLIT_SIZE: "30m"}, prepare=write_json)
def json_to_partitioned_parquet(spark: SparkSession, folder: Path) -> None:
    """The sort that a partitioned write adds, in a stage with no shuffle."""
    rows = spark.read.json(str(folder / "in"), "id long, day long, body string")
    rows.write.mode("overwrite").partitionBy("day").parquet(str(folder / "out"))


def write_one_row_group(spark: SparkSession, folder: Path) -> None:
    table(spark, 260_000, 1, rank=number(10**6, 16), body=text(400, 17)).write.parquet(str(folder / "in"))


@job({FRACTION: "0.4"}, {SPLIT_SIZE: "2m"}, {FRACTION: "0.5"}, prepare=write_one_row_group)
def one_row_group(spark: SparkSession, folder: Path) -> None:
    """A Parquet file that smaller splits cannot divide."""
    drain(spark.read.parquet(str(folder / "in")).sortWithinPartitions("rank"))


@job({PARTITIONS: "320"}, {PARTITIONS: "160"}, {CORES: "1"})
def wide_shuffle(spark: SparkSession, _: Path) -> None:
    drain(table(spark, 900_000, 3, basket=number(10**6, 18), body=text(460, 19)).repartition("basket"))


@job({PARTITIONS: "3", ADAPTIVE: "false"}, {PARTITIONS: "12"}, {CORES: "1"})
def count_distinct(spark: SparkSession, _: Path) -> None:
    """Spark plans this as two aggregates, with a shuffle between them."""
    visits = table(spark, 1_400_000, 20, site=number(700, 20), visitor=text(130, 21))
    drain(visits.groupBy("site").agg(F.countDistinct("visitor")))


@job({CORES: "4"}, {CORES: "2"}, {FRACTION: "0.7"})
def groups_on_the_map_side(spark: SparkSession, _: Path) -> None:
    """The partial aggregate spills, in a source whose partitions are fixed."""
    events = table(spark, 1_800_000, 6, session=F.rpad(number(900_000, 22).cast("string"), 90, "x"))
    drain(events.groupBy("session").agg(F.max("id"), F.count("*")).agg(F.max("session"), F.sum("count(1)")))


@job({}, {ADVISORY: "10m"}, {ADVISORY: "3m"})
def two_reports(spark: SparkSession, _: Path) -> None:
    """Two queries spill, and the one with fewer rows needs the smaller advisory size."""
    drain(table(spark, 1_200_000, at=number(10**9, 23), line=text(120, 24)).orderBy("at"))
    drain(table(spark, 130_000, at=number(10**9, 25), page=text(1_500, 26)).orderBy("at"))


@job({PARTITIONS: "4", BROADCAST: "1m"}, {BROADCAST: "20m"}, {BROADCAST: "2m"})
def lookup_above_the_threshold(spark: SparkSession, _: Path) -> None:
    trips = table(spark, 750_000, zone=number(60_000, 27), route=text(420, 28))
    zones = table(spark, 60_000, label=text(40, 29)).withColumnRenamed("id", "zone")
    drain(trips.join(zones, "zone", "left"))


@job({PARTITIONS: "4", ADAPTIVE: "false"}, {PARTITIONS: "6"}, {PARTITIONS: "24"})
def python_udf_after_a_sort(spark: SparkSession, _: Path) -> None:
    bucket = F.udf(lambda amount: amount // 10, "long")
    payments = table(spark, 360_000, payer=number(50_000, 30), amount=number(900, 31), memo=text(700, 32))
    drain(payments.repartition("payer").sortWithinPartitions("payer").withColumn("b", bucket("amount")))


@job({MEMORY: "640m"}, {STORAGE_FRACTION: "0.4"}, {STORAGE_FRACTION: "0.0"})
def forgotten_cache(spark: SparkSession, _: Path) -> None:
    table(spark, 300_000, 20, blob=text(480, 33)).cache().count()
    drain(
        table(spark, 700_000, team=number(30_000, 34), bio=text(520, 35))
        .repartition(6, "team")
        .sortWithinPartitions("id")
    )


@job({PARTITIONS: "3", ADAPTIVE: "false"}, {PARTITIONS: "5"}, {PARTITIONS: "12"})
def union_of_unequal_sorts(spark: SparkSession, _: Path) -> None:
    def ordered(rows: int, length: int) -> DataFrame:
        frame = table(spark, rows, group=number(20_000, 36), body=text(length, 37))
        return frame.repartition(F.col("group") + length).sortWithinPartitions("group")

    drain(ordered(500_000, 560).union(ordered(900_000, 60)))


@job({PARTITIONS: "4", ADAPTIVE: "false"}, {PARTITIONS: "6"}, {PARTITIONS: "18"})
def enriched_then_sorted(spark: SparkSession, _: Path) -> None:
    """A broadcast join widens the rows after the shuffle, so no shuffle shows their size."""
    scans = table(spark, 800_000, parcel=number(10**6, 38), depot=number(4_000, 39)).repartition("parcel")
    depots = table(spark, 4_000, address=text(480, 40)).withColumnRenamed("id", "depot")
    drain(scans.join(F.broadcast(depots), "depot").sortWithinPartitions("parcel"))
