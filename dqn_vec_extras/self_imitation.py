"""Pixel DQN that also imitates its best episodes and predicts what actions lead to.

The recipe is `Learner.loss`, run by the script's own loop. With both weights at 0 it is dqn_vec_atari.py, to the bit.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, fields
from functools import partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import dqn_vec_atari
from dqn_vec_atari import Agent, Batch, Count, Envs, Step, UserError, boundaries, flag, learn, send, tell
from dqn_vec_extras.labels import CopyLabels, Label
from dqn_vec_extras.sequence_replay import SequenceReplay, Windows
from dqn_vec_extras.sequences.prediction import MapHead, NumberHead, Predictor, side_by_side

REWARD = "reward"  # the one label that every env has


@dataclass
class Args(dqn_vec_atari.Args):
    """Pixel DQN with self-imitation and prediction. Every step count is in transitions, summed over all envs."""

    exp_name: str = "self_imitation"
    sequence_batch_size: Count = 32
    """windows in one update, for each of the two losses"""

    imitation_weight: float = 0.01
    """of the loss for the elite episodes' actions; 0 turns it off"""
    imitation_temperature: float = 0.1
    """divides the Q-values to make the logits that imitate"""
    elite_fraction: float = 0.1
    """the top share of the finished episodes in the replay"""
    elite_bar: float | None = None
    """the score that an elite episode must exceed; unset, the worst one's"""
    elite_by: Literal["return", "length"] = "return"
    """an episode's score"""

    prediction_weight: float = 0.1
    """of the loss for predicting the labels; 0 turns it off"""
    labels: str = REWARD
    """what to predict, separated by commas: keys of the env's info, or reward"""
    horizon: Count = 4
    """steps predicted ahead"""
    map_classes: Count = 8
    """classes in a label that is a map"""
    map_batch_size: Count = 8
    """windows of a batch for which maps are predicted"""
    image_frequency: Count = 10_000
    """transitions between TensorBoard pictures of predicted and true maps; 0 for none"""


def parse_args(argv: list[str] | None = None, args_class: type[Args] = Args) -> Args:
    return dqn_vec_atari.parse_args(argv, args_class)


def label_names(args: Args) -> list[str]:
    return list(dict.fromkeys(name.strip() for name in args.labels.split(",") if name.strip()))


def checked(args: Args) -> Args:
    args = dqn_vec_atari.checked(args)
    unbounded = dict.fromkeys(("sequence_batch_size", "imitation_temperature", "horizon", "map_batch_size"), np.inf)
    for name, high in (unbounded | {"elite_fraction": 1, "map_classes": 256}).items():
        if not 0 < getattr(args, name) <= high:
            limit = f", up to {high}" if high < np.inf else ""
            raise UserError(f"{flag(name)} {getattr(args, name)} is out of range; use more than 0{limit}")
    if not (args.elite_bar is None or (isinstance(args.elite_bar, int | float) and np.isfinite(args.elite_bar))):
        raise UserError(f"--elite-bar {args.elite_bar!r} is not a finite number")
    if args.buffer_size < (least := args.sequence_batch_size + args.num_envs * args.horizon):
        raise UserError(f"--buffer-size {args.buffer_size} holds too few windows of --horizon {args.horizon}; "
                        f"use at least {least}")  # fmt: skip
    if args.prediction_weight and not label_names(args):
        raise UserError("--labels names nothing to predict; name some, or use --prediction-weight 0")
    if args.vector_env == "ale" and set(label_names(args)) - {REWARD}:
        raise UserError(f"--vector-env ale loses the info of a game's last step, so its only label is {REWARD}")
    return args


def make_env(args: Args, *place: Any, labels: dict[str, Label] | None = None) -> gym.Env:
    return CopyLabels(dqn_vec_atari.make_env(args, *place), labels or {})


def find_labels(args: Args) -> dict[str, Label]:
    """The types of the --labels that come from `info`, going by one step of a throwaway env."""
    if not (names := [name for name in label_names(args) if name != REWARD]):
        return {}
    labels = {}
    with dqn_vec_atari.seeded_globals(args.seed), closing(dqn_vec_atari.make_env(args, 0, 1, True, None)) as env:
        legal = env.reset()[1].get("action_mask", [True])
        info = env.step(np.argmax(legal))[4]
    for name in names:
        if name not in info:
            known = ", ".join([*map(str, info), REWARD])
            raise UserError(f"--labels: {args.env_id} reports no {name!r}; it has {known}")
        try:
            labels[name] = Label.like(info[name])
        except ValueError as error:
            raise UserError(f"--labels: {name!r} cannot be predicted: {error}") from None
    return labels


class QNetwork(dqn_vec_atari.QNetwork):
    def __init__(self, args: Args, obs_shape: tuple[int, ...], num_actions: int, labels: dict[str, Label]) -> None:
        super().__init__(args, obs_shape, num_actions)
        self.predictor = None
        if args.prediction_weight:
            labels = labels | ({REWARD: Label()} if REWARD in label_names(args) else {})
            features: Any = self.network[-1].in_features
            self.predictor = Predictor(features, obs_shape[0], num_actions, labels, args.map_classes)

    def predict(self, history: Tensor, actions: Tensor, maps: int) -> dict[str, Tensor]:
        """The loss of these outputs shapes every layer but the last, which is how it can help the Q-values."""
        assert self.predictor is not None
        with torch.autocast(history.device.type, torch.bfloat16, enabled=self.bf16):
            features = self.scale(history)
            for layer in list(self.network)[:-1]:
                features = layer(features)
        return self.predictor(features.float(), history, actions, maps)


class Sample(NamedTuple):
    """What one update needs. A loss that is turned off gets None."""

    batch: Batch
    elite: Windows | None
    achieved: Tensor | None  # the discounted return that followed each elite step
    windows: Windows | None


class Replay(SequenceReplay):
    args: Args

    def __init__(
        self, args: Args, obs_shape: tuple[int, ...], labels: dict[str, Label], device: torch.device, mask_size: int = 0
    ) -> None:
        settings = {setting.name: getattr(args, setting.name) for setting in fields(dqn_vec_atari.Args)}
        super().__init__(obs_shape[1:], labels, history=obs_shape[0], horizon=args.horizon, elite_by=args.elite_by,
                         mask_size=mask_size, **settings | {"device": device})  # fmt: skip
        self.args, self.warned = args, set[str]()
        self.achieved = np.zeros(self.slots, np.float32)  # infinite where it is unknown, or beside the point
        self.nbytes += self.achieved.nbytes

    def add(self, step: Step) -> None:
        lengths = np.minimum(self.ranking.running_lengths + 1, self.capacity // self.num_envs)
        try:
            super().add(step)
        except ValueError as error:
            raise UserError(f"--labels: at step {self.added + self.num_envs}, {error}") from None
        self.achieved[self.row(self.added - self.num_envs)] = np.inf
        for env in np.flatnonzero(step.terminated) if self.args.elite_by == "return" else ():
            slots = (self.added + env - self.num_envs * np.arange(1, lengths[env] + 1)) % self.slots  # last step first
            returns = accumulate(self.rewards[slots].tolist(), lambda later, reward: reward + self.args.gamma * later)
            self.achieved[slots] = list(returns)
        for name in (name for name, label in self.labels.items() if label.is_map):
            if name not in self.warned and (top := int(self.newest(name).max())) >= self.args.map_classes:
                self.warned.add(name)
                tell(f"warning: {name!r} has a class {top}; pixels of --map-classes {self.args.map_classes} and "
                     "above are not learned")  # fmt: skip

    def newest(self, name: str) -> Tensor:
        row = self.row(self.added - self.num_envs)
        return send(self.rewards[row], self.device) if name == REWARD else self.bulk[f"labels/{name}"][row]

    def blank(self) -> Windows:
        """A batch that counts for nothing. It stands in until there are enough, so that an update keeps one shape."""
        first_id = max(0, self.added - self.horizon * self.num_envs)
        windows = self.windows(np.full(self.args.sequence_batch_size, first_id))
        return windows._replace(mask=torch.zeros_like(windows.mask))

    def sample(self, batches: int) -> Iterator[Sample]:
        args, size = self.args, self.args.sequence_batch_size
        for batch in super().sample(batches):
            elite = achieved = windows = None
            if args.imitation_weight:
                enough = self.count_elite(args.elite_fraction, args.elite_bar, partial=True) >= size
                elite = self.sample_elite(size, args.elite_fraction, args.elite_bar, True) if enough else self.blank()
                achieved = send(self.achieved[elite.ids.numpy() % self.slots], self.device)
            if args.prediction_weight:
                windows = self.sample_windows(size, True) if self.count_windows(True) >= size else self.blank()
            yield Sample(batch, elite, achieved, windows)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["arrays"]["achieved"] = torch.from_numpy(self.achieved[: self.added])
        return state


class Learner(Agent):
    args: Args
    q_network: QNetwork
    replay: Replay

    def observe(self, obs: np.ndarray) -> None:
        super().observe(obs)
        for name, head in self.q_network.predictor.heads.items() if self.q_network.predictor else ():
            if isinstance(head, NumberHead):
                head.norm.observe(self.replay.newest(name).to(self.device))

    def imitation_loss(self, elite: Windows, achieved: Tensor) -> Tensor:
        """Where an elite step did better than the network expects, prefer its action, and value that action at no
        less than it achieved. Other steps are left alone, so the detours of early successes are not kept for ever."""
        q, actions, temperature = self.q_network(elite.history), elite.actions[:, 0], self.args.imitation_temperature
        shortfall = (achieved.nan_to_num(posinf=-torch.inf) - q.gather(1, actions[:, None])[:, 0]).relu() / temperature
        losses = F.cross_entropy(q / temperature, actions, reduction="none")
        losses = losses + 2 * F.huber_loss(shortfall, torch.zeros_like(shortfall), reduction="none")
        return (losses * (elite.mask[:, 0] & (achieved > q.amax(1)))).mean()

    def loss(self, sample: Sample) -> tuple[Tensor, dict[str, Tensor]]:  # type: ignore[override]
        args, (batch, elite, achieved, windows) = self.args, sample
        loss, metrics = super().loss(batch)
        if elite is not None and achieved is not None:
            imitation = self.imitation_loss(elite, achieved)
            loss, metrics["losses/imitation"] = loss + args.imitation_weight * imitation, imitation.detach()
        if windows is not None and self.q_network.predictor is not None:
            outputs = self.q_network.predict(windows.history, windows.actions, args.map_batch_size)
            truth = windows.labels | {REWARD: windows.rewards}
            for name, error in self.q_network.predictor.losses(outputs, truth, windows.mask).items():
                loss, metrics[f"losses/predict_{name}"] = loss + args.prediction_weight * error, error.detach()
        return loss, metrics


class Run(dqn_vec_atari.Run):
    args: Args
    agent: Learner
    replay: Replay
    fixed_on_resume = (
        *dqn_vec_atari.FIXED_ON_RESUME,
        "prediction_weight",
        "labels",
        "horizon",
        "map_classes",
        "elite_by",
    )

    def example_batch(self) -> Sample:
        args, batch = self.args, super().example_batch()
        elite = self.replay.blank() if args.imitation_weight else None
        achieved = torch.zeros(args.sequence_batch_size, device=self.device) if args.imitation_weight else None
        return Sample(batch, elite, achieved, self.replay.blank() if args.prediction_weight else None)

    def report(self) -> None:
        args, step, ranking = self.args, self.global_step, self.replay.ranking
        if args.imitation_weight and boundaries(step - args.num_envs, step, args.log_frequency):
            scores = ranking.scores[ranking.elite(args.elite_fraction, args.elite_bar)]
            mean = {"charts/elite_score": scores.mean()} if len(scores) else {}
            self.log(step, {"charts/elite_episodes": len(scores)} | mean)
        if boundaries(step - args.num_envs, step, args.image_frequency):
            self.show_maps()
        super().report()

    @torch.no_grad()
    def show_maps(self) -> None:
        """Of evenly spaced windows, since drawing them would change what is learned."""
        predictor, valid = self.agent.q_network.predictor, self.replay.count_windows(partial=True)
        if predictor and valid:
            windows = self.replay.windows(self.replay.oldest + np.linspace(0, valid - 1, 4).astype(np.int64))
            for name, outputs in self.agent.q_network.predict(windows.history, windows.actions, 4).items():
                if isinstance(head := predictor.heads[name], MapHead):
                    shown = windows.mask[:, :, None, None]
                    picture = side_by_side(head.guess(outputs) * shown, windows.labels[name] * shown)
                    self.writer.add_image(f"predicted_and_true/{name}", picture, self.global_step, dataformats="HWC")


def train(args: Args, on_evaluation: Callable[[int, dict[str, Any]], Any] | None = None) -> dict[str, Any]:
    """Run the recipe and return the summary."""
    args = checked(args)
    if summary := dqn_vec_atari.without_training(args):
        return summary
    labels = find_labels(args)
    make = partial(make_env, labels=labels)
    with Run(args, on_evaluation) as run, closing(Envs(args, run.video_dir, make=make)) as envs:
        agent = Learner(args, QNetwork(args, envs.obs_shape, envs.num_actions, labels), run.device)
        stored = labels if args.prediction_weight else {}
        agent.replay = Replay(args, envs.obs_shape, stored, run.device, envs.mask_size)
        run.start(envs, agent, agent.replay)
        learn(args, run, envs, agent, agent.replay)
        return run.finish()


def main(argv: list[str] | None = None) -> None:
    with dqn_vec_atari.plain_errors():
        train(parse_args(argv))


if __name__ == "__main__":
    main()
