"""`python launch.py REPORT COMMAND...` runs a command and writes its seconds, peak kilobytes and exit status to REPORT.

Linux starts a child's peak memory at its parent's, so the parent of a measured command must be as small as this.
"""

import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
    seconds = time.perf_counter() - start
    with open(sys.argv[1], "w") as report:
        print(seconds, usage.ru_maxrss, os.waitstatus_to_exitcode(status), file=report)
