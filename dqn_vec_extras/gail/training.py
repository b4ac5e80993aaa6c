"""A GAIL run: reading the demonstrations, and running the script's loop."""

from contextlib import closing

import numpy as np

import dqn_vec
from dqn_vec import Agent, Envs, boundaries, learn
from dqn_vec_extras._agent.agent import make_player
from dqn_vec_extras._agent.networks import make_network
from dqn_vec_extras._common.recipe import Recipe
from dqn_vec_extras.demos.files import Demonstration
from dqn_vec_extras.demos.pool import DemoPool
from dqn_vec_extras.gail.envs import make_env
from dqn_vec_extras.gail.judges import Judge, make_judges
from dqn_vec_extras.gail.learners import Cloner, Imitator
from dqn_vec_extras.gail.replay import ReplayBuffer, Sample
from dqn_vec_extras.gail.settings import FIXED_ON_RESUME, Args, check_judges_fit, finish_settings
from dqn_vec_runtime import Json, OnEvaluation, tell
from dqn_vec_runtime.public.envs import CheckedEnv


class Run(dqn_vec.Run):
    replay: ReplayBuffer

    def example_batch(self) -> Sample:
        """Nothing is drawn for it, since that would change the run."""
        ids = np.full(self.args.batch_size, max(0, self.replay.added - 1))
        first_slots = np.zeros_like(ids)
        return self.replay.with_demos(ids, Demonstration(*(ring[first_slots] for ring in self.replay.pool.ring)))


def explain_rotation(args: Args, pool: DemoPool, step: int) -> None:
    updates = len(boundaries(max(step, args.learning_starts), args.total_timesteps, args.train_frequency))
    reached = pool.files_reached(updates * args.gradient_steps * args.batch_size)
    total = len(pool.source.names)
    if reached < total:
        way = "to use more, lower --demo-reuse or raise --demo-buffer-size"
        tell(f"note: this run reads about {reached} of the {total} demonstrations; {way}")


def read_demos(args: Args) -> DemoPool:
    with closing(CheckedEnv(dqn_vec.support.load_env(args, None), args.env_id, 0, args.action_masks)) as env:
        env.action_space = env.env.action_space  # as a Minari set has it
        is_typed = "demos" in args.chosen or args.inexact_resume
        return DemoPool(str(args.demos), env, args.demo_buffer_size, args.demo_reuse, args.seed, is_typed)


def run_recipe(args: Args, on_evaluation: OnEvaluation | None) -> Json:
    pool = read_demos(args)
    with Run(args, on_evaluation) as run, closing(Envs(args, run.video_dir, make=make_env)) as envs:
        q_network = make_network(args, envs)
        judges: dict[str, Judge] = {}
        if args.method == "gail":
            features = pool.ring.obs.shape[1]
            check_judges_fit(args, features, envs.num_actions)
            judges = make_judges(args, features, envs.num_actions, run.device)
            agent: Agent = Imitator(args, q_network, judges, run.device)
        else:
            agent = Cloner(args, q_network, run.device)
        replay = ReplayBuffer(args, envs.obs_shape, run.device, envs.mask_size, envs.obs_dtype)
        replay.pool = pool
        run.start(envs, agent, replay, demos=pool, **judges)
        pool.tell_skipped()
        explain_rotation(args, pool, run.global_step)
        learn(args, run, envs, agent, replay)
        return run.finish(demos_skipped=len(pool.skipped))


SCRIPT = dqn_vec.script.for_recipe(
    Args, fixed_on_resume=FIXED_ON_RESUME, make_env=make_env, make_agent=make_player, finish_settings=finish_settings
)
RECIPE = Recipe(SCRIPT, run_recipe)
