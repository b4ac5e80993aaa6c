"""The script's Q-network, with a predictor on its features."""

from typing import Any

import torch
from torch import Tensor

import dqn_vec_atari
from dqn_vec_extras.labels import Label
from dqn_vec_extras.self_imitation.prediction import Predictor
from dqn_vec_extras.self_imitation.settings import REWARD, Args, label_names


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
