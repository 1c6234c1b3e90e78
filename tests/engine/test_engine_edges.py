"""Cases where a shortcut of the engine's could change a result, or small input swell past the budget."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from engine_runner import PATHS

NO_RUNTIME_FILTERS = {"spark.sql.optimizer.runtime.bloomFilter.enabled": "false"}
NULL_KEY = "WITH t AS (SELECT id i, nullif(id, 0) k FROM range(2)) SELECT count(*) v FROM t a JOIN t b"


@pytest.mark.parametrize("path", PATHS)
def test_an_aggregate_of_no_rows(engine, path):
    nulls = ["sum(id)", "min(id)", "max(id * 1.5)", "avg(id)", "bit_or(id)", "bool_and(id > 0)", "first(id)"]
    columns = ", ".join(f"{call} IS NULL AS c{index}" for index, call in enumerate(nulls))
    for source in ["range(0)", "range(9) WHERE id < 0"]:
        (row,) = engine.rows(
            f"SELECT {columns}, count(*) n, collect_list(id) l FROM {source}", conf=PATHS[path]
        )
        assert list(row.values()) == [*[True] * len(nulls), 0, []]


@pytest.mark.parametrize("path", PATHS)
def test_null_safe_and_plain_keys_in_one_chain_of_joins(engine, path):
    script = (
        f"{NULL_KEY} ON a.k <=> b.k JOIN t c ON a.i = c.i; {NULL_KEY} ON a.k = b.k JOIN t c ON b.k <=> c.k"
    )
    assert engine.rows(script, conf=PATHS[path]) == [{"v": 2}, {"v": 1}]


@pytest.mark.parametrize(
    "rows",
    [
        "SELECT id, monotonically_increasing_id() v FROM range(0, 1000, 1, 1)",
        "SELECT id, rand(1) v FROM range(0, 1000, 1, 1)",
        "SELECT id, 1 v FROM range(0, 1000, 1, 1) WHERE rand(2) < 0.5",
        "SELECT l.id, 100 div coalesce(r.w, 0) v FROM (SELECT id FROM range(600) UNION ALL SELECT 600) l"
        " LEFT JOIN (SELECT id, 5 w FROM range(2000)) r ON l.id = r.id",
    ],
)
def test_a_runtime_filter_changes_no_value(engine, rows):
    query = f"SELECT id, v FROM ({rows}) a JOIN range(500, 530) b USING (id) ORDER BY id"
    expected = engine.rows(query, conf=NO_RUNTIME_FILTERS)
    assert len(expected) > 5 and engine.rows(query) == expected


def test_a_partition_column_hides_a_stored_one(engine, tmp_path):
    (tmp_path / "t" / "p=5").mkdir(parents=True)
    pq.write_table(pa.table({"p": pa.array([1, 2], pa.int32()), "v": [7, 8]}), tmp_path / "t/p=5/a.parquet")
    assert engine.rows(f"SELECT sum(v) v FROM parquet.`{tmp_path}/t` WHERE p = 5") == [{"v": 15}]


SWELLING = {
    "SELECT max(size(x)) v FROM (SELECT collect_set(id % 3) OVER () x FROM range(20000))": 3,
    "SELECT max(size(x)) v FROM (SELECT collect_list(id) OVER (ORDER BY id) x FROM range(8000))": 8000,
    "SELECT min(length(x)) v FROM (SELECT first(repeat('x', if(id = 0, 200000, 1))) OVER (ORDER BY id) x"
    " FROM range(5000))": 200_000,
    "SELECT count(*) v FROM (SELECT explode(sequence(id, id + 9999)) FROM range(8200))": 82_000_000,
    "SELECT count(*) v FROM range(5000)"
    " WHERE exists((SELECT collect_list(id) FROM range(9000)), x -> x = id)": 5000,
}


@pytest.mark.parametrize("query", SWELLING)
def test_output_far_larger_than_its_input_comes_in_small_batches(engine, query):
    assert engine.rows(query, memory=160) == [{"v": SWELLING[query]}]


def test_long_strings_bunched_in_one_row_group(engine):
    text = [f"{row:05}" * 10_000 for row in range(2500)] + ["x"] * 300_000
    engine.add("t", pa.table({"s": text}), use_dictionary=False, write_batch_size=8)
    assert engine.rows("SELECT sum(length(s)) v FROM t", memory=128) == [{"v": 125_300_000}]


def test_a_dictionary_entry_that_a_filter_excludes_is_not_evaluated(engine):
    engine.add("t", pa.table({"n": pa.array([1, 2, 3, 200_000_000] * 50, pa.int32())}))
    assert engine.rows("SELECT sum(length(repeat('x', n))) v FROM t WHERE n < 10", memory=128) == [{"v": 300}]


def test_more_partitions_than_the_budget_can_track(engine):
    message = engine.error("SELECT /*+ REPARTITION(100000) */ * FROM range(200000)", memory=128)
    assert "100000 partitions" in message and "raise --memory" in message
