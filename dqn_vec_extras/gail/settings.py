"""GAIL's flags, and the checks on them."""

import operator
from dataclasses import dataclass
from typing import Literal

import dqn_vec
from dqn_vec_extras._agent.combinations import check_parts
from dqn_vec_extras._agent.flags import Munchausen, Noisy, Readers, ValueHeads, fixed_on_resume
from dqn_vec_extras._common.room import WEIGHT_COPIES, check_fits
from dqn_vec_runtime import BATCHED, Idle, Range, Rule, UserError

MAX_CODES = 1000
LEAST_REUSE = 0.01  # at this pace, 100 transitions are read for each one that is sampled
NOT_FOR_CLONING = (
    *("env_weight", "critic_weight", "critic_sizes", "critic_learning_rate", "critic_penalty", "reward_clip"),
    *("gamma", "n_step", "double_dqn", "action_gap", "huber", "huber_delta", "tau", "target_network_frequency"),
    *("dueling", "quantile", "noisy", "munchausen"),
)


@dataclass
class Args(Munchausen, Noisy, ValueHeads, Readers, dqn_vec.Args):
    """Imitate demonstrations with GAIL. Every step count is in transitions, summed over all envs."""

    EXAMPLES = ("--env-id CartPole-v1 --demos demos/cartpole",)
    RULES = {
        "demos": Rule(names_data=True),
        "demo_buffer_size": Rule(Range(1)),
        "demo_reuse": Rule(Range(LEAST_REUSE)),
        "codes": Rule(Range(1, MAX_CODES)),
        "critic_sizes": Rule(Range(1)),
        "reward_clip": Rule(Range(0, excludes_low=True)),
    }
    IDLE = (
        Idle(("normalize_rewards",), "method", "on a critic's rewards", lambda args: True),
        Idle(("code", "recognition_weight"), "codes", "without --codes of 2 or more", lambda args: args.codes == 1),
        Idle(NOT_FOR_CLONING, "method", "with --method cloning", lambda args: args.method == "cloning"),
    )

    exp_name: str = "gail"
    total_timesteps: int = 60_000
    learning_rate: float = 2e-3
    buffer_size: int = 100_000
    target_network_frequency: int = 250
    end_e: float = 0.02
    exploration_fraction: float = 0.1
    learning_starts: int = 1_000
    n_step: int = 3
    double_dqn: bool = True
    layer_norm: bool = True
    anneal_lr: bool = True
    normalize_obs: bool = True
    huber: bool = True
    eval_frequency: int = 20_000

    demos: str | None = None
    """a folder of .npz episodes, or a Minari data set's folder or local id"""
    demo_buffer_size: int = 100_000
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
    codes: int = 1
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


OWN_FIXED = ("method", "codes", "critic_sizes", "demo_buffer_size")
FIXED_ON_RESUME = (*dqn_vec.FIXED_ON_RESUME, *fixed_on_resume(Args), *OWN_FIXED)


def finish_settings(args: Args) -> Args:
    check_parts(args)
    if args.codes > 1 and args.reading.has_encoders:
        raise UserError(
            "--codes are added to a flat observation, which --multi-input, --encoder or --network cannot read"
        )
    if not (args.evaluate or (args.demos and isinstance(args.demos, str))):
        raise UserError("--demos is missing; record some with: dqn-vec demos RUN_DIR --output DIR")
    if args.code not in (None, *range(args.codes)):
        raise UserError(f"--code {args.code} is not one of --codes {args.codes}, which count from 0")
    if args.conv_channels and not args.evaluate:
        raise UserError("--conv-channels: GAIL's critic takes flat observations only; drop it")
    if args.codes > 1 and args.vector_env in BATCHED:
        raise UserError(f"--codes are given out env by env, which --vector-env {args.vector_env} cannot; use sync")
    if args.gamma == 1:
        raise UserError("--gamma 1 gives the absorbing state an infinite value; use less")
    if args.method == "cloning" and args.codes > 1:
        raise UserError("--method cloning has no recognition model; drop --codes")
    return args


def check_judges_fit(args: Args, features: int, num_actions: int) -> None:
    widths = (features, *args.critic_sizes, args.codes * num_actions)
    weights = sum(map(operator.mul, widths, widths[1:]))
    activations = args.batch_size * (args.n_step + 2) * sum(widths)
    sizes = " ".join(map(str, args.critic_sizes))
    cause = f"--critic-sizes {sizes} with --batch-size {args.batch_size} and --n-step {args.n_step}"
    check_fits(WEIGHT_COPIES * weights + activations, cause, dqn_vec.choose_device(args))
