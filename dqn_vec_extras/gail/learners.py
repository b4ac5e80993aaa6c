"""The agents: GAIL's, and behaviour cloning as its baseline."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dqn_vec import QNetwork
from dqn_vec_extras._agent.agent import Agent
from dqn_vec_extras.gail.judges import Judge
from dqn_vec_extras.gail.replay import Sample
from dqn_vec_extras.gail.settings import Args


class Imitator(Agent):
    args: Args

    def __init__(self, args: Args, q_network: QNetwork, judges: dict[str, Judge], device: torch.device) -> None:
        super().__init__(args, q_network, device)
        self.judges = judges

    def observe(self, obs: np.ndarray) -> None:
        super().observe(obs)
        for judge in self.judges.values() if len(obs) else ():
            judge.observe(obs)

    def gradient_step(self, sample: Sample) -> dict[str, Tensor]:  # type: ignore[override]
        """Each judge learns, and then pays its rewards, so that none of them is ever stale."""
        clip = self.args.reward_clip
        returns = self.args.env_weight * sample.batch.returns
        metrics = {"rewards/env": sample.env_rewards}
        for name, judge in self.judges.items():
            metrics |= judge.gradient_step(sample)
            with torch.no_grad():
                steps, absorbing = (rewards.clamp(-clip, clip) for rewards in judge.rewards(sample))
                earned = (steps * sample.weights).sum(1) + absorbing * sample.absorbed
                returns = returns + getattr(self.args, f"{name}_weight") * earned
            metrics |= {f"rewards/{name}": steps[:, 0], f"rewards/{name}_absorbing": absorbing}
        return metrics | super().gradient_step(sample.batch._replace(returns=returns))


class Cloner(Agent):
    """Behaviour cloning, with the Q-values as logits."""

    def loss(self, sample: Sample) -> tuple[Tensor, dict[str, Tensor]]:  # type: ignore[override]
        loss = F.cross_entropy(self.q_network(sample.demo_obs), sample.demo_actions)
        return loss, {"losses/cloning": loss.detach()}
