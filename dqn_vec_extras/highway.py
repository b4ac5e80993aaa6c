"""Write generated highway scenarios as CommonRoad 2020a files: `python -m dqn_vec_extras.highway DIR`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tyro

from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.writing import write_text
from dqn_vec_extras.commonroad.highways import generate, to_xml
from dqn_vec_runtime import UserError, plain_errors
from dqn_vec_runtime.public.settings import parse_flags
from dqn_vec_runtime.public.system import derive_seed

MAX_COUNT = 1_000_000


@dataclass
class Options:
    """Write generated highway scenarios as CommonRoad 2020a files."""

    folder: tyro.conf.Positional[Path]
    count: int = 100
    """how many files"""
    seed: int = 1
    """another seed gives other scenarios, under other names"""


def highway_seeds(seed: int, count: int) -> Iterator[int]:
    """All different, or one highway could be both trained on and held out. Among 100,000 draws, a few repeat."""
    used = set()
    for number in range(1, count + 1):
        drawn = derive_seed(seed, number)
        yield drawn + (number << 31) if drawn in used else drawn
        used.add(drawn)


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1, options, "count", "seed")
        if options.count > MAX_COUNT:
            raise UserError(f"--count {options.count} is out of range; use at most {MAX_COUNT:,}")
        for number, seed in enumerate(highway_seeds(options.seed, options.count), 1):
            name = f"ZAM_Highway-{options.seed}_{number}_T-1"
            text = to_xml(generate(seed), name).decode()
            write_text(options.folder / f"{name}.xml", text)
        print(f"wrote {options.count} scenarios to {options.folder}")


if __name__ == "__main__":
    main()
