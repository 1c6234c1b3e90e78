"""Click streams: nested data, JSON text and time."""

from pyspark.sql import Window
from pyspark.sql import functions as F

from etl.inputs import read_events, read_orders
from etl.order import InOrder


def sessionise(spark, data, out):
    events = read_events(spark, data).withColumn("ts", F.to_timestamp("ts"))
    visits = Window.partitionBy("user").orderBy("ts")
    gap = F.unix_timestamp("ts") - F.unix_timestamp(F.lag("ts").over(visits))
    numbered = events.withColumn("new", (gap.isNull() | (gap > 3000)).cast("int"))
    numbered = numbered.withColumn("session", F.sum("new").over(visits))
    yield numbered.groupBy("user", "session").agg(F.min("ts").alias("start"), F.count("*"), F.sum("value"))


def funnel(spark, data, out):
    events = read_events(spark, data)
    steps = [F.count_if(F.col("type") == step).alias(step) for step in ("view", "cart", "buy")]
    counts = events.groupBy("device.os").agg(*steps)
    yield InOrder(
        counts.withColumn("rate", F.format_number(counts.buy / counts.view, 3)).orderBy(
            F.asc_nulls_last("os")
        )
    )


def flatten_json(spark, data, out):
    events = read_events(spark, data).where("id < 12")
    yield events
    parsed = events.withColumn("payload", F.from_json("payload", "ms INT, flags ARRAY<STRING>"))
    yield parsed.select("id", "device.screen.width", "payload.ms", F.posexplode_outer("payload.flags"))
    yield events.select(
        F.get_json_object("payload", "$.flags[0]").alias("flag"), F.to_json(F.struct("id", "device"))
    )
    yield events.select(events.device.withField("screen.tall", F.lit(True)).dropFields("os").alias("device"))


def carry_forward(spark, data, out):
    events = read_events(spark, data).where("user = 'u1'")
    so_far = Window.partitionBy("user").orderBy("id")
    yield events.select(
        "id",
        F.last("value", ignorenulls=True).over(so_far).alias("last_value"),
        F.first("type").over(so_far).alias("entry"),
        F.concat_ws(">", F.collect_list("type").over(so_far.rowsBetween(-2, 0))).alias("path"),
    )


def popular_pages(spark, data, out):
    events = read_events(spark, data)
    pages = events.select(
        F.substring_index(F.substring_index("url", "?", 1), "example", -1).alias("path"),
        F.element_at(F.split("url", "="), -1).alias("ref"),
    )
    yield pages.where(~pages.path.like("%home")).groupBy("path", "ref").count().where(F.col("count") > 10)


def local_calendar(spark, data, out):
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    orders = read_orders(spark, data).where("customer_id = 5")
    yield orders.select(
        F.date_format("order_ts", "EEE dd MMM yyyy HH:mm"),
        F.to_date("order_ts").alias("day"),
        F.hour("order_ts"),
        F.dayofweek("order_ts"),
        F.weekofyear("order_ts"),
        F.last_day(F.add_months("order_ts", 1)).alias("due"),
        (F.col("order_ts") + F.expr("INTERVAL 36 HOURS")).cast("string").alias("late"),
        F.from_utc_timestamp("order_ts", "Asia/Tokyo").alias("tokyo"),
    )


def date_spine(spark, data, out):
    days = spark.range(1).select(
        F.explode(F.expr("sequence(DATE'2024-02-17', DATE'2024-03-02')")).alias("day")
    )
    daily = (
        read_orders(spark, data)
        .groupBy(F.to_date("order_ts").alias("day"))
        .agg(F.sum("amount").alias("total"))
    )
    yield InOrder(days.join(daily, "day", "left").fillna(0).orderBy("day"))


def nested_baskets(spark, data, out):
    orders = read_orders(spark, data).where("order_id between 45 and 60")
    yield orders.select(
        "order_id",
        F.size("items"),
        F.aggregate("items", F.lit(0.0), lambda total, item: total + item.price * item.quantity).alias(
            "total"
        ),
        F.transform(F.filter("items", lambda item: item.quantity > 2), lambda item: item.sku).alias("bulk"),
        F.exists("items", lambda item: item["price"] > 90).alias("dear"),
        F.array_contains(F.map_keys("tags"), "gift").alias("gift"),
    )
    yield orders.select("order_id", F.explode("tags")).groupBy("key", "value").count()
    lines = orders.select("status", F.inline("items"))
    yield lines.groupBy("status").agg(
        F.array_sort(F.collect_list(F.struct("sku", "quantity"))).alias("lines")
    )
