"""Another name for `python -m benchmarks.publish`. Like that, it works only in a clone."""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.exit(subprocess.call([sys.executable, "-m", "benchmarks.publish"], cwd=Path(__file__).parents[1]))
