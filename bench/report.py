"""Writes the medians of the runs as Markdown, and every run as JSON."""

import json
import platform
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from importlib.metadata import distributions
from pathlib import Path
from statistics import median

from bench.job import CLUSTER, ENGINES, OUR_ENGINES, OURS, Settings
from bench.runner import Run
from bench.workloads import SUITES, WORKLOADS

MIB = 1 << 20


@dataclass(frozen=True)
class Result:
    """The medians of one engine's runs of one workload."""

    workload: str
    engine: str
    plan: str | None
    memory: int
    limit: int
    seconds: float
    peak_rss_bytes: float
    highest_rss_bytes: int
    peak_temp_bytes: float
    written_bytes: float
    output_bytes: float
    error: str | None

    def cell(self) -> str:
        if self.error:
            return (
                "wrong"
                if self.error.startswith("wrong")
                else "times out"
                if self.error.startswith("timed")
                else "fails"
            )
        mark = "†" if self.highest_rss_bytes > self.limit else ""
        return f"{self.seconds:.3g} / {self.peak_rss_bytes / MIB:.0f}{mark}"


def summarise(runs: list[Run]) -> list[Result]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.workload, run.engine, run.plan, run.memory, run.limit].append(run)
    return [
        Result(
            *key,
            seconds=median(run.seconds for run in group),
            peak_rss_bytes=median(run.usage.peak_rss_bytes for run in group),
            highest_rss_bytes=max(run.usage.peak_rss_bytes for run in group),
            peak_temp_bytes=median(run.usage.peak_temp_bytes for run in group),
            written_bytes=median(run.usage.written_bytes for run in group),
            output_bytes=median(run.output_bytes for run in group),
            error=next((run.error for run in group if run.error), None),
        )
        for key, group in groups.items()
    ]


def our_failures(runs: list[Run]) -> list[Result]:
    """Wrong results, overshoots and failures. A clean refusal is allowed only below a budget that passes."""
    ours = [result for result in summarise(runs) if result.engine in (OURS, CLUSTER)]

    def is_below_floor(result: Result) -> bool:
        same = [each for each in ours if (each.workload, each.engine) == (result.workload, result.engine)]
        passing = [other.memory for other in same if not other.error]
        return result.memory < min(passing, default=0) and str(result.error).startswith("exit status 2:")

    return [
        result
        for result in ours
        if result.highest_rss_bytes > result.limit or (result.error and not is_below_floor(result))
    ]


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def comparison(results: list[Result], settings: Settings) -> str:
    """Each engine's best plan, side by side."""
    best: dict[str, dict[str, Result]] = defaultdict(dict)
    for result in results:
        if result.memory == (settings.memory or WORKLOADS[result.workload].memory):
            rivals = [best[result.workload].get(result.engine, result), result]
            best[result.workload][result.engine] = min(
                rivals, key=lambda rival: (bool(rival.error), rival.seconds)
            )

    # Each column of ratios: its title, our engine, and those whose fastest it is set against.
    peers = [engine for engine in settings.engines if engine not in OUR_ENGINES]
    local = [engine for engine in (OURS, "pyspark") if engine in settings.engines and peers]
    ratios = [(f"{engine} against the fastest peer", engine, peers) for engine in local]
    if CLUSTER in settings.engines:
        others = [engine for engine in settings.engines if engine != CLUSTER]
        ratios += [(f"{CLUSTER} against {engine}", CLUSTER, [engine]) for engine in others]

    def row(name: str, cells: dict[str, str], seconds: dict[str, float]) -> list[str]:
        def ratio(ours: str, rivals: list[str]) -> str:
            theirs = [seconds[engine] for engine in rivals if engine in seconds]
            return f"{min(theirs) / seconds[ours]:.2f}x" if theirs and ours in seconds else ""

        figures = [cells.get(engine, "incomplete") for engine in settings.engines]
        return [name, *figures, *(ratio(ours, rivals) for _, ours, rivals in ratios)]

    times = {
        name: {engine: result.seconds for engine, result in found.items() if not result.error}
        for name, found in best.items()
    }
    rows = [
        row(name, {engine: result.cell() for engine, result in found.items()}, times[name])
        for name, found in best.items()
    ]
    queries = [times.get(name, {}) for name in SUITES["tpch"]]
    totals = {
        engine: sum(query[engine] for query in queries)
        for engine in settings.engines
        if all(engine in query for query in queries)
    }
    if totals:
        rows.append(row("TPC-H total", {engine: f"{total:.3g}" for engine, total in totals.items()}, totals))
    return table(["Workload", *settings.engines, *(title for title, _, _ in ratios)], rows)


def budgets(results: list[Result]) -> str:
    ours: dict[str, dict[int, Result]] = defaultdict(dict)
    for result in results:
        if result.engine == OURS:
            ours[result.workload][result.memory] = result
    sizes = sorted({memory for found in ours.values() for memory in found})
    rows = []
    for name, found in ours.items():
        passing = [found[memory].seconds for memory in sorted(found) if not found[memory].error]
        ratio = f"{passing[0] / passing[-1]:.2f}x" if passing else ""
        rows.append([name, *(found[memory].cell() if memory in found else "" for memory in sizes), ratio])
    return table(["Workload", *(f"{memory // MIB}m" for memory in sizes), "Smallest against largest"], rows)


def details(results: list[Result]) -> str:
    def row(result: Result) -> list[str]:
        sizes = [
            result.limit,
            result.peak_rss_bytes,
            result.peak_temp_bytes,
            result.written_bytes,
            result.output_bytes,
        ]
        engine = f"{result.engine} ({result.plan})" if result.plan else result.engine
        return [result.workload, engine, f"{result.seconds:.3f}", *(f"{size / MIB:.0f}" for size in sizes)]

    header = ["Workload", "Engine", "Seconds", "Limit", "Peak RSS", "Peak temporary", "Written", "Output"]
    return table(header, (row(result) for result in results if not result.error))


def save(name: Path, runs: list[Run], settings: Settings) -> str:
    """Write NAME.md and NAME.json, and return the Markdown."""
    results = summarise(runs)
    sections = [
        f"{settings.rows:,} rows, TPC-H at scale factor {settings.scale:g}, {settings.cores} cores, "
        f"medians of {settings.repeats} interleaved runs.",
        "Cells are seconds / peak RSS in MiB; † marks a run over its limit.",
        *(
            [f"A cluster has {settings.executors} executors, and its RSS is that of the largest."]
            if any(result.limit < result.memory for result in results)
            else []
        ),
        comparison(results, settings),
        *([f"{OURS} at each budget:", budgets(results)] if settings.budgets else []),
        "In detail, with sizes in MiB:",
        details(results),
        "\n".join(
            f"- {result.workload}, {result.engine} at {result.memory // MIB}m: {result.error}"
            for result in results
            if result.error
        ),
    ]
    text = "\n\n".join(sections).strip() + "\n"
    document = {
        "machine": platform.platform(),
        "versions": {
            package.name: package.version
            for package in distributions()
            if package.name in (*ENGINES, "pyspark")
        },
        "settings": {key: value for key, value in asdict(settings).items() if not isinstance(value, Path)},
        "results": [asdict(result) for result in results],
        "runs": [asdict(run) for run in runs],
    }
    name.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{name}.md").write_text(text)
    Path(f"{name}.json").write_text(json.dumps(document, indent=1))
    return text
