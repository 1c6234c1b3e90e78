"""A small shop's files, the same on every run: nulls, repeats, orphans and untidy text included."""

import csv
import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

START = datetime(2024, 2, 20, tzinfo=UTC)
PAGES = ["home", "p/3", "p/11", "cart"]
NAMES = ["Ada Okafor", " bo  chen", "CÉLINE Roy", "Dev O'Neil", "Eve, Jr.", "Femi Ade ", "山田 花子"]


def orders(draw):
    for number in range(1, 601):
        items = [
            {
                "sku": f"P{draw.randrange(12):02}",
                "quantity": draw.randint(1, 5),
                "price": draw.randint(4, 400) / 4,
            }
            for _ in range(draw.randrange(4))
        ]
        yield {
            "order_id": number,
            "customer_id": None if number % 97 == 0 else draw.randint(1, 24),
            "order_ts": START + timedelta(seconds=draw.randrange(70 * 86400)),
            "status": draw.choice(["paid", "paid", "shipped", "returned", "cancelled", None]),
            "amount": Decimal(draw.randrange(100, 90000)).scaleb(-2),
            "discount": draw.choice([None, 0.0, 0.125, 0.25, float("nan")]),
            "items": None if number % 53 == 0 else items,
            "tags": [
                (key, draw.choice("abc")) for key in draw.sample(["channel", "gift", "promo"], number % 3)
            ],
        }


def customers(draw):
    for number in [*range(1, 22), 30, 31, 3, 7]:
        yield {
            "customer_id": number,
            "name": draw.choice(NAMES),
            "email": draw.choice([f"user{number}@Example.com", f"u.{number}@shop.example", "n/a", ""]),
            "country": draw.choice(["DE", "FR", "JP", "NG", ""]),
            "signup": date(2021, 1, 1) + timedelta(draw.randrange(1000)),
            "score": draw.choice(["", draw.randrange(1000) / 8]),
            "referrer": draw.randint(1, 8) if number > 8 else "",
        }


def events(draw):
    for number in range(300):
        event = {
            "id": number,
            "user": f"u{draw.randrange(6)}",
            "ts": (START + timedelta(seconds=number * 211 + draw.randrange(200))).strftime(
                "%Y-%m-%d %H:%M:%S"
            ),
            "type": draw.choice(["view", "view", "view", "cart", "buy"]),
            "url": f"https://shop.example/{draw.choice(PAGES)}?ref={draw.choice('xyz')}",
            "device": {
                "os": draw.choice(["ios", "linux", None]),
                "screen": {"width": draw.choice([390, 1920])},
            },
            "payload": json.dumps({"ms": draw.randrange(900), "flags": draw.sample("abcd", number % 3)}),
        }
        yield event | ({"value": draw.randrange(400) / 4} if event["type"] == "buy" else {})


def write(directory):
    draw = random.Random(6)
    item = pa.struct([("sku", pa.string()), ("quantity", pa.int32()), ("price", pa.float64())])
    schema = pa.schema(
        {
            "order_id": pa.int64(),
            "customer_id": pa.int32(),
            "order_ts": pa.timestamp("us", "UTC"),
            "status": pa.string(),
            "amount": pa.decimal128(10, 2),
            "discount": pa.float64(),
            "items": pa.list_(item),
            "tags": pa.map_(pa.string(), pa.string()),
        }
    )
    pq.write_table(pa.Table.from_pylist(list(orders(draw)), schema), directory / "orders.parquet", 200)
    rows = list(customers(draw))
    with open(directory / "customers.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    (directory / "events.json").write_text("".join(json.dumps(event) + "\n" for event in events(draw)))
    products = [
        f"P{n:02};{['tools', 'toys', 'food'][n % 3]};{n * 1.5 + 1:.2f};{n + 1:02}/03/2023" for n in range(11)
    ]
    (directory / "products.txt").write_text("\n".join([*products, "P99;NA;NA;NA"]) + "\n")
    return directory


def read_orders(spark, data):
    return spark.read.parquet(f"{data}/orders.parquet")


def read_customers(spark, data):
    return spark.read.csv(f"{data}/customers.csv", header=True, inferSchema=True)


def read_events(spark, data):
    return spark.read.json(f"{data}/events.json")


def read_products(spark, data):
    reader = spark.read.schema("sku STRING, category STRING, cost DECIMAL(6,2), listed DATE")
    return reader.options(sep=";", nullValue="NA", dateFormat="dd/MM/yyyy").csv(f"{data}/products.txt")
