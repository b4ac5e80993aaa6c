"""--hindsight, held to a naive version that keeps each episode as a list."""

from contextlib import closing

import numpy as np
import pytest
from helpers import refusal
from part_envs import Walker
from test_train import with_parts

import dqn_vec
from dqn_vec_extras import train
from dqn_vec_extras.train.building import build

ACHIEVED, DESIRED, STEP, NAME = slice(2, 4), slice(4, 6), 0, 1  # in a flat observation


class Explicit(Walker):
    """Says by itself, one goal at a time, that an episode ends where the first axis is right."""

    def compute_terminated(self, achieved, desired, info):
        return bool(np.all(achieved[..., 0] == desired[..., 0]))


def played(*names, **changes):
    """The replay after its ring has wrapped, and the steps of each episode by its name."""
    args = train.checked(with_parts("hindsight", *names, **{"batch_size": 48, "gamma": 0.5} | changes))
    episodes = {}
    with closing(dqn_vec.Envs(args)) as envs:
        agent, replay = build(args, envs, None)
        envs.reset()
        for _ in range(100):
            step = envs.step(agent.act(envs.obs, 1.0, mask=envs.mask))
            replay.add(step)
            for obs, next_obs, terminated in zip(step.obs, step.next_obs, step.terminated, strict=True):
                episodes.setdefault(obs[NAME], []).append((next_obs[ACHIEVED].tolist(), terminated))
    return replay, episodes


def naive_return(steps, goal, ends, n_step):
    total = 0.0
    for count, (achieved, terminated) in enumerate(steps[:n_step]):
        total -= 0.5**count * (achieved != goal)
        if terminated or ends(achieved, goal):
            return total, 0.0
    return total, 0.5 ** len(steps[:n_step])


ENVS = {
    "ends at its goal": ({}, lambda achieved, goal: achieved == goal),
    "goes on": ({"env_kwargs": {"ends_at_goal": False}}, lambda achieved, goal: False),
    "says so itself": ({"env_id": Explicit}, lambda achieved, goal: achieved[0] == goal[0]),
}


@pytest.mark.parametrize("kind", ENVS)
@pytest.mark.parametrize(("names", "n_step"), [((), 1), (("prioritized",), 3), (("multi-input",), 2)])
def test_goals_and_returns_come_from_later_in_the_same_episode(kind, names, n_step):
    changes, ends = ENVS[kind]
    replay, episodes = played(*names, n_step=n_step, hindsight_share=1.0, reward_scale=2.0, **changes)
    distances = set()
    for batch in replay.sample(10):
        for obs, next_obs, *learned in zip(batch.obs, batch.next_obs, batch.returns, batch.discounts, strict=True):
            later = episodes[obs[NAME].item()][int(obs[STEP]) :]
            goal = obs[DESIRED].tolist()
            distances.add([achieved for achieved, _ in later].index(goal))
            total, discount = naive_return(later, goal, ends, n_step)
            assert learned == [2 * total, discount] and next_obs[DESIRED].tolist() == goal
    assert distances >= {0, 1, 2, 3}


def test_a_window_has_one_goal_and_stops_there():
    replay, episodes = played("recurrent", n_step=1, hindsight_share=1.0)
    batch = next(replay.sample(1))
    for obs, returns, discounts, is_real in zip(batch.obs, batch.returns, batch.discounts, batch.is_real, strict=True):
        first = obs[1]  # after the burn-in
        goal = first[DESIRED].tolist()
        later = [achieved for achieved, _ in episodes[first[NAME].item()][int(first[STEP]) :]]
        length = min(later.index(goal) + 1, 3)
        assert (obs[:, DESIRED] == first[DESIRED]).all() and is_real.tolist() == [step < length for step in range(3)]
        assert returns[:length].tolist() == [-(achieved != goal) for achieved in later[:length]]
        assert discounts[:length].tolist() == [0.5 * (achieved != goal) for achieved in later[:length]]


def test_the_rest_of_a_batch_and_the_replay_keep_their_real_goals():
    replay, _ = played(hindsight_share=0.5)
    before = replay.plain.obs.clone()
    batch = next(replay.sample(1))
    assert (batch.obs[24:, DESIRED] > 0).all() and not (batch.obs[:24, DESIRED] > 0).all()
    assert (replay.plain.obs == before).all()


def test_it_learns_to_flip_eight_bits():
    env = {"env_id": "stable_baselines3.common.envs:BitFlippingEnv", "env_kwargs": {"n_bits": 8}}
    args = train.Args(**env, hindsight=True, config="general", n_step=1, total_timesteps=6000, eval_episodes=20,
                      learning_starts=200, train_frequency=4, log_info=("is_success",))  # fmt: skip
    assert train.train(args)["eval_is_success"] == 1


class Unbatched(Walker):
    def compute_reward(self, achieved, desired, info):
        return float((achieved == desired).all()) - 1


class Costly(Walker):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward - 0.1, *rest


class Generous(Walker):
    def step(self, action):
        obs, reward, terminated, *rest = super().step(action)
        return obs, reward + 100 * terminated, terminated, *rest


@pytest.mark.parametrize(("env_id", "cause"), [
    ("CartPole-v1", "needs a Dict observation"), ("test_hindsight:Unbatched", "must take a batch"),
    ("test_hindsight:Costly", "pays other rewards"), ("test_hindsight:Generous", "pays other rewards"),
])  # fmt: skip
def test_an_env_that_does_not_fit_is_named(env_id, cause):
    with pytest.raises(dqn_vec.UserError, match=cause):
        train.train(with_parts("hindsight", env_id=env_id, total_timesteps=600))


def test_its_share_needs_the_switch(capsys):
    assert "without --hindsight" in refusal(train.main, ["--hindsight-share", "0.5"], capsys)
