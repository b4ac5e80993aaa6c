"""A table and learning curves, with bootstrap intervals over seeds, from run folders."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from dqn_vec import UserError, parse_flags, plain_errors, tell
from dqn_vec_extras.common.machine import describe_hardware
from dqn_vec_extras.common.writing import markdown_table, write_text
from dqn_vec_extras.reporting.figures import plot
from dqn_vec_extras.reporting.groups import check_seeds, group
from dqn_vec_extras.reporting.records import read_records, save_results
from dqn_vec_extras.reporting.tables import table


@dataclass
class Options:
    """Write report.md and curves.png for dqn-vec, CleanRL and Stable-Baselines3 runs."""

    run_dirs: tyro.conf.Positional[tuple[Path, ...]]
    """run folders, folders of them, or files from --save"""
    output: Path = Path("report")
    """folder to write to"""
    statistic: Literal["mean", "iqm"] = "mean"
    """the curves' line; the other one is drawn dashed"""
    targets: tuple[str, ...] = ()
    """ENV=RETURN: also report the training time until an evaluation first reached it"""
    save: Path | None = None
    """also keep the data in one small JSON file"""


def parse_targets(words: tuple[str, ...]) -> dict[str, float]:
    try:
        return {env_id: float(value) for env_id, value in (word.rsplit("=", 1) for word in words)}
    except ValueError:
        raise UserError(f"--targets {' '.join(words)}: expected ENV=RETURN, such as CartPole-v1=495") from None


def report(options: Options) -> str:
    """Write the report and return its Markdown."""
    targets = parse_targets(options.targets)
    records, problems = read_records(options.run_dirs)
    warnings = [f"could not read {problem}" for problem in problems]
    groups = group(records)
    warnings += check_seeds(groups) + [f"no run is of {env_id} in --targets" for env_id in targets.keys() - groups]
    for warning in warnings:
        tell(f"warning: {warning}")
    if not records:
        raise UserError("there is no run to report on; name run folders, or a folder of them")
    if options.save:
        save_results(options.save, records, describe_hardware())
    plot(groups, options.output / "curves.png", options.statistic)
    solid, dashed = ("mean", "IQM") if options.statistic == "mean" else ("IQM", "mean")
    text = (
        f"{table(groups, targets)}\nBrackets and bands are 95% bootstrap intervals over seeds. IQM is the mean of the "
        "middle half of the seeds.\nEvaluation is the final one; training is the return over the last 100 episodes.\n"
        f"Solid curves show the {solid}, dashed ones the {dashed}.\n\n![Learning curves](curves.png)\n"
    )
    if warnings:
        text += "\n" + markdown_table(["Warnings"], [[warning] for warning in warnings])
    write_text(options.output / "report.md", text)
    print(f"{table(groups, targets)}\nwrote {options.output / 'report.md'} and {options.output / 'curves.png'}")
    return text


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        report(parse_flags(Options, argv))


if __name__ == "__main__":
    main()
