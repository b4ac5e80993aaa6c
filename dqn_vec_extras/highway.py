"""Write generated highway scenarios as CommonRoad 2020a files: `python -m dqn_vec_extras.highway DIR`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from dqn_vec_extras.common.options import at_least
from dqn_vec_extras.common.writing import write_text
from dqn_vec_extras.commonroad.highways import generate, to_xml
from dqn_vec_runtime.errors import plain_errors
from dqn_vec_runtime.seeds import derive_seed
from dqn_vec_runtime.settings.flags import parse_flags


@dataclass
class Options:
    """Write generated highway scenarios as CommonRoad 2020a files."""

    folder: tyro.conf.Positional[Path]
    count: int = 100
    """how many files"""
    seed: int = 1
    """another seed gives other scenarios, under other names"""


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1, options, "count", "seed")
        for number in range(1, options.count + 1):
            name = f"ZAM_Highway-{options.seed}_{number}_T-1"
            text = to_xml(generate(derive_seed(options.seed, number)), name).decode()
            write_text(options.folder / f"{name}.xml", text)
        print(f"wrote {options.count} scenarios to {options.folder}")


if __name__ == "__main__":
    main()
