"""Sorts and shuffles of random schemas, against a plain sort in Python."""

import re
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from engine_data import OTHER_TYPES, SPARK_TYPES, assert_same, random_table, rows_of, sort_key, types_of
from engine_runner import PATHS

NESTED_KEYS = [
    pa.list_(pa.float64()),
    pa.struct([("a", pa.int8()), ("b", pa.string())]),
    pa.list_(pa.list_(pa.string())),
]
KEYS = SPARK_TYPES + OTHER_TYPES + NESTED_KEYS
DIRECTIONS = ["", "DESC", "ASC NULLS LAST", "DESC NULLS FIRST"]


def reference_sort(rows, directions):
    """Sorts by the columns after `id`, and then by `id`."""
    rows = sorted(rows, key=lambda row: row[0])
    for column, direction in reversed(list(enumerate(directions, start=1))):
        rows.sort(key=lambda row: sort_key(row[column]), reverse="DESC" in direction)
        if "NULLS" in direction:
            rows.sort(key=lambda row: row[column] is None, reverse="FIRST" in direction)
    return rows


def draw(engine, seed):
    """A table, the directions and the text of a sort on it, and settings for the runs."""
    random = Random(seed)
    keys = [KEYS[seed % len(KEYS)], *random.sample(KEYS, random.randint(0, 2))]
    options = {"row_group_size": random.choice([100, 700, 10_000]), "use_dictionary": random.random() < 0.7}
    table = pq.read_table(engine.add("t", random_table(random, 1500, keys=keys), **options))
    directions = [random.choice(DIRECTIONS) for _ in keys]
    clause = "".join(f"k{n} {direction}, " for n, direction in enumerate(directions)) + "id"
    return (
        table,
        directions,
        clause,
        {"memory": random.choice([128, 256, 2048]), "cores": random.randint(1, 4)},
    )


@pytest.mark.parametrize("seed", range(len(KEYS)))
def test_order_by_carries_every_type_in_order(engine, seed):
    table, directions, clause, settings = draw(engine, seed)
    expected = reference_sort(rows_of(table), directions)
    for path, conf in PATHS.items():
        run = engine.run(f"SELECT * FROM t ORDER BY {clause}", conf=conf, **settings)
        assert types_of(run.table()) == types_of(table)
        assert_same(rows_of(run.table()), expected, f"{path}: {clause}\n{table.schema}")
        run.assert_took(path)
    top = engine.run(f"SELECT * FROM t ORDER BY {clause} LIMIT 20 OFFSET 3", **settings)
    assert_same(rows_of(top.table()), expected[3:23], clause)


@pytest.mark.parametrize("seed", range(100, 100 + len(KEYS), 2))
def test_sort_by_orders_each_partition_and_keeps_a_key_in_one(engine, seed):
    table, directions, clause, settings = draw(engine, seed)
    for path, conf in PATHS.items():
        run = engine.run(f"SELECT /*+ REPARTITION(5, k0) */ * FROM t SORT BY {clause}", conf=conf, **settings)
        run.assert_took(path)
        assert run.shuffled == run.total("Shuffle Read Metrics", "Total Records Read") == len(table)
        keys = []
        for rows in map(rows_of, run.partitions().values()):
            assert_same(rows, reference_sort(rows, directions), f"{path}: {clause}")
            keys += {re.sub(r"-0\.0\b", "0.0", repr(row[1])) for row in rows}
        assert len(keys) == len(set(keys))
        assert_same(reference_sort(rows_of(run.table()), []), rows_of(table), path)


@pytest.mark.parametrize("path", PATHS)
def test_each_way_to_partition_has_sparks_meaning(engine, path):
    random = Random(0)
    keys = [random.randrange(200) for _ in range(3000)]
    engine.add("t", pa.table({"k": keys}), row_group_size=500)

    def partitions(query):
        found = [
            table["k"].to_pylist() for table in engine.run(query, conf=PATHS[path]).partitions().values()
        ]
        assert sorted(sum(found, [])) == sorted(keys), query
        return found

    def share_no_key(found):
        return sum(len(set(part)) for part in found) == len(set(keys))

    assert share_no_key(partitions("SELECT * FROM t DISTRIBUTE BY k"))
    clustered = partitions("SELECT * FROM t CLUSTER BY k")
    assert share_no_key(clustered) and all(part == sorted(part) for part in clustered)
    ranges = partitions("SELECT /*+ REPARTITION_BY_RANGE(4, k) */ * FROM t")
    assert len(ranges) == 4 and all(
        max(low) < min(high) for low, high in zip(ranges, ranges[1:], strict=False)
    )
    dealt = list(map(len, partitions("SELECT /*+ REPARTITION(6) */ * FROM t")))
    assert len(dealt) == 6 and max(dealt) - min(dealt) <= 6
    assert len(partitions("SELECT /*+ COALESCE(2) */ * FROM (SELECT /*+ REPARTITION(6, k) */ * FROM t)")) == 2


@pytest.mark.parametrize("rows", [0, 1])
def test_a_tiny_table_keeps_its_schema(engine, rows):
    table = pq.read_table(engine.add("t", random_table(Random(1), rows, keys=[pa.string()])))
    for conf in PATHS.values():
        for query in ["SELECT * FROM t ORDER BY k0", "SELECT /*+ REPARTITION(3, k0) */ * FROM t SORT BY id"]:
            found = engine.run(query, conf=conf).table()
            assert types_of(found) == types_of(table)
            assert_same(rows_of(found), rows_of(table))
