"""The agents: conservative Q-learning, and behaviour cloning as its baseline."""

import torch.nn.functional as F
from torch import Tensor

from dqn_vec import Batch
from dqn_vec_extras._agent.agent import Agent
from dqn_vec_extras.offline.settings import Args


class ConservativeAgent(Agent):
    """CQL for discrete actions (Kumar et al., 2020).

    A target takes the best next action, also where the log has never tried it and its value is a mere guess. With no
    env to correct them, such guesses grow. So the loss also lowers all of a state's values, the highest most, and
    raises that of the logged action.
    """

    args: Args

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        td_loss, metrics = super().loss(batch)
        q_values = self.q_network(batch.obs)
        logged = q_values.gather(1, batch.actions.unsqueeze(1)).squeeze(1)
        penalty = (q_values.logsumexp(1) - logged).mean()
        return td_loss + self.args.cql_weight * penalty, metrics | {"losses/cql_penalty": penalty.detach()}


class Cloner(Agent):
    """Fits the logged actions, with the Q-values as logits."""

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        loss = F.cross_entropy(self.q_network(batch.obs), batch.actions)
        return loss, {"losses/cloning": loss.detach()}
