"""Hindsight experience replay (Andrychowicz et al., 2017): learning as if what was reached later had been the goal."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from dqn_vec import derive_seed, send
from dqn_vec_extras.parts.goals import Goals
from dqn_vec_runtime import UserError

RELABELLING = 19  # the number of a random stream
FIRST_CHECKS = 50  # vector steps whose rewards are compared with compute_reward's
LATER_CHECKS = 10  # and then one in this many
RUNNING = np.iinfo(np.int64).max


class Hindsight:
    """Works beside any of the replays, in whose ring it keeps the goal that each step achieved."""

    def __init__(self, args: Any, replay: Any, goals: Goals) -> None:
        self.args = args
        self.replay = replay
        self.goals = goals
        self.achieved = np.zeros((replay.slots, goals.achieved.stop - goals.achieved.start), np.float32)
        replay.ring["achieved_goals"] = torch.from_numpy(self.achieved)
        self.last_ids = np.full(replay.slots, RUNNING)  # of each step's episode
        self.first_ids = np.arange(replay.num_envs)  # of each env's running episode
        self.goes_on_at_goal = False  # has the env been seen to?
        self.steps_seen = 0
        self.checked_rewards: Counter[str] = Counter()
        self.other_rewards: Counter[str] = Counter()  # of those, how many were not what compute_reward says
        self.rng = np.random.default_rng(derive_seed(args.seed, RELABELLING))

    # ---- Storing

    def add(self, step: Any) -> None:
        """After the replay has stored the step."""
        replay = self.replay
        first_id = replay.added - replay.num_envs
        self.achieved[replay.row(first_id)] = step.next_obs[:, self.goals.achieved]
        self.last_ids[replay.row(first_id)] = RUNNING
        self.close(step.done)
        self.learn_about_the_env(step)

    def close(self, envs: np.ndarray, newest_row: int | None = None) -> None:
        """End the running episodes of the envs in this mask."""
        replay = self.replay
        first_id = replay.added - replay.num_envs if newest_row is None else newest_row
        for env in np.flatnonzero(envs).tolist():
            last = first_id + env
            ids = np.arange(last, max(self.first_ids[env], replay.added - replay.slots) - 1, -replay.num_envs)
            self.last_ids[ids % replay.slots] = last
            self.first_ids[env] = last + replay.num_envs

    def learn_about_the_env(self, step: Any) -> None:
        desired = step.obs[:, self.goals.desired]
        rewards = (step.rewards / self.args.reward_scale).astype(np.float32)
        is_real = ~np.asarray(step.void)
        self.steps_seen += 1
        if self.steps_seen <= FIRST_CHECKS or self.steps_seen % LATER_CHECKS == 0 or step.terminated.any():
            computed = self.goals.rewards(step.next_obs[:, self.goals.achieved], desired)
            differ = is_real & (abs(rewards - computed) > 1e-4 + 1e-3 * abs(computed))
            self.count_other_rewards("all", differ)
            self.count_other_rewards("last", differ[step.terminated & is_real])  # where a rare bonus would be
        if not (self.goes_on_at_goal or self.goals.compute_terminated):
            is_reached = self.goals.are_reached(rewards, desired) | (step.info.get("is_success", 0) == 1)
            self.goes_on_at_goal = bool((is_reached & is_real & ~step.done).any())

    def count_other_rewards(self, steps: str, differ: np.ndarray) -> None:
        self.other_rewards[steps] += int(np.count_nonzero(differ))
        self.checked_rewards[steps] += len(differ)
        if (
            self.other_rewards[steps] > 2 + self.checked_rewards[steps] // 100
        ):  # a few may come from rounding at a threshold
            way = "make compute_reward give the whole reward from the two goals alone, also under --wrappers"
            raise UserError(f"--hindsight: {self.args.env_id} pays other rewards than its compute_reward; {way}")

    # ---- Relabelling

    def relabelled(self, batch: Any, steps: np.ndarray) -> Any:
        """`steps` has the ids of the steps in each row of the batch: one, or with --recurrent a window's."""
        replay = self.replay
        count = round(self.args.hindsight_share * len(steps))
        if not count:
            return batch
        steps = steps[:count]
        firsts = steps[:, 0]
        newest = replay.added - replay.num_envs + firsts % replay.num_envs
        lasts = np.minimum(self.last_ids[firsts % replay.slots], newest)
        goal_ids = firsts + replay.num_envs * self.rng.integers((lasts - firsts) // replay.num_envs + 1)
        goals = self.achieved[goal_ids % replay.slots]

        ahead = steps[:, :, None] + replay.num_envs * np.arange(self.args.n_step)
        is_own = ahead <= lasts[:, None, None]
        rewards, ends = self.outcomes(np.minimum(ahead, lasts[:, None, None]), goals)
        is_summed = is_own & (ends.cumsum(2) - ends == 0)
        powers = np.float32(self.args.gamma) ** np.arange(self.args.n_step, dtype=np.float32)
        returns = (rewards * powers * is_summed).sum(2) * np.float32(self.args.reward_scale)

        def like(column: torch.Tensor, values: Any) -> torch.Tensor:
            return send(values, column.device).reshape(column[:count].shape)

        batch.returns[:count] = like(batch.returns, returns)
        batch.discounts[:count] *= like(batch.discounts, ~ends.any(2))
        for obs in [batch.obs] if self.args.recurrent else [batch.obs, batch.next_obs]:
            obs[:count, ..., self.goals.desired] = send(goals[:, None] if self.args.recurrent else goals, obs.device)
        if self.args.recurrent:  # a window stops at its goal, after which the real episode may have ended for its own
            has_ended = ends[:, :, 0].cumsum(1) - ends[:, :, 0] > 0
            batch.is_real[:count] &= like(batch.is_real, (steps <= goal_ids[:, None]) & ~has_ended)
        return batch

    def outcomes(self, ids: np.ndarray, goals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What these steps would have paid with their row's goal, and whether that would have ended the episode."""
        achieved = self.achieved[ids.ravel() % self.replay.slots]
        desired = goals.repeat(ids[0].size, 0)
        rewards = self.goals.rewards(achieved, desired)
        if self.goals.compute_terminated:
            ends = self.goals.terminations(achieved, desired)
        elif self.goes_on_at_goal:
            ends = np.zeros(len(rewards), bool)
        else:
            ends = self.goals.are_reached(rewards, desired)
        return rewards.reshape(ids.shape), ends.reshape(ids.shape)

    # ---- Saving

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state, "goes_on_at_goal": self.goes_on_at_goal}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """After the replay's, from which the episodes' ends follow."""
        replay = self.replay
        self.rng.bit_generator.state = state["rng"]
        self.goes_on_at_goal = state["goes_on_at_goal"]
        oldest = max(0, replay.added - replay.slots)
        self.last_ids[:] = RUNNING
        self.first_ids = oldest + np.arange(replay.num_envs)
        for first_id in range(oldest, replay.added, replay.num_envs):
            self.close(replay.done[replay.row(first_id)], first_id)
