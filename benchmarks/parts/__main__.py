from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tyro

from benchmarks.general import players
from benchmarks.general.envs import own_rule
from benchmarks.general.tasks import Task
from benchmarks.parts.bit_flipping import bit_flipping
from benchmarks.parts.costs import costs
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime.public.settings import parse_flags


@dataclass
class Options:
    part: tyro.conf.Positional[Literal["costs", "bit_flipping", "rule"]]
    results: Path
    seeds: int = 5


def rule(seeds: range) -> list[float]:
    """The usual scheduling rule, on the episodes that the networks are scored on."""
    task = Task("benchmarks.parts.envs:DeadlinesWithMask", 1, 1000, own_rule, "")
    return [players.good_player(task, seed).score for seed in seeds]


def main() -> None:
    options = parse_flags(Options, None)
    parts: dict[str, Any] = {"costs": costs, "bit_flipping": bit_flipping, "rule": rule}
    update_results(options.results / "parts.json", {options.part: parts[options.part](range(1, 1 + options.seeds))})


if __name__ == "__main__":
    main()
