"""Score a self-imitation run's predictions on held-out episodes: `python -m dqn_vec_extras.prediction_checks RUN`."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro

import dqn_vec_atari
from dqn_vec_extras import self_imitation
from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.room import check_fits
from dqn_vec_extras._common.writing import markdown_table, update_results
from dqn_vec_extras.self_imitation.envs import find_labels, make_env
from dqn_vec_extras.self_imitation.learner import Learner
from dqn_vec_extras.self_imitation.network import QNetwork
from dqn_vec_extras.self_imitation.prediction import BooleanHead, Head, MapHead
from dqn_vec_extras.self_imitation.replay import Replay
from dqn_vec_extras.self_imitation.settings import REWARD, Args
from dqn_vec_runtime import UserError, plain_errors
from dqn_vec_runtime.public.runs import read_weights
from dqn_vec_runtime.public.settings import parse_flags
from dqn_vec_runtime.public.system import configured_torch

CHUNK = 128  # windows predicted at once


def play(args: Args, steps: int) -> tuple[Learner, Replay]:
    """The saved agent, and a replay of its evaluation episodes, played with the exploration that ended its training."""
    weights = read_weights(Path(str(args.evaluate)))
    labels = find_labels(args)
    args = replace(args, buffer_size=steps + args.num_envs * args.horizon, eval_episodes=args.num_envs)
    device = dqn_vec_atari.choose_device(args)
    with closing(dqn_vec_atari.Envs(args, purpose="scoring", make=partial(make_env, labels=labels))) as envs:
        agent = Learner(args, QNetwork(args, envs.obs_shape, envs.num_actions, labels), device)
        if not (agent.q_network.predictor and weights.keys() == agent.q_network.state_dict().keys()):
            raise UserError(f"{args.evaluate} was not trained to predict; it needs a --prediction-weight above 0")
        agent.q_network.load_state_dict(weights)
        replay = Replay(args, envs.obs_shape, labels, device, envs.mask_size)
        replay.checks_classes = False  # a class that was not learned counts as wrong
        envs.reset()
        while replay.added < replay.capacity:
            replay.add(envs.step(agent.act(envs.obs, args.end_e, mask=envs.mask)))
    return agent, replay


def auc(scores: np.ndarray, truth: np.ndarray) -> float | None:
    """The chance that a true case scores above a false one."""
    if truth.all() or not truth.any():
        return None
    false = np.sort(scores[~truth])
    return float(np.mean([false.searchsorted(scores[truth], side) for side in ("left", "right")]) / len(false))


def compare(head: Head, guesses: np.ndarray, truth: np.ndarray, before: np.ndarray, mask: np.ndarray) -> dict[str, Any]:
    """The errors of the prediction, of the best constant for these very episodes, and of "nothing changes"."""
    seen = truth[mask]
    unchanged = np.broadcast_to(before[:, None], truth.shape)[mask]
    if isinstance(head, MapHead):
        commonest = np.array([(seen == kind).sum(0) for kind in range(head.classes)]).argmax(0)
        errors = [(guess != seen).mean() for guess in (guesses[mask], commonest, unchanged)]
    else:
        seen = seen.astype(float)
        errors = [np.sqrt(np.square(guess - seen).mean()) for guess in (guesses[mask], seen.mean(0), unchanged)]
    scores: dict[str, Any] = {"error": "wrong pixels" if isinstance(head, MapHead) else "root mean square"}
    scores |= dict(zip(("predicted", "constant", "unchanged"), map(float, errors), strict=True))
    if type(head) is BooleanHead and not head.shape:
        happens = (truth & mask).any(1)
        scores |= {"auc": auc(1 - (1 - guesses.astype(float)).prod(1), happens), "events": int(truth[:, 0].sum())}
    return scores


@torch.no_grad()
def score(agent: Learner, replay: Replay) -> dict[str, dict[str, Any]]:
    """Over every window that has a step before it, which is what "nothing changes" repeats."""
    predictor = agent.q_network.predictor
    assert predictor
    ids = np.arange(replay.count_windows(partial=True))
    ids = ids[replay.ages[ids] > 0]
    if not len(ids):
        raise UserError("the episodes last one step, so there is nothing to compare a prediction with")
    rng = np.random.default_rng(0)
    masks = []
    columns: dict[str, list[list[torch.Tensor]]] = {name: [] for name in predictor.heads}
    for chunk in np.split(ids, range(CHUNK, len(ids), CHUNK)):
        windows, earlier = replay.windows(chunk), replay.windows(chunk - replay.num_envs)
        truth, before = (part.labels | {REWARD: part.rewards} for part in (windows, earlier))
        masks.append(windows.mask)
        # Past an episode's end come other steps' actions, since the window's repeated one would give that end away.
        others = dqn_vec_atari.send(rng.choice(replay.actions[: replay.added], windows.actions.shape), replay.device)
        actions = windows.actions.where(windows.mask, others)
        for name, outputs in agent.q_network.predict(windows.history, actions, CHUNK).items():
            head = predictor.heads[name]
            guesses = head.guess(outputs).byte() if isinstance(head, MapHead) else head.guess(outputs)
            columns[name].append([guesses, truth[name], before[name][:, 0]])
    mask = torch.cat(masks).cpu().numpy()
    scores = {}
    for name, rows in columns.items():
        guessed, true, previous = (torch.cat(column).cpu().numpy() for column in zip(*rows, strict=True))
        scores[name] = compare(predictor.heads[name], guessed, true, previous, mask) | {"windows": len(ids)}
    return scores


def table(scores: dict[str, dict[str, Any]]) -> str:
    rows = []
    for name, row in scores.items():
        errors = [f"{row[key]:.4f}" for key in ("predicted", "constant", "unchanged")]
        area = f"{row['auc']:.3f} ({row['events']:,} events)" if row.get("auc") is not None else "-"
        rows.append([name, row["error"], *errors, area])
    header = ["Label", "Error", "Predicted", "Constant guess", "Nothing changes", "AUC within the horizon"]
    return markdown_table(header, rows)


@dataclass
class Options:
    """Compare a run's predictions with two baselines, on evaluation episodes."""

    run: tyro.conf.Positional[str]
    """a run folder of dqn_vec_extras.self_imitation"""
    steps: int = 10_000
    """transitions to play"""
    save: Path | None = None
    """a JSON file for the figures"""


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        args = self_imitation.checked(self_imitation.parse_args(["--evaluate", options.run]))
        if options.steps < (least := 10 * args.num_envs):
            raise UserError(f"--steps {options.steps} is too few; use at least {least}")
        check_fits(options.steps * args.frame_size**2 / 4, f"--steps {options.steps}")  # a byte for each pixel
        with configured_torch(args.seed, args.torch_threads, args.torch_deterministic):
            scores = score(*play(args, options.steps))
        print(table(scores), end="")
        if options.save:
            update_results(options.save, {"hardware": describe_hardware(), "labels": scores})


if __name__ == "__main__":
    main()
