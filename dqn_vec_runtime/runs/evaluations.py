"""A run's evaluations, and what is chosen by them: the best network, and when to stop."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from torch import nn
from torch.utils.tensorboard import SummaryWriter

from dqn_vec_runtime.agents.scoring import Rehearsed, readable, score, score_random_player
from dqn_vec_runtime.base.errors import say
from dqn_vec_runtime.base.interface import Agent, AnyScript, Json, Purpose, Run
from dqn_vec_runtime.base.signals import StopSignals
from dqn_vec_runtime.envs.loading.no_env import NO_ENV
from dqn_vec_runtime.envs.stepping.kept_workers import KeptWorkers
from dqn_vec_runtime.envs.stepping.vector import guard_of
from dqn_vec_runtime.folder.tensors import write_tensors
from dqn_vec_runtime.folder.weights import copy_weights, model_path

SHORTEST_CAP = 10_000  # of the scripts' default caps on an evaluation's episodes
TO_CHOOSE_FROM = 20  # evaluations in a run that chooses by them, unless --eval-frequency is given


def reached(stop_return: float | None, result: float | None) -> bool:
    return result is not None and stop_return is not None and result >= stop_return


class Evaluations:
    writer: SummaryWriter

    def __init__(self, script: AnyScript, run: Run, run_dir: Path, signals: StopSignals) -> None:
        self.script, self.run, self.run_dir, self.signals = script, run, run_dir, signals
        args = run.args
        self.workers = run.enter_context(closing(KeptWorkers()))
        self.chooses = bool(args.save_best or args.stop_return is not None or run.on_evaluation)
        self.frequency = args.eval_frequency
        if self.chooses and not self.frequency:
            self.frequency = max(1, args.total_timesteps // TO_CHOOSE_FROM)
        self.evaluated_at = -1  # the newest step whose evaluation was logged
        self.best: Json = {}  # with --save-best: the step, the return and the weights
        self.stopped: Json = {}  # if an evaluation ended the run: the summary's `stopped_` figures
        self.random_returns: dict[int, float] = {}  # by what decides the cap
        self.has_news = False  # a choice that no checkpoint holds yet

    @property
    def make(self) -> Rehearsed:
        vector = guard_of(self.run.envs.vector)
        return Rehearsed(
            self.run.envs.make, vector.evaluation_findings, self.run.args.seed, vector.tally.longest_episode
        )

    def state_dict(self) -> Json:
        return {"evaluated_at": self.evaluated_at, "best": self.best, "stopped": self.stopped}

    def load_state_dict(self, state: Json) -> None:
        self.evaluated_at, self.best = state["evaluated_at"], state["best"]
        if reached(self.run.args.stop_return, state["stopped"].get("stopped_return")):
            self.stopped = state["stopped"]
            self.run.stopped = True
        if self.best:  # a killed run may have left a later one
            write_tensors(model_path(self.run_dir, "best"), self.best["weights"])

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.run.clock += time.perf_counter() - began

    def play(self, agent: Agent, purpose: Purpose, video_dir: Path | None = None) -> Json:
        with self.off_the_clock(), self.signals.waiting(), self.workers.in_use():
            return score(self.script, agent, self.make, purpose, video_dir)

    @property
    def random_return(self) -> float | None:
        if self.run.args.env_id == NO_ENV:
            return None
        make = self.make
        cap = make.longest_episode if make.longest_episode > SHORTEST_CAP / 2 else 0
        if cap not in self.random_returns:
            with self.off_the_clock(), self.signals.waiting(), self.workers.in_use():
                self.random_returns[cap] = score_random_player(self.script, self.run.agent, make)
        return self.random_returns[cap]

    def announce(self, result: Json) -> bool:
        """Log a step's first evaluation, and pass it to `on_evaluation`. Returns whether that asks to stop."""
        run = self.run
        if self.evaluated_at == run.global_step or run.args.env_id == NO_ENV:
            return False
        self.evaluated_at = run.global_step
        self.writer.add_scalar("eval/episodic_return", result["eval_return"], run.global_step)
        for key in run.args.log_info:
            if result[f"eval_{key}"] is not None:
                self.writer.add_scalar(f"eval/{key}", result[f"eval_{key}"], run.global_step)
        self.writer.flush()
        with self.off_the_clock():
            return bool(run.on_evaluation and run.on_evaluation(run.global_step, result))

    def keep_if_best(self, result: float) -> None:
        if self.run.args.save_best and result > self.best.get("return", -math.inf):
            weights = copy_weights(self.run.agent.q_network)
            self.best = {"step": self.run.global_step, "return": result, "weights": weights}
            write_tensors(model_path(self.run_dir, "best"), weights)
            self.has_news = True

    def periodic(self) -> None:
        """If anything is chosen by it, it plays other episodes than the final one."""
        run = self.run
        result = self.play(run.agent, "choosing" if self.chooses else "scoring")
        mean = result["eval_return"]
        cut = f" ({result['eval_capped']} cut off)" if result["eval_capped"] else ""
        baseline = f"a random player gets {readable(self.random_return or 0.0)}"
        say(f"step {run.global_step:,}: evaluation return {readable(mean)}{cut}; {baseline}")
        self.keep_if_best(mean)
        if self.announce(result) or reached(run.args.stop_return, mean):
            self.stopped = {"stopped_step": run.global_step, "stopped_seconds": run.seconds, "stopped_return": mean}
            self.has_news = run.stopped = True

    def final(self, video_dir: Path | None) -> Json:
        if self.run.args.env_id == NO_ENV:
            return {"eval_return": None, "eval_returns": [], "eval_capped": 0}
        result = self.play(self.run.agent, "scoring", video_dir)
        if not self.stopped:
            self.compete()
        return result

    def compete(self) -> None:
        """For the last network, and for the one that --init-from gave."""
        if self.run.args.save_best:
            self.keep_if_best(self.play(self.run.agent, "choosing")["eval_return"])

    def score_best(self) -> Json:
        """On episodes that played no part in the choice."""
        if not (self.run.args.save_best and self.best):
            return {}
        agent = copy.copy(self.run.agent)
        vars(agent)["q_network"] = copy.deepcopy(agent.q_network)
        agent.q_network.load_state_dict(self.best["weights"])
        for layer in agent.q_network.modules():
            if isinstance(layer, nn.RNNBase):  # a copy has lost the layout that cuDNN needs
                layer.flatten_parameters()
        return {
            "best_step": self.best["step"],
            "best_validation_return": self.best["return"],
            "best_eval_return": self.play(agent, "scoring")["eval_return"],
        }
