"""Room for a measurement's large files."""

from pathlib import Path
from tempfile import TemporaryDirectory


def scratch_on_disk() -> TemporaryDirectory[str]:
    """The system's own temporary folder may live in memory."""
    Path("runs").mkdir(exist_ok=True)
    return TemporaryDirectory(dir="runs")
