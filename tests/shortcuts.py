"""A tiny run is mostly fixed costs. These fixtures spare the tests in this process those that are not under test.

A `Program`, a sweep's run and a new Python have none of them.
"""

import importlib.metadata
import multiprocessing.forkserver
import os
from functools import cache
from pathlib import Path

import pytest

from dqn_vec_runtime.envs.stepping import vector
from dqn_vec_runtime.runs import provenance
from dqn_vec_runtime.runs.logs import BurstWriter

TESTS = Path(__file__).parent
UNCHANGING_ENVS = ("CartPole-v1", f"{TESTS / 'probe_envs.py'}:", f"{TESTS / 'awkward_envs.py'}:")
PRELOADED = ["pytest", "psutil", "dqn_vec", "dqn_vec_atari", "dqn_vec_extras.report.records"]


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def the_code_and_libraries_are_described_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(provenance, "code_digest", cache(provenance.code_digest))
        patch.setattr(provenance, "git_commit", cache(provenance.git_commit))
        patch.setattr(importlib.metadata, "version", cache(importlib.metadata.version))
        yield


@pytest.fixture(scope="session", autouse=True)
def each_env_is_rehearsed_once():
    """Later runs of the same env get the same findings without a fork, which is slow from so large a process."""
    rehearse_for, known = vector.rehearse_for, {}

    def rehearse_or_recall(factories, run_seed, env_id, *how):
        make, args = factories[0].func, factories[0].args[0]
        if not str(env_id).startswith(UNCHANGING_ENVS) or args.wrappers or "folder" in args.env_kwargs:
            return rehearse_for(factories, run_seed, env_id, *how)
        key = (make, env_id, repr(args.env_kwargs), args.action_masks, how)
        if key not in known or not known[key].is_whole:  # other flags may have made it fail
            known[key] = rehearse_for(factories, run_seed, env_id, *how)
        return known[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vector, "rehearse_for", rehearse_or_recall)
        yield


@pytest.fixture(scope="session", autouse=True)
def one_fork_server_suits_all():
    """Whichever test starts the server decides what it has imported, and each later child imports the rest itself."""
    preload = multiprocessing.forkserver.set_forkserver_preload
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(multiprocessing.forkserver, "set_forkserver_preload", lambda names: preload(names + PRELOADED))
        yield


def backdate(event_file):
    *prefix, second, rest = event_file.name.split(".", 4)
    written = event_file.stat().st_mtime - 2
    os.utime(event_file, (written, written))
    event_file.rename(event_file.with_name(".".join([*prefix, str(int(second) - 2), rest])))


@pytest.fixture(autouse=True)
def earlier_logs_are_two_seconds_older(monkeypatch):
    """A prompt resume waits a second, since TensorBoard orders its files by the second in their names."""
    open_writer = BurstWriter.__init__

    def backdate_and_open(writer, run_dir, step):
        for event_file in sorted(run_dir.glob("events.out.tfevents.*")):
            backdate(event_file)
        open_writer(writer, run_dir, step)

    monkeypatch.setattr(BurstWriter, "__init__", backdate_and_open)
