"""--vector-env native and envpool."""

import re
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import probe_envs
import pytest
import torch
from helpers import CPU, ROOT, go_back, newest_checkpoint, play, same_weights, scalars, small
from hypothesis import given, settings
from hypothesis import strategies as st

import dqn_vec
import dqn_vec_atari
from dqn_vec import UserError
from dqn_vec_extras import rainbow
from dqn_vec_runtime.envs.batched import arrays

MODES = pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])


def batch(script, env="Walk", kwargs=None, **changes):
    env_id = f"{ROOT / 'tests' / 'batched_envs.py'}:{env}"
    return small(script, env_kwargs=kwargs, **{"env_id": env_id, "vector_env": "native"} | changes)


def counted(env, episodes):
    """What `Counter` plays, as (numbers, reward, next numbers, terminated) for each episode."""
    length = 2 + env % 3
    return [[((episode, t, env), t + 1, (episode, t + 1, env), t + 1 == length and episode % 2 == 0)
             for t in range(length)] for episode in range(1, episodes)]  # fmt: skip


@MODES
def test_the_replay_holds_what_a_naive_one_would(script, mode):
    """Every sampled stack, return and bootstrap is of one episode, and every real transition is sampled."""
    args = batch(script, "Counter", {"mode": mode, "masked": True}, num_envs=3, n_step=3, gamma=0.5, buffer_size=90)
    with closing(script.Envs(args)) as envs:
        replay = script.ReplayBuffer(args, envs.obs_shape, CPU, envs.mask_size)
        envs.reset()
        for _ in range(40):
            replay.add(envs.step(envs.mask.argmax(1)))
    ids = np.unique(replay.draw(3000))
    sample = replay.gather(ids)
    obs, next_obs = probe_envs.numbers(sample.obs, 3), probe_envs.numbers(sample.next_obs, 3)
    voids = [t for env in range(3) for t in range(10, 40) if mode == "NextStep" and t % (3 + env) == 2 + env]
    assert len(ids) == 90 - len(voids)
    for row in np.flatnonzero(ids < replay.added - 9):  # the newest returns are still short
        episode, t, env = obs[row]
        ahead = counted(env, 30)[episode - 1][t : t + 3]
        assert sample.returns[row] == sum(0.5**k * step[1] for k, step in enumerate(ahead))
        assert sample.discounts[row] == (0 if ahead[-1][3] else 0.5 ** len(ahead))
        assert sample.mask[row, t % 2] and sample.mask[row].sum() == 1
        if not ahead[-1][3]:
            assert tuple(next_obs[row]) == ahead[-1][2]
            assert sample.next_mask[row].tolist() == np.eye(2, dtype=bool)[ahead[-1][2][1] % 2].tolist()
        if script is dqn_vec_atari:
            stack = probe_envs.numbers(sample.obs[row], 3)
            assert stack.tolist() == [[episode, max(0, t - back), env] for back in (3, 2, 1, 0)]


@MODES
def test_true_values_are_learned(mode):
    """A sampled reset step would teach the final observations a value of 0, and those are ordinary states here."""
    dqn_vec.train(batch(dqn_vec, "Chain", {"mode": mode}, gamma=0.9, n_step=2, total_timesteps=800, batch_size=16,
                        train_frequency=2, learning_rate=2e-2, anneal_lr=True, end_e=1.0, hidden_sizes=(32,),
                        run_dir="run", buffer_size=400))  # fmt: skip
    values = dqn_vec.load_policy("run").agent.q_network(torch.eye(3)).detach().numpy()
    np.testing.assert_allclose(values, np.array([[0.81, 0.9, 1.0]] * 2).T, atol=0.03)


@MODES
def test_reset_steps_count_for_the_schedule_and_for_nothing_else(mode):
    changes = {"num_envs": 1, "total_timesteps": 120, "normalize_obs": True, "log_frequency": 30, "log_info": ("t",)}
    summary = dqn_vec.train(batch(dqn_vec, "Counter", {"mode": mode}, run_dir="run", **changes))
    assert (summary["global_step"], summary["updates"], summary["target_syncs"]) == (120, 8, 2)
    assert summary["episodes"] == (40 if mode == "NextStep" else 60)
    assert (summary["train_return"], summary["reward_per_step"], summary["eval_return"]) == (3, 1.5, 3)
    logged = scalars("run")
    for tag, value in {"charts/episodic_return": 3, "charts/episodic_length": 2, "info/t": 2}.items():
        assert logged[tag] == ([30, 60, 90, 120], [value] * 4)
    network = newest_checkpoint("run")["agent"]["q_network"]
    assert network["norm.count"] == (80 if mode == "NextStep" else 120)
    assert network["norm.mean"][0, 1] == pytest.approx(0.5)  # t is 0 or 1; a final observation has 2


@pytest.mark.parametrize(
    ("env", "kwargs", "words"),
    [
        ("Walk", {"declares": "nothing"}, "declares no autoreset mode"),
        ("Walk", {"mode": "SameStep", "declares": "NextStep"}, "NEXT_STEP, but gives info\\['final_obs'"),
        ("Walk", {"mode": "SameStep", "declares": "Disabled"}, "DISABLED, but gives info\\['final_obs'"),
        ("Walk", {"mode": "NextStep", "declares": "SameStep"}, "SAME_STEP, but an episode ended with no"),
        ("Walk", {"mode": "NextStep", "declares": "Disabled"}, "changed envs outside"),
        ("Walk", {"mode": "Disabled", "declares": "NextStep"}, "NEXT_STEP, but the step after"),
        ("Unpaid", {"mode": "SameStep", "declares": "NextStep"}, "heeded its action"),
        ("NeverResets", {"mode": "Disabled", "declares": "SameStep"}, "was not reset"),
        ("Overwrites", {"mode": "SameStep"}, "the array that the reset overwrites"),
    ],
)
def test_an_env_that_breaks_its_mode_is_refused_before_it_trains(env, kwargs, words):
    with pytest.raises(UserError, match=words):
        dqn_vec.train(batch(dqn_vec, env, kwargs, run_dir="run"))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("fault", "words"),
    [("observation", "at step 98, env 2 of .* NaN"), ("reward", "at step 98, env 2 of .* inf as its reward"),
     ("shape", r"at step 96, .* shape \(3, 5\)"), ("flag", "as terminated, which is no bool")],
)  # fmt: skip
def test_a_bad_value_stops_the_run_at_its_step_and_leaves_a_checkpoint(fault, words):
    with pytest.raises(UserError, match=words):
        dqn_vec.train(batch(dqn_vec, kwargs={"fault": fault, "at_step": 20}, num_envs=5, run_dir="run"))
    assert newest_checkpoint("run")["counters"]["global_step"] == 95


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"wrappers": ("TimeLimit(5)",)}, "--wrappers TimeLimit.5. wraps one env"),
        ({"wrappers": ("NormalizeObservation",)}, "use --normalize-obs"),
        ({"env_kwargs": {"num_envs": 3}}, "use --num-envs"),
        ({"buffer_size": 4}, "two steps"),
        ({"vector_env": "sync"}, "add --vector-env native"),
        ({"env_id": "Acrobot-v1", "env_kwargs": {}}, "no vector_entry_point"),
        ({"env_id": lambda: gym.make_vec("CartPole-v1", 4), "env_kwargs": {}}, "takes num_envs"),
        ({"env_id": lambda: gym.make_vec("CartPole-v1", 4), "env_kwargs": {}, "vector_env": "sync"}, "env native"),
        ({"env_id": gym.make_vec("CartPole-v1", 4)}, "takes num_envs"),
        ({"env_id": lambda num_envs: gym.make("CartPole-v1"), "env_kwargs": {}}, "needs a gymnasium.vector.VectorEnv"),
        ({"env_id": "Nothing-v0", "env_kwargs": {}, "vector_env": "envpool"}, "none of EnvPool's"),
        ({"env_id": "CartPole-v1", "env_kwargs": {"seed": 1}, "vector_env": "envpool"}, "no argument 'seed'"),
        ({"env_id": "Pong-v5", "env_kwargs": {}, "vector_env": "envpool"}, "use dqn_vec_atari.py"),
    ],
)
def test_what_cannot_apply_is_refused_by_name(changes, words):
    if changes.get("vector_env") == "envpool":
        pytest.importorskip("envpool")
    with pytest.raises(UserError, match=words):
        dqn_vec.train(replace(batch(dqn_vec), **changes))


def test_an_edit_to_the_scripts_own_env_is_not_ignored(monkeypatch):
    def wrapped(*arguments):
        return gym.wrappers.TimeLimit(dqn_vec.make_env(*arguments), 100)

    with pytest.raises(UserError, match="make_env's wrapper TimeLimit cannot apply"):
        dqn_vec.Envs(batch(dqn_vec), make=wrapped)
    monkeypatch.setattr(dqn_vec.SeededEnv, "encode", lambda _, obs: obs / 255)
    with pytest.raises(UserError, match="how SeededEnv encodes"):
        dqn_vec.Envs(batch(dqn_vec))


def test_vector_wrappers_change_what_is_learned_and_not_the_returns():
    args = batch(dqn_vec, "Counter", num_envs=1, wrappers=("ClipReward(0, 0.25)", "RescaleObservation(0, 1)"))
    with closing(dqn_vec.Envs(args)) as envs:
        envs.reset()
        step = envs.step(np.zeros(1, int))
    assert step.rewards == 0.25 and step.next_obs[0, 1] == pytest.approx(1 / 255)
    summary = dqn_vec.train(replace(args, run_dir="run"))
    assert summary["train_return"] == summary["eval_return"] == 3
    assert dqn_vec.train(dqn_vec.Args(evaluate="run"))["eval_return"] == 3


@pytest.mark.parametrize(
    ("script", "env", "kwargs"),
    [(dqn_vec, "Walk", {"masked": True}), (dqn_vec, "Walk", {"mode": "Disabled"}), (dqn_vec, "SavesItself", {}),
     (dqn_vec, "wrapped_cartpoles", {}), (dqn_vec_atari, "Walk", {}), (dqn_vec_atari, "Walk", {"mode": "SameStep"})],
)  # fmt: skip
def test_a_resume_is_exact_where_the_state_can_be_saved(script, env, kwargs):
    changes = {"n_step": 2, "exploration_hold": 9, "checkpoint_frequency": 130, "log_frequency": 50, "run_dir": "run"}
    whole = script.train(batch(script, env, kwargs, **changes))
    weights, logged = newest_checkpoint("run")["agent"]["q_network"], scalars("run")
    go_back("run")
    resumed = script.train(script.Args(resume="run"))
    torch.testing.assert_close(newest_checkpoint("run")["agent"]["q_network"], weights, atol=0, rtol=0)
    assert resumed["reproducible"] and all(resumed[key] == whole[key] for key in ("episodes", "train_return"))
    assert scalars("run")["charts/episodic_return"] == logged["charts/episodic_return"]


@pytest.mark.parametrize(("fault", "is_exact"), [("signal", True), ("raise", False)])
def test_a_stop_in_mid_step(fault, is_exact):
    args = batch(dqn_vec, kwargs={"fault": fault, "at_step": 20}, num_envs=5, run_dir="run")
    with pytest.raises((KeyboardInterrupt, ZeroDivisionError)):
        dqn_vec.train(args)
    Path("mended").touch()
    assert dqn_vec.train(dqn_vec.Args(resume="run"))["reproducible"] == is_exact
    dqn_vec.train(replace(args, run_dir="whole"))
    assert same_weights("run", "whole") == is_exact


def test_elsewhere_a_resume_starts_new_episodes_and_says_so(capsys):
    assert dqn_vec.train(batch(dqn_vec, "Hidden", checkpoint_frequency=130, run_dir="run"))["reproducible"]
    go_back("run")
    assert not dqn_vec.train(dqn_vec.Args(resume="run"))["reproducible"]
    assert "state could not be saved" in capsys.readouterr().err


@MODES
def test_gymnasiums_own_vector_envs(mode):
    """Taxi has discrete observations, and masks in its info."""
    taxi = next(name for name in gym.registry if name.startswith("Taxi"))
    args = batch(dqn_vec, "gymnasiums", num_envs=2, total_timesteps=420, checkpoint_frequency=390, eval_episodes=1,
                 eval_max_steps=5, train_frequency=50)  # fmt: skip
    args = replace(args, env_kwargs={"env_id": taxi, "mode": mode})
    summary = dqn_vec.train(replace(args, run_dir="whole"))
    assert summary["used_masks"] and summary["episodes"] >= 2 and summary["train_return"] >= -200  # no illegal move
    if mode == "SameStep":
        dqn_vec.train(replace(args, run_dir="run"))
        go_back("run")
        assert dqn_vec.train(dqn_vec.Args(resume="run"))["reproducible"] and same_weights("run", "whole")


def test_a_saved_agent_plays_its_evaluation_again_and_trains_on():
    args = small(dqn_vec, env_id="CartPole-v1", vector_env="native", save_best=True, eval_frequency=120, run_dir="run")
    summary = dqn_vec.train(replace(args, env_kwargs={}))
    policy = dqn_vec.load_policy("run")
    with closing(policy.make_env()) as env:
        assert play(policy, env, 2) == summary["eval_returns"] and "best_eval_return" in summary
    assert dqn_vec.checked(dqn_vec.Args(init_from="run")).vector_env == "native"
    with pytest.raises(UserError, match="--vector-env cannot change"):
        dqn_vec.train(dqn_vec.Args(resume="run", vector_env="sync", total_timesteps=300))


def test_prioritized_replay_never_draws_a_reset_step():
    args = rainbow.Args(**vars(batch(dqn_vec, "Counter", buffer_size=400)) | {"prioritized": True, "run_dir": "run"})
    rainbow.train(args)
    priorities = newest_checkpoint("run")["replay"]["priorities"].reshape(-1, 4)
    void = [[t % (3 + env % 3) == 2 + env % 3 for env in range(4)] for t in range(60)]
    assert (priorities == 0).tolist() == void


@MODES
def test_a_step_makes_as_many_calls_for_any_number_of_envs(script, mode):
    def lines_run(num_envs):
        args = batch(script, "Counter", {"mode": mode, "masked": True}, num_envs=num_envs, buffer_size=8 * num_envs)
        with closing(script.Envs(args)) as envs:
            envs.reset()
            events = []

            def trace(frame, event, _):
                events.append(event)
                return trace

            envs.step(envs.mask.argmax(1))
            sys.settrace(trace)
            try:
                for _ in range(6):
                    envs.step(envs.mask.argmax(1))
            finally:
                sys.settrace(None)
        return len(events)

    assert lines_run(300) <= lines_run(6)


SPACES = st.recursive(
    st.sampled_from([gym.spaces.Discrete(3, start=-1), gym.spaces.MultiDiscrete([[2, 3]], start=[[1, 0]]),
                     gym.spaces.MultiBinary(2), gym.spaces.Box(-1, 1, ()), gym.spaces.Box(0, 9, (2, 3), np.uint8)]),
    lambda parts: st.lists(parts, min_size=1, max_size=3).map(gym.spaces.Tuple)
    | st.dictionaries(st.sampled_from("bac"), parts, min_size=1).map(gym.spaces.Dict),
    max_leaves=5,
)  # fmt: skip


@settings(max_examples=25)
@given(SPACES, st.integers(1, 3))
def test_a_batch_is_flattened_as_gymnasium_flattens_each_row(space, count):
    space.seed(0)
    rows = [space.sample() for _ in range(count)]
    flat = arrays.flatten(space, arrays.rows_of(space, rows, np.arange(count)), count)
    np.testing.assert_array_equal(flat, np.array([gym.spaces.flatten(space, row) for row in rows], np.float32))


@pytest.mark.parametrize("shape", [(210, 160, 3), (3, 64, 48), (20, 24), (1, 84, 84)])
def test_frames_are_what_the_atari_script_makes_of_each(shape):
    screens = np.random.default_rng(0).integers(256, size=(5, *shape), dtype=np.uint8)
    env = dqn_vec_atari.SeededEnv.__new__(dqn_vec_atari.SeededEnv)
    env.size = (84, 84)
    expected = np.array([env.encode(screen) for screen in screens], int)
    assert np.abs(arrays.grey_frames(screens, 84) - expected).max() <= 1


def test_the_docs_env_learns():
    page = (ROOT / "docs/guides/batched-envs.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert len(code.strip().splitlines()) <= 36
    Path("catch.py").write_text(code)
    command = re.search(r"python dqn_vec.py (--env-id catch.py.*?)\n```", page, re.DOTALL)[1].replace("\\\n", "")
    summary = dqn_vec.train(dqn_vec.parse_args(command.split()))
    assert summary["eval_return"] >= 0.9 > 0 > summary["random_return"]


def test_envpools_classic_control():
    pytest.importorskip("envpool")
    args = replace(small(dqn_vec, env_id="CartPole-v1", vector_env="envpool", checkpoint_frequency=130), env_kwargs={})
    first, second = (dqn_vec.train(replace(args, run_dir=name)) for name in "ab")
    assert same_weights("a", "b") and first["eval_returns"] == second["eval_returns"] and first["reproducible"]
    logged = scalars("a")
    assert logged["charts/episodic_return"] == logged["charts/episodic_length"] and first["reward_per_step"] == 1
    assert dqn_vec.train(dqn_vec.Args(evaluate="a"))["eval_returns"] == first["eval_returns"]
    go_back("a")
    assert not dqn_vec.train(dqn_vec.Args(resume="a"))["reproducible"]


def test_envpools_atari_has_lives_clipped_rewards_and_whole_scores():
    """Q*bert pays 25 for each cube, and has four lives."""
    pytest.importorskip("envpool")
    args = small(dqn_vec_atari, env_id="Qbert-v5", vector_env="envpool", num_envs=1, eval_episodes=1)
    args.env_kwargs = {}
    with closing(dqn_vec_atari.Envs(args)) as envs:
        envs.reset()
        rng, steps = np.random.default_rng(0), []
        while not len(returns := envs.vector.tally.take_returns()):
            steps.append(envs.step(rng.integers(6, size=1)))
    rewards = np.concatenate([step.rewards for step in steps])
    assert set(rewards) == {0, 1} and returns[0] >= 25 * rewards.sum()
    assert sum(step.terminated[0] and not step.void[0] for step in steps) == 4
    summary = dqn_vec_atari.train(replace(args, total_timesteps=60, eval_epsilon=1.0))
    assert summary["eval_return"] % 25 == 0 and summary["eval_return"] > 0 and summary["updates"] == 2
