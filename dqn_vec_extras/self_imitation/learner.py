"""The agent, which adds the imitation and prediction losses to DQN's."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dqn_vec_atari import Agent
from dqn_vec_extras.self_imitation.network import QNetwork
from dqn_vec_extras.self_imitation.prediction import NumberHead
from dqn_vec_extras.self_imitation.replay import Replay, Sample
from dqn_vec_extras.self_imitation.settings import REWARD, Args
from dqn_vec_extras.sequence_replay import Windows


class Learner(Agent):
    args: Args
    q_network: QNetwork
    replay: Replay

    def observe(self, obs: np.ndarray) -> None:
        super().observe(obs)
        if self.q_network.predictor is None:
            return
        for name, head in self.q_network.predictor.heads.items():
            if isinstance(head, NumberHead):
                head.norm.observe(self.replay.newest(name).to(self.device))

    def imitation_loss(self, elite: Windows, achieved: Tensor) -> Tensor:
        """Where an elite step did better than the network expects, prefer its action, and value that action at no
        less than it achieved. Other steps are left alone, so the detours of early successes are not kept for ever."""
        temperature = self.args.imitation_temperature
        actions = elite.actions[:, 0]
        q = self.q_network(elite.history)
        known = achieved.nan_to_num(posinf=-torch.inf)  # an unknown return raises no value
        shortfall = (known - q.gather(1, actions[:, None])[:, 0]).relu() / temperature
        losses = F.cross_entropy(q / temperature, actions, reduction="none")
        losses = losses + 2 * F.huber_loss(shortfall, torch.zeros_like(shortfall), reduction="none")
        return (losses * (elite.mask[:, 0] & (achieved > q.amax(1)))).mean()

    def loss(self, sample: Sample) -> tuple[Tensor, dict[str, Tensor]]:  # type: ignore[override]
        args = self.args
        batch, elite, achieved, windows = sample
        loss, metrics = super().loss(batch)
        if elite is not None and achieved is not None:
            imitation = self.imitation_loss(elite, achieved)
            loss = loss + args.imitation_weight * imitation
            metrics["losses/imitation"] = imitation.detach()
        if windows is not None and self.q_network.predictor is not None:
            outputs = self.q_network.predict(windows.history, windows.actions, args.map_batch_size)
            truth = windows.labels | {REWARD: windows.rewards}
            for name, error in self.q_network.predictor.losses(outputs, truth, windows.mask).items():
                loss = loss + args.prediction_weight * error
                metrics[f"losses/predict_{name}"] = error.detach()
        return loss, metrics
