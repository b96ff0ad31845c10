"""A virtual machine may hand memory that lies free for a second or two back to its host. The next
touch then costs more than the job itself, and which contender pays is chance. So the memory that a
run will take, for its arrays or as page cache, is touched and freed just before.
"""

import mmap
import os
import re
import sys
import time

# How many bytes a peer should warm once it has imported its framework.
VARIABLE = "BENCH_WARM_BYTES"
IDLE_SECONDS = 3


def warm(size: int) -> None:
    size = min(size, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2)
    if size == 0:
        return
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(range(0, size, mmap.PAGESIZE)))


def warm_again() -> None:
    """For a peer whose imports take so long that the memory is idle again. This is not timed."""
    start = time.perf_counter()
    warm(int(os.environ.get(VARIABLE, 0)))
    print(f"warmed for {time.perf_counter() - start:f} s", file=sys.stderr)


def seconds_warming(stderr: str) -> float:
    return sum(map(float, re.findall(r"^warmed for (\S+) s$", stderr, re.MULTILINE)))
