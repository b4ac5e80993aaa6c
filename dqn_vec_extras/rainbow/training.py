"""Building the recipe's agent and replay, and running the script's loop on them."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from dqn_vec import plain_errors
from dqn_vec_extras.rainbow.learner import Learner
from dqn_vec_extras.rainbow.network import RainbowNetwork
from dqn_vec_extras.rainbow.replay import Replay
from dqn_vec_extras.rainbow.settings import Args, AtariArgs, checked, class_for, parse_args, script_of

FIXED_ON_RESUME = ("dueling", "prioritized", "quantile", "noisy", "munchausen", "num_quantiles", "priority_alpha")


def build(args: Args | AtariArgs, envs: Any, device: Any) -> tuple[Learner, Replay]:
    """The script's agent and replay, each with the recipe's class on top."""
    script = script_of(args)
    replay_class = type("Replay", (Replay, script.ReplayBuffer), {})
    replay = replay_class(args, envs.obs_shape, device, envs.mask_size, *([] if args.atari else [envs.obs_dtype]))
    network = script.QNetwork(args, envs.obs_shape, envs.num_actions)
    if args.dueling or args.quantile or args.noisy:
        network = RainbowNetwork(args, network)
    return type("Learner", (Learner, script.Agent), {})(args, network, device, replay), replay


def train(args: Args | AtariArgs, on_evaluation: Callable[[int, dict[str, Any]], Any] | None = None) -> dict[str, Any]:
    """Run the recipe and return the summary."""
    args, script = checked(args), script_of(args)
    if args.resume:  # also of a finished run, which --auto-resume would only report
        script.check_unchanged(args, script.read_settings(Path(args.resume, "config.json")), FIXED_ON_RESUME)
    if summary := script.without_training(args):
        return summary
    with script.Run(args, on_evaluation) as run, closing(script.Envs(args, run.video_dir)) as envs:
        agent, replay = build(args, envs, run.device)
        run.start(envs, agent, replay)
        script.learn(args, run, envs, agent, replay)
        return run.finish()


def load_policy(path: str | Path, **settings: Any) -> Any:
    """As the scripts' `load_policy`, for a run of either kind."""
    settings |= {"evaluate": str(path)}
    args = checked(class_for(settings)(**settings))
    script = script_of(args)
    with script.seeded_globals(args.seed):
        return script.Policy(script.load_agent(args))


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        train(parse_args(argv))
