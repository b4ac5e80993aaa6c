import shutil
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CPU, flags, newest_checkpoint, probe, refusal, same_weights, scalars, small

import dqn_vec
from benchmarks.measure import imitation_styles
from dqn_vec_extras import demos, gail, sweep
from dqn_vec_extras.demos.files import Demonstration
from dqn_vec_extras.gail.judges import Critic, Recognizer, make_judges
from dqn_vec_extras.gail.learners import Imitator
from dqn_vec_extras.gail.replay import ReplayBuffer
from dqn_vec_extras.gail.settings import NOT_FOR_CLONING
from dqn_vec_runtime.folder.tensors import list_checkpoints


def settings(env="Walk", **changes):
    """A tiny run, on demonstrations of one constant action."""
    args = small(dqn_vec, env)
    if "demos" not in changes and not Path("demos").exists():
        demos.record(args, lambda _: 1, 6, Path("demos"))
    return gail.Args(**asdict(args) | {"exp_name": "gail", "demos": "demos", "critic_sizes": (8,)} | changes)


def learn(folder, **changes):
    """Enough for the 9 cells of Line, whose return is the episode's length."""
    args = {
        "env_id": probe("Line"),
        "total_timesteps": 2000,
        "learning_starts": 200,
        "train_frequency": 5,
        "batch_size": 32,
        "target_network_frequency": 50,
        "hidden_sizes": (32,),
        "critic_sizes": (32,),
        "gamma": 0.9,
        "device": "cpu",
        "learning_rate": 0.01,
        "critic_learning_rate": 0.01,
        "exploration_fraction": 0.5,
        "end_e": 0.1,
    }
    if changes.get("method") == "cloning":
        args = {name: value for name, value in args.items() if name not in NOT_FOR_CLONING}
    return gail.train(gail.Args(demos=folder, **args | {"run_dir": "run"} | changes))


def record_line(folder, policy, seed=1):
    demos.record(dqn_vec.Args(env_id=probe("Line"), seed=seed), policy, 2, Path(folder))
    return folder


@pytest.mark.parametrize(("action", "method", "length"), [(1, "gail", 12), (0, "gail", 4), (2, "cloning", 4)])
def test_episodes_last_as_long_as_the_demonstrations(action, method, length):
    assert learn(record_line("demos", lambda _: action), method=method)["eval_return"] == length


def test_the_envs_reward_can_outweigh_the_demonstrations():
    assert learn(record_line("demos", lambda _: 0), env_weight=1.0, critic_weight=0.0)["eval_return"] == 12


def test_bad_cartpole_demonstrations_do_not_teach_balancing():
    """An untrained network falls as quickly as these demonstrations do. So one side and then the other is shown,
    to the same first weights, and each must be copied; a reward for surviving would show, as the env's own does."""
    for action in (0, 1):
        demos.record(dqn_vec.Args(), lambda _, action=action: action, 10, Path(f"demos{action}"))
        summary = learn(f"demos{action}", env_id="CartPole-v1", gamma=0.99, run_dir=f"run{action}")
        policy = dqn_vec.load_policy(f"run{action}")
        shown = [obs for path in Path(f"demos{action}").iterdir() for obs in np.load(path)["observations"][:-1]]
        assert summary["eval_return"] < 12 and np.mean([policy(obs) == action for obs in shown]) > 0.9
    assert learn("demos0", env_id="CartPole-v1", gamma=0.99, env_weight=1.0, critic_weight=0.0)["eval_return"] > 15


def test_the_code_selects_the_style():
    for seed, cell in enumerate((2, 6)):
        record_line("demos", partial(lambda cell, obs: 1 + np.sign(cell - obs.argmax()), cell), seed)
    learn("demos", codes=2, total_timesteps=3000)
    style_of = lambda observations: {2: 0, 6: 1}.get(observations[-1, :9].argmax())  # noqa: E731
    assert imitation_styles.style_selection(Path("run"), style_of, episodes=2) == 1


def test_the_scripted_styles_are_two_styles():
    for seed, place in enumerate(imitation_styles.STYLES):
        demos.record(dqn_vec.Args(seed=seed), partial(imitation_styles.balance_at, place), 1, Path("demos"))
    styles = [
        imitation_styles.cartpole_style(np.load(path)["observations"]) for path in sorted(Path("demos").iterdir())
    ]
    assert styles == [0, 1]


def test_a_return_is_the_weighted_sum_over_its_steps_and_the_absorbing_state(monkeypatch):
    args = gail.Args(num_envs=1, buffer_size=9, batch_size=4, n_step=2, gamma=0.5, codes=2, env_weight=2.0,
                     critic_weight=3.0, recognition_weight=5.0)  # fmt: skip
    replay = ReplayBuffer(args, (3,), CPU)
    for t, (terminated, done) in enumerate([(0, 0), (0, 0), (1, 1), (0, 1), (0, 0)]):
        obs = np.float32([[t, 1, 0]])
        replay.add(
            dqn_vec.Step(obs, np.array([0]), np.array([1.0]), obs, np.array([terminated]), np.array([done]), {}, {})
        )
    shown = Demonstration(np.zeros((4, 1), np.float32), np.zeros(4, int), np.zeros(4, bool))
    sample = replay.with_demos(np.arange(4), shown)
    monkeypatch.setattr(Critic, "rewards", lambda _, sample: (sample.obs[..., 0], torch.tensor(-9.0)))
    monkeypatch.setattr(Recognizer, "rewards", lambda _, sample: (sample.obs[..., 1], torch.tensor(1.0)))
    agent = Imitator(args, dqn_vec.QNetwork(args, (3,), 2), make_judges(args, 1, 2, CPU), CPU)
    batches, loss = [], dqn_vec.Agent.loss
    monkeypatch.setattr(dqn_vec.Agent, "loss", lambda self, batch: batches.append(batch) or loss(self, batch))
    agent.gradient_step(sample)
    env, critic, recognition = [1.5, 1.5, 1, 1], [0.5, 1 + 1 - 3 * 0.5, 2 - 3, 3], [1.5, 2, 2, 1]  # -9 is clipped to -3
    assert batches[0].returns.tolist() == (np.array([env, critic, recognition]).T @ (2, 3, 5)).tolist()


@pytest.mark.parametrize("num_envs", [1, 7])
def test_counts_logs_and_checkpoints(num_envs):
    summary = gail.train(settings(num_envs=num_envs, codes=2, run_dir="run", eval_frequency=100, log_frequency=60,
                                  checkpoint_frequency=50, keep_checkpoints=2))  # fmt: skip
    logged, saved = scalars("run"), newest_checkpoint("run")
    assert (summary["updates"], summary["target_syncs"], len(logged["eval/episodic_return"][0])) == (20, 4, 3)
    assert {
        "rewards/env",
        "rewards/critic",
        "rewards/recognition",
        "losses/critic",
        "losses/recognition",
    } < logged.keys()
    assert len(list_checkpoints(Path("run"))) == 2
    for judge in ("critic", "recognition"):
        assert saved[judge]["optimizer"]["state"][0]["step"] == 20
        assert saved[judge]["q_network"]["norm.count"] == summary["global_step"]


def test_a_changed_critic_learning_rate_applies_on_resume():
    gail.train(settings(codes=2, run_dir="run", total_timesteps=100))
    before = newest_checkpoint("run")
    gail.main(["--resume", "run", "--total-timesteps", "140", "--critic-learning-rate", "0"])
    after = newest_checkpoint("run")
    for part, is_frozen in [("agent", False), ("critic", True), ("recognition", True)]:
        weights = [saved[part]["q_network"]["network.0.weight"] for saved in (before, after)]
        assert torch.equal(*weights) == is_frozen


@pytest.mark.parametrize("changes", [{"codes": 3, "demo_buffer_size": 15, "n_step": 3}, {"vector_env": "async"}])
def test_resume_is_exact_and_the_run_can_be_scored(changes, capsys):
    summary = gail.train(settings(run_dir="whole", checkpoint_frequency=100, **changes))
    shutil.copytree("whole", "broken")
    for path in list_checkpoints(Path("broken"))[1:]:
        path.unlink()
    gail.main(["--resume", "broken"])
    assert same_weights("whole", "broken") and "warning" not in capsys.readouterr().err
    assert "--codes cannot change" in refusal(gail.main, ["--resume", "broken", "--codes", "2"], capsys)
    shutil.rmtree("demos")
    gail.main(["--evaluate", "whole"])
    assert f"eval_return={summary['eval_return']:.2f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--demos", "None"], "--demos is missing"),
        (["--demos", "nowhere"], "neither a folder"),
        (["--gamma", "1"], "--gamma 1"),
        (["--env-id", probe("Line")], "do not fit"),
        (["--codes", "2", "--code", "2"], "--code 2"),
        (["--codes", "0"], "--codes 0"),
        (["--demo-buffer-size", "1e13"], "--demo-buffer-size 10000000000000 needs"),
        (["--code", "0"], "--code has no effect"),
        (["--recognition-weight", "2"], "--recognition-weight has no effect"),
        (["--method", "cloning", "--critic-penalty", "1"], "--critic-penalty has no effect"),
        (["--codes", "1e9"], "--codes 1000000000"),
        (["--critic-sizes", "1e6", "1e6"], "--critic-sizes 1000000 1000000 with"),
        (["--demo-reuse", "1e-12"], "--demo-reuse 1e-12"),
    ],
)
def test_refusals_leave_no_folder(more, cause, capsys, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "minari")
    with pytest.raises(SystemExit, match="2"):
        gail.main([*flags(settings(run_dir="run")), *more])
    assert cause in capsys.readouterr().err.splitlines()[-1] and not Path("run").exists()


def test_a_presets_settings_that_cloning_has_no_use_for_are_not_recorded():
    args = gail.checked(gail.parse_args("--config cartpole --demos demos --method cloning".split()))
    assert (args.n_step, args.target_network_frequency) == (gail.Args.n_step, gail.Args.target_network_frequency)


def test_a_resume_refuses_a_damaged_demonstration_unless_the_data_is_typed(capsys):
    assert gail.train(settings(run_dir="run", total_timesteps=60))["reproducible"]
    min(Path("demos").iterdir()).write_text("junk")
    assert "the files of --demos changed" in refusal(gail.main, ["--resume", "run", "--total-timesteps", "80"], capsys)
    summary = gail.train(gail.Args(resume="run", total_timesteps=80, demos="demos"))
    assert (summary["reproducible"], summary["demos_skipped"]) == (False, 1)
    assert not gail.train(gail.Args(resume="run", total_timesteps=100))["reproducible"]


def test_it_can_be_swept():
    sweep.main(["--script", "gail", "--seeds", "1", "--output", "runs", "--", *flags(settings())])
    assert len(list(Path("runs").glob("*gail*/summary.json"))) == 1


def test_the_update_is_one_graph(traced_only):
    gail.train(settings(codes=2, n_step=2, run_dir="plain"))
    assert gail.train(settings(codes=2, n_step=2, run_dir="run", compile=True))["compiled"]
    ours, plain = (newest_checkpoint(name) for name in ("run", "plain"))
    for part in ("agent", "critic", "recognition"):
        torch.testing.assert_close(ours[part]["q_network"], plain[part]["q_network"], atol=1e-4, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_on_a_gpu(compiled):
    summary = gail.train(settings(device="cuda", codes=2, compile=compiled, run_dir="run"))
    assert (summary["device"], summary["compiled"]) == ("cuda:0", compiled)
    assert gail.train(gail.Args(resume="run", device="cpu", total_timesteps=300))["updates"] == 26
