"""tantivy has no way to throttle merges, and under steady writes they cost as much as the commits do."""

import glob
import os
from contextlib import suppress
from pathlib import Path

_NICENESS = 10


def give_way() -> None:
    """Has the merge threads yield to requests and commits. Only Linux has a priority for each thread."""
    for thread in glob.glob("/proc/self/task/*"):
        with suppress(OSError):  # It has ended.
            if Path(thread, "comm").read_bytes().startswith(b"merge_thread"):
                os.setpriority(os.PRIO_PROCESS, int(Path(thread).name), os.nice(0) + _NICENESS)
