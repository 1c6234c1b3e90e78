"""Usage: python -S launch.py REPORT COMMAND...

Runs a command, and writes its seconds, CPU seconds, peak RSS and bytes written to REPORT. The kernel starts a
child's peak at its parent's size, so only a parent as small as this one gets the child's own figure.
"""

import os
import sys
import time

start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - start
with open(sys.argv[1], "w") as report:
    print(
        seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, usage.ru_oublock * 512, file=report
    )
code = os.waitstatus_to_exitcode(status)
sys.exit(code if code >= 0 else 128 - code)
