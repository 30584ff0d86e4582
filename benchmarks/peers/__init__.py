"""The alternatives that Votary is timed against. Each module runs as a process, in its peer's environment.

The variable WORKLOAD is the workload's folder. EXPORTS is a folder that keeps converted members between runs.
"""

import os
from pathlib import Path

from benchmarks.workload import Workload

WORKLOAD = Workload(Path(os.environ["WORKLOAD"]))
EXPORTS = Path(os.environ["EXPORTS"])
BATCH = 10_000


def export_of(member: str, suffix: str) -> Path:
    """Where to keep a converted member. The name has the file's size and time, so it is never stale."""
    status = (WORKLOAD.folder / f"{member}.joblib").stat()
    return EXPORTS / f"{member}-{status.st_size}-{int(status.st_mtime)}{suffix}"
