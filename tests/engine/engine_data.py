"""Seeded random tables, and a way to compare them value by value."""

import math
from decimal import Context, Decimal
from itertools import pairwise

import duckdb
import pyarrow as pa

SPARK_TYPES = [
    *(pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64()),
    *(
        pa.decimal128(5, 2),
        pa.decimal128(18, 4),
        pa.decimal128(38, 10),
        pa.string(),
        pa.string(),
        pa.binary(),
    ),
    *(pa.date32(), pa.timestamp("us", "UTC"), pa.timestamp("us")),
]
OTHER_TYPES = [
    *(pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64(), pa.float16(), pa.decimal256(50, 5), pa.binary(3)),
    *(pa.time32("ms"), pa.time64("us"), pa.timestamp("ms", "UTC"), pa.timestamp("ns"), pa.null()),
]
FLOATS = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.5]
TEXTS = ["", " ", "a", "a\0", "a\0b", "é", "\U0001f600", "\uffff", "prefix that outgrows any sort key "]
HUGE_CHARS = 300_000


def random_type(random, leaves, depth=3):
    """A leaf type, or a list, struct or map up to `depth` deep."""
    kind = random.choice(["leaf"] * 4 + ["list", "struct", "map"]) if depth else "leaf"
    if kind == "list":
        return pa.list_(random_type(random, leaves, depth - 1))
    if kind == "struct":
        return pa.struct(
            [(f"f{n}", random_type(random, leaves, depth - 1)) for n in range(random.randint(1, 3))]
        )
    if kind == "map":
        return pa.map_(random.choice([pa.string(), pa.int32()]), random_type(random, leaves, depth - 1))
    return random.choice(leaves)


def random_value(random, kind, nulls):
    """Dates and times are given as their numbers."""
    if random.random() < nulls or pa.types.is_null(kind):
        return None
    if pa.types.is_map(kind):
        keys = dict.fromkeys(random_value(random, kind.key_type, 0) for _ in range(random.randint(0, 3)))
        return [(key, random_value(random, kind.item_type, nulls)) for key in keys]
    if pa.types.is_list(kind):
        length = 40 if random.random() < 0.003 else random.randint(0, 3)
        return [random_value(random, kind.value_type, nulls) for _ in range(length)]
    if pa.types.is_struct(kind):
        return {field.name: random_value(random, field.type, nulls) for field in kind}
    if pa.types.is_boolean(kind):
        return random.random() < 0.5
    if pa.types.is_integer(kind):
        low = -(1 << kind.bit_width - 1) if pa.types.is_signed_integer(kind) else 0
        high = low + (1 << kind.bit_width) - 1
        return random.choice(
            [low, high, random.randint(0, 9), random.randint(low, high), random.randint(low, high)]
        )
    if pa.types.is_floating(kind):
        return random.choice([random.choice(FLOATS), random.uniform(-1e4, 1e4)])
    if pa.types.is_decimal(kind):
        limit = 10 ** random.randint(1, kind.precision) - 1
        return Decimal(random.randint(-limit, limit)).scaleb(-kind.scale, Context(prec=80))
    if pa.types.is_fixed_size_binary(kind):
        return random.randbytes(kind.byte_width)
    if pa.types.is_binary(kind):
        return random.choice([b"", b"\0", b"\xff"]) + random.randbytes(random.choice([0, 1, 7, 30]))
    if pa.types.is_string(kind):
        length = HUGE_CHARS if random.random() < 0.0003 else random.choice([0, 0, 2, 8, 40])
        return random.choice(TEXTS) + random.randbytes(length // 2).hex()
    if pa.types.is_date(kind):
        return random.randint(-100_000, 100_000)
    if pa.types.is_time(kind):
        return random.randrange(86_400_000)
    per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}[kind.unit]
    return random.randint(-(2**32) * per_second, 2**32 * per_second)


def random_array(random, kind, rows):
    """Values that repeat, that differ, or that first repeat and then differ, which ends a dictionary."""
    nulls = random.choice([0, 0, 0.1, 0.1, 0.5, 0.97])
    few = [random_value(random, kind, nulls) for _ in range(random.choice([1, 5, 300]))]
    few = [value for value in few if len(repr(value)) < HUGE_CHARS] or [None]
    repeated = random.choice([0, rows // 2, rows])
    values = [
        random.choice(few) if row < repeated else random_value(random, kind, nulls) for row in range(rows)
    ]
    return pa.array(values, kind)


def random_table(random, rows, leaves=SPARK_TYPES + OTHER_TYPES, columns=5, keys=()):
    """`id` numbers the rows, `k0`... have the types in `keys`, and `c0`... have any."""
    arrays = {"id": pa.array(range(rows), pa.int64())}
    arrays |= {f"k{n}": random_array(random, kind, rows) for n, kind in enumerate(keys)}
    arrays |= {f"c{n}": random_array(random, random_type(random, leaves), rows) for n in range(columns)}
    return pa.table(arrays)


def skewed_table(random, rows, key_type):
    """`k` is a key with nulls and perhaps a hot value. Tables of one `key_type` share their keys."""
    spread, hot = random.choice([3, 40, rows + 1]), random.choice([0, 0.3, 0.95])
    numbers = [
        None if random.random() < 0.05 else 1 if random.random() < hot else random.randrange(spread)
        for _ in range(rows)
    ]
    spell = {
        pa.string(): lambda number: (
            TEXTS[number % len(TEXTS)] + "x" * (number // len(TEXTS) % 2) + str(number // 18 or "")
        ),
        pa.float64(): lambda number: FLOATS[number] if number < len(FLOATS) else number / 4,
        pa.decimal128(20, 2): lambda number: Decimal(number) / 4,
    }.get(key_type, int)

    def column(kind, value):
        return pa.array([None if random.random() < 0.1 else value() for _ in range(rows)], kind)

    return pa.table(
        {
            "id": pa.array(range(rows), pa.int64()),
            "k": pa.array([None if number is None else spell(number) for number in numbers], key_type),
            "g": column(pa.int32(), lambda: random.randrange(4)),
            "n": column(pa.int64(), lambda: random.randint(-50, 50)),
            "x": column(pa.float64(), lambda: random.randint(-999, 999) / 8),
            "s": column(pa.string(), lambda: random.choice(TEXTS) + str(random.randrange(30))),
            "items": column(
                pa.list_(pa.struct([("a", pa.int32()), ("b", pa.string())])),
                lambda: [
                    {"a": random.randrange(9), "b": random.choice(TEXTS)} for _ in range(random.randrange(4))
                ],
            ),
        }
    )


KEY_TYPES = [pa.int64(), pa.string(), pa.float64(), pa.int32(), pa.date32(), pa.decimal128(20, 2)]


def plain_type(kind):
    """The type with the usual names for the parts of lists and maps."""
    if pa.types.is_map(kind):
        return pa.map_(plain_type(kind.key_type), plain_type(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(plain_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, plain_type(field.type)) for field in kind])
    return kind


def types_of(table):
    return {field.name: plain_type(field.type) for field in table.schema}


def values_of(array):
    """Python values, with dates and times as numbers, since Python's own have a narrow range."""
    kind = array.type
    if pa.types.is_temporal(kind):
        return array.view(pa.int32() if kind.bit_width == 32 else pa.int64()).to_pylist()
    if pa.types.is_struct(kind):
        fields = zip(*(values_of(array.field(n)) for n in range(kind.num_fields)), strict=True)
        values = [dict(zip(kind.names, row, strict=True)) for row in fields]
    elif hasattr(array, "offsets"):
        items = values_of(array.values)
        if pa.types.is_map(kind):
            items = [tuple(entry.values()) for entry in items]
        values = [items[start:end] for start, end in pairwise(array.offsets.to_pylist())]
    else:
        return array.to_pylist()
    return [
        value if valid else None for value, valid in zip(values, array.is_valid().to_pylist(), strict=True)
    ]


def rows_of(table):
    columns = [[value for chunk in column.chunks for value in values_of(chunk)] for column in table.columns]
    return list(zip(*columns, strict=True))


def assert_same(found, expected, context=""):
    """Compares lists of rows by their spelling, so that NaN equals NaN and -0.0 differs from 0.0."""
    for number, (ours, theirs) in enumerate(zip(map(repr, found), map(repr, expected), strict=False)):
        if ours != theirs:
            at = next(
                (at for at, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), 0
            )
            shown = slice(max(0, at - 150), at + 150)
            raise AssertionError(
                f"row {number}:\n   found {ours[shown]}\nexpected {theirs[shown]}\n{context}"
            )
    assert len(found) == len(expected), context


def sort_key(value):
    """Spark's ascending order: nulls first, NaN last, -0.0 as 0.0, text by its bytes, lists item by item."""
    if value is None:
        return (0,)
    if isinstance(value, float) and math.isnan(value):
        return (2,)
    if isinstance(value, dict | list):
        return (1, [sort_key(item) for item in (value.values() if isinstance(value, dict) else value)])
    return (1, value.encode() if isinstance(value, str) else value)


def by_value(value):
    """Drops what two right engines may differ in: a number's type, and the last digits of a float."""
    if isinstance(value, dict | list | tuple):
        return [by_value(item) for item in (value.values() if isinstance(value, dict) else value)]
    if isinstance(value, float | Decimal):
        # The nudge keeps short decimals off the tie between two roundings.
        number = round(float(value) + 1.2345e-8, 6)
        return int(number) if number.is_integer() else number
    return value


def duckdb_rows(tables, query):
    db = duckdb.connect(config={"threads": 1, "default_null_order": "nulls_first_on_asc_last_on_desc"})
    for name, path in tables.items():
        db.execute(f"CREATE TABLE {name} AS FROM read_parquet('{path}')")
    return rows_of(db.sql(query).to_arrow_table())


def assert_matches_duckdb(engine, query, paths, duckdb_query=None, conf=None, can_spill=True, **settings):
    """Runs the query on each of `paths`, compares its rows with DuckDB's, and returns the runs."""
    expected = sorted(map(by_value, duckdb_rows(engine.tables, duckdb_query or query)), key=repr)
    runs = {}
    for path, path_conf in paths.items():
        runs[path] = engine.run(query, conf=path_conf | (conf or {}), **settings)
        assert_same(
            sorted(map(by_value, rows_of(runs[path].table())), key=repr), expected, f"{path}: {query}"
        )
        runs[path].assert_took(path, can_spill)
    return runs
