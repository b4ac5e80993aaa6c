"""How much memory a run of an Atari-100k preset takes at its peak."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.atari_100k import BBF, Preset
from benchmarks.harness.scratch import scratch_on_disk
from benchmarks.measure.atari_memory import peak_bytes
from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.profile_env.isolation import in_own_process
from dqn_vec_runtime import UserError, plain_errors
from dqn_vec_runtime.public.settings import parse_flags

# Boxing has all 18 actions, and so the largest head.
ON_ONE_THREAD = ["--env-id", "BoxingNoFrameskip-v4", "--device", "cpu", "--torch-threads", "1"]


@dataclass
class Options:
    """Measure the preset atari-100k-bbf, into atari-100k-bbf-memory.json."""

    results: Path = Path("runs/figures")
    """folder of that file"""


def run_with_few_updates(preset: Preset) -> dict[str, Any]:
    """Every step, checkpoint and evaluation game of the preset. Fewer updates save time, and take no less memory."""
    with scratch_on_disk() as folder:
        flags = ["--config", preset.name, *ON_ONE_THREAD, "--train-frequency", "200", "--run-dir", folder]
        load_script(preset.script).main(flags)
    return {"peak_bytes": peak_bytes()}


def peak_of(preset: Preset) -> dict[str, Any]:
    figures = in_own_process(run_with_few_updates, (preset,), timeout=3600)
    if "peak_bytes" not in figures:
        raise UserError(f"the memory check did not finish: {json.dumps(figures)}")
    return figures


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        update_results(options.results / "atari-100k-bbf-memory.json", peak_of(BBF))


if __name__ == "__main__":
    main()
