"""File `part-N` holds the rows that real Spark puts in partition N."""

import json

import pytest
from engine_runner import PATHS
from record_partitions import KEYS, RECORD, SETTINGS, keys_table, query


@pytest.mark.parametrize("name", KEYS)
def test_a_key_lands_where_spark_puts_it(engine, name):
    engine.add("t", keys_table())
    for conf in PATHS.values():
        partitions = engine.run(query(KEYS[name]), conf=conf | SETTINGS).partitions()
        found = sorted(
            (row, number) for number, table in partitions.items() for row in table["id"].to_pylist()
        )
        assert [number for _, number in found] == json.loads(RECORD.read_text())[name]
