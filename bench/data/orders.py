"""Generate a reproducible orders/customers data set as Snappy Parquet.

orders.parquet     order_id (1..ROWS, in file order), customer_id, order_ts,
                   status, country, total, items (1-5 of sku, qty, price)
customers.parquet  customer_id, name, segment, country, signup_date

There is one customer per ten orders. Timestamps are whole seconds drawn
uniformly from two years, so the file is not pre-sorted by time or customer.
Orders are made one row group at a time: memory does not grow with their number.
The same arguments and NumPy version give the same rows.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

SEED = 42
ROW_GROUP_ROWS = 128 * 1024
ORDERS_PER_CUSTOMER = 10
HOT_CUSTOMER_ID = 1
CATALOGUE_SIZE = 500
FIRST_ORDER_SECOND = 1_704_067_200  # 2024-01-01T00:00:00Z
ORDER_SPAN_SECONDS = 731 * 86_400
FIRST_SIGNUP_DAY = 16_436  # 2015-01-01
SIGNUP_SPAN_DAYS = 3_287

STATUSES = ("delivered", "shipped", "pending", "cancelled", "returned")
STATUS_SHARES = (0.70, 0.12, 0.08, 0.06, 0.04)
QUANTITY_SHARES = (0.70, 0.18, 0.07, 0.05)
COUNTRIES = ("US", "GB", "DE", "FR", "IN", "JP", "BR", "CA", "AU", "MY", "SG", "NL")
SEGMENTS = ("consumer", "small_business", "enterprise", "public_sector")

# Independent random streams, so that changing one table leaves the others alone.
CATALOGUE_STREAM, ORDERS_STREAM, CUSTOMERS_STREAM = range(3)

ITEM = pa.struct([("sku", pa.string()), ("qty", pa.int32()), ("price", pa.float64())])
ORDERS = pa.schema(
    [
        ("order_id", pa.int64()),
        ("customer_id", pa.int64()),
        ("order_ts", pa.timestamp("us", tz="UTC")),
        ("status", pa.string()),
        ("country", pa.string()),
        ("total", pa.float64()),
        ("items", pa.list_(ITEM)),
    ]
)
CUSTOMERS = pa.schema(
    [
        ("customer_id", pa.int64()),
        ("name", pa.string()),
        ("segment", pa.string()),
        ("country", pa.string()),
        ("signup_date", pa.date32()),
    ]
)


def id_chunks(count: int) -> Iterator[NDArray[np.int64]]:
    """Yield the ids 1..count, one row group at a time."""
    for start in range(0, count, ROW_GROUP_ROWS):
        yield np.arange(start, min(start + ROW_GROUP_ROWS, count), dtype=np.int64) + 1


def labels(prefix: str, numbers: NDArray[np.int64], width: int) -> pa.Array:
    """Return strings such as 'SKU-0042'."""
    digits = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")
    return pc.binary_join_element_wise(prefix, digits, "")


def country_of(customer_ids: NDArray[np.int64]) -> pa.Array:
    """Return each customer's country, a function of the id so both tables agree."""
    mixed = (customer_ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)
    return pa.array(COUNTRIES).take(mixed % np.uint64(len(COUNTRIES)))


def order_batches(rows: int, customers: int, skew: float) -> Iterator[pa.RecordBatch]:
    """Yield the orders. SKU popularity follows Zipf's law; each SKU has one price."""
    skus = labels("SKU-", np.arange(CATALOGUE_SIZE, dtype=np.int64), 4)
    cents = np.random.default_rng([SEED, CATALOGUE_STREAM]).integers(2, 200, CATALOGUE_SIZE)
    cents = cents * 100 - 1
    popularity = 1.0 / np.arange(1, CATALOGUE_SIZE + 1)
    popularity /= popularity.sum()

    rng = np.random.default_rng([SEED, ORDERS_STREAM])
    for order_ids in id_chunks(rows):
        n = len(order_ids)
        customer_ids = rng.integers(1, customers + 1, n)
        customer_ids[rng.random(n) < skew] = HOT_CUSTOMER_ID
        seconds = FIRST_ORDER_SECOND + rng.integers(0, ORDER_SPAN_SECONDS, n)
        status = rng.choice(len(STATUSES), n, p=STATUS_SHARES)

        offsets = np.zeros(n + 1, dtype=np.int32)
        np.cumsum(rng.integers(1, 6, n), out=offsets[1:])
        sku = rng.choice(CATALOGUE_SIZE, offsets[-1], p=popularity)
        qty = rng.choice(len(QUANTITY_SHARES), offsets[-1], p=QUANTITY_SHARES) + 1
        items = pa.StructArray.from_arrays(
            [skus.take(sku), pa.array(qty, pa.int32()), pa.array(cents[sku] / 100)],
            fields=list(ITEM),
        )
        yield pa.record_batch(
            [
                order_ids,
                customer_ids,
                pa.array(seconds * 1_000_000, ORDERS.field("order_ts").type),
                pa.array(STATUSES).take(status),
                country_of(customer_ids),
                np.add.reduceat(cents[sku] * qty, offsets[:-1]) / 100,
                pa.ListArray.from_arrays(offsets, items),
            ],
            schema=ORDERS,
        )


def customer_batches(customers: int) -> Iterator[pa.RecordBatch]:
    """Yield the customers."""
    rng = np.random.default_rng([SEED, CUSTOMERS_STREAM])
    for ids in id_chunks(customers):
        days = FIRST_SIGNUP_DAY + rng.integers(0, SIGNUP_SPAN_DAYS, len(ids), dtype=np.int32)
        yield pa.record_batch(
            [
                ids,
                labels("Customer ", ids, 9),
                pa.array(SEGMENTS).take(rng.integers(0, len(SEGMENTS), len(ids))),
                country_of(ids),
                pa.array(days, pa.date32()),
            ],
            schema=CUSTOMERS,
        )


def write_parquet(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write one row group per batch."""
    with pq.ParquetWriter(path, schema, compression="snappy") as writer:
        for batch in batches:
            writer.write_batch(batch, row_group_size=ROW_GROUP_ROWS)


def write(table: str, path: Path, rows: int, skew: float) -> None:
    """Write one of the two tables. `skew` is the share of the orders that one customer places."""
    customers = max(1, rows // ORDERS_PER_CUSTOMER)
    if table == "orders.parquet":
        write_parquet(path, ORDERS, order_batches(rows, customers, skew))
    else:
        write_parquet(path, CUSTOMERS, customer_batches(customers))
