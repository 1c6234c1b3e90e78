"""Seeded nests of joins, aggregates, windows, set operations, limits and subqueries, against DuckDB."""

import random

import duckdb
import pyarrow as pa
import pytest
from engine_runner import FIXED, FORCED, NO_BROADCAST

QUERIES = 40
TINY_PARTITIONS = NO_BROADCAST | {
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": 200,
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": 100,
    "spark.sql.files.maxPartitionBytes": 20_000,
}
PLANS = {"adaptive": {}, "forced": FORCED, "fixed": FIXED | NO_BROADCAST, "tiny partitions": TINY_PARTITIONS}
TOTALS = "count(*) n, sum(i) a, sum(k * j) b, count(s) c, sum(k * length(s)) d, count(k) e"


def table(draw, name, rows):
    def column(value, kind):
        return pa.array([None if draw.random() < 0.15 else value() for _ in range(rows)], kind)

    return pa.table(
        {
            "i": pa.array(range(rows), pa.int64()),
            "k": column(lambda: draw.randrange(40), pa.int32()),
            "j": column(lambda: draw.randrange(-5, 9), pa.int64()),
            "s": column(lambda: draw.choice(["", "x", "yy", name]), pa.string()),
        }
    )


def relation(draw, depth):
    """A table expression with the columns i, k, j and s."""
    if depth == 0:
        return draw.choice("aaabbbcce")
    inner, pick = relation(draw, depth - 1), draw.choice
    match draw.choices(["join", "group", "window", "set", "limit", "filter"], [9, 3, 3, 1, 1, 3])[0]:
        case "join":
            kind = pick(["", "", "left", "right", "full", "semi", "anti"])
            equal = f"l.{pick('kkj')} = r.{pick('kkj')}"
            others = ["l.k = r.k AND l.s = r.s", "l.i = r.k", "l.k IS NOT DISTINCT FROM r.k"]
            on = pick([equal, equal, "l.k = r.k AND l.j < r.j", *others])
            columns = ", ".join(f"{pick('l' if kind in ('semi', 'anti') else 'lr')}.{c}" for c in "ikjs")
            right = relation(draw, draw.randrange(depth))
            return f"(SELECT {columns} FROM {inner} l {kind} JOIN {right} r ON {on})"
        case "group":
            keys = pick(["k", "kj", "ks", "j", "s"])
            columns = ", ".join(c if c in keys else f"max({c}) {c}" for c in "kjs")
            return f"(SELECT count(*) i, {columns} FROM {inner} t GROUP BY {', '.join(keys)})"
        case "window":
            edges = [
                "2 PRECEDING AND 1 FOLLOWING",
                "1 FOLLOWING AND UNBOUNDED FOLLOWING",
                "3 PRECEDING AND 1 PRECEDING",
            ]
            order = f"j {pick(['ASC', 'DESC'])} NULLS {pick(['FIRST', 'LAST'])}"
            window = f"PARTITION BY {pick(['k', 's', 'k, s', 'j'])} ORDER BY {order}"
            frame = pick(["", *(f"RANGE BETWEEN {edge}" for edge in edges)])
            function = pick(["count(j)", "min(i)", "sum(i)", "max(j)"])
            return f"(SELECT CAST({function} OVER ({window} {frame}) AS BIGINT) i, k, j, s FROM {inner} t)"
        case "set":
            operator = pick(["UNION ALL", "UNION", "EXCEPT", "INTERSECT", "EXCEPT ALL"])
            return f"(SELECT * FROM {inner} t {operator} SELECT * FROM {relation(draw, depth - 1)} u)"
        case "limit":
            order = "k NULLS FIRST, j NULLS LAST, s DESC NULLS LAST, i NULLS LAST"
            return (
                f"(SELECT * FROM {inner} t ORDER BY {order} LIMIT {pick([0, 5, 50])} OFFSET {pick([0, 3])})"
            )
    other = relation(draw, 0)
    conditions = [
        "k > 20",
        "coalesce(s, 'x') = 'x'",
        "j IS NULL OR k < 5",
        f"k NOT IN (SELECT k FROM {other} u WHERE k IS NOT NULL)",
        f"k NOT IN (SELECT k FROM {other} u)",
        f"j IN (SELECT j FROM {other} u) OR k = 3",
        f"EXISTS (SELECT 1 FROM {other} u WHERE u.k = t.k AND u.j > t.j)",
    ]
    return f"(SELECT * FROM {inner} t WHERE {pick(conditions)})"


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("seed", range(3))
def test_random_queries_match_duckdb(engine, plan, seed):
    draw, db = random.Random(seed), duckdb.connect()
    for name, rows in {"a": 400, "b": 90, "c": 12, "e": 0}.items():
        db.read_parquet(str(engine.add(name, table(draw, name, rows), row_group_size=70))).create_view(name)
    expected = {}
    while len(expected) < QUERIES:
        query = f"SELECT {TOTALS} FROM {relation(draw, draw.choice([2, 3, 3]))} t"
        totals = db.execute(query).fetchone()
        if totals[0] < 50_000:
            expected[query] = totals
    rows = engine.rows(";\n".join(expected), conf=PLANS[plan])
    for (query, totals), row in zip(expected.items(), rows, strict=True):
        assert tuple(row.get(name) for name in "nabcde") == totals, query
