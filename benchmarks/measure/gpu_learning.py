"""Fail unless the CartPole runs in these folders were compiled and learned the task."""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    for folder in sys.argv[1:]:
        summary = json.loads(Path(folder, "summary.json").read_bytes())
        if not summary["compiled"] or summary["eval_return"] <= 300:
            sys.exit(f"{folder} did not learn CartPole, compiled: {summary}")
