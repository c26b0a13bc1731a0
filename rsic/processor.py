"""What rsic knows of CPUs, with no torch."""

import platform
import re
from functools import cache
from pathlib import Path

# A trial's matrices are too small to keep more threads busy.
MOST_TRIAL_CORES = 16


@cache
def cpu_name() -> str:
    listing = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    found = re.search(r"^model name\s*: (.+)", listing, re.MULTILINE)
    return found[1].strip() if found else platform.processor() or platform.machine()
