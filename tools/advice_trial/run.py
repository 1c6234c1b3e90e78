#!/usr/bin/env python3
"""Score the doctor against real Spark: run a job, apply the first setting advised, and run it again.

Each job is also run under its probes, to check `--what-if`. Results are kept under --out, and the table
printed at the end covers every job there. Needs pyspark and Java. Exits 1 if a score is below 9 in 10.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from jobs import CORES, JOBS, MEMORY, Conf
from pyspark.sql import SparkSession

TARGET = 0.9
MIB = 2**20

Json = dict[str, Any]


def run_on_spark(name: str, conf: Conf, folder: Path, log: Path | None) -> None:
    """Run a job in local mode; without a log, run its preparation."""
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings: dict[str, Any] = {
        **conf,
        "spark.master": f"local[{conf[CORES]}]",
        "spark.driver.memory": conf[MEMORY],
        "spark.app.name": name,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.eventLog.enabled": str(log is not None),
        "spark.eventLog.dir": (log or folder).as_uri(),
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    try:
        body = JOBS[name].body if log else JOBS[name].prepare
        if body:
            body(spark, folder)
    finally:
        spark.stop()
        # The JVM remembers the settings that it was started with, and would give them to the next run.
        for key in settings:
            spark._jvm.System.clearProperty(key)  # type: ignore[union-attr]


class Trial:
    """The runs of one job. Runs with the same heap share a JVM, which halves the time."""

    def __init__(self, name: str, binary: str, out: Path, folder: Path) -> None:
        self.name, self.binary, self.out, self.folder = name, binary, out, folder
        self.jvms: dict[str, ProcessPoolExecutor] = {}

    def spark(self, changes: Conf, log: Path | None) -> None:
        conf = {**JOBS[self.name].conf, **changes}
        if conf[MEMORY] not in self.jvms:
            self.jvms[conf[MEMORY]] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        if (
            error := self.jvms[conf[MEMORY]]
            .submit(run_on_spark, self.name, conf, self.folder, log)
            .exception()
        ):
            # After an OutOfMemoryError the JVM is gone. The log tells whether that is what happened.
            self.jvms.pop(conf[MEMORY]).shutdown()
            if log is None or not any(found["failure"] for found in self.doctor(log.name, {})["findings"]):
                raise error

    def doctor(self, run: str, what_if: Conf) -> Json:
        options = [f"--what-if={key}={value}" for key, value in what_if.items()]
        command = [self.binary, "doctor", str(self.out / run), "--format=json", *options]
        application: Json = json.loads(subprocess.check_output(command))["applications"][0]
        return application

    def spill(self, run: str, changes: Conf) -> int:
        """Return the bytes that a run spilled; at least 1 if it ran out of memory."""
        (self.out / run).mkdir(parents=True)
        self.spark(changes, self.out / run)
        application = self.doctor(run, {})
        totals, died = application["totals"], any(found["failure"] for found in application["findings"])
        return int(max(totals["memoryBytesSpilled"], totals["diskBytesSpilled"], died))

    def result(self) -> Json:
        job = JOBS[self.name]
        if job.prepare:
            self.spark({}, None)
        before = self.spill("before", {})
        if not before:
            raise SystemExit(f"{self.name} did not spill, so it cannot be scored")
        fixes = self.doctor("before", {})["findings"][0]["fixes"]
        fix = next((fix for fix in fixes if fix["conf"]), None)
        probes = [
            {
                "conf": probe,
                "predicted": self.doctor("before", probe)["whatIf"]["predictedMemoryBytesSpilled"],
                "measured": self.spill(f"probe{index}", probe),
            }
            for index, probe in enumerate(job.probes)
        ]
        after = self.spill("after", fix["conf"]) if fix else before
        return {"job": self.name, "before": before, "fix": fix, "after": after, "probes": probes}


def score(name: str, binary: str, out: Path) -> None:
    shutil.rmtree(out / name, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="advice-trial-") as folder:
        trial = Trial(name, binary, out / name, Path(folder))
        try:
            result = trial.result()
        finally:
            for jvm in trial.jvms.values():
                jvm.shutdown()
    (out / name / "result.json").write_text(json.dumps(result, indent=2))


def short(conf: Conf) -> str:
    return ", ".join(f"{key.rsplit('.', 1)[-1]}={value}" for key, value in conf.items())


def report(results: list[Json]) -> bool:
    """Print a Markdown table and the two scores; return whether both reach the target."""
    print("| Job | Spill, MiB | First setting advised | Spill after | What-if: predicted / measured |")
    print("|---|--:|---|--:|---|")
    for result in results:
        advice = short(result["fix"]["conf"]) if result["fix"] else "none"
        probes = "; ".join(
            f"{short(probe['conf'])}: {probe['predicted'] / MIB:.0f} / {probe['measured'] / MIB:.0f}"
            for probe in result["probes"]
        )
        before, after = result["before"] / MIB, result["after"] / MIB
        print(f"| {result['job']} | {before:.0f} | {advice} | {after:.0f} | {probes} |")
    cured = [result["after"] == 0 for result in results]
    right = [(p["predicted"] > 0) == (p["measured"] > 0) for result in results for p in result["probes"]]
    print(f"\nThe first setting advised ended the spill in {sum(cured)} of {len(cured)} jobs.")
    print(f"--what-if said rightly whether spill remains in {sum(right)} of {len(right)} runs.")
    return all(sum(hits) >= TARGET * len(hits) for hits in (cured, right))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"default: all of {', '.join(JOBS)}")
    parser.add_argument("--out", type=Path, required=True, help="folder for event logs and results")
    parser.add_argument("--binary", default=os.environ.get("SPILLGATE_BIN", "spillgate"))
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    out = args.out.resolve()
    for name in args.jobs or JOBS:
        score(name, args.binary, out)
    paths = (out / name / "result.json" for name in JOBS)
    return 0 if report([json.loads(path.read_text()) for path in paths if path.exists()]) else 1


if __name__ == "__main__":
    sys.exit(main())
