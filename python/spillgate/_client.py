"""Imports the Connect client, which under `python -c` would exit the process.

There it takes itself to be running its doctests and looks for a Spark installation, unless there is a prompt.
"""

import importlib
import sys

_has_prompt = hasattr(sys, "ps1")
vars(sys).setdefault("ps1", "")
try:
    importlib.import_module("pyspark.sql.connect")
finally:
    if not _has_prompt:
        del sys.ps1
