"""Records real Spark's answers, in one JVM: `cd tests/pyspark && python -m etl.record [SCRIPT...]`."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from pyspark.sql import SparkSession

import etl
from etl import inputs

os.environ["TZ"] = "UTC"
os.environ["PYSPARK_PYTHON"] = sys.executable
time.tzset()
spark = SparkSession.builder.master("local[2]").config(map=etl.SETTINGS).getOrCreate()
etl.ANSWERS.mkdir(exist_ok=True)
with tempfile.TemporaryDirectory() as scratch:
    data = inputs.write(Path(scratch))
    for name in sys.argv[1:] or etl.SCRIPTS:
        answers = etl.run(name, spark.newSession(), data, Path(tempfile.mkdtemp(dir=scratch)))
        (etl.ANSWERS / f"{name}.json").write_text(json.dumps(answers, indent=1, ensure_ascii=False) + "\n")
        print(name, flush=True)
