"""Mistakes raise what PySpark users catch, what we lack is refused by name, and limits are kept."""

import functools

import pytest
from pyspark import errors
from pyspark.sql import functions as F

MISTAKES = {
    "unknown column": (
        lambda spark: spark.range(3).select("idd").collect(),
        errors.AnalysisException,
        r"UNRESOLVED_COLUMN.*`idd`.*`id`",
    ),
    "type mismatch": (
        lambda spark: spark.range(3).select(F.array("id") + 1).schema,
        errors.AnalysisException,
        "DATATYPE_MISMATCH",
    ),
    "ambiguous column": (
        lambda spark: spark.range(3).crossJoin(spark.range(3)).select("id").collect(),
        errors.AnalysisException,
        "AMBIGUOUS_REFERENCE",
    ),
    "missing path": (
        lambda spark: spark.read.parquet("/no/such/orders"),
        errors.AnalysisException,
        "PATH_NOT_FOUND.*/no/such/orders",
    ),
    "missing view": (
        lambda spark: spark.table("nowhere"),
        errors.AnalysisException,
        "TABLE_OR_VIEW_NOT_FOUND",
    ),
    "bad SQL": (lambda spark: spark.sql("SELEC 1"), errors.ParseException, "PARSE_SYNTAX_ERROR"),
    "division by zero": (
        lambda spark: spark.range(3).select(1 / F.col("id")).collect(),
        errors.ArithmeticException,
        "DIVIDE_BY_ZERO",
    ),
    "bad number": (
        lambda spark: spark.range(3).select(F.concat(F.lit("x"), "id").cast("int")).show(),
        errors.NumberFormatException,
        "CAST_INVALID_INPUT",
    ),
    "unknown setting": (
        lambda spark: spark.conf.get("no.such"),
        errors.SparkNoSuchElementException,
        "no.such",
    ),
    "fixed setting": (
        lambda spark: spark.conf.set("spark.driver.memory", "9g"),
        errors.AnalysisException,
        "CANNOT_MODIFY",
    ),
    "long message": (
        lambda spark: spark.range(3).select("é" * 20_000).collect(),
        errors.AnalysisException,
        "UNRESOLVED_COLUMN",
    ),
}

LACKING = {
    "SparkContext.parallelize": lambda spark: spark.sparkContext.parallelize([1]),
    "Structured Streaming": lambda spark: spark.readStream.format("rate").load().schema,
    "Python UDFs": lambda spark: spark.range(3).select(F.udf(lambda x: x, "long")("id")).collect(),
    "MLlib": lambda spark: spark.client.execute_command(ml_command()),
    "saveAsTable": lambda spark: spark.range(3).write.saveAsTable("t"),
    "bucketBy": lambda spark: spark.range(3).write.bucketBy(2, "id").parquet("/no/such/out"),
    "orc": lambda spark: spark.range(3).write.orc("/no/such/out"),
}


def ml_command():
    from pyspark.sql.connect import proto

    return proto.Command(ml_command={"get_cache_info": {}})


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake(spark, name):
    action, exception, message = MISTAKES[name]
    with pytest.raises(exception, match=message):
        action(spark)
    assert spark.range(3).count() == 3


@pytest.mark.parametrize("name", LACKING)
def test_refusal_names_what_we_lack(spark, name):
    with pytest.raises(errors.PySparkException, match=f"does not support .*{name}"):
        LACKING[name](spark)


def test_existing_output_is_kept(spark, tmp_path):
    spark.range(3).write.parquet(f"{tmp_path}/out")
    with pytest.raises(errors.AnalysisException, match="PATH_ALREADY_EXISTS"):
        spark.range(5).write.parquet(f"{tmp_path}/out")
    assert spark.read.parquet(f"{tmp_path}/out").count() == 3


@pytest.mark.parametrize(
    "name", [lambda step: f"c{step}", lambda step: "last"], ids=["new columns", "one column"]
)
def test_a_thousand_with_columns(spark, name):
    frame, previous = spark.range(3), "id"
    for step in range(1_000):
        frame, previous = frame.withColumn(name(step), F.col(previous) + 1), name(step)
    assert [row[-1] for row in frame.collect()] == [1_000, 1_001, 1_002]


def test_the_deepest_plan_works_and_a_deeper_one_is_refused(spark):
    frame = functools.reduce(lambda frame, _: frame.alias("a"), range(2_990), spark.range(3))
    assert frame.count() == 3
    with pytest.raises(errors.AnalysisException, match="more than 3000 steps deep"):
        functools.reduce(lambda frame, _: frame.alias("a"), range(20), frame).count()


def test_an_oversized_plan_is_refused(spark):
    with pytest.raises(errors.AnalysisException, match="larger than 16 MiB"):
        spark.range(1).select(F.lit("x" * (17 << 20))).collect()
