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


def table(spark: SparkSession, rows: int, splits: int = 10, /, **columns: Column) -> DataFrame:
    return spark.range(0, rows, 1, splits).select(
        "id", *(value.alias(name) for name, value in columns.items())
    )


def drain(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


@job({}, {ADVISORY: "6m"})
def leaderboard(spark: SparkSession, _: Path) -> None:
    """Narrow rows and two sort keys, with every setting at its default."""
    drain(table(spark, 2_900_000, level=number(50, 1), points=number(10**7, 2)).orderBy("level", "points"))


@job({}, {ADVISORY: "3m"})
def deduplicated_messages(spark: SparkSession, _: Path) -> None:
    messages = table(spark, 420_000, 14, message=number(380_000, 3), body=text(520, 4))
    drain(messages.dropDuplicates(["message"]))


@job({}, {ADVISORY: "2m"})
def crawler_sessions(spark: SparkSession, _: Path) -> None:
    """A window with one hot key, which AQE merges with its neighbours."""
    client = F.when(number(100, 5) < 30, 77).otherwise(number(25_000, 6))
    hits = table(spark, 480_000, client=client, agent=text(560, 7)).repartition("client")
    drain(hits.select("*", F.lag("id").over(Window.partitionBy("client").orderBy("id"))))


@job({PARTITIONS: "30", BROADCAST: "-1"}, {CORES: "1"})
def guest_checkouts(spark: SparkSession, _: Path) -> None:
    """A join with two hot keys, under AQE's default thresholds."""
    buyer = F.when(number(100, 8) < 66, number(2, 9)).otherwise(number(220_000, 10))
    carts = table(spark, 520_000, 18, buyer=buyer, items=text(540, 11))
    buyers = table(spark, 220_000, profile=text(130, 12)).withColumnRenamed("id", "buyer")
    drain(carts.join(buyers, "buyer"))


@job({PARTITIONS: "2", ADAPTIVE: "false", BROADCAST: "-1"}, {PARTITIONS: "7"})
def three_way_join(spark: SparkSession, _: Path) -> None:
    """Three sorts share one task's memory."""
    a, b, c = (table(spark, 260_000, **{f"part{seed}": text(270, seed)}) for seed in (13, 14, 15))
    drain(a.join(b, "id").join(c, "id"))


@job({PARTITIONS: "2", ADAPTIVE: "false"}, {PARTITIONS: "3"})
def pair_counts(spark: SparkSession, _: Path) -> None:
    """A hash aggregate with many small groups."""
    pairs = table(spark, 2_000_000, 16, first=number(4_000, 16), second=number(4_000, 17))
    drain(pairs.groupBy("first", "second").agg(F.count("*"), F.min("id")))


@job({CORES: "4", PARTITIONS: "32", ADAPTIVE: "false"}, {CORES: "3"})
def map_side_groups(spark: SparkSession, _: Path) -> None:
    """The partial aggregate spills, in a source whose partitions are fixed."""
    query = F.rpad(number(700_000, 18).cast("string"), 210, "q")
    drain(table(spark, 720_000, 4, query=query).groupBy("query").count())


def write_csv(spark: SparkSession, folder: Path) -> None:
    table(spark, 300_000, 2, country=number(4, 19), review=text(610, 20)).write.csv(str(folder / "in"))


@job({}, {SPLIT_SIZE: "40m"}, prepare=write_csv)
def reviews_by_country(spark: SparkSession, folder: Path) -> None:
    """The sort that a partitioned write adds, in a stage with no shuffle."""
    rows = spark.read.csv(str(folder / "in"), "id long, country long, review string")
    rows.write.mode("overwrite").partitionBy("country").parquet(str(folder / "out"))


@job({PARTITIONS: "2", BROADCAST: "512k"}, {BROADCAST: "1m"})
def lookup_above_the_threshold(spark: SparkSession, _: Path) -> None:
    flights = table(spark, 380_000, aircraft=number(45_000, 21), track=text(600, 22))
    fleet = table(spark, 45_000, model=text(48, 23)).withColumnRenamed("id", "aircraft")
    drain(flights.join(fleet, "aircraft", "left"))


@job({PARTITIONS: "2", ADAPTIVE: "false"}, {PARTITIONS: "4"})
def scored_in_python(spark: SparkSession, _: Path) -> None:
    """Rows wait for a Python UDF while the sort still holds them."""
    risk = F.udf(lambda amount: amount % 5, "long")
    claims = table(spark, 170_000, holder=number(30_000, 24), amount=number(800, 25), story=text(1_100, 26))
    drain(claims.repartition("holder").sortWithinPartitions("holder").withColumn("risk", risk("amount")))


@job({MEMORY: "600m"}, {STORAGE_FRACTION: "0.35"})
def forgotten_cache(spark: SparkSession, _: Path) -> None:
    table(spark, 120_000, 20, image=text(1_000, 27)).cache().count()
    tickets = table(spark, 330_000, queue=number(20_000, 28), thread=text(700, 29))
    drain(tickets.repartition(4, "queue").sortWithinPartitions("id"))


@job({PARTITIONS: "3", ADAPTIVE: "false"}, {PARTITIONS: "5"})
def exploded_schedule(spark: SparkSession, _: Path) -> None:
    """Each row becomes up to 40 after the shuffle, so no shuffle shows the sort's size."""
    loans = table(spark, 50_000, months=number(40, 30), terms=text(280, 31)).repartition("id")
    payments = loans.select("*", F.explode(F.sequence(F.lit(0), "months")).alias("month"))
    drain(payments.sortWithinPartitions("month", "id"))
