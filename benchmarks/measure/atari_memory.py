"""The peak memory of an Atari run with a full buffer: filled, saving, and resuming."""

import json
import resource
import shutil
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dqn_vec_atari as atari
from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.profile_env.isolation import in_own_process
from dqn_vec_runtime import UserError, plain_errors
from dqn_vec_runtime.public.runs import list_checkpoints, step_of
from dqn_vec_runtime.public.settings import parse_flags
from dqn_vec_runtime.runs.supervisor import Supervisor


@dataclass
class Options:
    """Measure a full buffer's memory and disk, into atari.json."""

    buffer_size: int = 1_000_000
    """transitions in the buffer whose memory is measured; it needs as much free disk as memory"""
    results: Path = Path("runs/figures")
    """folder of atari.json"""


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def save_full_buffer(folder: str, size: int) -> dict[str, Any]:
    """Fill a real run's buffer by repeating a few real steps, which is quicker than playing, and checkpoint it."""
    args = atari.Args(buffer_size=size, device="cpu", run_dir=folder)
    with atari.Run(args) as run, closing(atari.Envs(args)) as envs:
        agent = atari.make_agent(args, envs)
        replay = atari.ReplayBuffer(args, envs.obs_shape, run.device)
        run.start(envs, agent, replay)
        assert isinstance(run.supervisor, Supervisor)
        steps = [envs.step(agent.act(envs.obs, 1.0)) for _ in range(100)]
        while replay.added < replay.slots:
            replay.add(steps[replay.added // args.num_envs % len(steps)])
        run.global_step = run.learned_until = replay.added
        agent.update(next(replay.sample(1)), replay.added)
        filled = peak_bytes()
        run.supervisor.checkpoint()
        saved = peak_bytes()
        for _ in range(args.checkpoint_frequency // args.num_envs):
            replay.add(steps[0])
        run.global_step = run.learned_until = replay.added
        run.supervisor.checkpoint()
    on_disk = sum(path.stat().st_size for path in Path(folder, "checkpoints").iterdir())
    return {
        "buffer_size": size,
        "replay_bytes": sum(array.nbytes for array in replay.ring.values()),
        "peak_bytes_full": filled,
        "peak_bytes_saving": saved,
        "disk_bytes_two_checkpoints": on_disk,
    }


def resume_full_buffer(folder: str) -> dict[str, Any]:
    one_more_step = step_of(list_checkpoints(Path(folder))[-1]) + atari.Args.num_envs
    atari.train(atari.Args(resume=folder, total_timesteps=one_more_step, eval_episodes=1, eval_max_steps=1))
    return {"peak_bytes_resuming": peak_bytes()}


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        folder = tempfile.mkdtemp(dir=".")  # the system's temporary folder may itself live in memory
        try:  # each in a new process, since a peak cannot be reset
            figures = in_own_process(save_full_buffer, (folder, options.buffer_size), timeout=3600)
            figures |= in_own_process(resume_full_buffer, (folder,), timeout=3600)
        finally:
            shutil.rmtree(folder)
        if figures.keys() & {"failed", "skipped"}:
            raise UserError(f"the memory check did not finish: {json.dumps(figures)}")
        update_results(options.results / "atari.json", figures | {"hardware": describe_hardware()})


if __name__ == "__main__":
    main()
