"""Joins, aggregates and windows."""

from pyspark.sql import Window
from pyspark.sql import functions as F

from etl.inputs import read_customers, read_orders, read_products
from etl.order import InOrder


def revenue_by_country(spark, data, out):
    customers = read_customers(spark, data).select("customer_id", "country").distinct()
    paid = read_orders(spark, data).where(F.col("status").isin("paid", "shipped"))
    joined = paid.join(F.broadcast(customers), "customer_id", "left")
    report = joined.groupBy("country").agg(
        F.count("*"), F.sum("amount"), F.avg("amount"), F.countDistinct("customer_id"), F.max("order_ts")
    )
    yield InOrder(report.orderBy(F.desc("sum(amount)")))


def top_orders_per_customer(spark, data, out):
    best = Window.partitionBy("customer_id").orderBy(F.col("amount").desc(), "order_id")
    ranked = read_orders(spark, data).withColumn("position", F.row_number().over(best))
    yield ranked.filter("position <= 2").drop("items", "tags", "discount")


def monthly_growth(spark, data, out):
    orders = read_orders(spark, data).withColumn("month", F.date_trunc("month", "order_ts"))
    monthly = orders.groupBy("status", "month").agg(F.sum("amount").alias("revenue"))
    months = Window.partitionBy("status").orderBy("month")
    before = F.lag("revenue").over(months)
    yield monthly.withColumns(
        {
            "growth": F.round((F.col("revenue") - before) / before * 100, 1),
            "to_date": F.sum("revenue").over(months.rowsBetween(Window.unboundedPreceding, 0)),
            "share": F.col("revenue") / F.sum("revenue").over(Window.partitionBy("month")),
        }
    )


def moving_averages(spark, data, out):
    orders = read_orders(spark, data).filter("customer_id in (3, 4)")
    history = Window.partitionBy("customer_id").orderBy(F.col("order_ts").cast("long"))
    yield orders.select(
        "order_id",
        F.avg("amount").over(history.rowsBetween(-2, 1)).alias("smooth"),
        F.count("*").over(history.rangeBetween(-7 * 86400, 0)).alias("last_week"),
        F.ntile(4).over(history).alias("quartile"),
        F.percent_rank().over(history).alias("percentile"),
        F.lead("status", 1, "none").over(history).alias("next"),
    )


def status_pivot(spark, data, out):
    orders = read_orders(spark, data).withColumn("month", F.month("order_ts"))
    yield orders.groupBy("month").pivot("status").count()
    both = orders.groupBy("month").pivot("status", ["paid", "returned", "lost"])
    yield both.agg(F.sum("amount").alias("total"), F.max("order_id"))
    wide = orders.groupBy("month").pivot("status", ["paid", "returned"]).sum("amount")
    yield wide.unpivot("month", ["paid", "returned"], "status", "revenue")


def subtotals(spark, data, out):
    orders = read_orders(spark, data).withColumn("quarter", F.quarter("order_ts"))
    yield orders.rollup("quarter", "status").agg(F.sum("amount").alias("total"), F.grouping_id())
    yield orders.cube("quarter", "status").agg(F.count(F.lit(1)), F.grouping("status"))
    yield orders.groupBy((F.col("order_id") % 3).alias("lane"), F.year("order_ts")).agg({"amount": "min"})


def margin_by_category(spark, data, out):
    lines = (
        read_orders(spark, data)
        .select("order_id", F.explode("items").alias("item"))
        .select("order_id", "item.*")
    )
    products = read_products(spark, data)
    priced = lines.join(products, lines.sku == products.sku, "full_outer")
    margin = (lines.price - products.cost) * lines["quantity"]
    yield priced.groupBy(products.category).agg(F.sum(margin), F.count(lines.sku).alias("lines"))
    yield priced.where(lines.sku.isNull()).drop(lines.sku)


def referrals(spark, data, out):
    customers = read_customers(spark, data)
    child, parent = customers.alias("child"), customers.alias("parent")
    pairs = child.join(parent, F.col("child.referrer") == F.col("parent.customer_id"))
    yield pairs.select("child.customer_id", "parent.name", F.datediff("child.signup", "parent.signup"))
    counts = customers.groupBy(F.col("referrer").alias("by")).count()
    yield customers.join(counts, customers.customer_id == counts.by).select(customers.name, counts["count"])


def orphans(spark, data, out):
    orders, customers = read_orders(spark, data), read_customers(spark, data)
    yield orders.join(customers, "customer_id", "left_anti").groupBy("customer_id").count()
    yield customers.join(orders.filter(orders.amount > 880), ["customer_id"], "semi").select(
        "customer_id", "name"
    )
    yield (
        orders.join(customers, "customer_id", "right")
        .where("order_id is null")
        .select("customer_id", "email")
    )
    yield orders.join(customers, "customer_id", "outer").select("customer_id").distinct()


def price_bands(spark, data, out):
    bands = spark.createDataFrame(
        [("low", 0, 100), ("mid", 100, 500), ("high", 500, None)], "band string, lo int, hi int"
    )
    orders = read_orders(spark, data)
    banded = orders.join(bands, [orders.amount >= bands.lo, bands.hi.isNull() | (orders.amount < bands.hi)])
    yield banded.groupBy("band").agg(F.min("amount"), F.max("amount"), F.stddev("amount"))
    grid = bands.select("band").crossJoin(orders.select("status").distinct())
    counts = banded.groupBy(F.col("band").alias("b"), F.col("status").alias("s")).count()
    yield grid.join(counts, (grid.band == counts.b) & grid.status.eqNullSafe(counts.s), "left").drop("b", "s")


def basket_pairs(spark, data, out):
    lines = read_orders(spark, data).select("order_id", F.explode(F.array_distinct("items.sku")).alias("sku"))
    pairs = lines.alias("a").join(lines.alias("b"), "order_id").where("a.sku < b.sku")
    counted = pairs.groupBy("a.sku", "b.sku").count().toDF("first", "second", "orders")
    yield InOrder(
        counted.sort(["orders", "first", "second"], ascending=[False, True, True]).offset(2).limit(10)
    )


def customer_segments(spark, data, out):
    orders = read_orders(spark, data).dropna(subset=["customer_id"])
    summary = orders.groupBy("customer_id").agg(
        F.datediff(F.lit("2024-05-01"), F.max("order_ts")).alias("recency"),
        F.sum(F.when(F.col("status") == "returned", 1).otherwise(0)).alias("returns"),
        F.sort_array(F.collect_set("status")).alias("statuses"),
        F.max_by("order_id", "amount").alias("largest"),
        F.percentile_approx("amount", 0.5).alias("median"),
    )
    segment = F.when(F.col("recency") < 2, "active").when(F.col("returns").between(5, 9), "risky")
    yield summary.withColumn("segment", segment).withColumnRenamed("returns", "returned")


def sql_and_views(spark, data, out):
    read_orders(spark, data).createOrReplaceTempView("orders")
    read_customers(spark, data).createTempView("customers")
    big = spark.sql(
        """WITH totals AS (SELECT customer_id, sum(amount) AS total FROM orders GROUP BY 1)
        SELECT c.name, t.* FROM totals t JOIN customers c USING (customer_id)
        WHERE total > (SELECT avg(total) FROM totals) AND c.country <> :country""",
        args={"country": "FR"},
    )
    yield big.withColumn("total", F.col("total").cast("int"))
    yield spark.sql("SELECT count(*) AS n FROM {big} WHERE customer_id > {least}", big=big, least=5)
    spark.table("orders").where("amount > 800").createOrReplaceTempView("orders")
    yield spark.table("orders").count()
    yield big
    yield spark.catalog.dropTempView("customers"), spark.catalog.tableExists("customers")


def above_average(spark, data, out):
    orders = read_orders(spark, data)
    yield orders.where(F.col("amount") > orders.select(F.max("amount") * 0.99).scalar()).select("order_id")
    japanese = read_customers(spark, data).where("country = 'JP'").select("customer_id")
    yield orders.where(F.col("customer_id").isin(japanese)).groupBy("status").count()


def cached_reports(spark, data, out):
    paid = read_orders(spark, data).where("status = 'paid'").select("customer_id", "amount").cache()
    yield paid.count(), paid.is_cached
    yield paid.groupBy("customer_id").sum()
    yield paid.agg(F.sum("amount")).first()
    yield paid.unpersist().is_cached
    cut = paid.where("amount < 30").localCheckpoint()
    yield cut.join(cut.groupBy("customer_id").count(), "customer_id")
