"""Time spillgate beside its peers, and check every result against DuckDB.

examples:
  python3 -m bench                                   the nine core workloads on 10 M orders at 512m
  python3 -m bench all --report results              everything, into results.md and results.json
  python3 -m bench orders sort --engines spillgate,duckdb,sail,spark
  python3 -m bench orders --rows 1000000 --repeats 5
  python3 -m bench core --engines spillgate,pyspark  the command line beside the same engine through PySpark
  python3 -m bench session --engines pyspark,duckdb,polars
  python3 -m bench orders --engines spillgate,cluster,ballista,spark-standalone
  python3 -m bench all --engines cluster --executors 3 --memory 600m --repeats 1
  python3 -m bench tpch --scale 10 --engines spillgate,duckdb
  python3 -m bench core --engines spillgate --budgets 256m,8g
  python3 -m bench core --engines spillgate --sweep --repeats 1
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from bench import environments
from bench.job import ENGINES, OUR_ENGINES, OURS, ROOT, Settings
from bench.workloads import SUITES, WORKLOADS, select

SWEEP = "96m,128m,160m,192m,256m,384m,512m,1g,2g,8g"


def size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)([mg])", text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"expected a size such as 512m or 8g, not {text!r}")
    return int(match[1]) << {"m": 20, "g": 30}[match[2]]


def sizes(text: str) -> list[int]:
    return [size(part) for part in text.split(",")]


def engines(text: str) -> list[str]:
    for name in text.split(","):
        if name not in ENGINES:
            raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(ENGINES)}")
    return text.split(",")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def argument_parser() -> argparse.ArgumentParser:
    suites = "\n".join(f"  {suite}: {' '.join(names)}" for suite, names in SUITES.items() if suite != "all")
    parser = argparse.ArgumentParser(
        "python3 -m bench",
        description=__doc__,
        epilog=f"suites:\n{suites}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("workloads", nargs="*", default=["core"], help="workloads or suites, or `all` (default: core)")
    add(
        "--engines",
        type=engines,
        default=f"{OURS},duckdb,polars,datafusion",
        help=f"of {','.join(ENGINES)} (default: %(default)s)",
    )
    add(
        "--rows",
        type=count,
        default=10_000_000,
        help="orders; other shapes scale with it (default: %(default)s)",
    )
    add("--scale", type=float, default=1, help="TPC-H scale factor (default: %(default)s)")
    add("--memory", type=size, help="every engine's limit (default: 512m; 256m for the hard sorts)")
    add("--budgets", type=sizes, default=[], help="further budgets for spillgate alone, such as 256m,8g")
    add(
        "--sweep",
        dest="budgets",
        action="store_const",
        const=sizes(SWEEP),
        help=f"the same as --budgets {SWEEP}",
    )
    add("--cores", type=count, default=2, help="threads for every engine (default: %(default)s)")
    add(
        "--executors",
        type=count,
        help="for cluster and spark-standalone, sharing the memory (default: one for each core)",
    )
    add("--repeats", type=count, default=3, help="runs of each, interleaved (default: %(default)s)")
    add("--timeout", type=float, default=180, help="seconds allowed for one run (default: %(default)s)")
    add("--rest", type=float, default=2.5, help="idle seconds before each run (default: %(default)s)")
    add("--to-disk", action="store_true", help="keep pushing temporary files out of the page cache")
    add(
        "--all-plans",
        action="store_true",
        help="give each peer all its plans for `orders`, not only its best",
    )
    add("--conf", action="append", default=[], metavar="KEY=VALUE", help="a setting for spillgate")
    add(
        "--binary",
        type=Path,
        default=os.environ.get("SPILLGATE_BIN"),
        help="default: SPILLGATE_BIN, or build it",
    )
    add(
        "--work",
        type=Path,
        default=ROOT / "target" / "bench",
        help="for environments and runs (default: target/bench)",
    )
    add("--data", type=Path, help="where inputs are made and found again (default: WORK/data)")
    add(
        "--python",
        type=Path,
        help="an interpreter that has bench/requirements.txt already, and pyspark for spark",
    )
    add("--ballista-python", type=Path, help="an interpreter that has the ballista package already")
    add("--report", type=Path, metavar="NAME", help="write NAME.md and NAME.json (default: WORK/report)")
    add("--prepared", action="store_true", help=argparse.SUPPRESS)
    return parser


def built_binary() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "spillgate"


def main() -> int:
    parser = argument_parser()
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in WORKLOADS and name not in SUITES]:
        parser.error(f"no workload or suite is called {unknown[0]!r}; --help lists them")
    work = args.work.resolve()
    if not args.prepared:
        needs_pyspark = {"pyspark", "spark", "spark-standalone"} & set(args.engines)
        python = args.python or environments.prepare(work, "spark" if needs_pyspark else "peers")
        os.execvp(python, [str(python), "-m", "bench", "--prepared", *sys.argv[1:]])

    from bench import report, runner  # These need the peers' packages.

    settings = Settings(
        engines=args.engines,
        rows=args.rows,
        scale=args.scale,
        memory=args.memory,
        budgets=args.budgets,
        cores=args.cores,
        executors=args.executors or args.cores,
        repeats=args.repeats,
        timeout=args.timeout,
        rest=args.rest,
        all_plans=args.all_plans,
        to_disk=args.to_disk,
        conf=args.conf,
        binary=(args.binary or built_binary()).resolve() if set(OUR_ENGINES) & set(args.engines) else None,
        ballista_python=args.ballista_python and args.ballista_python.absolute(),
        work=work,
        data=(args.data or work / "data").resolve(),
    )
    if settings.binary is not None:
        os.environ["SPILLGATE_BIN"] = str(settings.binary)
    runs: list[runner.Run] = []
    for workload in select(args.workloads):
        runs += runner.run_workload(workload, settings)
        text = report.save(args.report or work / "report", runs, settings)
    print(text)
    return 1 if report.our_failures(runs) else 0


if __name__ == "__main__":
    sys.exit(main())
