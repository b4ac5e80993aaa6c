"""The agents: GAIL's, and behaviour cloning as its baseline."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dqn_vec import Agent, QNetwork
from dqn_vec_extras.gail.judges import Critic, Recognizer
from dqn_vec_extras.gail.replay import Sample
from dqn_vec_extras.gail.settings import Args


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
