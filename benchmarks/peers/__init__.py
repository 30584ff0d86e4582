"""Each module runs in an environment of its own. WORKLOAD names the members, and EXPORTS a folder to keep."""

import os
from pathlib import Path

from benchmarks.workload import Workload

WORKLOAD = Workload(Path(os.environ["WORKLOAD"]))
EXPORTS = Path(os.environ["EXPORTS"])
BATCH = 10_000


def export_of(member: str, suffix: str) -> Path:
    """Named by the member's size and time, so that an export is never stale."""
    status = (WORKLOAD.folder / f"{member}.joblib").stat()
    return EXPORTS / f"{member}-{status.st_size}-{int(status.st_mtime)}{suffix}"
