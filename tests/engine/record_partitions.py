"""Records in partitions.json where real Spark puts each key. Run it with pyspark and Java installed."""

import json
import tempfile
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
from engine_data import SPARK_TYPES, random_value

RECORD = Path(__file__).with_name("partitions.json")
PARTITIONS = 37
NESTED = [pa.list_(pa.string()), pa.struct([("a", pa.float64()), ("b", pa.list_(pa.int16()))])]
TYPES = [
    *dict.fromkeys(SPARK_TYPES),
    *NESTED,
    pa.uint8(),
    pa.uint32(),
    pa.uint64(),
    pa.binary(3),
    pa.timestamp("ms", "UTC"),
]
KEYS = {str(kind): f"k{n}" for n, kind in enumerate(TYPES)} | {
    "three columns": "k3, k10, k6",
    "an expression": "id % 7",
}


def keys_table():
    random = Random(0)
    columns = {
        f"k{n}": pa.array([random_value(random, kind, 0.05) for _ in range(40)], kind)
        for n, kind in enumerate(TYPES)
    }
    return pa.table({"id": range(40), **columns})


def query(key):
    return (
        f"SELECT /*+ REPARTITION({PARTITIONS}, {key}) */ * FROM t"
        if "%" not in key
        else f"SELECT * FROM t DISTRIBUTE BY {key}"
    )


SETTINGS = {
    "spark.sql.shuffle.partitions": PARTITIONS,
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
}


def local_spark():
    from pyspark.sql import SparkSession

    loopback = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    quiet = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    return (
        SparkSession.builder.master("local[1]")
        .config(map=loopback | quiet | {"spark.sql.session.timeZone": "UTC"})
        .getOrCreate()
    )


def main():
    spark = local_spark()
    for key, value in SETTINGS.items():
        spark.conf.set(key, str(value))
    lines = []
    with tempfile.TemporaryDirectory() as directory:
        pq.write_table(keys_table(), f"{directory}/t.parquet")
        spark.read.parquet(f"{directory}/t.parquet").createTempView("t")
        for name, key in KEYS.items():
            rows = sorted(spark.sql(query(key)).selectExpr("id", "spark_partition_id()").collect())
            lines.append(f"{json.dumps(name)}: {json.dumps([row[1] for row in rows])}")
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
