"""The Rainbow recipe keeps the scripts' guarantees, and its runs reach known values."""

import json
import math
import shutil
import signal
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    ALL_OPTIONS,
    Program,
    awkward,
    flags,
    go_back,
    newest_checkpoint,
    probe,
    refusal,
    same_weights,
    small,
    stored,
)

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import rainbow, sweep, tune
from dqn_vec_extras._agent.objective import loss_of_transitions
from dqn_vec_extras.parts.branching import OneChoice
from dqn_vec_extras.parts.prioritized import Priorities
from dqn_vec_extras.train.building import build
from dqn_vec_extras.train.replay import Sample
from dqn_vec_runtime.folder.weights import load_weights

SWITCHES = ("dueling", "prioritized", "quantile", "noisy", "munchausen")
ALL_PARTS = dict.fromkeys(SWITCHES, True) | {"num_quantiles": 5}
HALVED = probe("Halved")
MASKED = {"env_id": awkward("Forbidden"), "action_masks": True}


def recipe(script, env="Walk", env_kwargs=None, **changes):
    """As `small`, with every switch off unless it is named."""
    kind = rainbow.AtariArgs if script is dqn_vec_atari else rainbow.Args
    return kind(**asdict(small(script, env, env_kwargs)) | dict.fromkeys(SWITCHES, False) | changes)


def learning(env="Chain", env_kwargs=None, **changes):
    settings = {
        "total_timesteps": 1000,
        "train_frequency": 2,
        "batch_size": 32,
        "learning_rate": 2e-2,
        "gamma": 0.9,
        "anneal_lr": True,
        "end_e": 1.0,
        "hidden_sizes": (32,),
        "buffer_size": 1000,
        "run_dir": "run",
    }
    return recipe(dqn_vec, env, env_kwargs, **settings | changes)


def learned_q():
    return np.array([rainbow.load_policy("run").q_values(obs) for obs in np.eye(3, dtype=np.float32)])


@pytest.mark.parametrize("options", [{}, ALL_OPTIONS])
def test_with_all_off_it_is_the_script(script, options):
    script.train(small(script, run_dir="script", **options))
    rainbow.train(recipe(script, run_dir="recipe", **options))
    assert same_weights("script", "recipe")


@pytest.mark.parametrize("switch", ["dueling", "prioritized", "noisy", "quantile"])
def test_each_part_leaves_a_chain_its_true_values(switch):
    rainbow.train(learning(env_kwargs={"cut": True}, target_network_frequency=30, **{switch: True}))
    np.testing.assert_allclose(learned_q(), np.array([[0.81, 0.9, 1.0]] * 2).T, atol=0.04)


def test_quantiles_of_a_reward_that_is_0_or_with_a_chance_of_a_quarter_4():
    rainbow.train(learning("Lottery", quantile=True, num_quantiles=4, dueling=True, hidden_sizes=(), learning_rate=0.1))
    weights = newest_checkpoint("run")["agent"]["q_network"]
    value, *advantages = weights["rainbow.network.0.linear.bias"].view(3, 4)  # the observation is all zeros
    for advantage in advantages:
        assert (value + advantage - sum(advantages) / 2).tolist() == pytest.approx([0, 0, 0, 4], abs=0.1)
    assert rainbow.load_policy("run").q_values(np.zeros(2, np.float32)) == pytest.approx([1, 1], abs=0.05)


def test_importance_weights_undo_the_bias_of_priorities():
    """The rare prize has the larger error. Unweighted, the value would settle at 4 / (1 + sqrt 3) = 1.46."""
    rainbow.train(learning("Lottery", prioritized=True, priority_alpha=1.0, priority_beta=1.0, total_timesteps=2000,
                           buffer_size=2000, train_frequency=4, batch_size=128))  # fmt: skip
    paid = stored("run", "rewards").mean().item()
    assert rainbow.load_policy("run").q_values(np.zeros(2, np.float32)).mean() == pytest.approx(paid, abs=0.1)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("delta", [0.5, 2.0])
def test_a_rare_prize_pulls_as_hard_as_huber_delta(weighted, delta):
    """The value settles where the prizes' pull, of delta each, balances that of the blanks. Unweighted, the loss is
    the script's own."""
    priorities = {"prioritized": True, "priority_alpha": 0.0} if weighted else {}
    rainbow.train(learning("Lottery", huber=True, huber_delta=delta, batch_size=128, **priorities))
    share = stored("run", "rewards").mean().item() / 4
    value = rainbow.load_policy("run").q_values(np.zeros(2, np.float32)).mean()
    assert value == pytest.approx(delta * share / (1 - share), rel=0.15)


@pytest.mark.parametrize("quantile", [False, True])
def test_munchausen_reaches_the_soft_fixed_point_over_the_legal_actions(quantile):
    """There, a state's soft value is that of the temperature (1 - alpha) t, and gaps are 1 / (1 - alpha) as wide."""
    alpha, t, soft = 0.25, 0.4, 0.3
    quantiles = {"quantile": True, "num_quantiles": 2} if quantile else {}
    rainbow.train(learning(munchausen=True, munchausen_alpha=alpha, munchausen_temperature=t, **quantiles,
                           target_network_frequency=20, wrappers=(HALVED,), **MASKED))  # fmt: skip
    last = soft * math.log(math.exp(0.5 / soft) + math.exp(1 / soft))
    middle = 0.9 * last + soft * math.log(2)
    first = 0.9 * middle + soft * math.log(2)
    pairs = [(first, 0.9 * middle)] * 2 + [(middle, 0.9 * last)] * 2 + [(last, 0.5), (last, 1)]
    expected = [value + (q - value) / (1 - alpha) for value, q in pairs]
    assert learned_q()[~np.eye(3, dtype=bool)] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("num_envs", [1, 64])
def test_priorities_are_refreshed_between_any_two_updates(num_envs, monkeypatch):
    calls = []
    for name in ("draw", "update"):
        method = getattr(Priorities, name)
        monkeypatch.setattr(Priorities, name, lambda *given, n=name, m=method: (calls.append(n), m(*given))[1])
    summary = rainbow.train(recipe(dqn_vec, num_envs=num_envs, buffer_size=128, **ALL_PARTS))
    assert calls == ["draw", "update"] * 20 and (summary["updates"], summary["target_syncs"]) == (20, 4)


def test_a_priority_stays_with_its_transition_when_the_ring_wraps(script):
    args = rainbow.checked(recipe(script, "Counter", {"length": 200}, prioritized=True, buffer_size=12))
    envs = script.Envs(args)
    envs.reset()
    _, replay = build(args, envs, None)
    for _ in range(8):
        replay.add(envs.step(np.arange(4) % 2))
    replay.priorities.update(np.arange(12), np.where(np.arange(12) == 25 % 12, 1e20, 0))
    batch = next(replay.sample(1))
    assert torch.equal(batch.obs, replay.gather(np.full(4, 25)).obs) and batch.actions.tolist() == [1] * 4


@pytest.mark.parametrize("more", [ALL_OPTIONS, MASKED], ids=["options", "masks"])
def test_resume_is_exact_and_every_reader_plays_alike(script, more, capsys):
    settings = ALL_PARTS | more | {"total_timesteps": 160, "save_model": True}
    summary = rainbow.train(recipe(script, run_dir="whole", **settings))
    rainbow.train(recipe(script, run_dir="run", checkpoint_frequency=120, save_best=True, **settings))
    go_back("run")
    rainbow.main(["--resume", "run"])
    assert same_weights("whole", "run") and "warning" not in capsys.readouterr().err
    assert rainbow.train(rainbow.parse_args(["--evaluate", "run"]))["eval_returns"] == summary["eval_returns"]
    plain, own = script.load_policy(next(Path("whole").glob("*.cleanrl_model"))), rainbow.load_policy("run")
    obs = own.make_env().reset()[0]
    assert np.array_equal(plain.q_values(obs), own.q_values(obs))


def test_the_saved_plain_network_is_the_mean_of_the_learned_one():
    args = rainbow.checked(recipe(dqn_vec, **ALL_PARTS | {"noisy": False, "layer_norm": True, "tau": 0.5}))
    agent, _ = build(args, dqn_vec.Envs(args), None)
    plain, obs = dqn_vec.QNetwork(args, (2,), 2), torch.randn(5, 2)
    load_weights(plain, agent.q_network.state_dict())
    torch.testing.assert_close(plain(obs), agent.q_network(obs))
    for param in agent.target_network.parameters():
        param.zero_()
    agent.sync_target()
    torch.testing.assert_close(list(agent.target_network.parameters()), [param / 2 for param in agent.params])


@pytest.mark.xdist_group("inductor")
def test_through_the_real_compiler(capsys):
    settings = ALL_PARTS | MASKED | {"compile": True, "total_timesteps": 120, "checkpoint_frequency": 80}
    assert rainbow.train(recipe(dqn_vec, run_dir="whole", **settings))["compiled"]
    shutil.copytree("whole", "resumed")
    go_back("resumed")
    rainbow.main(["--resume", "resumed"])
    assert same_weights("whole", "resumed") and "warning" not in capsys.readouterr().err


def test_on_frames_the_traced_update_is_the_plain_one(traced_only):
    settings = ALL_PARTS | {"noisy": False, "total_timesteps": 80}
    rainbow.train(recipe(dqn_vec_atari, run_dir="plain", **settings))
    assert rainbow.train(recipe(dqn_vec_atari, run_dir="traced", compile=True, **settings))["compiled"]
    plain, traced = (newest_checkpoint(name)["agent"]["metrics"] for name in ("plain", "traced"))
    torch.testing.assert_close(plain, traced, atol=1e-3, rtol=1e-3)


def test_an_atari_run_that_is_terminated_exits_as_the_script_does():
    stops = {"fault": signal.SIGTERM, "at_step": 30}
    code, output = Program("rainbow", flags(recipe(dqn_vec_atari, env_kwargs=stops, atari=True))).wait()
    assert code == 143 and "--resume" in output


def test_a_grid():
    args = rainbow.Args(**ALL_PARTS, env_id="FrozenLake-v1", conv_channels=(4,), total_timesteps=80, learning_starts=0,
                        wrappers=("FlattenObservation", "ReshapeObservation((1, 4, 4))"), run_dir="run")  # fmt: skip
    assert rainbow.train(args)["updates"] == 8
    assert dqn_vec.load_policy("run").agent.q_network.network[0].weight.shape == (4, 1, 3, 3)


def test_a_resume_that_falls_back_a_checkpoint_forgets_the_later_priorities():
    rainbow.train(recipe(dqn_vec, run_dir="whole", prioritized=True, checkpoint_frequency=120, buffer_size=1000))
    shutil.copytree("whole", "run")
    Path("run/summary.json").unlink()
    max(Path("run/checkpoints").glob("frames_*")).write_bytes(b"")
    rainbow.main(["--resume", "run"])
    assert same_weights("whole", "run")


def test_transitions_lost_with_a_damaged_file_are_never_drawn(monkeypatch):
    rainbow.train(recipe(dqn_vec, run_dir="run", prioritized=True, checkpoint_frequency=60, keep_checkpoints=1))
    lost = sorted(Path("run/checkpoints").glob("frames_*"))[-2]
    lost.write_bytes(b"")
    drawn, gather = [], dqn_vec.ReplayBuffer.gather
    monkeypatch.setattr(dqn_vec.ReplayBuffer, "gather", lambda replay, ids: drawn.extend(ids) or gather(replay, ids))
    rainbow.main(["--resume", "run", "--total-timesteps", "280"])
    assert min(drawn) >= int(lost.stem[-12:])


@pytest.mark.parametrize(("line", "atari"), [
    ("", False), ("--env-id PongNoFrameskip-v4", True), ("--env_id=ALE/Pong-v5", True), ("--config pong", True),
    ("--atari", True), ("--frame-size 40", True), ("--env-id ALE/Pong-v5 --no_atari", False), ("--config taxi", False),
    ("--no-clip-rewards", True), ("--vector-env ale", True),
])  # fmt: skip
def test_the_command_line_chooses_the_script_and_its_defaults(line, atari):
    args = rainbow.checked(rainbow.parse_args(line.split()))
    assert (args.atari, args.batch_size) == ((True, 32) if atari else (False, 128))


@pytest.mark.parametrize(("line", "own_flag"), [("--help", "--conv-channels"), ("--atari --help", "--frame-size")])
def test_help_lists_the_chosen_scripts_flags(line, own_flag, capsys):
    with pytest.raises(SystemExit, match="0"):
        rainbow.main(line.split())
    assert own_flag in capsys.readouterr().out


@pytest.mark.parametrize(("line", "cause"), [
    ("--prioritized --priority-alpha 2", "2.0 is out of range"), ("--num-quantiles 0", "from 1 to 1,000"),
    ("--munchausen --munchausen-temperature 0", "out of range"), ("--noisy --noise-scale nan", "--noise-scale"),
    ("--priority-beta 0.9", "--priority-beta"), ("--no-quantile --num-quantiles 8", "--num-quantiles"),
    ("--munchausen --action-gap 0.5", "--action-gap has no effect"),
    ("--num-quantiles 1000 --batch-size 1e6 --buffer-size 1e6", "--num-quantiles 1000 with --batch-size 1000000"),
    ("--resume run --prioritized", "--prioritized cannot change"), ("--resume run --no-dueling", "--dueling cannot"),
    ("--init-from run --no-dueling", "was trained with"), ("--config", "--config"), ("--atari=1", "1"),
    ("--run-dir run --auto-resume --noisy", "cannot change"),
])  # fmt: skip
def test_refusals(line, cause, capsys):
    if "run" in line:
        rainbow.train(recipe(dqn_vec, run_dir="run", dueling=True, total_timesteps=8))
    assert cause in refusal(rainbow.main, line.split(), capsys)


def test_munchausen_takes_the_place_of_a_presets_action_gap():
    line = ["--config", "minatar"]
    assert rainbow.checked(rainbow.parse_args(line)).action_gap > 0
    assert rainbow.checked(rainbow.parse_args([*line, "--munchausen"])).action_gap == 0


def test_a_command_whose_config_had_idle_settings_can_be_repeated():
    Path("mine.json").write_text('{"action_gap": 0.5, "num_quantiles": 4, "total_timesteps": 8, "eval_episodes": 1}')
    line = "--config mine.json --munchausen --no-quantile --run-dir run --auto-resume".split()
    first, again = (rainbow.train(rainbow.parse_args(line)) for _ in range(2))
    assert first["train_seconds"] == again["train_seconds"]


def test_the_action_gap_is_measured_from_the_best_legal_action():
    args = rainbow.Args(quantile=False, action_gap=0.5)
    zero, obs, legal = torch.zeros(1), torch.tensor([[1.0, 3.0, 9.0]]), torch.tensor([[True, True, False]])
    batch = Sample(obs, zero.long(), zero, obs, zero, next_mask=legal, mask=legal)
    agent = SimpleNamespace(args=args, online=torch.clone, target_network=torch.clone, choice=OneChoice())
    _, metrics = loss_of_transitions(agent, batch)
    assert metrics["losses/td_errors"].item() == -0.5 * (3 - 1) - 1


def test_an_earlier_releases_masks_serve_until_their_slots_are_overwritten(script):
    args = rainbow.checked(recipe(script, munchausen=True, buffer_size=12, **MASKED))
    envs = script.Envs(args)
    envs.reset()
    _, replay = build(args, envs, None)
    by_row = torch.ones(12, envs.mask_size, dtype=torch.bool)
    for first_id in range(0, 20, 4):
        by_row[first_id % 12 : first_id % 12 + 4] = torch.from_numpy(envs.mask)
        replay.add(envs.step(envs.mask.argmax(1)))
    state = replay.state_dict() | {"masks": by_row}
    for _ in range(2):  # the ring's saved pieces lack them at each resume
        replay.plain.ring["masks"].fill_(True)
        replay.load_state_dict(state)
        assert torch.equal(replay.gather(np.arange(8, 20)).mask, by_row[np.arange(8, 20) % 12])
        state = replay.state_dict()


def test_init_from_takes_the_whole_network():
    rainbow.train(recipe(dqn_vec, run_dir="first", **ALL_PARTS))
    rainbow.train(recipe(dqn_vec, run_dir="second", init_from="first", seed=2, total_timesteps=8, **ALL_PARTS))
    first, second = (newest_checkpoint(name)["agent"]["q_network"] for name in ("first", "second"))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_a_sweep_of_pixels_and_a_search_of_the_switches():
    pixels = flags(recipe(dqn_vec_atari, total_timesteps=60, atari=True))
    sweep.main(["--script", "rainbow", "--output", "grid", "--seeds", "1", "--grid", "frame-size=36,40", "--", *pixels])
    assert {rainbow.load_policy(run).args.frame_size for run in Path("grid").glob("*__*")} == {36, 40}
    tune.main(["--script", "rainbow", "--output", "search", "--trials", "2", "--seeds-per-trial", "1", "--workers", "1",
               "--final-seeds", "1", "--no-compare", "--space", "dueling=true,false", "--", *pixels])  # fmt: skip
    assert json.loads(Path("search/best.json").read_text())["atari"]
    assert isinstance(rainbow.parse_args(["--config", "search/best.json"]), rainbow.AtariArgs)
