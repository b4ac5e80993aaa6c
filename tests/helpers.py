import gc
import json
import multiprocessing
import os
import resource
import runpy
import signal
import sys
import tarfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras._running.forking import process_context
from dqn_vec_extras.report.records import read_events
from dqn_vec_runtime.envs.loading.building import find_env
from dqn_vec_runtime.folder.tensors import list_checkpoints
from dqn_vec_runtime.settings.values import settings_of

ROOT = Path(__file__).parents[1]
CPU = torch.device("cpu")
ALL_OPTIONS = {"double_dqn": True, "n_step": 3, "layer_norm": True, "anneal_lr": True, "normalize_obs": True,
               "huber": True, "max_grad_norm": 0.05, "gradient_steps": 2, "tau": 0.5}  # fmt: skip
# For what only the runtime and a script's `Run` take part in. test_scripts.py shows that both scripts have the same.
one_script = pytest.mark.parametrize("script", [dqn_vec], ids=["vector"])


def unpack(archive, folder="."):
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    return Path(folder)


def go_back(run_dir, checkpoints=1):
    """Make a finished run look killed, before its last few checkpoints."""
    Path(run_dir, "summary.json").unlink()
    for path in list_checkpoints(Path(run_dir))[-checkpoints:]:
        path.unlink()


def awkward(name):
    return f"{ROOT / 'tests' / 'awkward_envs.py'}:{name}"


def probe(name):
    return f"{ROOT / 'tests' / 'probe_envs.py'}:{name}"


def small(script, env="Walk", env_kwargs=None, **changes):
    """Settings for a run of a fraction of a second, on the same probe env for either script."""
    pixels = script is dqn_vec_atari
    settings = {
        "env_id": probe(env), "env_kwargs": {"pixels": pixels} | (env_kwargs or {}), "num_envs": 4, "device": "cpu",
        "total_timesteps": 240, "learning_starts": 40, "train_frequency": 10, "target_network_frequency": 50,
        "buffer_size": 100, "batch_size": 4, "hidden_sizes": (16,), "eval_episodes": 2, "torch_threads": 1,
        "exploration_fraction": 0.5,
    }  # fmt: skip
    return script.Args(**settings | ({"frame_size": 36} if pixels else {}) | changes)


def flags(args, name="settings.json"):
    """A command line for these settings."""
    Path(name).write_text(json.dumps(settings_of(args)))
    return ["--config", name] + (["--run-dir", args.run_dir] if args.run_dir else [])


def newest_checkpoint(run_dir):
    return torch.load(list_checkpoints(Path(run_dir))[-1], weights_only=True)


def stored(run_dir, name):
    """One of the replay's arrays, oldest first, from the pieces of the newest checkpoint."""
    checkpoint = newest_checkpoint(run_dir)
    paths = [Path(run_dir, f"checkpoints/frames_{end:012d}.pt") for end in checkpoint["frames"]["ends"]]
    pieces = [*map(torch.load, paths), checkpoint["frames"]["newest"]]
    return torch.cat([piece["bulk"][name] for piece in pieces])[: -checkpoint["settings"]["num_envs"]]


def same_weights(first, second):
    paths = (list_checkpoints(Path(run_dir))[-1] for run_dir in (first, second))
    a, b = (torch.load(path, weights_only=False)["agent"] for path in paths)  # our own files; the safe way is slow
    return all(torch.equal(a[net][name], b[net][name]) for net in ("q_network", "target_network") for name in a[net])


def scalars(run_dir):
    return {tag: (steps.tolist(), values.tolist()) for tag, (steps, values, _) in read_events(Path(run_dir))[0].items()}


def play(policy, env, episodes, seed_of=lambda _: None):
    returns = []
    for episode in range(episodes):
        (obs, info), done = env.reset(seed=seed_of(episode)), False
        returns.append(0.0)
        while not done:
            action = policy(obs, info.get("action_mask") if policy.args.action_masks else None)
            assert action in env.action_space
            obs, reward, terminated, truncated, info = env.step(action)
            returns[-1] += reward
            done = terminated or truncated
    return returns


def wait_until(condition, seconds=300, every=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(every)


def run_as_main(argv):
    """For a `Program`: what `python FILE ...` does."""
    sys.argv = argv
    runpy.run_path(argv[0], run_name="__main__")


def _program(script, argv, folder, start_method, environment, file_limit):
    gc.freeze()  # or a full collection walks, and so copies, all that the server has imported
    os.setsid()
    os.chdir(folder)
    os.environ.update(environment or {})
    with open("output.txt", "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if file_limit:  # a write past this size fails, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    multiprocessing.set_start_method(start_method, force=True)
    main = script if callable(script) else load_script(script).main
    main(argv)


class Program:
    """A script's `main`, or a function like it, in a process group of its own. It forks from a server that has torch
    imported already."""

    def __init__(self, script, argv, start_method="fork", environment=None, file_limit=None):
        context = process_context("stable_baselines3", "ale_py", "pytest")
        name = script if isinstance(script, str) or callable(script) else script.__name__
        work = (name, argv, os.getcwd(), start_method, environment, file_limit)
        self.process = context.Process(target=_program, args=work)
        self.process.start()

    def wait(self, seconds=120):
        """The exit code and the output, once the whole group is gone."""
        try:
            self.process.join(seconds)
            assert self.process.exitcode is not None, "it hangs"
            wait_until(lambda: not self.survivors(), 10)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.exitcode, Path("output.txt").read_text()

    def survivors(self):
        alive = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) == self.process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process.pid)
        return alive


def refusal(main, argv, capsys):
    """The one line with which a command line is refused."""
    capsys.readouterr()
    try:
        main(argv)
    except SystemExit as stop:
        lines = capsys.readouterr().err.splitlines()
        assert stop.code == 2 and len(lines) == 1 and lines[0].startswith("error: "), lines
        return lines[0]
    raise AssertionError(f"{argv} was accepted")


def probe_module():
    """The copy of probe_envs.py that the scripts load, for tests that watch its classes."""
    return sys.modules[find_env(probe("Probe")).entry_point.__module__]
