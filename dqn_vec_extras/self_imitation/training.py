"""A run of the recipe: what it logs, and running the script's loop."""

from contextlib import closing
from functools import partial

import numpy as np
import torch

import dqn_vec_atari
from dqn_vec_atari import Envs, boundaries, learn
from dqn_vec_extras._common.recipe import Recipe
from dqn_vec_extras.self_imitation.envs import find_labels, make_env
from dqn_vec_extras.self_imitation.learner import Learner
from dqn_vec_extras.self_imitation.network import QNetwork
from dqn_vec_extras.self_imitation.prediction import MapHead, side_by_side
from dqn_vec_extras.self_imitation.replay import Replay, Sample
from dqn_vec_extras.self_imitation.settings import Args, check_with_labels, finish_settings
from dqn_vec_runtime import Json, OnEvaluation
from dqn_vec_runtime.public.runs import Supervisor

FIXED_ON_RESUME = (*dqn_vec_atari.FIXED_ON_RESUME, "prediction_weight", "labels", "horizon", "map_classes", "elite_by")


class Run(dqn_vec_atari.Run):
    args: Args
    agent: Learner
    replay: Replay
    supervisor: Supervisor

    def example_batch(self) -> Sample:
        args = self.args
        return Sample(
            batch=self.replay.gather(np.full(args.batch_size, max(0, self.replay.added - 1))),
            elite=self.replay.blank() if args.imitation_weight else None,
            achieved=torch.zeros(args.sequence_batch_size, device=self.device) if args.imitation_weight else None,
            windows=self.replay.blank() if args.prediction_weight else None,
        )

    def commit(self) -> None:
        args, step = self.args, self.global_step
        if args.imitation_weight and boundaries(step - args.num_envs, step, args.log_frequency):
            self.log_elite()
        if boundaries(step - args.num_envs, step, args.image_frequency):
            self.show_maps()
        super().commit()  # last, since it may save the run and stop it

    def log_elite(self) -> None:
        ranking = self.replay.ranking
        scores = ranking.scores[ranking.elite(self.args.elite_fraction, self.args.elite_bar)]
        self.log(self.global_step, {"charts/elite_episodes": len(scores)})
        if len(scores):
            self.log(self.global_step, {"charts/elite_score": scores.mean()})

    @torch.no_grad()
    def show_maps(self) -> None:
        """Of evenly spaced windows, since drawing them would change what is learned."""
        predictor = self.agent.q_network.predictor
        valid = self.replay.count_windows(partial=True)
        if predictor and valid:
            windows = self.replay.windows(self.replay.oldest + np.linspace(0, valid - 1, 4).astype(np.int64))
            for name, outputs in self.agent.q_network.predict(windows.history, windows.actions, 4).items():
                if isinstance(head := predictor.heads[name], MapHead):
                    shown = windows.mask[:, :, None, None]
                    picture = side_by_side(head.guess(outputs) * shown, windows.labels[name] * shown)
                    self.writer.add_image(f"predicted_and_true/{name}", picture, self.global_step, dataformats="HWC")


def run_recipe(args: Args, on_evaluation: OnEvaluation | None) -> Json:
    labels = find_labels(args)
    check_with_labels(args, labels)
    make = partial(make_env, labels=labels)
    with Run(args, on_evaluation) as run, closing(Envs(args, run.video_dir, make=make)) as envs:
        agent = Learner(args, QNetwork(args, envs.obs_shape, envs.num_actions, labels), run.device)
        stored = labels if args.prediction_weight else {}
        agent.replay = Replay(args, envs.obs_shape, stored, run.device, envs.mask_size)
        if run.device.type == "cuda" and any(label.is_map for label in stored.values()):
            run.supervisor.is_reproducible = False  # CUDA adds up a map's gradients in no fixed order
        run.start(envs, agent, agent.replay)
        learn(args, run, envs, agent, agent.replay)
        return run.finish()


SCRIPT = dqn_vec_atari.script.for_recipe(Args, fixed_on_resume=FIXED_ON_RESUME, finish_settings=finish_settings)
RECIPE = Recipe(SCRIPT, run_recipe)
