"""Tables unlike the orders: flat, textual, wide, awkward to sort, and from other writers."""

from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq

from bench.job import quoted

SMALL_FILE_ROWS = 5_000
WIDE_COLUMNS = 200


def draw(stream: int, below: object) -> str:
    """SQL for a number that looks random, from the row's number `i`."""
    return f"CAST(hash(hash(i) // 2 + {stream}) % {below} AS BIGINT)"


def noise(pieces: int) -> str:
    """SQL for 32 characters per piece that hardly compress."""
    return " || ".join(f"md5(i || '-{piece}')" for piece in range(pieces))


def flat(rows: int) -> str:
    return f"""
        SELECT i AS id, i * 7919 % {rows} AS parent, {draw(1, max(1, rows // 5))} AS device,
               'City ' || {draw(2, 1000)} AS city, {draw(3, 100_000)} / 100 AS amount,
               TIMESTAMP '2024-01-01' + to_milliseconds({draw(4, 60_000_000_000)}) AS seen_at,
               DATE '2020-01-01' + CAST({draw(5, 1500)} AS INTEGER) AS day, {draw(6, 10)} = 0 AS flagged
        FROM range({rows}) r(i)"""


def wide(rows: int) -> str:
    kinds = ["{}", "{} / 8", "CAST({} % 1000 AS INTEGER)", "'label ' || {} % 50"]
    columns = [f"{kinds[n % len(kinds)].format(draw(n, 10**9))} AS c{n}" for n in range(WIDE_COLUMNS)]
    return f"SELECT {', '.join(columns)} FROM range({rows // 20}) r(i)"


def query(name: str, rows: int) -> str:
    prefix = "https://example.com/" + "a/rather/long/path/" * 10
    words = f"list_transform(range(50 + {draw(2, 1500)}), lambda w: 'word' || hash(i * 2000 + w) % 20000)"
    key = draw(1, 10**12)
    others = {
        # 1.35 GiB at 10 M rows: five times the budget of the hard sorts.
        "one-row-group": f"SELECT {key} AS k, i AS id, {noise(4)} AS body FROM range({rows}) r(i)",
        "equal-keys": f"SELECT 7 AS k, i AS id, {noise(2)} AS body FROM range({rows}) r(i)",
        "common-prefix": f"SELECT '{prefix}' || {noise(1)} AS url, i AS id FROM range({rows // 2}) r(i)",
        "unique-text": f"""
            SELECT i AS id, md5(CAST(i AS VARCHAR)) AS token,
                   md5(CAST(i * 7919 % {rows} AS VARCHAR)) AS parent_token,
                   'user' || {draw(1, rows)} || '@example.com' AS email
            FROM range({rows}) r(i)""",
        "long-text": f"""
            SELECT {key} AS k, array_to_string({words}, ' ') AS body FROM range({rows // 100}) r(i)""",
        "wide": wide(rows),
    }
    return others.get(name, flat(rows))


def write(name: str, path: Path, rows: int) -> None:
    db, sql = duckdb.connect(), query(Path(name).stem, rows)
    match name:
        case "one-row-group.parquet":
            pq.write_table(db.sql(sql).to_arrow_table(), path, row_group_size=rows)
        case "flat-polars-zstd.parquet":
            pl.DataFrame(db.sql(sql).to_arrow_table()).write_parquet(path, compression="zstd")
        case "flat-pyarrow-gzip.parquet":
            pq.write_table(
                db.sql(sql).to_arrow_table(),
                path,
                compression="gzip",
                compression_level=1,
                data_page_version="2.0",
            )
        case "flat-delta-lz4.parquet":
            db.execute(f"COPY ({sql}) TO {quoted(str(path))} (COMPRESSION lz4, PARQUET_VERSION v2)")
        case "small-files":
            path.mkdir()
            table = db.sql(sql).to_arrow_table()
            for start in range(0, rows, SMALL_FILE_ROWS):
                pq.write_table(table.slice(start, SMALL_FILE_ROWS), path / f"part-{start:012}.parquet")
        case _:
            db.execute(f"COPY ({sql}) TO {quoted(str(path))}")
