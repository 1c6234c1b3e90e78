"""Makes each input the first time that it is needed, in a directory named after its size."""

import shutil
import subprocess
import sys
from pathlib import Path

from bench.data import orders, shapes
from bench.job import Settings

USUAL_ROWS = 10_000_000
SKEW = {"even": 0.0, "skewed": 0.4}


def directory_name(family: str, settings: Settings) -> str:
    if family == "tpch":
        return f"tpch-{settings.scale:g}"
    millions, rest = divmod(settings.rows, 1_000_000)
    if settings.rows == USUAL_ROWS:
        return family
    return f"{family}-{settings.rows}" if rest else f"{family}-{millions}m"


def prepare(place: str, settings: Settings) -> Path:
    """Return the path of an input such as `even/orders.parquet`. It gets its name only once complete."""
    family, name = place.split("/")
    path = settings.data / directory_name(family, settings) / name
    if path.exists():
        return path
    print(f"making {path}", file=sys.stderr)
    partial = path.parent / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    if family == "tpch":
        generator = Path(sys.executable).with_name("tpchgen-cli")
        options = [f"--scale-factor={settings.scale:g}", f"--tables={path.stem}", f"--output-dir={partial}"]
        subprocess.run([generator, "parquet", "--quiet", *options], check=True)
    elif family == "shapes":
        shapes.write(name, partial / name, settings.rows)
    else:
        orders.write(name, partial / name, settings.rows, SKEW[family])
    (partial / name).rename(path)
    partial.rmdir()
    return path
