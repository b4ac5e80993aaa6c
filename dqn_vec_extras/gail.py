"""GAIL with the DQN learner: `python -m dqn_vec_extras.gail --env-id CartPole-v1 --demos DIR`.

A critic learns to tell demonstrations from replay, and its log odds are the reward. The recipe is
`Imitator.gradient_step`, run by the script's own loop.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import dqn_vec
from dqn_vec import Agent, Batch, Count, Envs, QNetwork, UserError, boundaries, flag, learn, send_together, take, tell
from dqn_vec_extras.imitation.demo_pool import DemoPool


@dataclass
class Args(dqn_vec.Args):
    """Imitate demonstrations with GAIL. Every step count is in transitions, summed over all envs."""

    exp_name: str = "gail"
    total_timesteps: Count = 60_000
    learning_rate: float = 2e-3
    buffer_size: Count = 100_000
    target_network_frequency: Count = 250
    end_e: float = 0.02
    exploration_fraction: float = 0.1
    learning_starts: Count = 1_000
    n_step: Count = 3
    double_dqn: bool = True
    layer_norm: bool = True
    anneal_lr: bool = True
    normalize_obs: bool = True
    huber: bool = True
    eval_frequency: Count = 20_000

    demos: str | None = None
    """a folder of .npz episodes, or a Minari data set's folder or local id"""
    demo_buffer_size: Count = 100_000
    """demonstrated transitions held in memory; a larger set rotates through it"""
    demo_reuse: float = 4.0
    """how often a rotating transition is sampled, on average, before it leaves"""
    method: Literal["gail", "cloning"] = "gail"
    """cloning is the baseline: it fits the demonstrated actions and ignores the replay"""
    env_weight: float = 0.0
    """of the env's reward"""
    critic_weight: float = 1.0
    """of the critic's reward"""
    recognition_weight: float = 0.5
    """of the recognition model's reward, when there are codes"""
    codes: Count = 1
    """styles to tell apart; from 2 on, the agent observes a code and a recognition model recovers it"""
    code: int | None = None
    """the code of every evaluation episode; unset, they take turns"""
    critic_sizes: tuple[int, ...] = (64, 64)
    """widths of the hidden layers of the critic and of the recognition model"""
    critic_learning_rate: float = 1e-3
    """Adam's step size for both"""
    critic_penalty: float = 0.01
    """weight of the critic's squared log odds in its loss, which keeps it from growing certain"""
    reward_clip: float = 3.0
    """the largest size of the critic's and the recognition model's reward"""


def parse_args(argv: list[str] | None = None, args_class: type[Args] = Args) -> Args:
    return dqn_vec.parse_args(argv, args_class)


def checked(args: Args) -> Args:
    args = dqn_vec.checked(args)
    if not (args.evaluate or (args.demos and isinstance(args.demos, str))):
        raise UserError("--demos is missing; record some with: python -m dqn_vec_extras.demos RUN_DIR --output DIR")
    for name in ("demo_buffer_size", "demo_reuse", "codes", "reward_clip"):
        if getattr(args, name) == 0:
            raise UserError(f"{flag(name)} 0 is out of range; use more than 0")
    if min(args.critic_sizes, default=1) < 1:
        raise UserError(f"--critic-sizes {' '.join(map(str, args.critic_sizes))} has an empty layer; use at least 1")
    if args.code not in (None, *range(args.codes)):
        raise UserError(f"--code {args.code} is not one of --codes {args.codes}, which count from 0")
    if args.conv_channels and not args.evaluate:
        raise UserError("--conv-channels: GAIL's critic takes flat observations only; drop it")
    if args.gamma == 1:
        raise UserError("--gamma 1 gives the absorbing state an infinite value; use less")
    if args.method == "cloning" and args.codes > 1:
        raise UserError("--method cloning has no recognition model; drop --codes")
    return args


class CodedEnv(dqn_vec.SeededEnv):
    """Appends a one-hot style code to the observations. Evaluation episode k has the code k % codes."""

    def __init__(self, env: gym.Env, args: Args, index: int, num_envs: int, evaluation: bool) -> None:
        super().__init__(env, args, index, num_envs, evaluation)
        self.evaluation = evaluation
        self.codes, self.fixed_code = np.eye(args.codes, dtype=np.float32), args.code if evaluation else None
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (gym.spaces.flatdim(self.space) + args.codes,))

    def encode(self, obs: Any) -> np.ndarray:
        episode = self.next_episode - self.num_envs
        # In training each env goes through all codes, or a code could be told from the env's share of the scenarios.
        turn = episode if self.evaluation else sum(divmod(episode, self.num_envs))
        code = turn % len(self.codes) if self.fixed_code is None else self.fixed_code
        return np.concatenate([super().encode(obs), self.codes[code]])


def make_env(args: Args, index: int, num_envs: int, evaluation: bool, video_dir: Path | None) -> gym.Env:
    wrapper = CodedEnv if args.codes > 1 else dqn_vec.SeededEnv
    return wrapper(dqn_vec.load_env(args, video_dir), args, index, num_envs, evaluation)


class Sample(NamedTuple):
    """What one update needs. The rewards of a return are worked out in the update, so it holds each of its n steps."""

    batch: Batch  # with the env's returns
    obs: Tensor  # (batch, n, features)
    actions: Tensor  # (batch, n)
    weights: Tensor  # (batch, n): gamma ** k, or 0 past the return's last step
    absorbed: Tensor  # the summed weights of all the steps after a termination
    env_rewards: Tensor
    terminated: Tensor  # at the first step
    demo_obs: Tensor
    demo_actions: Tensor
    demo_terminated: Tensor


class ReplayBuffer(dqn_vec.ReplayBuffer):
    pool: DemoPool

    def with_demos(self, ids: np.ndarray, demos: tuple[np.ndarray, ...]) -> Sample:
        gamma, steps, first = self.args.gamma, np.arange(self.args.n_step), ids % self.slots
        last = self.look_ahead(ids)[2]
        counts = (last - first) % self.slots // self.num_envs + 1
        window = (ids[:, None] + self.num_envs * np.minimum(steps, counts[:, None] - 1)) % self.slots
        weights = gamma**steps * (steps < counts[:, None])
        absorbed = self.terminated[last] * gamma**counts / (1 - gamma)
        arrays = (self.actions[window], np.float32(weights), np.float32(absorbed), self.rewards[first],
                  self.terminated[first], *demos)  # fmt: skip
        obs = take(self.obs, window).to(self.device).float()
        return Sample(self.gather(ids), obs, *send_together(list(map(np.asarray, arrays)), self.device))

    def sample(self, batches: int) -> Iterator[Sample]:
        for _ in range(batches):
            yield self.with_demos(self.draw(self.args.batch_size), self.pool.sample(self.args.batch_size))


def of_actions(outputs: Tensor, actions: Tensor) -> Tensor:
    return outputs.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


class Judge(Agent):
    """A network that scores a step without seeing its code. From Agent it takes Adam and saving."""

    args: Args

    def __init__(self, args: Args, features: int, outputs: int, device: torch.device) -> None:
        args = replace(args, hidden_sizes=args.critic_sizes, learning_rate=args.critic_learning_rate,
                       layer_norm=False, normalize_obs=True)  # fmt: skip
        super().__init__(args, QNetwork(args, (features,), outputs), device)
        self.features = features

    def scores(self, obs: Tensor) -> Tensor:
        return self.q_network(obs[..., : self.features])


class Critic(Judge):
    """The log odds that a step was demonstrated.

    A termination leads into an absorbing state, which is judged like any other. If it paid nothing, positive rewards
    would pay for surviving and negative ones for stopping, whatever was demonstrated.
    """

    def __init__(self, args: Args, features: int, num_actions: int, device: torch.device) -> None:
        super().__init__(args, features, num_actions, device)
        self.absorption = torch.zeros(2, device=device)  # how often a demonstrated and a replayed step terminate

    def loss(self, sample: Sample) -> tuple[Tensor, dict[str, Tensor]]:  # type: ignore[override]
        obs = torch.stack([sample.demo_obs, sample.batch.obs[:, : self.features]])
        odds = of_actions(self.scores(obs), torch.stack([sample.demo_actions, sample.batch.actions]))
        margins = torch.cat([odds[0], -odds[1]])
        loss = F.softplus(-margins).mean() + self.args.critic_penalty * margins.square().mean()
        self.absorption.lerp_(torch.stack([sample.demo_terminated, sample.terminated]).float().mean(1), 0.005)
        return loss, {"losses/critic": loss.detach(), "charts/critic_accuracy": (margins > 0).float()}

    def rewards(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """Of each step, and of the absorbing state. That is a single state, so its odds need counting, not learning."""
        demonstrated, replayed = self.absorption + 1e-6
        return of_actions(self.scores(sample.obs), sample.actions), (demonstrated / replayed).log()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"absorption": self.absorption}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.absorption.copy_(state["absorption"])


class Recognizer(Judge):
    """Guesses the code from what the agent does. Paying for right guesses drives the codes' behaviours apart."""

    def log_chance(self, obs: Tensor, actions: Tensor) -> Tensor:
        """Of the true code."""
        by_action = self.scores(obs).unflatten(-1, (self.args.codes, -1)).log_softmax(-2)
        return of_actions((by_action * obs[..., self.features :, None]).sum(-2), actions)

    def loss(self, sample: Sample) -> tuple[Tensor, dict[str, Tensor]]:  # type: ignore[override]
        loss = -self.log_chance(sample.batch.obs, sample.batch.actions).mean()
        return loss, {"losses/recognition": loss.detach()}

    def rewards(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """0 for a blind guess. The absorbing state gets the mean, so that this reward has no say in when to stop."""
        rewards = (self.log_chance(sample.obs, sample.actions) + math.log(self.args.codes)).clamp(
            -self.args.reward_clip
        )
        return rewards, rewards.mean()


class Imitator(Agent):
    args: Args

    def __init__(self, args: Args, q_network: QNetwork, features: int, device: torch.device) -> None:
        super().__init__(args, q_network, device)
        self.judges: dict[str, Critic | Recognizer] = {"critic": Critic(args, features, q_network.num_actions, device)}
        if args.codes > 1:
            self.judges["recognition"] = Recognizer(args, features, args.codes * q_network.num_actions, device)

    def observe(self, obs: np.ndarray) -> None:
        super().observe(obs)
        for judge in self.judges.values():
            judge.observe(obs[:, : judge.features])

    def gradient_step(self, sample: Sample) -> dict[str, Tensor]:  # type: ignore[override]
        """Each judge learns, and then pays its rewards, so that none of them is ever stale."""
        returns, metrics = self.args.env_weight * sample.batch.returns, {"rewards/env": sample.env_rewards}
        for name, judge in self.judges.items():
            metrics |= judge.gradient_step(sample)  # type: ignore[arg-type]
            with torch.no_grad():
                steps, absorbing = (
                    r.clamp(-self.args.reward_clip, self.args.reward_clip) for r in judge.rewards(sample)
                )
                earned = (steps * sample.weights).sum(1) + absorbing * sample.absorbed
                returns = returns + getattr(self.args, f"{name}_weight") * earned
            metrics |= {f"rewards/{name}": steps[:, 0], f"rewards/{name}_absorbing": absorbing}
        return metrics | super().gradient_step(sample.batch._replace(returns=returns))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {name: judge.state_dict() for name, judge in self.judges.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, judge in self.judges.items():
            judge.load_state_dict(state[name])


class Cloner(Agent):
    """Behaviour cloning, with the Q-values as logits."""

    def loss(self, sample: Sample) -> tuple[Tensor, dict[str, Tensor]]:  # type: ignore[override]
        loss = F.cross_entropy(self.q_network(sample.demo_obs), sample.demo_actions)
        return loss, {"losses/cloning": loss.detach()}


class Run(dqn_vec.Run):
    fixed_on_resume = (*dqn_vec.FIXED_ON_RESUME, "method", "codes", "critic_sizes", "demo_buffer_size")

    def example_batch(self) -> Sample:
        ids = np.full(self.args.batch_size, max(0, self.replay.added - 1))
        return self.parts["replay"].with_demos(ids, [ring[ids * 0] for ring in self.parts["demos"].ring])


def explain_rotation(args: Args, pool: DemoPool, step: int) -> None:
    updates = len(boundaries(max(step, args.learning_starts), args.total_timesteps, args.train_frequency))
    reached, total = pool.files_reached(updates * args.gradient_steps * args.batch_size), len(pool.source.names)
    if reached < total:
        tell(f"note: this run reads about {reached} of the {total} demonstrations; to use more, lower --demo-reuse "
             "or raise --demo-buffer-size")  # fmt: skip


def read_demos(args: Args) -> DemoPool:
    with closing(dqn_vec.CheckedEnv(dqn_vec.load_env(args, None), args, 0)) as env:
        if isinstance(env.env.action_space, gym.spaces.Discrete):  # joint actions are recorded by their number
            env.action_space = env.env.action_space
        return DemoPool(str(args.demos), env, args.demo_buffer_size, args.demo_reuse, args.seed)


def train(args: Args, on_evaluation: Callable[[int, dict[str, Any]], Any] | None = None) -> dict[str, Any]:
    """Run GAIL and return the summary."""
    args = checked(args)
    if summary := dqn_vec.without_training(args, make_env):
        return summary
    pool = read_demos(args)
    with Run(args, on_evaluation) as run, closing(Envs(args, run.video_dir, make=make_env)) as envs:
        learner = partial(Imitator, features=pool.ring.obs.shape[1]) if args.method == "gail" else Cloner
        agent = learner(args, QNetwork(args, envs.obs_shape, envs.num_actions), device=run.device)
        replay = ReplayBuffer(args, envs.obs_shape, run.device, envs.mask_size, envs.obs_dtype)
        replay.pool = pool
        run.start(envs, agent, replay, demos=pool)
        explain_rotation(args, pool, run.global_step)
        learn(args, run, envs, agent, replay)
        return run.finish(demos_skipped=len(pool.skipped))


def main(argv: list[str] | None = None) -> None:
    with dqn_vec.plain_errors():
        train(parse_args(argv))


if __name__ == "__main__":
    main()
