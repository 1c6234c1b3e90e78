"""Times examples/orders_job.py from start to exit, on spillgate and on Spark, and compares their files.

    python3 -m bench.orders_script ORDERS.parquet [--repeats N]
    python3 -m bench.orders_script ORDERS.parquet --spill    adaptivity off, at 512m and at 8g

Needs spillgate installed, or SPILLGATE_BIN; and pyspark and Java unless --spill is given.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

from bench.job import ROOT

SCRIPT = (ROOT / "examples" / "orders_job.py").read_text()
ON_SPARK = SCRIPT.replace("from spillgate import", "from pyspark.sql import")
# Spark leaves the order of equal keys open, so rows are compared in the order of their ids.
KEYS, ID = ["customer_id", "order_ts"], "order_id"


def run(script: str, orders: Path, directory: Path) -> tuple[float, str]:
    (directory / "data").mkdir(parents=True)
    (directory / "data" / "orders.parquet").symlink_to(orders.resolve())
    (directory / "job.py").write_text(script)
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python"), "PYTHONWARNINGS": "ignore"}
    if script != ON_SPARK:
        environment.update(PATH="", JAVA_HOME="")
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "job.py"], cwd=directory, env=environment, capture_output=True, text=True
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def same_files(ours: Path, theirs: Path) -> bool:
    parts = [sorted(directory.glob("out/*/part-*")) for directory in (ours, theirs)]
    for our_part, their_part in zip(*parts, strict=True):
        got = pq.read_table(our_part)
        wanted = pq.read_table(their_part).cast(got.schema)
        if got.select(KEYS) != wanted.select(KEYS) or got.sort_by(ID) != wanted.sort_by(ID):
            return False
    return bool(parts[0])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("orders", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--spill", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        if args.spill:
            for memory in ("512m", "8g"):
                settings = f'"{memory}").config("spark.sql.adaptive.enabled", "false")'
                seconds, printed = run(SCRIPT.replace('"512m")', settings), args.orders, work / memory)
                print(f"{memory}, {seconds:.2f} s:\n{printed}")
            return 0
        times: dict[str, list[float]] = {"spillgate": [], "spark": []}
        for repeat in range(args.repeats):
            for engine, script in (("spillgate", SCRIPT), ("spark", ON_SPARK)):
                seconds, printed = run(script, args.orders, work / f"{engine}{repeat}")
                times[engine].append(seconds)
                print(f"{engine}, {seconds:.2f} s:\n{printed}")
        ours, theirs = (statistics.median(each) for each in times.values())
        same = same_files(work / "spillgate0", work / "spark0")
        print(f"median {ours:.2f} s against {theirs:.2f} s: {theirs / ours:.1f}x; same files: {same}")
        return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
