"""Every part of `dqn-vec train` keeps the scripts' guarantees, alone and beside any other."""

import itertools
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ALL_OPTIONS, ROOT, flags, go_back, refusal, same_weights, small

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import demos, diagnose, export, gail, offline, sweep, train, tune
from dqn_vec_extras._agent.combinations import MEANINGLESS
from dqn_vec_extras.report.groups import PARTS_ADDED_LATER
from dqn_vec_runtime.settings.values import settings_of

FILE = ROOT / "tests" / "part_envs.py"
PARTS = {
    "atari": {"atari": True},
    "multi-input": {"multi_input": True, "vector_features": 4},
    "encoder": {"encoder": f"{FILE}:Encoder(width=5)"},
    "network": {"network": f"{FILE}:Network"},
    "recurrent": {"recurrent": True, "memory_size": 4, "window": 3, "burn_in": 1},
    "dueling": {"dueling": True},
    "quantile": {"quantile": True, "num_quantiles": 3},
    "categorical": {"categorical": True, "num_atoms": 7, "min_value": -8, "max_value": 4},
    "noisy": {"noisy": True},
    "branching": {"branching": True},
    "prioritized": {"prioritized": True},
    "hindsight": {"hindsight": True},
    "munchausen": {"munchausen": True},
}
# These go with each other, so one run with all of them and another part tries all of those pairs.
REGIMEN = {"final_n_step": 1, "gamma": 0.8, "final_gamma": 0.9, "schedule_steps": 20, "reset_at": (50, 80),
           "average_target": True, "weight_decay": 0.1, "exploration_hold": 3, "hold_share": 0.5}  # fmt: skip
ONE_BY_ONE = {"eval_whole_batch": False}  # as a policy's own env plays
MOST = ("encoder", "recurrent", "dueling", "quantile", "noisy", "branching", "prioritized", "hindsight", "munchausen")


def with_parts(*names, **changes):
    settings = {"env_id": f"{FILE}:Walker", "num_envs": 4, "device": "cpu", "total_timesteps": 96, "batch_size": 4,
                "learning_starts": 24, "train_frequency": 6, "target_network_frequency": 30, "buffer_size": 48,
                "eval_episodes": 2, "eval_epsilon": 0.0, "torch_threads": 1, "n_step": 2}  # fmt: skip
    for name in names:
        settings |= PARTS[name]
    if changes.get("average_target"):
        del settings["target_network_frequency"]
    if "network" not in names:
        settings["hidden_sizes"] = (8,)
    elif "branching" in names:
        settings["network"] += "(outputs=5)"
    if "atari" in names:
        return train.AtariArgs(**settings | {"env_kwargs": {"view": "screen"}, "frame_size": 36} | changes)
    return train.Args(**settings | changes)


def play(policy):
    env, returns = policy.make_env(), []
    for _ in range(2):
        (obs, info), done = env.reset(), False
        policy.reset()
        returns.append(0.0)
        while not done:
            obs, reward, terminated, truncated, info = env.step(policy(obs, info["action_mask"]))
            returns[-1] += reward
            done = terminated or truncated
    return returns


def assert_trains_resumes_and_loads(*names, **changes):
    summary = train.train(with_parts(*names, run_dir="run", checkpoint_frequency=64, **changes))
    model = Path("run/train.cleanrl_model")
    trained = model.read_bytes()
    go_back("run")
    model.unlink()
    again = train.train(train.parse_args(["--resume", "run"]))
    assert again["reproducible"] and model.read_bytes() == trained
    assert (summary["updates"], summary["target_syncs"]) == (12, 12 if changes.get("average_target") else 3)
    assert play(train.load_policy("run")) == summary["eval_returns"]


@pytest.mark.parametrize("options", [{}, ALL_OPTIONS])
def test_with_no_part_it_is_the_script(script, options):
    script.train(small(script, run_dir="script", **options))
    kind = train.AtariArgs if script is dqn_vec_atari else train.Args
    train.train(kind(**asdict(small(script, run_dir="parts", **options))))
    assert same_weights("script", "parts")


def why_not(first, second):
    names = {first.replace("-", "_"), second.replace("-", "_")}
    return next((why for pair, why in MEANINGLESS.items() if set(pair) == names), None)


@pytest.mark.parametrize(("first", "second"), list(itertools.combinations(PARTS, 2)))
def test_each_pair_works_or_is_refused_by_name(first, second):
    if why_not(first, second):
        with pytest.raises(dqn_vec.UserError, match=f"--{first} cannot go with --{second}"):
            train.train(with_parts(first, second))
    else:
        assert_trains_resumes_and_loads(first, second)


@pytest.mark.parametrize("name", PARTS)
def test_each_part_goes_with_the_schedules_resets_averaging_decay_and_some_holds(name):
    assert_trains_resumes_and_loads(name, **REGIMEN)


@pytest.mark.parametrize(
    ("names", "view"),
    [
        ("atari recurrent dueling categorical noisy branching prioritized munchausen", "screen"),
        ("multi-input quantile hindsight", "camera"),
    ],
)
def test_conv_norm_goes_with_each_part_but_a_module_of_ones_own(names, view):
    assert_trains_resumes_and_loads(*names.split(), conv_norm=True, env_kwargs={"view": view}, **REGIMEN)
    for own in ("encoder", "network"):
        with pytest.raises(dqn_vec.UserError, match=f"--{own} cannot go with --conv-norm"):
            train.train(with_parts(own, conv_norm=True))


def test_the_docs_table_of_what_combines_is_that_of_those_runs():
    page = (ROOT / "docs/guides/parts.md").read_text()
    names = [*PARTS, "conv-norm"]
    for name in names:
        refused = ", ".join(f"`--{other}`" for other in names if why_not(name, other))
        assert f"| `--{name}` | {f'all but {refused}' if refused else 'all'} |" in page


@pytest.mark.parametrize(
    "changes",
    [{"vector_env": "async"}, {"env_id": f"{FILE}:batch_of_walkers", "vector_env": "native", **ONE_BY_ONE}],
    ids=["async", "native"],
)
def test_most_parts_at_once_on_the_other_back_ends(changes):
    assert_trains_resumes_and_loads(*MOST, **changes)


def test_a_grid_goes_with_the_parts_that_read_no_observation():
    names = set(MOST) - {"encoder", "hindsight"}
    assert_trains_resumes_and_loads(*names, conv_channels=(2,), env_kwargs={"view": "grid"})


@pytest.mark.parametrize("name", sorted(PARTS.keys() - {"atari"}))
def test_each_part_keeps_the_schedule_and_works_with_the_general_preset_and_save_best(name):
    for num_envs in (1, 16):
        args = with_parts(name, config="general", num_envs=num_envs, buffer_size=96, save_best=True, eval_frequency=48)
        summary = train.train(args)
        assert (summary["updates"], summary["target_syncs"]) == (12, 3)
    best = train.load_policy(f"{summary['run_dir']}/best.cleanrl_model")
    assert np.mean(play(best)) == summary["best_eval_return"]


@pytest.mark.parametrize(
    "names", [("network", "branching"), ("multi-input", "dueling", "categorical"), MOST], ids=" ".join
)
def test_export_checks_the_file_against_the_policy(names, capsys):
    train.train(with_parts(*names, run_dir="run", normalize_obs=True))
    export.main(["run", "--check-steps", "30"])
    assert "every action is the same" in capsys.readouterr().out


@pytest.mark.parametrize("names", [set(MOST) - {"encoder"}, {"multi-input", "branching", "hindsight"}], ids=["a", "b"])
def test_the_fast_path_takes_our_parts_and_keeps_their_weights(names):
    long = {"total_timesteps": 240, "config": "general"}
    assert train.train(with_parts(*names, run_dir="fast", **long))["fast_path"]
    train.train(with_parts(*names, run_dir="plain", fast_path=False, **long))
    assert same_weights("fast", "plain")


def test_the_fast_path_follows_resets_and_the_average_on_frames_of_bytes():
    settings = REGIMEN | {"total_timesteps": 300, "reset_at": (240,), "conv_norm": True, "random_shift": 1}
    assert train.train(with_parts("atari", "categorical", "dueling", run_dir="fast", **settings))["fast_path"]
    train.train(with_parts("atari", "categorical", "dueling", run_dir="plain", fast_path=False, **settings))
    assert same_weights("fast", "plain")


def test_the_traced_update_follows_resets_and_the_average(traced_only, capsys):
    assert train.train(with_parts("categorical", compile=True, run_dir="traced", **REGIMEN))["compiled"]
    assert "warning" not in capsys.readouterr().err
    train.train(with_parts("categorical", run_dir="plain", **REGIMEN))
    traced, plain = (torch.load(f"{run}/train.cleanrl_model") for run in ("traced", "plain"))
    torch.testing.assert_close(traced, plain)


def test_the_traced_update_takes_all_but_a_memory(traced_only, capsys):
    assert train.train(with_parts(*set(MOST) - {"recurrent"}, compile=True))["compiled"]
    assert "warning" not in capsys.readouterr().err


def test_the_tools_take_a_run_with_most_parts(capsys):
    line = [*flags(with_parts(*MOST)), "--encoder", PARTS["encoder"]["encoder"]]
    sweep.main(["--script", "train", "--output", "grid", "--seeds", "1", "--grid", "branching=true,false", "--", *line])
    runs = {train.load_policy(run).args.branching: run for run in Path("grid").glob("*__*")}
    diagnose.main([str(runs[True]), "--episodes", "2"])
    assert "a random player" in capsys.readouterr().out and False in runs
    tune.main(["--script", "train", "--output", "search", "--trials", "2", "--seeds-per-trial", "1", "--workers", "1",
               "--final-seeds", "1", "--no-compare", "--space", "hindsight-share=0.2..0.9", "--", *line])  # fmt: skip
    assert json.loads(Path("search/best.json").read_text())["branching"]
    assert "--encoder" in capsys.readouterr().out
    assert "no memory or branches" in refusal(demos.main, [str(runs[True]), "--output", "demos"], capsys)


@pytest.mark.parametrize(
    "parts", ["--multi-input --dueling --quantile --num-quantiles 3", f"--network {FILE}:Network"], ids=["heads", "own"]
)
def test_offline_and_gail_take_the_parts_that_suit_them(parts):
    train.train(with_parts("encoder", run_dir="teacher"))
    demos.main(["teacher", "--output", "demos", "--episodes", "12", "--epsilon", "0.5"])
    common = f"--env-id {FILE}:Walker --batch-size 4 --eval-episodes 2 {parts} --checkpoint-frequency 40 --run-dir"
    for recipe, own in [
        (offline, "--log demos --updates 60"),
        (gail, "--demos demos --total-timesteps 64 --learning-starts 8 --munchausen"),
    ]:
        run_dir = recipe.__name__
        summary = recipe.train(recipe.parse_args(f"{own} {common} {run_dir}".split()))
        model = next(Path(run_dir).glob("*_model"))
        trained = model.read_bytes()
        go_back(run_dir)
        recipe.main(["--resume", run_dir])
        assert model.read_bytes() == trained and play(recipe.load_policy(run_dir)) == summary["eval_returns"]


def test_a_report_knows_what_the_parts_were_before_they_had_flags():
    own = settings_of(train.Args()).items()
    assert {name: value for name, value in own if name not in vars(dqn_vec.Args())} == PARTS_ADDED_LATER
