from pathlib import Path

import pytest
from helpers import Program, flags, probe, probe_module, refusal, run_as_main, same_weights, scalars, small, stored

import dqn_vec
from dqn_vec_runtime.folder.tensors import list_checkpoints, read_tensors
from dqn_vec_runtime.runs import evaluations


def test_episode_statistics(script):
    summary = script.train(small(script, "Counter", total_timesteps=120, run_dir="run"))
    steps, lengths = scalars("run")["charts/episodic_length"]
    assert summary["episodes"] == 40 and lengths == [3] * 40 == scalars("run")["charts/episodic_return"][1]
    assert len(set(steps)) == 40


def test_actions_need_not_start_at_zero(script):
    probe_module().Shifted.seen.clear()
    script.train(small(script, "Shifted"))
    assert probe_module().Shifted.seen == {-1, 0, 1}


@pytest.mark.parametrize("space", ["float64", "discrete", "multi_discrete", "multi_binary", "dict"])
def test_any_observation_space_trains(space):
    args = small(dqn_vec, "Sampled", learning_rate=0.03, train_frequency=2, eval_episodes=20)
    args.env_kwargs = {"space": space}
    assert dqn_vec.train(args)["eval_return"] == 1  # action 1 pays 1


@pytest.mark.parametrize("name", ["FrozenLake", "Taxi", "Blackjack"])
def test_toy_text_envs_train(name):
    args = small(dqn_vec, env_id=name)
    args.env_kwargs = {}
    assert dqn_vec.train(args)["updates"] == 20


def test_no_two_episodes_share_a_seed(script, monkeypatch):
    seeds, reset = [], probe_module().Walk.reset
    monkeypatch.setattr(probe_module().Walk, "reset", lambda env, **kw: seeds.append(kw["seed"]) or reset(env, **kw))
    monkeypatch.setattr(evaluations, "score_random_player", lambda *_: 0.0)  # it plays the agent's episodes again
    for seed in (1, 2):
        script.train(small(script, num_envs=8, seed=seed, eval_episodes=8))
    assert len(set(seeds)) == len(seeds) > 80 and None not in seeds


@pytest.mark.parametrize("fault", ["nan", "inf", "observation"])
def test_a_value_that_is_not_finite_stops_the_run_by_step_and_env(script, fault, capsys):
    if fault == "observation" and script is not dqn_vec:
        pytest.skip("uint8 frames are always finite")
    args = small(script, env_kwargs={"fault": fault, "at_env": 3, "at_step": 25}, run_dir="run")
    with pytest.raises(SystemExit) as stop:
        script.main(flags(args))
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert stop.value.code == 2 and "env 3" in last_line and "step 100" in last_line
    saved = read_tensors(list_checkpoints(Path("run"))[-1])
    tensors = [*saved["agent"]["q_network"].values(), stored("run", "rewards")]
    assert saved["counters"]["global_step"] == 96 and all(tensor.isfinite().all() for tensor in tensors)


def test_weights_that_blow_up_are_reported_and_never_saved(script):
    with pytest.raises(script.UserError, match="--learning-rate"):
        script.train(small(script, learning_rate=1e18, run_dir="run"))
    assert not list_checkpoints(Path("run"))


def test_an_error_in_the_users_env_keeps_its_traceback(script):
    status, output = Program(script, ["--env-id", probe("broken_constructor"), "--buffer-size", "1000"]).wait()
    assert status == 1 and "probe_envs.py" in output and "KeyError" in output


def test_an_env_registered_by_a_module_in_the_working_folder(script):
    Path("my_envs.py").write_text(
        "import gymnasium, probe_envs\ngymnasium.register('Mine-v0', probe_envs.Counter, max_episode_steps=2)\n"
    )
    status, _ = Program(script, flags(small(script, env_id="my_envs:Mine-v0", run_dir="run"))).wait()
    assert status == 0 and set(scalars("run")["charts/episodic_length"][1]) == {2}


def test_spawned_workers_find_the_users_env():
    dqn_vec.train(small(dqn_vec, num_envs=1, run_dir="sync", eval_episodes=1))
    args = small(dqn_vec, num_envs=1, vector_env="async", run_dir="spawned", eval_episodes=1)
    assert Program(dqn_vec, flags(args), start_method="spawn").wait()[0] == 0 and same_weights("sync", "spawned")


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["--env-id", "CartPol-v1"], "CartPole"),
        (["--env-id", "Pendulum-v1"], "Discrete"),
        (["--env-id", "nowhere.py:Env"], "no file"),
        (["--env-id", "no_such_module:Env-v0"], "no module"),
        (["--env-id", probe("Nothing")], "'Nothing'"),
        (["--env-id", probe("")[:-1]], "ClassName"),
        (["--env-id", probe("Walk"), "--env-kwargs", '{"colour": 1}'], "colour"),
        (["--env-id", probe("Sampled")], "space"),
        (["--env-id", probe("Sampled"), "--env-kwargs", '{"space": "sequence"}'], "observations"),
        (["--env-id", "CartPol-v1", "--vector-env", "async"], "CartPole"),
    ],
)
def test_an_env_that_cannot_work_gets_one_line(script, argv, words, capsys):
    line = refusal(script.main, argv, capsys)
    assert "--env-" in line and words in line and not list(Path().glob("runs/*"))


def test_a_forked_worker_leaves_its_parents_garbage_alone():
    """In a program of its own, since conftest.py protects every fork of this one."""
    program = """
import gc, os, gymnasium as gym, dqn_vec

class Garbage:
    def __init__(self):
        self.cycle, self.owner = self, os.getpid()

    def __del__(self):
        if os.getpid() != self.owner:
            os._exit(1)

def make():
    if os.getpid() != parent:
        gc.collect()
    return gym.make("CartPole-v1")

parent = os.getpid()
gc.disable()
Garbage()
dqn_vec.train(dqn_vec.Args(env_id=make, vector_env="async", num_envs=1, total_timesteps=8, eval_episodes=1))
"""
    Path("garbage.py").write_text(program)
    status, output = Program(run_as_main, ["garbage.py"]).wait()
    assert status == 0, output
