"""Runs a command and watches what it uses. Limits are handed to an engine and observed, never enforced."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.job import ROOT, Settings

POLL_SECONDS = 0.1
ERROR_CHARS = 300


@dataclass
class Usage:
    seconds: float = 0
    cpu_seconds: float = 0
    # What the rest of the machine used meanwhile: distrust the time if it is large.
    other_cpu_seconds: float = 0
    peak_rss_bytes: int = 0
    peak_temp_bytes: int = 0
    written_bytes: int = 0
    error: str | None = None


def evict(path: str) -> None:
    """Write a file to the disk and drop it from the page cache, so that reading it back costs what it would
    on a machine with no memory to spare."""
    with open(path, "rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def temp_bytes(directory: Path, processes: list[psutil.Process], to_disk: bool) -> int:
    """The space that files in `directory` take, counting those that are open but have no name."""
    paths = [os.path.join(parent, name) for parent, _, names in os.walk(directory) for name in names]
    for process in processes:
        with contextlib.suppress(OSError):
            paths += [entry.path for entry in os.scandir(f"/proc/{process.pid}/fd")]
    sizes = {}
    for path in paths:
        with contextlib.suppress(OSError):
            if (os.readlink(path) if path.startswith("/proc/") else path).startswith(str(directory)):
                status = os.stat(path)
                sizes[status.st_ino] = status.st_blocks * 512
                if to_disk:
                    evict(path)
    return sum(sizes.values())


def machine_cpu_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)


def watch(launcher: subprocess.Popen[bytes], temp: Path, settings: Settings, usage: Usage) -> None:
    """Poll the launcher's descendants until it ends. Only this sees a JVM that Python started."""
    deadline, root, cpu = time.monotonic() + settings.timeout, psutil.Process(launcher.pid), {}
    while launcher.poll() is None:
        if time.monotonic() > deadline:
            usage.error = f"timed out after {settings.timeout:g} s"
            return
        with contextlib.suppress(psutil.Error):
            tree = root.children(recursive=True)
            usage.peak_rss_bytes = max(
                usage.peak_rss_bytes, sum(process.memory_info().rss for process in tree)
            )
            usage.peak_temp_bytes = max(usage.peak_temp_bytes, temp_bytes(temp, tree, settings.to_disk))
            cpu.update({process.pid: sum(process.cpu_times()[:2]) for process in tree})
            usage.cpu_seconds = sum(cpu.values())
        time.sleep(POLL_SECONDS)


def measure(command: list[str], directory: Path, temp: Path, settings: Settings) -> Usage:
    report, log, usage = directory / "usage", directory / "log", Usage()
    machine_cpu = machine_cpu_seconds()
    with log.open("wb") as output:
        launcher = subprocess.Popen(
            [sys.executable, "-S", Path(__file__).with_name("launch.py"), report, *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=directory,
            env={**os.environ, "PYTHONPATH": f"{ROOT}:{ROOT / 'python'}"},
            start_new_session=True,
        )
    try:
        watch(launcher, temp, settings, usage)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(launcher.pid, signal.SIGKILL)  # The launcher's own group, with any JVM.
        launcher.wait()
    if usage.error is None:
        seconds, cpu, rss, written = map(float, report.read_text().split())
        usage.seconds, usage.written_bytes = seconds, int(written)
        usage.cpu_seconds, usage.peak_rss_bytes = (
            max(usage.cpu_seconds, cpu),
            max(usage.peak_rss_bytes, int(rss)),
        )
        usage.other_cpu_seconds = max(0, machine_cpu_seconds() - machine_cpu - usage.cpu_seconds)
        if launcher.returncode != 0:
            tail = " ".join(log.read_text(errors="replace").split())[-ERROR_CHARS:]
            usage.error = f"exit status {launcher.returncode}: {tail}"
    return usage
