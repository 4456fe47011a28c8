"""What one `zapq` command uses of the machine."""

import subprocess
import sys
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small process stands between the two.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1e3)
"""


class Usage(NamedTuple):
    seconds: float
    """CPU time, user and system, of the command and its workers."""
    peak_mb: float
    """Of its largest process."""

    def __str__(self):
        return f"{self.seconds:5.1f} s {self.peak_mb:5.0f} MB"


def zapq_usage(*words):
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "zapq", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Usage(*map(float, done.stdout.split()))
