"""The recurrent recipe, held to a naive version that replays each episode from its start."""

import os
import shutil
from contextlib import closing
from dataclasses import asdict
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ALL_OPTIONS, awkward, go_back, newest_checkpoint, play, refusal, same_weights, small
from torch._decomp import decomposition_table

import dqn_vec
from dqn_vec_extras import recurrent
from dqn_vec_extras._running.forking import process_context
from dqn_vec_extras.memory_envs import Cue
from dqn_vec_extras.train.building import build

CUE = "dqn_vec_extras.memory_envs:Cue-v0"


class Noise(gym.Env):
    """Everything is random: what it shows, pays and allows, and when and how it ends."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (3,)), gym.spaces.Discrete(3)

    def look(self):
        mask = np.arange(3) != self.np_random.integers(3)
        return self.np_random.normal(size=3).astype(np.float32), {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def step(self, action):
        (obs, info), end = self.look(), self.np_random.integers(14)
        return obs, self.np_random.normal(), end == 0, end == 1, info


def tiny(**changes):
    own = {"memory_size": 6, "window": 4, "burn_in": 2, "total_timesteps": 120, "checkpoint_frequency": 80}
    shared = {name: value for name, value in asdict(small(dqn_vec)).items() if name != "exp_name"}
    return recurrent.Args(**shared | own | changes)


def played_out(**changes):
    """An agent that has not learned, its replay after the ring has wrapped, and each episode as a list of steps."""
    args = recurrent.checked(tiny(env_id=Noise, env_kwargs={}, num_envs=2, buffer_size=50, **changes))
    torch.manual_seed(0)
    with closing(dqn_vec.Envs(args)) as envs:
        agent, replay = build(args, envs, None)
        for param in agent.target_network.head.parameters():  # other values, from the same states
            param.normal_()
        envs.reset()
        episodes = [[], []]
        running = list(episodes)
        for row in range(45):
            step = envs.step(agent.act(envs.obs, 0.7, mask=envs.mask))
            replay.add(step)
            for env in range(2):
                names = ("obs", "actions", "rewards", "next_obs", "terminated", "mask", "next_mask")
                running[env].append({name: getattr(step, name)[env] for name in names} | {"id": 2 * row + env})
                if step.done[env]:
                    running[env] = []
                    episodes.append(running[env])
    return agent, replay, [episode for episode in episodes if episode]


@torch.no_grad()
def values_from_the_start(network, episode):
    state, last_action, values = network.initial_state(1), -1, []
    for t, obs in enumerate([*(step["obs"] for step in episode), episode[-1]["next_obs"]]):
        q, state = network.step(torch.tensor(obs[None]), torch.tensor([last_action]), state)
        values.append(q[0].numpy())
        last_action = episode[min(t, len(episode) - 1)]["actions"]
    return values


def naive_losses(agent, episode):
    args, losses = agent.args, []
    online, target = (values_from_the_start(network, episode) for network in (agent.q_network, agent.target_network))
    for t, step in enumerate(episode):
        ahead = episode[t : t + args.n_step]
        wanted = sum(args.gamma**k * later["rewards"] for k, later in enumerate(ahead))
        if not ahead[-1]["terminated"]:
            after = t + len(ahead)
            best = np.where(ahead[-1]["next_mask"], (online if args.double_dqn else target)[after], -np.inf).argmax()
            wanted += args.gamma ** len(ahead) * target[after][best]
        q = online[t][step["actions"]]
        error = abs(wanted - args.action_gap * (online[t][step["mask"]].max() - q) - q)
        losses.append((error**2 / 2 if error < 1 else error - 0.5) if args.huber else error**2)
    return losses


@pytest.mark.parametrize(
    "changes",
    [{}, {"n_step": 3, "double_dqn": True, "action_gap": 0.5, "huber": True, "burn_in": 4}, {"burn_in": 0},
     {"window": 1, "burn_in": 0, "n_step": 2}],
)  # fmt: skip
def test_every_window_has_the_loss_of_its_episode_replayed_from_the_start(changes):
    agent, replay, episodes = played_out(gamma=0.9, **changes)
    args, expected = agent.args, {}
    for episode in episodes:
        losses = naive_losses(agent, episode)
        for t, step in enumerate(episode):
            start = 0 if t < max(args.burn_in, args.window // 2) else t
            if step["id"] >= 90 - 50:
                expected[step["id"]] = losses[start : start + args.window]
    assert len(expected) == 50 and {episode[-1]["terminated"] for episode in episodes[4:-2]} == {True, False}
    for first, losses in expected.items():
        assert agent.loss(replay.gather(np.array([first])))[0].item() == pytest.approx(np.mean(losses), rel=1e-4)
    together = agent.loss(replay.gather(np.array(list(expected))))[0].item()
    assert together == pytest.approx(np.concatenate(list(expected.values())).mean(), rel=1e-4)


def test_the_burn_in_shapes_the_state_and_gets_no_gradient():
    agent, replay, episodes = played_out()
    batch = replay.gather(np.array([next(episode[3]["id"] for episode in episodes[::-1] if len(episode) > 5)]))
    batch.obs.requires_grad_()
    loss = agent.loss(batch)[0]
    loss.backward()
    assert batch.obs.grad[0].any(1).tolist()[:5] == [False, False, True, True, True]
    changed = batch.obs.detach().clone()
    changed[:, 0] += 1
    assert agent.loss(batch._replace(obs=changed))[0] != loss


def test_an_episode_that_a_resume_closes_is_forgotten():
    agent, replay, _ = played_out()
    assert agent.state.any(1).all()
    replay.truncate(np.array([False, True]))
    assert agent.state.any(1).tolist() == [True, False] and (agent.previous_actions < 0).tolist() == [False, True]


@pytest.mark.parametrize("num_envs", [1, 24])
def test_the_schedule_is_the_same_at_any_env_count(num_envs):
    """With 24 envs, the first updates come before any env has played a whole window."""
    summary = recurrent.train(tiny(num_envs=num_envs))
    assert (summary["updates"], summary["target_syncs"]) == ((120 - 40) // 10, 2)


def test_a_resume_is_exact_and_evaluations_leave_the_training_states_alone():
    options = ALL_OPTIONS | {"exploration_hold": 3, "buffer_size": 60}
    whole = recurrent.train(tiny(run_dir="whole", **options))
    recurrent.train(tiny(run_dir="run", save_best=True, eval_frequency=40, **options))
    assert same_weights("whole", "run")
    go_back("run")
    assert newest_checkpoint("run")["agent"]["state"].any()
    summary = recurrent.train(recurrent.Args(resume="run"))
    assert same_weights("whole", "run") and summary["reproducible"]
    assert recurrent.train(recurrent.Args(evaluate="run"))["eval_returns"] == whole["eval_returns"]
    best = recurrent.train(recurrent.Args(evaluate="run/best.cleanrl_model"))
    assert best["eval_return"] == summary["best_eval_return"]


def test_it_learns_to_recall_a_cue_and_so_does_its_policy():
    learning = {"learning_rate": 0.02, "train_frequency": 6, "batch_size": 16, "buffer_size": 1000, "n_step": 4}
    args = tiny(env_id=CUE, env_kwargs={"delay": 3, "cues": 2}, total_timesteps=800, memory_size=12, **learning,
                layer_norm=True, eval_episodes=20, checkpoint_frequency=0, run_dir="run")  # fmt: skip
    assert recurrent.train(args)["eval_return"] == 1
    policy = recurrent.load_policy("run")
    for cue in (0, 1):  # the actions in between are overruled, so they cannot carry it
        policy.reset()
        for obs in (np.eye(3, dtype=int)[cue], [0, 0, 0], [0, 0, 0]):
            policy(obs)
            policy.played(0)
        assert policy([0, 0, 1]) == cue


def test_a_policy_remembers_one_episode_or_a_batch_of_them():
    summary = recurrent.train(tiny(env_id=Noise, env_kwargs={}, action_masks=True, eval_episodes=3, run_dir="run"))
    policy = recurrent.load_policy("run", env_id=Noise)
    env = policy.make_env()
    assert [policy.reset() or play(policy, env, 1)[0] for _ in range(3)] == pytest.approx(summary["eval_returns"])

    obs = np.random.default_rng(0).normal(size=(3, 2, 3)).astype(np.float32)
    with pytest.raises(dqn_vec.UserError, match=r"reset\(\)"):
        policy(obs[0], np.ones((2, 3)))
    policy.reset()
    policy(obs[0], np.ones((2, 3)))
    policy.played([2, 0])
    policy.reset(np.array([False, True]))
    actions = policy(obs[1], np.ones((2, 3)))
    first = [{"obs": obs[0, 0], "actions": 2}, {"obs": obs[1, 0], "actions": actions[0], "next_obs": obs[2, 0]}]
    second = [{"obs": obs[1, 1], "actions": actions[1], "next_obs": obs[2, 1]}]
    expected = [values_from_the_start(policy.agent.q_network, episode)[-1] for episode in (first, second)]
    for _ in range(2):  # asking moves nothing on
        np.testing.assert_allclose(policy.q_values(obs[2]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("argv", "words"),
    [(["--compile"], "--compile"), (["--window", "4"], "--burn-in 8 is longer"), (["--memory-size", "0"], "range"),
     (["--window", "999"], "--window 999"), (["--buffer-size", "100"], "no whole --window"),
     (["--batch-size", "1e6", "--buffer-size", "1e6", "--window", "400"], "--batch-size 1000000 with --window 400")],
)  # fmt: skip
def test_what_cannot_work_is_refused_by_name(argv, words, capsys):
    assert words in refusal(recurrent.main, argv, capsys)


def test_what_shapes_the_replay_is_fixed(capsys):
    recurrent.train(tiny(run_dir="run", total_timesteps=8))
    for name in ("--memory-size", "--window", "--burn-in"):
        assert f"{name} cannot change" in refusal(recurrent.main, ["--resume", "run", name, "3"], capsys)
    assert "--window has no effect" in refusal(recurrent.main, ["--evaluate", "run", "--window", "9"], capsys)


def test_the_cue_is_shown_once_and_asked_for_20_steps_later():
    env = Cue()
    seen = [env.reset(seed=3)[0], *(env.step(0)[0] for _ in range(20))]
    assert np.argwhere(seen).tolist() == [[0, env.cue], [20, 4]]
    assert env.step(env.cue)[1:3] == (1.0, True)


def test_cartpole_shows_no_velocity():
    ours, whole = gym.make("CartPoleNoVelocity-v0"), gym.make("CartPole-v1")
    ours.reset(seed=1), whole.reset(seed=1)
    assert ours.step(1)[0].tolist() == whole.step(1)[0][[0, 2]].tolist() and ours.spec.max_episode_steps == 500


def on_the_pretend_gpu(folder):
    os.chdir(folder)
    torch.set_num_threads(1)
    from pretend_gpu import pretend

    masked = {"env_id": awkward("Forbidden"), "action_masks": True, "n_step": 2, "normalize_obs": True}
    settings = masked | {"total_timesteps": 48, "learning_starts": 20, "checkpoint_frequency": 32}
    plain = recurrent.train(tiny(run_dir="cpu", **settings))
    torch.__future__.set_swap_module_params_on_conversion(False)  # which nn.LSTM cannot load under
    in_plain_operators = decomposition_table[torch.ops.aten.lstm.input]  # the device lacks a GPU's fused cell
    with pretend(dqn_vec), patch.object(torch._VF, "lstm", in_plain_operators, create=True):
        summary = recurrent.train(tiny(run_dir="gpu", device=None, **settings))
        shutil.copytree("gpu", "resumed")
        go_back("resumed")
        recurrent.train(recurrent.Args(resume="resumed"))
        policy = recurrent.load_policy("gpu")
        assert play(policy, policy.make_env(), 1) == plain["eval_returns"][:1]
    assert summary["device"] == "gpu:0" and summary["eval_returns"] == plain["eval_returns"]
    assert same_weights("gpu", "resumed")
    ours, cpus = (newest_checkpoint(name)["agent"]["q_network"] for name in ("gpu", "cpu"))
    torch.testing.assert_close(ours, cpus, atol=2e-4, rtol=1e-3)


def test_on_the_pretend_gpu():
    """In a fork of a process that has made no backward pass, as that device needs."""
    context = process_context("stable_baselines3", "ale_py", "pytest")
    process = context.Process(target=on_the_pretend_gpu, args=(os.getcwd(),))
    process.start()
    process.join()
    assert process.exitcode == 0
