"""Joins, aggregates, windows and explode on drawn keys and skew, against DuckDB."""

from random import Random

import pytest
from engine_data import KEY_TYPES, assert_matches_duckdb, skewed_table
from engine_runner import NO_BROADCAST, PATHS

BOTH = "l.id AS l_id, l.k AS l_k, l.items, r.id AS r_id, r.k AS r_k, r.s"
KINDS = {"INNER": BOTH, "LEFT": BOTH, "RIGHT": BOTH, "FULL": BOTH, "SEMI": "l.*", "ANTI": "l.*"}
CONDITIONS = [
    "l.k = r.k",
    "l.k <=> r.k AND l.g = r.g",
    "l.k = r.k AND l.n > r.n + 20",
    "l.k = r.k AND l.s = r.s AND r.g <> 1",
]
HINTS = {
    "": "Join",
    "BROADCAST(r)": "Broadcast",
    "BROADCAST(l)": "Join",
    "SHUFFLE_HASH(r)": "ShuffledHashJoin",
    "MERGE(r)": "SortMergeJoin",
}


def draw(engine, seed, **rows):
    """Adds a table for each name in `rows`, and returns settings for the runs."""
    random = Random(str(seed))
    key_type = random.choice(KEY_TYPES)
    for name, count in rows.items():
        engine.add(name, skewed_table(random, count, key_type), row_group_size=random.choice([64, 10_000]))
    return {"memory": random.choice([128, 256, 2048]), "cores": random.randint(1, 4)}


@pytest.mark.parametrize("hint", HINTS)
@pytest.mark.parametrize("kind", KINDS)
def test_equi_join(engine, kind, hint):
    settings = draw(engine, (kind, hint), l=200, r=60)
    condition = CONDITIONS[(list(KINDS).index(kind) + list(HINTS).index(hint)) % len(CONDITIONS)]
    query = f"SELECT {f'/*+ {hint} */' if hint else ''} {KINDS[kind]} FROM l {kind} JOIN r ON {condition}"
    twin = query.replace("<=>", "IS NOT DISTINCT FROM")
    runs = assert_matches_duckdb(
        engine, query, PATHS, twin, NO_BROADCAST, "BROADCAST" not in hint, **settings
    )
    if kind == "INNER":
        assert HINTS[hint] in runs["fixed plan"].plan


@pytest.mark.parametrize("kind", KINDS)
def test_join_with_no_equal_keys_or_an_empty_side(engine, kind):
    settings = draw(engine, kind, l=150, r=70, nothing=0)
    for tables, condition in [
        (f"l {kind} JOIN r", "l.n BETWEEN r.n + 45 AND r.n + 50 OR l.s < r.s AND r.id = 3"),
        (f"l {kind} JOIN nothing r", "l.k = r.k"),
        (f"nothing l {kind} JOIN r", "l.k = r.k"),
    ]:
        query = f"SELECT {KINDS[kind]} FROM {tables} ON {condition}"
        assert_matches_duckdb(engine, query, PATHS, conf=NO_BROADCAST, can_spill=False, **settings)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT l.id, r.s FROM l CROSS JOIN r",
        "SELECT id FROM l WHERE k NOT IN (SELECT k FROM r)",
        "SELECT id FROM l WHERE k NOT IN (SELECT k FROM r WHERE k IS NOT NULL AND id < 9)",
        "SELECT id FROM l WHERE k NOT IN (SELECT k FROM r WHERE id < 0)",
        "SELECT id FROM l WHERE n NOT IN (SELECT n FROM r WHERE r.g = l.g AND id < 20)",
        "SELECT id FROM l WHERE g = 1 OR EXISTS (SELECT * FROM r WHERE r.k = l.k AND r.n < l.n)",
        "SELECT id, (SELECT count(*) FROM r WHERE r.n = l.n) AS matches FROM l",
        "SELECT a.id AS a, b.id AS b, r.id FROM l a JOIN l b ON a.id = b.n LEFT JOIN r ON b.s = r.s",
        "SELECT l.id AS l_id, r.id FROM l JOIN r ON l.items = r.items AND l.g = r.g",
    ],
)
def test_subqueries_and_other_joins(engine, query):
    settings = draw(engine, query, l=200, r=60)
    for conf in [{}, NO_BROADCAST]:
        assert_matches_duckdb(engine, query, PATHS, conf=conf, can_spill=False, **settings)


AGGREGATES = [
    """SELECT k, count(*) AS c, count(n) AS cn, sum(n) AS sn, avg(x) AS ax, min(s) AS lo, max(s) AS hi
        FROM t GROUP BY k""",
    "SELECT s, g, min(k) AS lo, max(k) AS hi, var_samp(x) AS v, bool_or(n > 0) AS b FROM t GROUP BY s, g",
    """SELECT k, count(DISTINCT n) AS a, count(DISTINCT s) AS b, sum(DISTINCT g) AS c, sum(x) AS d
        FROM t GROUP BY k""",
    """SELECT k, sum(n) FILTER (WHERE g = 1) AS a, max_by(id * 2, id) AS b FROM t
        GROUP BY k HAVING count(*) > 1""",
    "SELECT k, g, grouping(k) AS gk, count(*) AS c FROM t GROUP BY GROUPING SETS ((k, g), (k), ())",
    "SELECT g, s, sum(n) AS total FROM t GROUP BY CUBE (g, s)",
    "SELECT id, sum(n) AS total, max(s) AS s FROM t GROUP BY id",
    "SELECT items, count(*) AS c FROM t GROUP BY items",
    "SELECT k, median(x) AS middle FROM t GROUP BY k",
    "SELECT DISTINCT k, g, s FROM t",
    "SELECT k, g FROM t UNION SELECT k, g FROM u",
    "SELECT k, g FROM t INTERSECT SELECT k, g FROM u",
    "SELECT k, g FROM t EXCEPT SELECT k, g FROM u",
    "SELECT k, g FROM t INTERSECT ALL SELECT k, g FROM u",
    "SELECT k, g FROM t EXCEPT ALL SELECT k, g FROM u",
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("query", AGGREGATES, ids=range(len(AGGREGATES)))
def test_aggregate(engine, query, seed):
    assert_matches_duckdb(engine, query, PATHS, **draw(engine, (query, seed), t=1500, u=300))


@pytest.mark.parametrize("seed", range(3))
def test_states_that_grow(engine, seed):
    query = """SELECT k, sort_array(collect_list(n)) AS every, sort_array(collect_set(s)) AS different,
               percentile(x, 0.25) AS quartile FROM t GROUP BY k"""
    twin = """SELECT k, list_sort(list_filter(list(n), lambda n: n IS NOT NULL)),
        list_sort(list_distinct(list(s))),
              quantile_cont(x, 0.25) FROM t GROUP BY k"""
    assert_matches_duckdb(engine, query, PATHS, twin, **draw(engine, seed, t=1500))


@pytest.mark.parametrize("rows", [0, 1500])
def test_aggregate_with_no_key(engine, rows):
    query = (
        "SELECT count(*) AS c, sum(n) AS total, min(k) AS lo, max(s) AS hi, count(DISTINCT k) AS keys FROM t"
    )
    assert_matches_duckdb(engine, query, PATHS, can_spill=False, **draw(engine, rows, t=rows))


WINDOWS = {
    "ranks": (["rank()", "dense_rank()", "percent_rank()", "cume_dist()"], "ORDER BY n DESC"),
    "offsets": (["row_number()", "ntile(7)", "lag(s)", "lead(n, 70, -1)", "lag(items, 3)"], "ORDER BY s, id"),
    "running": (["sum(x)", "count(s)", "min(s)", "avg(n)"], "ORDER BY id ROWS UNBOUNDED PRECEDING"),
    "peers": (["sum(n)", "max(x)", "count(*)"], "ORDER BY g NULLS LAST"),
    "sliding": (
        ["sum(n)", "max(s)", "first_value(s)", "nth_value(n, 2)"],
        "ORDER BY id ROWS BETWEEN 5 PRECEDING AND 2 FOLLOWING",
    ),
    "ahead": (
        ["sum(x)", "count(*)", "last_value(n)"],
        "ORDER BY id ROWS BETWEEN 2 FOLLOWING AND 90 FOLLOWING",
    ),
    "rest": (["sum(n)", "min(x)"], "ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"),
    "range": (
        ["sum(x)", "count(*)", "min(id)"],
        "ORDER BY n DESC RANGE BETWEEN 10 PRECEDING AND 3 FOLLOWING",
    ),
    "whole": (["sum(n)", "count(*)", "max(s)", "var_pop(x)"], ""),
}


@pytest.mark.parametrize("partition", ["PARTITION BY k", "PARTITION BY g, k", ""])
@pytest.mark.parametrize("name", WINDOWS)
def test_window(engine, name, partition):
    functions, frame = WINDOWS[name]
    columns = ", ".join(
        f"{function} OVER ({partition} {frame}) AS w{n}" for n, function in enumerate(functions)
    )
    assert_matches_duckdb(
        engine, f"SELECT id, {columns} FROM t", PATHS, **draw(engine, (name, partition), t=1200)
    )


OUTER = "if(len(items) > 0, items, [NULL])"


@pytest.mark.parametrize(
    ("query", "twin"),
    [
        ("SELECT id, explode(items) AS item FROM t", "SELECT id, unnest(items) FROM t"),
        ("SELECT id, explode_outer(items) AS item FROM t", f"SELECT id, unnest({OUTER}) FROM t"),
        ("SELECT s, posexplode(items) FROM t", "SELECT s, unnest(range(len(items))), unnest(items) FROM t"),
        (
            "SELECT id, posexplode_outer(items) FROM t",
            f"SELECT id, unnest(range(len(items))), unnest({OUTER}) FROM t",
        ),
        ("SELECT id, inline(items) FROM t", "SELECT id, unnest(items, recursive := true) FROM t"),
        ("SELECT id, inline_outer(items) FROM t", f"SELECT id, unnest({OUTER}, recursive := true) FROM t"),
        (
            """SELECT k, item.b, sum(item.a) AS a FROM t LATERAL VIEW explode(items) e AS item
                GROUP BY k, item.b""",
            "SELECT k, item.b, sum(item.a) FROM (SELECT k, unnest(items) AS item FROM t) GROUP BY ALL",
        ),
    ],
)
def test_explode(engine, query, twin):
    assert_matches_duckdb(
        engine, query, PATHS, twin, can_spill="GROUP" in query, **draw(engine, query, t=1200)
    )
