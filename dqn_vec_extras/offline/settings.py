"""The recipe's flags, and the checks on them."""

from dataclasses import dataclass, replace
from typing import Literal

import dqn_vec
from dqn_vec_extras._agent.combinations import check_parts
from dqn_vec_extras._agent.flags import Readers, ValueHeads, fixed_on_resume
from dqn_vec_runtime import Idle, Range, Role, Rule, UserError
from dqn_vec_runtime.public.envs import MAX_JOINT_ACTIONS, NO_ENV

FOR_PLAYING = (
    *("buffer_size", "learning_starts", "train_frequency", "gradient_steps"),
    *("start_e", "end_e", "exploration_fraction", "exploration_hold", "short_holds"),
)
FOR_AN_ENV = (
    *("env_kwargs", "wrappers", "vector_env", "log_info", "capture_video", "upload_model"),
    *("eval_episodes", "eval_epsilon", "eval_max_steps", "eval_frequency", "stop_return", "save_best"),
    *("num_envs", "eval_env_kwargs", "eval_wrappers"),
)
FOR_VALUES = (
    *("cql_weight", "gamma", "n_step", "double_dqn", "action_gap", "huber", "huber_delta"),
    *("tau", "target_network_frequency", "reward_scale", "normalize_rewards", "dueling", "quantile"),
)


@dataclass
class Args(ValueHeads, Readers, dqn_vec.Args):
    """Learn from a log, with conservative Q-learning. A step is an update here, so every frequency counts updates."""

    EXAMPLES = ("--log log.csv --updates 20000", "--log log.csv --env-id CartPole-v1")
    RULES = {
        "log": Rule(names_data=True),
        "updates": Rule(Range(1), Role.ENDS),
        "held_out": Rule(Range(0, 1, excludes_high=True)),
        "num_actions": Rule(Range(1, MAX_JOINT_ACTIONS)),
    }
    IDLE = (
        Idle(FOR_PLAYING, "log", "in a run that learns from a log", lambda args: not args.evaluate),
        Idle(FOR_AN_ENV, "env_id", "without --env-id", lambda args: args.env_id == NO_ENV and not args.evaluate),
        Idle(("num_actions",), "env_id", "with --env-id", lambda args: args.env_id != NO_ENV and not args.evaluate),
        Idle(FOR_VALUES, "method", "with --method cloning", lambda args: args.method == "cloning"),
    )

    exp_name: str = "offline"
    env_id: str = NO_ENV
    """the env in which the agent is evaluated; with none, the spaces come from the log"""
    num_envs: int = 1
    """envs that an evaluation steps together; it changes nothing that is learned"""
    learning_rate: float = 1e-3
    target_network_frequency: int = 100
    """updates between target syncs"""
    double_dqn: bool = True
    layer_norm: bool = True
    anneal_lr: bool = True
    normalize_obs: bool = True
    checkpoint_frequency: int = 10_000
    """updates between checkpoints; 0 saves only when the run ends or stops"""

    # The script's schedule, set so that it makes one update in each step, from the first.
    learning_starts: int = 0
    train_frequency: int = 1
    buffer_size: int = 1_000_000

    log: str | None = None
    """a CSV file, a folder of .npz demonstrations, or a Minari data set's folder or local id"""
    updates: int = 20_000
    """length of the run"""
    method: Literal["cql", "cloning"] = "cql"
    """cloning is the baseline: it fits the logged actions and ignores the rewards"""
    cql_weight: float = 1.0
    """how hard the agent is held to the log's actions, in units of reward; 0 is plain DQN"""
    held_out: float = 0.1
    """share of the log's episodes that is kept from training, to measure the TD error and agreement on"""
    num_actions: int | None = None
    """with no env: the actions are 0 up to one less than this; unset, they are those of the log"""


FIXED_ON_RESUME = (*dqn_vec.FIXED_ON_RESUME, *fixed_on_resume(Args), "method", "held_out", "num_actions")


def finish_settings(args: Args) -> Args:
    check_parts(args)
    if args.evaluate:
        return args
    if "total_timesteps" in args.chosen and args.total_timesteps != args.updates:
        raise UserError("--total-timesteps counts steps in an env, and none is made here; give --updates")
    if not args.log:
        raise UserError("--log is missing; give a CSV file, a folder of demonstrations or a Minari data set")
    # The runtime knows a run's length by this name. Since it follows `chosen`, it does not count as chosen.
    return replace(args, chosen=args.chosen, total_timesteps=args.updates)
