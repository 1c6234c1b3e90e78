"""Parquet as other programs write it, ours as they read it, and Parquet that is damaged."""

import math
from random import Random

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from engine_data import SPARK_TYPES, assert_same, random_array, random_table, rows_of, types_of
from engine_runner import FORCED

CODECS = ["none", "snappy", "gzip", "zstd", "lz4", "brotli"]
ENCODINGS = {
    "DELTA_BINARY_PACKED": [
        pa.int8(),
        pa.int32(),
        pa.int64(),
        pa.uint32(),
        pa.uint64(),
        pa.date32(),
        pa.timestamp("us"),
    ],
    "DELTA_LENGTH_BYTE_ARRAY": [pa.string(), pa.binary()],
    "DELTA_BYTE_ARRAY": [pa.string(), pa.binary(), pa.binary(3), pa.decimal128(38, 10)],
    "BYTE_STREAM_SPLIT": [
        pa.float32(),
        pa.float64(),
        pa.int32(),
        pa.int64(),
        pa.float16(),
        pa.decimal128(18, 4),
    ],
    "RLE": [pa.bool_()],
    "PLAIN": SPARK_TYPES,
}


def assert_copies(engine, path, read=pq.read_table, **settings):
    """A copy and a sort of the file hold what `read` finds in it."""
    engine.tables["t"] = path
    expected = rows_of(read(path))
    assert_same(rows_of(engine.run("SELECT * FROM t", **settings).table()), expected, pq.read_schema(path))
    run = engine.run("SELECT * FROM t ORDER BY id DESC", **settings)
    assert_same(rows_of(run.table()), expected[::-1], pq.read_schema(path))


@pytest.mark.parametrize("seed", range(24))
def test_pyarrow_in_every_codec_and_page_layout(engine, seed):
    random = Random(seed)
    options = {
        "compression": CODECS[seed % len(CODECS)],
        "data_page_version": ["1.0", "2.0"][seed // len(CODECS) % 2],
        "data_page_size": random.choice([1, 500, 1 << 20]),
        "write_batch_size": random.choice([7, 1024]),
        # A small limit ends the dictionary in the middle of a chunk.
        "dictionary_pagesize_limit": random.choice([64, 2000, 1 << 20]),
        "row_group_size": random.choice([333, 10_000]),
        "use_compliant_nested_type": random.random() < 0.7,
        "store_decimal_as_integer": random.random() < 0.5,
        **{
            name: random.random() < 0.5
            for name in ["write_statistics", "write_page_index", "write_page_checksum", "store_schema"]
        },
    }
    assert_copies(engine, engine.add("t", random_table(random, 1200, columns=8), **options))


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_pyarrow_in_every_encoding(engine, encoding, version):
    random = Random(encoding + version)
    kinds = [wrap(kind) for kind in ENCODINGS[encoding] for wrap in (lambda kind: kind, pa.list_)]
    table = pa.table(
        {"id": range(900), **{f"c{n}": random_array(random, kind, 900) for n, kind in enumerate(kinds)}}
    )
    leaves = {f"c{n}.list.element" if n % 2 else f"c{n}": encoding for n in range(len(kinds))}
    options = {"data_page_version": version, "data_page_size": 900, "write_batch_size": 150}
    path = engine.add("t", table, use_dictionary=False, column_encoding=leaves, **options)
    assert encoding in pq.read_metadata(path).row_group(0).column(2).encodings
    assert_copies(engine, path)


def test_deep_nesting_and_required_fields(engine):
    def required(kind):
        return pa.field("r", kind, nullable=False)

    deep = pa.int32()
    for level in range(12):
        deep = [
            pa.list_,
            lambda kind: pa.struct([("s", kind), ("t", pa.string())]),
            lambda kind: pa.map_(pa.int32(), kind),
        ][level % 3](deep)
    strict = pa.struct([required(pa.list_(required(pa.struct([required(pa.string())]))))])
    values = [
        None if row % 5 == 0 else {"r": [{"r": str(item)} for item in range(row % 3)]} for row in range(300)
    ]
    schema = pa.schema([pa.field("id", pa.int64(), nullable=False), ("deep", deep), ("strict", strict)])
    table = pa.table(
        [range(300), random_array(Random(3), deep, 300), pa.array(values, strict)], schema=schema
    )
    assert_copies(engine, engine.add("t", table, data_page_size=200, write_batch_size=10), conf=FORCED)


def test_arrows_own_layouts_read_as_plain_types(engine):
    texts, lists = ["b", None, "a", "b"], [[1, 2], [3, None], [5, 6], [7, 8]]
    kinds = [pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
    arrays = [pa.array(texts, kind) for kind in kinds] + [
        pa.array(lists, kind) for kind in [pa.large_list(pa.int64()), pa.list_(pa.int64(), 2)]
    ]
    assert_copies(engine, engine.add("t", pa.table([pa.array(range(4)), *arrays], names=["id", *"abcde"])))


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("codec", CODECS)
def test_duckdb_in_every_codec(engine, codec, version):
    path = engine.directory / "duckdb.parquet"
    table = random_table(Random(codec + version), 2500, SPARK_TYPES, columns=6)
    options = (
        f"COMPRESSION {codec.replace('none', 'uncompressed')}, PARQUET_VERSION {version}, ROW_GROUP_SIZE 2048"
    )
    db = duckdb.connect()
    db.register("source", table)
    db.execute(f"COPY source TO '{path}' ({options})")
    # pyarrow cannot read all of DuckDB's delta encodings.
    assert_copies(engine, path, read=lambda path: db.read_parquet(str(path)).to_arrow_table())


@pytest.mark.parametrize("codec", CODECS)
def test_polars_in_every_codec(engine, codec):
    path = engine.directory / "polars.parquet"
    frame = pl.DataFrame(random_table(Random(codec), 1200, SPARK_TYPES, columns=6))
    frame.write_parquet(
        path, compression=codec.replace("none", "uncompressed"), row_group_size=500, data_page_size=700
    )
    assert_copies(engine, path)


@pytest.mark.parametrize("codec", CODECS[:-1])
@pytest.mark.parametrize("seed", range(2))
def test_others_read_our_files_equal(engine, codec, seed):
    source = engine.add(
        "t", random_table(Random(f"{codec}{seed}"), 1500, SPARK_TYPES, columns=8), row_group_size=400
    )
    run = engine.run("SELECT * FROM t ORDER BY id", conf={"spark.sql.parquet.compression.codec": codec})
    stored = pq.read_metadata(run.files[0]).row_group(0).column(0).compression
    assert stored.startswith(codec.replace("none", "uncompressed").upper())
    readers = {
        "pyarrow": lambda files: pa.concat_tables(map(pq.read_table, files)),
        "DuckDB": lambda files: duckdb.read_parquet(list(map(str, files))).to_arrow_table(),
        "Polars": lambda files: pl.read_parquet(files).to_arrow(),
    }
    for name, read in readers.items():
        assert_same(rows_of(read(run.files)), rows_of(read([source])), name)


def test_many_pages_and_a_dictionary_that_overflows(engine):
    rows = 400_000
    path = engine.tables["t"] = engine.directory / "large.parquet"
    duckdb.execute(f"""COPY (SELECT i AS id, if(i < 150000, 'label ' || i % 7,
        md5(i::VARCHAR)) AS turns_unique,
        'group ' || (i // 50000) || '-' || i % 9000 AS drifts, if(i % 3 = 0, NULL, [i % 5, NULL, i]) AS list,
        (hash(i) >> 1)::BIGINT * (i % 2 * 2 - 1) AS jumps FROM range({rows}) r(i))
        TO '{path}' (ROW_GROUP_SIZE 50000)""")
    run = engine.run("SELECT * FROM t ORDER BY id DESC", memory=128)
    assert run.table().cast(pq.read_schema(path)).equals(pq.read_table(path).sort_by([("id", "descending")]))


@pytest.mark.parametrize("seed", range(3))
def test_our_statistics_bound_the_values(engine, seed):
    engine.add("t", random_table(Random(seed), 800, columns=0, keys=[*SPARK_TYPES, pa.uint32(), pa.uint64()]))
    file = pq.ParquetFile(engine.run("SELECT * FROM t ORDER BY id").files[0])
    for number, column in enumerate(file.read_row_group(0).columns):
        statistics = file.metadata.row_group(0).column(number).statistics
        assert statistics.null_count == column.null_count
        values = [value for value in column.to_pylist() if value is not None]
        if (
            values
            and all(value == value for value in values)
            and max(len(repr(value)) for value in values) < 1000
        ):
            assert (
                statistics.has_min_max and statistics.min <= min(values) and max(values) <= statistics.max
            ), column.type


@pytest.mark.parametrize("kind", SPARK_TYPES[1:], ids=str)
def test_skipping_row_groups_loses_no_row(engine, kind):
    table = pa.table({"k": random_array(Random(str(kind)), kind, 600)}).sort_by("k")
    engine.add("t", table, row_group_size=50)
    literals = {
        "string": ["'a'", "'é'"],
        "binary": ["X'80'"],
        "date32[day]": ["DATE '1970-01-01'"],
        "timestamp[us, tz=UTC]": ["TIMESTAMP '1970-01-01 00:00:00'"],
        "timestamp[us]": ["TIMESTAMP_NTZ '1970-01-01 00:00:00'"],
    }.get(str(kind), ["0", "1.5", "double('NaN')"])
    tests = [f"k {operator} {literal}" for literal in literals for operator in ["=", "<", ">=", "<>"]] + [
        "k IS NULL"
    ]
    filtered = " UNION ALL ".join(
        f"SELECT {n} AS n, count(*) AS c FROM t WHERE {test}" for n, test in enumerate(tests)
    )
    (unfiltered,) = engine.rows(
        f"SELECT array({', '.join(f'count_if({test})' for test in tests)}) AS counts FROM t"
    )
    assert [row["c"] for row in engine.rows(f"{filtered} ORDER BY n")] == unfiltered["counts"], tests


def test_filters_and_projections_reach_the_scan(engine):
    random = Random(0)
    engine.add(
        "t",
        pa.table({"id": range(10_000), "body": [random.randbytes(100) for _ in range(10_000)]}),
        row_group_size=1000,
    )
    whole = engine.run("SELECT * FROM t").total("Input Metrics", "Bytes Read")
    assert engine.run("SELECT id FROM t").total("Input Metrics", "Bytes Read") < whole / 5
    filtered = engine.run("SELECT * FROM t WHERE id >= 9500")
    assert len(filtered.table()) == 500 and filtered.total("Input Metrics", "Bytes Read") < whole / 5


def test_files_that_differ_in_column_order_and_letter_case(engine):
    directory = engine.tables["t"] = engine.directory / "données du jour"
    directory.mkdir()
    first = pa.table({"id": [1], "name": ["a"], "place": [{"x": 1, "y": 2}]})
    pq.write_table(first, directory / "a.parquet")
    pq.write_table(
        pa.table({"PLACE": [{"Y": 4, "X": 3}], "Name": ["b"], "ID": [2]}), directory / "b ü.parquet"
    )
    pq.write_table(first.slice(0, 0), directory / "no rows.parquet")
    for name, text in [("_SUCCESS", ""), (".a.parquet.crc", "crc"), ("empty.parquet", "")]:
        (directory / name).write_text(text)
    found = engine.run("SELECT * FROM t ORDER BY id").table()
    assert types_of(found) == types_of(first)
    assert rows_of(found) == [(1, "a", {"x": 1, "y": 2}), (2, "b", {"x": 3, "y": 4})]


# Seed 118 makes an offset in the footer negative.
@pytest.mark.parametrize("seed", [*range(8), 118])
def test_damaged_bytes_give_rows_or_an_error_that_names_the_file(engine, seed):
    random = Random(seed)
    table = random_table(random, 60, SPARK_TYPES, columns=4, keys=[pa.string()])
    table = table.filter(pc.less(pc.binary_length(table["k0"]).fill_null(0), 100))
    delta = {
        "use_dictionary": False,
        "column_encoding": {"id": "DELTA_BINARY_PACKED", "k0": "DELTA_LENGTH_BYTE_ARRAY"},
    }
    options = {"compression": "none", "store_schema": False, "data_page_version": ["1.0", "2.0"][seed % 2]}
    path = engine.add("t", table, **options, **(delta if seed % 4 > 1 else {}))
    sound, refused = path.read_bytes(), 0
    for _ in range(30):
        damaged = bytearray(sound)
        for _ in range(random.choice([1, 3, 10])):
            damaged[random.randrange(len(sound))] = random.choice([0, 0x7F, 0xFF, random.randrange(256)])
        path.write_bytes(damaged)
        run = engine.attempt("SELECT * FROM t ORDER BY 1")
        assert run.status == 0 or "t.parquet" in run.stderr, run.stderr
        refused += run.status == 2
    assert refused > 0


def test_a_flipped_bit_fails_the_pages_checksum(engine):
    path = engine.add(
        "t", pa.table({"s": ["needle"]}), compression="none", write_page_checksum=True, write_statistics=False
    )
    path.write_bytes(path.read_bytes().replace(b"needle", b"needlf"))
    assert "t.parquet" in engine.error("SELECT * FROM t")


def assert_all_read(engine, run, expected):
    """pyarrow, DuckDB, Polars and we find `expected` in the run's one file."""
    [file] = run.files
    engine.tables["t"] = file
    ours = engine.run("SELECT * FROM t", memory=1024).table()
    readings = [
        ours,
        run.table(),
        duckdb.sql(f"FROM '{file}'").to_arrow_table(),
        pl.read_parquet(file).to_arrow(),
    ]
    assert [reading.cast(expected.schema).equals(expected) for reading in readings] == [True] * 4


def test_a_huge_list_goes_on_from_page_to_page(engine):
    items = [
        None if n % 1000 == 7 else {"n": None if n % 3 else n, "s": f"s{n % 70_000}"}
        for n in range(1_100_000)
    ]
    table = pa.table({"id": range(5), "items": [items[:3], None, items, [], items[:5]]})
    engine.add("t", table)
    assert_all_read(engine, engine.run("SELECT * FROM t", memory=1024, cores=1), table)


def test_only_text_that_snappy_hardly_shrinks_is_left_as_it_is(engine):
    noise, rows = Random(0).randbytes, 200_000
    table = pa.table(
        {"hex": [noise(16).hex() for _ in range(rows)], "url": [f"https://a.b/{n}" for n in range(rows)]}
    )
    engine.add("t", table)
    run = engine.run("SELECT /*+ COALESCE(1) */ * FROM t")
    group = pq.read_metadata(run.files[0]).row_group(0)
    hex_size, url_size = (
        group.column(n).total_compressed_size / group.column(n).total_uncompressed_size for n in (0, 1)
    )
    assert 0.97 < hex_size < 1 and url_size < 0.5
    assert_all_read(engine, run, table)


def test_a_row_group_is_cut_at_its_large_pages(engine):
    rows, noise = 70_000, Random(0).randbytes
    bodies = [None if n % 9 == 0 else noise(500 + n // 50) for n in range(rows)]
    table = pa.table({"k": range(rows), "tags": [[n] * (n % 3) for n in range(rows)], "body": bodies})
    engine.add("t", table, data_page_size=20 << 20, max_rows_per_page=rows, use_dictionary=False)
    run = engine.run("SELECT * FROM t", memory=512)
    assert run.table().equals(table)
    assert len(run.files) == math.ceil(table["body"].nbytes / (20 << 20))


def test_all_read_a_required_number_in_a_struct_that_turns_null_late(engine):
    run = engine.run(
        "SELECT if(id % 7 = 0 AND id > 50000, NULL, struct(id)) AS s FROM range(0, 100000, 1, 1)"
    )
    expected = [None if n % 7 == 0 and n > 50_000 else {"id": n} for n in range(100_000)]
    assert pl.read_parquet(run.files[0])["s"].to_list() == run.table()["s"].to_pylist() == expected


def test_polars_dictionaries_travel_as_codes(engine):
    labels = [f"a label of some length, number {n * 7919 % 50}" for n in range(300_000)]
    path = engine.tables["t"] = engine.directory / "polars.parquet"
    pl.DataFrame({"id": range(len(labels)), "label": labels}).write_parquet(path, data_page_size=64 << 10)
    run = engine.run("SELECT * FROM t ORDER BY id DESC")
    assert run.table()["label"].to_pylist() == labels[::-1]
    assert run.total("Shuffle Write Metrics", "Shuffle Bytes Written") < 12 * len(labels)


def test_a_data_page_that_calls_itself_the_other_version(engine):
    path = engine.add("t", pa.table({"n": [1]}), use_dictionary=False, data_page_version="1.0")
    # The first page's header begins with its type.
    path.write_bytes(b"PAR1\x15\x06" + path.read_bytes()[6:])
    assert "t.parquet" in engine.error("SELECT * FROM t")
