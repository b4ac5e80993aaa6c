"""Two callbacks for CartPole: a curriculum, and a plot.

dqn-vec train --config cartpole --callbacks callbacks.py:Curriculum callbacks.py:PlotValues
"""

from collections import deque
from typing import Any

import numpy as np
import torch


class Curriculum:
    """Weakens the cart's motor whenever the agent has mastered the one that it has."""

    def __init__(self, enough: float = 150, least_force: float = 4) -> None:
        self.enough = enough
        self.least_force = least_force
        self.force = 10.0
        self.scores: deque[float] = deque(maxlen=10)

    def on_episode(self, run: Any, env: int, episode: Any) -> None:
        self.scores.append(episode.score)
        is_mastered = len(self.scores) == self.scores.maxlen and np.mean(self.scores) >= self.enough
        if is_mastered and self.force > self.least_force:
            self.force -= 1
            self.scores.clear()
            run.envs.vector.set_attr("force_mag", self.force)
            run.log(run.global_step, {"curriculum/force": self.force})


class PlotValues:
    """At each evaluation, draws what the agent thinks of each angle of the pole, into TensorBoard's images."""

    def on_evaluation(self, run: Any, result: dict[str, Any]) -> None:
        from matplotlib.figure import Figure

        obs = torch.zeros(50, 4)
        obs[:, 2] = torch.linspace(-0.2, 0.2, len(obs))
        values = run.agent.q_values(obs.to(run.device)).cpu()
        figure = Figure()
        axes = figure.subplots()
        axes.plot(obs[:, 2], values, label=["push left", "push right"])
        axes.set(xlabel="angle", ylabel="Q-value", title=f"return {result['eval_return']:.0f}")
        axes.legend()
        run.writer.add_figure("values", figure, run.global_step, close=False)
