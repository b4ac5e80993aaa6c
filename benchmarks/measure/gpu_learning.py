"""Fail unless the CartPole runs in these folders used CUDA graphs and learned the task."""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    for folder in sys.argv[1:]:
        summary = json.loads(Path(folder, "summary.json").read_bytes())
        if not (summary["compiled"] or summary["fast_path"]) or summary["eval_return"] <= 300:
            sys.exit(f"{folder} did not learn CartPole with CUDA graphs: {summary}")
