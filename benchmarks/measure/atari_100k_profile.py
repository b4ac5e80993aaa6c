"""Where the time of the Atari-100k preset goes, and how much memory a run takes at its peak."""

import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from torch.profiler import profile

import dqn_vec_atari as atari
from benchmarks.atari_100k import PLAIN
from benchmarks.measure.atari_100k_memory import ON_ONE_THREAD, peak_of
from benchmarks.measure.time_split import time_split
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags

PRESET = ["--config", PLAIN.name, *ON_ONE_THREAD]
UPDATES = 300
LAYERS = {
    "convolutions": ("aten::convolution", "aten::convolution_backward"),
    "dense layers": ("aten::addmm", "aten::mm"),
}


@dataclass
class Options:
    """Profile the Atari-100k preset, into atari-100k-profile.json."""

    results: Path = Path("runs/figures")
    """folder of that file"""


def update_split() -> dict[str, float]:
    """The share of the updates' time that each kind of layer takes, forward and backward."""
    with tempfile.TemporaryDirectory() as folder:
        args = atari.checked(atari.parse_args([*PRESET, "--run-dir", folder]))
        with atari.Run(args) as run, closing(atari.Envs(args)) as envs:
            agent = atari.make_agent(args, envs)
            replay = atari.ReplayBuffer(args, envs.obs_shape, run.device)
            run.start(envs, agent, replay)
            while replay.added < args.learning_starts:
                replay.add(envs.step(agent.act(envs.obs, 1.0)))
            first, *batches = replay.sample(1 + UPDATES)
            agent.update(first, args.learning_starts)  # it also sets up the kernels
            with profile() as found:
                began = time.perf_counter()
                for batch in batches:
                    agent.update(batch, args.learning_starts)
                seconds = time.perf_counter() - began
    spent = {event.key: event.cpu_time_total / 1e6 for event in found.key_averages()}
    return {kind: round(sum(spent[name] for name in names) / seconds, 3) for kind, names in LAYERS.items()}


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        figures = peak_of(PLAIN)
        figures["run"] = time_split([*PRESET, "--total-timesteps", "4000"])
        figures["update"] = update_split()
        update_results(options.results / "atari-100k-profile.json", figures)


if __name__ == "__main__":
    main()
