"""How much memory this process has taken, and may take."""

import os
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path


def peak_megabytes() -> float:
    """Of this process and its children. Libraries that they share count in each."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    kilobytes = 0
    for file in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):  # a process may end meanwhile
            status = dict(re.findall(rb"^(Pid|PPid|VmHWM):\s*(\d+)", file.read_bytes(), re.M))
            if os.getpid() in (int(status.get(name, 0)) for name in (b"Pid", b"PPid")):
                kilobytes += int(status.get(b"VmHWM", 0))
    return kilobytes * 1024 / 1e6


def usable_megabytes() -> float:
    limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    cgroup = Path("/sys/fs/cgroup/memory.max")
    if cgroup.is_file() and (capped := cgroup.read_text().strip()).isdecimal():
        limit = min(limit, int(capped))
    return limit / 1e6
