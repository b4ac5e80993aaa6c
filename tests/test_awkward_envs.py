"""An env either trains correctly, or gets one line that says what to do."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import awkward_envs
import numpy as np
import pytest
from gymnasium import spaces
from helpers import ROOT, awkward, flags, go_back, one_script, same_weights, small, stored

import dqn_vec
import dqn_vec_atari
from dqn_vec_runtime.folder.tensors import list_checkpoints

BACK_ENDS = pytest.mark.parametrize("vector_env", ["sync", "async"])


def brief(script, name, env_kwargs=None, **changes):
    settings = {"env_id": awkward(name), "num_envs": 2, "total_timesteps": 60, "eval_episodes": 1} | changes
    return small(script, env_kwargs=env_kwargs, **settings)


def shows(*arguments, script=dqn_vec, **changes):
    args = small(script, env_id=partial(awkward_envs.Shows, *arguments), **changes)
    args.env_kwargs = {}
    return args


def last_line(script, args, capfd):
    with pytest.raises(SystemExit, match="2"):
        script.main(flags(args))
    errors = capfd.readouterr().err
    assert "Traceback" not in errors
    return errors.splitlines()[-1]


@BACK_ENDS
def test_global_generators_give_distinct_episodes_that_the_seed_decides(script, vector_env):
    args = brief(script, "GlobalDraws", vector_env=vector_env, eval_episodes=6)
    first, again = (script.train(args) for _ in range(2))
    assert len(set(first["eval_returns"])) == 6 and same_weights(first["run_dir"], again["run_dir"])
    assert first["eval_returns"] == again["eval_returns"]


@pytest.mark.parametrize(
    ("name", "vector_env", "exact"),
    [("Rebinds", "sync", True), ("GlobalDraws", "async", True), ("IntKeys", "sync", False),
     ("Forgetful", "async", True), ("scaled_rewards", "sync", True)],
)  # fmt: skip
def test_a_resume_is_exact_or_says_that_it_is_not(script, name, vector_env, exact, capsys):
    unclipped = {"clip_rewards": False} if script is dqn_vec_atari else {}
    script.train(brief(script, name, vector_env=vector_env, run_dir="whole", checkpoint_frequency=50, **unclipped))
    shutil.copytree("whole", "run")
    go_back("run")
    script.main(["--resume", "run"])
    assert ("not bit-exact" not in capsys.readouterr().err) == exact and (same_weights("run", "whole") or not exact)


@BACK_ENDS
@pytest.mark.parametrize("kind", ["ragged", "mixed", "function", "none"])
@one_script
def test_an_info_that_is_never_read_does_no_harm(script, kind, vector_env):
    assert script.train(brief(script, "Talkative", {"kind": kind}, vector_env=vector_env))["episodes"] == 8


@pytest.mark.parametrize(
    ("gives", "words", "vector_env"),
    [("wide", "of shape (3, 5)", "sync"), ("wide", "space Box(0", "async"), ("scalar", "of shape (1,)", "sync"),
     ("nothing", "observation None", "sync"), ("none", "None as its reward", "async"), ("huge", "1e+39", "sync"),
     ("pair", "one number", "sync"), ("text", "'1' as its reward", "sync")],
)  # fmt: skip
def test_a_value_that_does_not_fit_stops_the_run_at_that_step(script, gives, words, vector_env, capfd, recwarn):
    line = last_line(script, brief(script, "Plain", {"gives": gives}, vector_env=vector_env, run_dir="run"), capfd)
    assert words in line and "Plain" in line and ("step 9, env 0" in line or "step 10, env 1" in line)
    assert [path.stem for path in list_checkpoints(Path("run"))] == ["step_000000000008"]
    assert not [warning for warning in recwarn if "Traceback" in str(warning.message)]


@pytest.mark.parametrize(
    ("space", "obs"),
    [(spaces.MultiDiscrete([3, 3]), np.array([3, 1])), (spaces.Discrete(3), -1), (spaces.Discrete(3), 0.5),
     (spaces.Box(0, 255, (2,), np.uint8), np.array([0.5, 300])), (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2))),
     (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}), (spaces.Tuple([spaces.Discrete(2)] * 2), (0,))],
)  # fmt: skip
def test_an_observation_outside_its_space_is_never_encoded(space, obs):
    with pytest.raises(dqn_vec.UserError, match="does not fit its space"):
        dqn_vec.train(shows(space, obs))


@pytest.mark.parametrize(
    ("space", "obs"),
    [(spaces.Box(0, 1, (1,)), 7), (spaces.Box(0, 1, (2,)), [[0, 1]]), (spaces.Discrete(3), np.array([2.0])),
     (spaces.MultiBinary(2), [True, False]), (spaces.Tuple([spaces.Discrete(2)] * 2), [0, 1])],
)  # fmt: skip
def test_an_observation_that_only_looks_different_trains(space, obs):
    assert dqn_vec.train(shows(space, obs, total_timesteps=60))["updates"] == 2


@pytest.mark.parametrize(
    ("name", "env_kwargs", "changes"),
    [("Plain", {"gives": "array"}, {}), ("NoOptions", {"max_episode_steps": 9}, {}), ("Solo", {}, {"num_envs": 1}),
     ("Hosted", {}, {"vector_env": "async"}), ("named_by_id", {"id": "mine", "shape": {"of": [2]}}, {}),
     ("", {}, {"env_id": "awkward_envs:Plain"})],
)  # fmt: skip
def test_harmless_habits_train(script, name, env_kwargs, changes):
    assert script.train(brief(script, name, env_kwargs, **changes))["eval_return"] >= 7


@pytest.mark.parametrize(("name", "method"), [("NoSeed", "reset"), ("BareReset", "reset"), ("FourValues", "step")])
@pytest.mark.parametrize("env_kwargs", [{}, {"max_episode_steps": 9}])
def test_gyms_old_interface_is_told_the_signature(script, name, method, env_kwargs, capfd):
    assert f"needs Gymnasium's {method}(self" in last_line(script, brief(script, name, env_kwargs), capfd)


def test_the_users_own_bug_is_not_taken_for_an_old_interface(script):
    with pytest.raises(ValueError, match="unpack"):
        script.train(brief(script, "OwnUnpackingBug"))


def test_a_part_with_no_fixed_size_is_named_with_a_wrapper_that_works():
    class Sentence(spaces.Space):
        def contains(self, text):
            return True

    errand = spaces.Dict(room=spaces.Discrete(2), order=Sentence()), {"room": 0, "order": "go"}
    with pytest.raises(dqn_vec.UserError, match="under 'order'; add --wrappers") as refused:
        dqn_vec.train(shows(*errand))
    assert dqn_vec.train(shows(*errand, wrappers=(str(refused.value).split('"')[1],)))["updates"] == 20


def test_continuous_actions_are_refused_with_a_wrapper_that_works():
    pendulum = {"env_id": "Pendulum-v1", "total_timesteps": 16, "eval_episodes": 1}
    with pytest.raises(dqn_vec.UserError, match="--wrappers") as refused:
        dqn_vec.train(dqn_vec.Args(**pendulum))
    assert dqn_vec.train(dqn_vec.Args(**pendulum, wrappers=(str(refused.value).split("'")[-2],)))["eval_return"] < 0


def test_wrappers_apply_in_order_to_training_and_evaluation(script):
    Path("mine.py").write_text(
        "import gymnasium\ndef Pay(env, by):\n    return gymnasium.wrappers.TransformReward(env, lambda _: by)\n"
    )
    wrappers = ("mine.py:Pay(by=9)", "ClipReward(0, 2)", "TimeLimit(3)")
    summary = script.train(brief(script, "Plain", wrappers=wrappers, run_dir="run"))
    assert set(stored("run", "rewards").tolist()) == {2} and summary["episodes"] == 20 and summary["eval_return"] <= 6
    for wrapper, words in [("TimeLimt", "did you mean TimeLimit"), ("TimeLimit", "max_episode_steps")]:
        with pytest.raises(script.UserError, match=words):
            script.train(brief(script, "Plain", wrappers=(wrapper,)))


@pytest.mark.parametrize(
    ("actions", "best"),
    [(spaces.MultiDiscrete([2, 3], start=[5, -1]), [6, -1]), (spaces.MultiBinary((1, 3)), [[1, 0, 1]])],
)
def test_several_choices_train_as_their_product(script, actions, best):
    image = spaces.Box(0, 255, (36, 36), np.uint8), np.zeros((36, 36), np.uint8)
    arguments = (*(image if script is dqn_vec_atari else (spaces.Discrete(1), 0)), actions, best)
    args = shows(*arguments, script=script, learning_rate=0.01, train_frequency=4, batch_size=16, eval_epsilon=0.0)
    summary = script.train(args)
    policy = script.load_policy(summary["run_dir"], env_id=args.env_id)
    assert summary["eval_return"] == 1 and policy(policy.make_env().reset()[0]).tolist() == best
    with pytest.raises(script.UserError, match="1,048,576 combinations are over the limit of 10,000"):
        script.train(shows(*arguments[:2], spaces.MultiBinary(20), script=script))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "first", "size"),
    [((7, 7, 3), 2, "uint8", (3, 7, 7), 1), ((5, 5, 9), 2, "bool", (9, 5, 5), 1),
     ((4, 8, 6), 0, "float32", (4, 8, 6), 4)],
)  # fmt: skip
def test_grids_are_learned_by_convolutions_and_stored_in_their_own_size(shape, axis, dtype, first, size, monkeypatch):
    replays, learn = [], dqn_vec.learn
    monkeypatch.setattr(dqn_vec, "learn", lambda *parts: replays.append(parts[-1]) or learn(*parts))
    args = brief(dqn_vec, "Spot", conv_channels=(8,), total_timesteps=900, train_frequency=4, batch_size=32,
                 buffer_size=900, learning_rate=0.01, eval_episodes=30, save_model=True, run_dir="run")  # fmt: skip
    args.env_kwargs = {"shape": shape, "axis": axis, "dtype": dtype}
    summary = dqn_vec.train(args)
    assert summary["eval_return"] > 0.9 and replays[0].obs.shape[1:] == first and replays[0].obs.itemsize == size
    Path("run/config.json").unlink()  # the weights alone give the network
    bare = dqn_vec.Args(evaluate="run", env_id=args.env_id, env_kwargs=args.env_kwargs, eval_episodes=30)
    assert dqn_vec.train(bare)["eval_returns"] == summary["eval_returns"]


def test_images_in_the_wrong_script_get_the_command_that_works(capsys):
    def image(*shape, script, **changes):
        space = spaces.Box(0, 255, shape, np.uint8)
        return script.train(shows(space, np.zeros(shape, np.uint8), script=script, total_timesteps=52, **changes))

    with pytest.raises(dqn_vec.UserError, match="python dqn_vec.py --env-id .* --conv-channels"):
        image(4, 40, 30, script=dqn_vec_atari)
    with pytest.raises(dqn_vec.UserError, match=r"ReshapeObservation\(\(1, 5, 5\)\)"):
        image(5, 5, script=dqn_vec, conv_channels=(2,))
    with pytest.raises(dqn_vec.UserError, match="sides of at least 7"):
        image(5, 5, 2, script=dqn_vec, conv_channels=(2, 2, 2))
    image(4, 40, 30, script=dqn_vec, conv_channels=(2,))
    image(5, 5, script=dqn_vec, conv_channels=(2,), wrappers=("ReshapeObservation((1, 5, 5))",))
    assert capsys.readouterr().err == "note: --conv-channels reads (4, 40, 30) as 4 channels of 40x30\n"
    for shape, script in [((7, 7, 3), dqn_vec_atari), ((4, 40, 30), dqn_vec)]:
        image(*shape, script=script)
        assert capsys.readouterr().err.count("--conv-channels") == 1


@one_script
def test_an_edited_env_file_counts_in_the_next_run_and_not_in_this_one(script):
    def write(prize):
        Path("mine.py").write_text(f"from awkward_envs import Plain\nclass Env(Plain):\n prize = lambda _: {prize}")

    write(0)
    args = brief(script, "", env_id="mine.py:Env", eval_frequency=30)
    assert script.train(args, lambda *_: write(1))["eval_return"] == 0
    assert script.train(args)["eval_return"] >= 7


@pytest.mark.parametrize(("name", "method"), [("dqn_vec", "spawn"), ("dqn_vec_atari", "forkserver")])
def test_a_script_run_as_main_trains_with_workers_that_are_not_forked(name, method):
    """In dqn_vec.py this is also an ALE id, with nothing to import it."""
    launch = ("import multiprocessing, runpy, sys; multiprocessing.set_start_method(sys.argv.pop(1)); "
              "runpy.run_path(sys.argv.pop(1), run_name='__main__')")  # fmt: skip
    argv = ("--env-id ALE/Breakout-v5 --vector-env async --num-envs 1 --total-timesteps 12 --learning-starts 0 "
            "--buffer-size 200 --eval-episodes 1 --eval-max-steps 3 --run-dir run").split()  # fmt: skip
    ram = ["--env-kwargs", '{"obs_type": "ram"}'] * (name == "dqn_vec")
    done = subprocess.run([sys.executable, "-c", launch, method, ROOT / f"{name}.py", *argv, *ram], capture_output=True)
    assert done.returncode == 0 and Path("run/summary.json").exists(), done.stderr
