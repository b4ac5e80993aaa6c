"""Stable-Baselines3's and SBX's DQN behind dqn_vec.py's flags, writing run folders like its own."""

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

import dqn_vec
from dqn_vec import boundaries
from dqn_vec_runtime import Idle, Role, Rule, Support, UserError, plain_errors
from dqn_vec_runtime.public.envs import CheckedEnv, boundary_of
from dqn_vec_runtime.public.runs import claim_run_dir, describe_evaluation, provenance
from dqn_vec_runtime.public.settings import settings_of
from dqn_vec_runtime.public.system import configured_torch, pinned, write_json

LACKING = (
    *("double_dqn", "action_gap", "huber_delta", "max_grad_norm", "init_from", "compile", "vector_env"),
    "fast_path",
    *("save_best", "stop_return", "eval_epsilon", "log_info", "checkpoint_frequency", "keep_checkpoints"),
    *("save_model", "capture_video", "track", "upload_model"),
    *("exploration_hold", "short_holds", "reward_scale", "normalize_rewards", "eval_env_kwargs", "eval_wrappers"),
)
ONLY_FOR_GRIDS = ("layer_norm", "conv_channels")
NOT_FOR_ATARI = ("hidden_sizes", "wrappers", "eval_max_steps")


def has_grid_layers(args: Any) -> bool:
    return bool(args.conv_channels) and args.peer == "sb3" and not args.atari


def lacking(names: tuple[str, ...], when: Callable[[Any], Any]) -> Idle:
    """A typed flag that the peer lacks is rejected. One in a config is left out, so that both sides can share one."""
    return Idle(names, "peer", "with this --peer", when, in_a_config="noted")


@dataclass
class Args(dqn_vec.Args):
    """A peer's DQN. It keeps its own loss (Huber, clipped at 10 in SB3), and has no Double DQN or action gap."""

    EXAMPLES = ("--config cartpole", "--peer sbx --hidden-sizes 100 100")
    RULES = {"action_masks": Rule(role=Role.DERIVED)}
    IDLE = (
        lacking(LACKING, lambda args: True),
        lacking(("action_masks",), lambda args: args.action_masks),
        lacking(ONLY_FOR_GRIDS, lambda args: not has_grid_layers(args)),
        lacking(NOT_FOR_ATARI, lambda args: args.atari),
    )

    exp_name: str = "sb3"
    """names the run folder"""
    peer: Literal["sb3", "sbx"] = "sb3"
    """whose DQN to run"""
    schedule: Literal["equal", "literal"] = "equal"
    """`equal` converts --train-frequency so that the peer makes as many updates; `literal` hands it over as it is"""
    atari: bool = False
    """use SB3's Atari wrappers and CNN"""
    stop_at: float | None = None
    """end the run at the first evaluation that reaches this return"""


def finish_settings(args: Args) -> Args:
    if args.evaluate:
        raise UserError("--evaluate reads dqn-vec's models; peers save none")
    if args.portable and args.peer == "sbx":
        raise UserError("--portable cannot be had: JAX builds its code for the CPU at hand; use --no-portable")
    return replace(args, action_masks=False)


support = Support(dqn_vec.script.for_recipe(Args, finish_settings=finish_settings))
parse_args = support.parse_args
checked = support.checked


def peer_schedule(args: Args) -> tuple[int, int]:
    """SB3's (train_freq, gradient_steps). Its train_freq counts vector steps."""
    if args.schedule == "literal":
        return args.train_frequency, args.gradient_steps
    period = math.lcm(args.num_envs, args.train_frequency)
    return period // args.num_envs, period // args.train_frequency * args.gradient_steps


class RawReturn(gym.Wrapper):
    """Goes round SB3's Monitor, and gives its episodes the return that is counted below --wrappers."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info["episode"]["r"] = boundary_of(self.env).score
        return obs, reward, terminated, truncated, info


def make_env(args: Args, evaluation: bool) -> gym.Env:
    env = dqn_vec.support.load_env(args, None)
    if args.wrappers:  # only then, or a peer's time would include our checks
        env = CheckedEnv(env, args.env_id, 0, False)
    if evaluation and (cap := dqn_vec.eval_cap(args, env)) < math.inf:
        env = gym.wrappers.TimeLimit(env, int(cap))
    return env


def make_envs(args: Args, num_envs: int, evaluation: bool) -> VecEnv:
    seed = dqn_vec.derive_seed(args.seed, dqn_vec.EVAL_EPISODES if evaluation else dqn_vec.TRAIN_EPISODES)
    if args.atari:
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        return VecFrameStack(make_atari_env(args.env_id, num_envs, seed, env_kwargs=args.env_kwargs), 4)
    wrapper = RawReturn if args.wrappers else None
    return make_vec_env(partial(make_env, args, evaluation), num_envs, seed, wrapper_class=wrapper)


class GridLayers(BaseFeaturesExtractor):
    """dqn_vec.py's network for --conv-channels, up to the last layer, which SB3 adds."""

    def __init__(self, space: gym.Space, args: Args) -> None:
        with closing(dqn_vec.SeededEnv(dqn_vec.support.load_env(args, None), args, 0, 1, "scoring")) as env:
            shape = env.observation_space.shape or ()
            axes = env.axes if space == env.space else (0, 1, 2)  # SB3 puts an image's channels first itself
        layers: Any = dqn_vec.QNetwork(args, shape, 1).network
        super().__init__(space, layers[-1].in_features)
        self.layers = layers[:-1]
        self.axes = [0, *(axis + 1 for axis in axes)]

    def forward(self, obs: Tensor) -> Tensor:
        return self.layers(obs.permute(self.axes))


def make_model(args: Args, envs: VecEnv) -> Any:
    train_freq, gradient_steps = peer_schedule(args)
    settings: dict[str, Any] = {
        "learning_rate": (lambda left: left * args.learning_rate) if args.anneal_lr else args.learning_rate,
        "buffer_size": args.buffer_size,
        "learning_starts": args.learning_starts,
        "batch_size": args.batch_size,
        "tau": args.tau,
        "gamma": args.gamma,
        "train_freq": train_freq,
        "gradient_steps": gradient_steps,
        "n_steps": args.n_step,
        "target_update_interval": args.target_network_frequency,
        "exploration_fraction": args.exploration_fraction,
        "exploration_initial_eps": args.start_e,
        "exploration_final_eps": args.end_e,
        "seed": args.seed,
    }
    network: dict[str, Any] = {"net_arch": list(args.hidden_sizes)}
    if has_grid_layers(args):
        network = {
            "net_arch": [],
            "features_extractor_class": GridLayers,
            "features_extractor_kwargs": {"args": args},
            "normalize_images": False,
        }
    if args.peer == "sbx":
        try:
            import sbx
        except ImportError:
            raise UserError("--peer sbx needs sbx-rl: pip install sbx-rl") from None
        if args.atari or len(args.hidden_sizes) != 2 or len(set(args.hidden_sizes)) != 1:
            raise UserError("--peer sbx takes vector observations and two equal --hidden-sizes, such as 100 100")
        return sbx.DQN("MlpPolicy", envs, policy_kwargs=network, **settings)
    if args.atari:
        return DQN("CnnPolicy", envs, device=dqn_vec.choose_device(args), **settings)
    return DQN("MlpPolicy", envs, policy_kwargs=network, device=dqn_vec.choose_device(args), **settings)


class Recorder(BaseCallback):
    """Logs what dqn_vec.py logs, and like it keeps evaluation out of the training time."""

    def __init__(self, args: Args, writer: SummaryWriter) -> None:
        super().__init__()
        self.args, self.writer = args, writer
        self.episodes = 0
        self.recent_returns: deque[float] = deque(maxlen=100)
        self.origin = time.perf_counter()
        self.reached: dict[str, Any] | None = None

    def evaluate(self) -> dict[str, Any]:
        began = time.perf_counter()
        envs = make_envs(self.args, min(8, self.args.eval_episodes), evaluation=True)
        if trained_norm := self.model.get_vec_normalize_env():
            envs = VecNormalize(envs, training=False, norm_reward=False)
            envs.obs_rms = trained_norm.obs_rms
        with closing(envs):
            returns = evaluate_policy(self.model, envs, self.args.eval_episodes, return_episode_rewards=True)[0]
        self.writer.add_scalar("eval/episodic_return", np.mean(returns), self.num_timesteps)
        self.origin += time.perf_counter() - began
        return {"eval_return": float(np.mean(returns)), "eval_returns": np.asarray(returns, float).tolist()}

    def _on_step(self) -> bool:
        args, step = self.args, self.num_timesteps
        previous = step - args.num_envs
        for env in self.locals["dones"].nonzero()[0]:
            if episode := self.locals["infos"][env].get("episode"):
                self.episodes += 1
                self.recent_returns.append(episode["r"])
                self.writer.add_scalar("charts/episodic_return", episode["r"], previous + env + 1)
        if boundaries(previous, step, args.log_frequency):
            self.writer.add_scalar("charts/SPS", step / (time.perf_counter() - self.origin), step)
        if step < args.total_timesteps and boundaries(previous, step, args.eval_frequency):
            result = self.evaluate()
            if args.stop_at is not None and result["eval_return"] >= args.stop_at:
                self.reached = result
        return not self.reached


def train(args: Args) -> dict[str, Any]:
    """Run the peer and return the summary. Peers write no checkpoints, so --resume starts again."""
    args = checked(args)
    if program := support.other_program(args):
        return program.train(args)
    with (
        configured_torch(args.seed, args.torch_threads, args.torch_deterministic),
        pinned(args),
        closing(make_envs(args, args.num_envs, evaluation=False)) as envs,
    ):
        model = make_model(args, VecNormalize(envs, norm_reward=False) if args.normalize_obs else envs)
        run_dir = Path(args.resume) if args.resume else claim_run_dir(args.run_dir, settings_of(args))
        with SummaryWriter(run_dir, purge_step=0, max_queue=1000) as writer:
            recorder = Recorder(args, writer)
            model.learn(args.total_timesteps, callback=recorder, log_interval=None)
            seconds = time.perf_counter() - recorder.origin
            summary = {
                "global_step": model.num_timesteps,
                "updates": model._n_updates,
                "episodes": recorder.episodes,
                "sps": model.num_timesteps / seconds,
                "train_seconds": seconds,
                "train_return": float(np.mean(recorder.recent_returns)) if recorder.episodes else None,
                **(recorder.reached or recorder.evaluate()),
                "device": str(model.device),
                "run_dir": str(run_dir),
                **provenance(args, support.script),
            }
    write_json(run_dir / "summary.json", summary)
    print(describe_evaluation(summary), f"updates={summary['updates']} sps={summary['sps']:.0f}")
    print(f"run folder: {run_dir}")
    return summary


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        train(parse_args(argv))


if __name__ == "__main__":
    main()
