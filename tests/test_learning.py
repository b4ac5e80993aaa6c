import copy

import numpy as np
import probe_envs
import pytest
import torch
import torch.nn.functional as F
from helpers import ALL_OPTIONS, CPU, awkward, newest_checkpoint, same_weights, small, stored

import dqn_vec
import dqn_vec_atari


def agent_and_batch(script, device=CPU, **changes):
    torch.manual_seed(0)
    args = small(script, learning_rate=1e-3, **changes)
    shape = (4, 36, 36) if script is dqn_vec_atari else (5,)
    obs = torch.randint(256, (2, 8, *shape), dtype=torch.uint8) if len(shape) == 3 else torch.randn(2, 8, *shape)
    batch = obs[0], torch.randint(3, (8,)), 3 * torch.randn(8), obs[1], torch.tensor([0.9, 0.0] * 4)
    agent = script.Agent(args, script.QNetwork(args, shape, 3), device)
    agent.target_network.load_state_dict(script.QNetwork(args, shape, 3).state_dict())
    return agent, script.Batch(*(tensor.to(device) for tensor in batch))


# test_replay.py holds the frame ring's returns to a naive list at every n, so the CNN learns only two of these.
@pytest.mark.parametrize(
    ("script", "cut", "n_step"),
    [(dqn_vec, False, 1), (dqn_vec, True, 1), (dqn_vec, False, 2), (dqn_vec, True, 3), (dqn_vec_atari, True, 1),
     (dqn_vec_atari, False, 2)],
    ids=lambda value: getattr(value, "__name__", None),
)  # fmt: skip
def test_a_chain_reaches_its_true_values(script, cut, n_step, newest_frame_only):
    """With `cut` each step is truncated: a time limit taken for the end gives 0, the next episode a mixture."""
    pixels = script is dqn_vec_atari
    script.train(small(script, "Chain", {"cut": cut}, gamma=0.9, n_step=n_step, total_timesteps=800, batch_size=16,
                       train_frequency=4 if pixels else 2, learning_rate=2e-3 if pixels else 2e-2, anneal_lr=True,
                       end_e=1.0, hidden_sizes=(32,), run_dir="run", buffer_size=400))  # fmt: skip
    agent = script.load_policy("run").agent
    frames = np.array([probe_envs.stripes(row * 255) for row in np.eye(3)])
    obs = torch.tensor(np.stack([frames] * 4, 1)) if pixels else torch.eye(3)
    values = agent.q_network(obs).detach().numpy()
    np.testing.assert_allclose(values, np.array([[0.81, 0.9, 1.0]] * 2).T, atol=0.03)


def test_an_action_gap_keeps_the_best_values_and_widens_the_others_distance():
    """The two actions pay 1 and 2. With a gap of 1/2, the worse one lies twice as far below."""
    dqn_vec.train(small(dqn_vec, "Choice", action_gap=0.5, total_timesteps=600, train_frequency=2, batch_size=16,
                        learning_rate=2e-2, anneal_lr=True, end_e=1.0, run_dir="run"))  # fmt: skip
    assert dqn_vec.load_policy("run").q_values(np.zeros(2, np.float32)) == pytest.approx([0, 2], abs=0.02)


def test_with_masks_the_gap_is_from_the_best_legal_action(script):
    agent, batch = agent_and_batch(script, action_gap=0.5)
    q = agent.q_network(batch.obs).detach()
    only_taken = F.one_hot(batch.actions, 3).bool()
    unmasked, masked = (agent.loss(batch._replace(mask=mask))[1]["losses/td_errors"] for mask in (None, only_taken))
    torch.testing.assert_close(masked - unmasked, 0.5 * (q.amax(1) - q[only_taken]))
    script.train(small(script, env_id=awkward("Forbidden"), action_gap=0.5, run_dir="run"))
    masks, actions = stored("run", "masks"), stored("run", "actions")
    assert masks[torch.arange(len(masks)), actions].all() and (masks.sum(1) == 2).all()


@pytest.mark.parametrize(
    "options", [{}, {"double_dqn": True}, {"huber": True, "max_grad_norm": 0.05}, {"huber": True, "huber_delta": 0.1}]
)
def test_updates_equal_a_plain_pytorch_dqn(script, options):
    agent, batch = agent_and_batch(script, **options)
    online, target = copy.deepcopy(agent.q_network.network), copy.deepcopy(agent.target_network.network)
    optimizer = torch.optim.Adam(online.parameters(), lr=1e-3)
    obs, next_obs = (x / 255 if x.dtype == torch.uint8 else x for x in (batch.obs, batch.next_obs))
    rows = torch.arange(8)
    for _ in range(3):
        td_errors = agent.update(batch, 100)
        best = (online if options.get("double_dqn") else target)(next_obs).argmax(1)
        goal = batch.returns + batch.discounts * target(next_obs)[rows, best].detach()
        torch.testing.assert_close(td_errors, goal - online(obs)[rows, batch.actions], atol=1e-3, rtol=0)
        q, delta = online(obs)[rows, batch.actions], options.get("huber_delta", 1.0)
        loss = delta * F.smooth_l1_loss(q, goal, beta=delta) if options.get("huber") else F.mse_loss(q, goal)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(online.parameters(), options.get("max_grad_norm", np.inf))
        optimizer.step()
        assert agent.metrics["losses/td_loss"].item() == pytest.approx(loss.item(), rel=1e-4)
    for ours, theirs in zip(agent.params, online.parameters(), strict=True):
        average = agent.optimizer.state[ours]["exp_avg"]
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
        torch.testing.assert_close(average, optimizer.state[theirs]["exp_avg"], atol=1e-5, rtol=1e-2)


def test_tau_moves_the_target_part_of_the_way(script):
    agent, _ = agent_and_batch(script, tau=0.25)
    expected = 0.25 * agent.q_network.network[0].weight + 0.75 * agent.target_network.network[0].weight
    agent.sync_target()
    torch.testing.assert_close(agent.target_network.network[0].weight, expected)


def test_running_statistics_equal_those_of_all_the_data(script):
    data = torch.randn(60, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 10, 0.1]) + 5
    norm = script.RunningNorm((3,), 1e-8)
    for part in data.split(7):
        norm.observe(part)
    torch.testing.assert_close(norm(data), (data - data.mean(0)) / data.std(0, correction=0), atol=1e-3, rtol=0)


def test_each_option_is_off_by_default_and_has_an_effect(script):
    def first_layer(**changes):
        run_dir = script.train(small(script, **changes))["run_dir"]
        return newest_checkpoint(run_dir)["agent"]["q_network"]["network.0.weight"]

    plain = first_layer(total_timesteps=80)
    for option in sorted(ALL_OPTIONS.keys() - {"double_dqn"}):
        assert not torch.equal(plain, first_layer(total_timesteps=80, **{option: ALL_OPTIONS[option]})), option
    # This one matters only once the networks disagree about the best action.
    assert not torch.equal(first_layer(learning_rate=0.05), first_layer(learning_rate=0.05, double_dqn=True))


def test_the_seed_alone_decides_the_weights(script):
    busy = {"log_frequency": 7, "eval_frequency": 90, "checkpoint_frequency": 70, "eval_epsilon": 0.5}
    for name, changes in {"a": {}, "async": {"vector_env": "async"}, "busy": busy, "other": {"seed": 2}}.items():
        script.train(small(script, run_dir=name, **ALL_OPTIONS, **changes))
    assert same_weights("a", "async") and same_weights("a", "busy") and not same_weights("a", "other")


def test_cartpole_is_learned():
    summary = dqn_vec.train(dqn_vec.Args(total_timesteps=12_000, learning_starts=500, learning_rate=3e-3, n_step=5,
                                         target_network_frequency=250, exploration_fraction=0.3, anneal_lr=True,
                                         layer_norm=True, normalize_obs=True))  # fmt: skip
    assert summary["eval_return"] > 150  # a random policy gets 22


def test_the_cnn_solves_a_task_that_needs_the_frame_stack():
    summary = dqn_vec_atari.train(
        small(
            dqn_vec_atari,
            "Flash",
            total_timesteps=900,
            train_frequency=4,
            batch_size=16,
            learning_rate=1e-3,
            buffer_size=600,
            eval_episodes=40,
            eval_epsilon=0.0,
        )
    )
    assert summary["eval_return"] == 1  # the last frame alone gives 0.5
