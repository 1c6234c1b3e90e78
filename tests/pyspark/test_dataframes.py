"""Behaviour of DataFrames that a recorded answer cannot show."""

from collections import Counter

from pyspark.sql import functions as F


def test_a_write_is_seen_through_a_cache(spark, tmp_path):
    path = f"{tmp_path}/numbers"
    spark.range(3).write.parquet(path)
    cached = spark.read.parquet(path).cache()
    assert cached.count() == 3
    spark.range(5).write.parquet(path, "append")
    assert (cached.count(), spark.read.parquet(path).count()) == (8, 8)


def test_a_checkpoint_outlives_its_files(spark, tmp_path):
    path = f"{tmp_path}/numbers"
    spark.range(3).write.parquet(path)
    kept = spark.read.parquet(path).checkpoint()
    spark.range(5).write.parquet(path, "overwrite")
    assert kept.count() == 3


def test_a_view_can_be_redefined_from_itself(spark):
    spark.range(1).createTempView("counter")
    first = spark.table("counter")
    for _ in range(20):
        spark.sql("SELECT id + 1 AS id FROM counter").createOrReplaceTempView("counter")
    assert (first.first().id, spark.table("counter").first().id) == (0, 20)


def test_a_sample_with_replacement_is_poisson(spark):
    copies = Counter(Counter(spark.range(20_000).sample(True, 1.0, 5).toArrow()["id"].to_pylist()).values())
    for count, expected in {1: 7358, 2: 3679, 3: 1226}.items():
        assert abs(copies[count] - expected) < 4 * expected**0.5


def test_rows_are_numbered_in_their_order(spark):
    numbered = spark.range(0, 50_000, 1, 7).orderBy(F.desc("id")).zipWithIndex()
    assert numbered.where("id + index = 49999").count() == 50_000


def test_struct_fields_may_share_a_name(spark):
    assert tuple(spark.range(1).select(F.struct("id", (F.col("id") + 1).alias("id"))).first()[0]) == (0, 1)


def test_a_notebook_table_escapes_its_text(spark):
    spark.conf.set("spark.sql.repl.eagerEval.enabled", True)
    html = spark.createDataFrame([("<i>",)], ["<b>"])._repr_html_()
    assert "<th>&lt;b&gt;</th>" in html and "<td>&lt;i&gt;</td>" in html


def test_a_limit_leaves_rows_their_partitions(spark):
    before = spark.range(0, 6, 1, 3).select(F.spark_partition_id())
    rows = before.limit(5).select("*", F.monotonically_increasing_id()).collect()
    assert [tuple(row) for row in rows] == [(0, 0), (0, 1), (1, 2), (1, 3), (2, 4)]
