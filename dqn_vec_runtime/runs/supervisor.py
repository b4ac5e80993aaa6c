"""What a script's `Run` calls at its start, after each step and at its end. It decides what is due, and when."""

import math
import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn_vec_runtime.agents.fingerprint import check_same_network, fingerprint
from dqn_vec_runtime.agents.loading import check_same_spaces, keep_contiguous_on_mps, start_from
from dqn_vec_runtime.agents.scoring import describe_evaluation, readable
from dqn_vec_runtime.base.devices import check_room, keep_freed_memory, preserved_torch, warn_of_slow_precision
from dqn_vec_runtime.base.errors import UserError, explained_system_errors, say, tell
from dqn_vec_runtime.base.files import write_json
from dqn_vec_runtime.base.interface import AnyScript, Caller, Json, Replay, Run
from dqn_vec_runtime.base.schedule import crossed
from dqn_vec_runtime.base.secrets import published
from dqn_vec_runtime.base.signals import StopSignals
from dqn_vec_runtime.base.states import leaves
from dqn_vec_runtime.checkpoints.store import Checkpoints
from dqn_vec_runtime.compiling import compile_agent, import_what_optimizers_need, is_compiled, on_fast_path
from dqn_vec_runtime.envs.checking.backstage import refuse_statistics, rehearse_for
from dqn_vec_runtime.envs.stepping.vector import guard_of
from dqn_vec_runtime.folder.identity import has_changed_on_the_way, identities_of_run, is_edited
from dqn_vec_runtime.folder.makers import maker_for
from dqn_vec_runtime.folder.record import write_record
from dqn_vec_runtime.folder.tensors import write_tensors
from dqn_vec_runtime.folder.weights import copy_weights, model_path
from dqn_vec_runtime.portable import pinned
from dqn_vec_runtime.runs import claiming, hub, logs, reporting, watching
from dqn_vec_runtime.runs.evaluations import Evaluations
from dqn_vec_runtime.runs.provenance import provenance
from dqn_vec_runtime.runs.whole_steps import WholeStep
from dqn_vec_runtime.settings.checks import repo_name
from dqn_vec_runtime.settings.data import Outputs, check_resumed_data, data_identity, program_file
from dqn_vec_runtime.settings.public_text import public_text_of
from dqn_vec_runtime.settings.values import settings_of

EPISODE_LOG_FREQUENCY = 1000  # of a batched env's episodes, with --log-frequency 0


def newest_batch(replay: Replay, size: int) -> Any:
    return replay.gather(np.full(size, max(0, replay.added - 1)))


class Supervisor:
    def __init__(self, script: AnyScript, run: Run) -> None:
        self.script, self.run, self.args = script, run, run.args
        self.maker = maker_for(script, type(run.args))
        self.signals = StopSignals()
        self.whole_step: WholeStep | None = None  # until the run has started
        self.saved_step = 0
        self.compile_seconds = 0.0
        self.is_on_fast_path = lambda: False
        self.wandb_id = os.urandom(4).hex()
        self.is_reproducible = True
        args = run.args
        if args.caller is Caller.OWN_COMMAND_LINE:
            import_what_optimizers_need()
        self.outputs = Outputs(args)  # before any env is built
        self.data = data_identity(args)
        if args.resume:
            check_resumed_data(Path(args.resume), args, self.data)
        self.dir = Path(args.resume) if args.resume else claiming.claim_run_dir(args.run_dir, settings_of(args))
        run.enter_context(self.surroundings())

    # ---- The start

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        try:
            with explained_system_errors(), claiming.locked(self.dir), preserved_torch(), self.signals.installed():
                # CUDA graphs are recorded on the current device. The index -1 changes nothing.
                with torch.cuda.device(self.run.device if self.run.device.type == "cuda" else -1), self.rescuing():
                    with pinned(self.args):
                        yield
        except BaseException:
            if not (self.whole_step or self.args.resume):
                claiming.give_up_run_dir(self.dir)
            raise

    def start(self, more_parts: dict[str, Any]) -> logs.BurstWriter:
        args, run = self.args, self.run
        parts = {"agent": run.agent} | more_parts
        replay_size = self.measure_replay()
        keep_contiguous_on_mps(run.agent)
        self.tally = guard_of(run.envs.vector).tally
        self.figures = guard_of(run.envs.vector).figures
        run.agent.is_pretrained = bool(args.init_from)
        self.evaluations = Evaluations(self.script, run, self.dir, self.signals)
        self.checkpoints = Checkpoints(run, self.dir, parts, self.script)
        self.check_env()
        self.begin_or_resume()
        keep_freed_memory()
        reporting.explain_schedule(args, run.envs.vector.metadata.get("time_limit"))
        warn_of_slow_precision(getattr(args, "precision", None), run.device)
        place = f"on {run.device}, from step {run.global_step}"
        say(f"{args.env_id} x {args.num_envs} {place}; replay {replay_size}; folder {self.dir}")
        if args.compile:
            began = time.perf_counter()
            compile_agent(run.agent, self.example_batch(), parts)
            self.compile_seconds = time.perf_counter() - began
            say(f"--compile warm-up: {self.compile_seconds:.1f} s")
        elif args.fast_path and run.device.type in ("cpu", "cuda"):
            self.is_on_fast_path = run.enter_context(on_fast_path(run.agent))
        self.write_down()
        self.open_logs()
        self.whole_step = whole_step = WholeStep(run)
        self.signals.is_waiting = lambda: whole_step.vector.waiting
        if args.init_from and run.global_step == 0:
            self.evaluations.compete()
        if self.evaluation_was_cut_short():
            self.evaluations.periodic()
        watching.show(run)
        return self.writer

    def example_batch(self) -> Any:
        """For --compile to trace. Nothing is drawn for it, since that would change the run."""
        if own := getattr(self.run, "example_batch", None):  # of a recipe whose batches are no `Batch`
            return own()
        return newest_batch(self.run.replay, self.args.batch_size)

    def measure_replay(self) -> str:
        tensors = [value for _, value in leaves(self.run.replay.state_dict()) if isinstance(value, Tensor)]
        check_room(self.args.buffer_size, sum(tensor.nbytes for tensor in tensors if tensor.device.type == "cpu"))
        device = next((tensor.device for tensor in tensors if tensor.device.type != "cpu"), "cpu")
        return f"{sum(tensor.nbytes for tensor in tensors) / 1e6:,.1f} MB on {device}"

    def check_env(self) -> None:
        """What the rehearsal has found, and whether the env is the one that the saved weights had."""
        args, envs = self.args, self.run.envs
        findings = guard_of(envs.vector).findings
        if findings.normalizes and not args.resume:
            refuse_statistics(args.env_id)
        if self.run.on_evaluation and args.num_envs == 1 and args.vector_env == "sync":  # a second copy will be open
            factory = partial(envs.make, args, 0, 1, "choosing", None)
            rehearse_for([factory], args.seed, args.env_id, is_async=False, together=True)
        if not findings.follows_seed:
            self.is_reproducible = False
            tell(f"note: {args.env_id} plays other episodes for the same seed, so this run cannot be repeated exactly")
        if earlier := args.resume or args.init_from:
            check_same_spaces(self.script, earlier, envs, args.env_id, only_order=not args.resume)
        spaces = envs.vector.metadata.get("own_spaces")
        network = fingerprint(self.script, self.run.agent, envs)
        self.shape: Json = {"program": self.maker._asdict(), "spaces": spaces, "network": network}

    def begin_or_resume(self) -> None:
        check_network = partial(check_same_network, self.dir, self.shape["network"], self.shape["spaces"])
        if self.args.resume and (counters := self.checkpoints.restore(check_network)):
            self.evaluations.load_state_dict(counters)
            self.tally.load_state_dict(counters["tally"])
            self.wandb_id = counters["wandb_id"]
            self.saved_step = self.run.global_step
            self.is_reproducible &= counters["reproducible"]
            if self.run.is_over:
                claiming.check_finished_run(self.args, self.dir)
            else:
                self.is_reproducible &= self.checkpoints.is_exact
            return
        if self.args.init_from:
            start_from(self.args.init_from, self.run.agent, self.run.envs)
        self.run.envs.reset()

    def write_down(self) -> None:
        run, settings = self.run, settings_of(self.args)
        program = program_file(self.args, self.script)
        earlier = identities_of_run(self.dir)[-1:]
        started_from = {name: digest for then in earlier for name, digest in then.items() if "--init-from" in name}
        made_from = {"is_edited": is_edited(program), "data": started_from | self.data}
        self.public_text = public_text_of(settings, self.dir)
        about = self.shape | {"public_text": sorted(self.public_text)}
        write_record(self.dir, run.global_step, settings, about, program, made_from)
        if has_changed_on_the_way(self.dir):
            self.is_reproducible = False
            tell("note: the run's code or data has changed since it began, so it is not reproducible")
        write_json(self.dir / "config.json", settings)
        if (summary := self.dir / "summary.json").exists():  # only a finished run has one
            self.evaluations.evaluated_at = run.global_step  # its last evaluation came after its last checkpoint
            if not model_path(self.dir, self.args.exp_name).exists():  # or training on would prune its only copy
                self.save()
            if not run.is_over:
                summary.unlink()

    def open_logs(self) -> None:
        args = self.args
        run = self.run
        settings = published(settings_of(args), self.public_text)
        if args.track:
            name = self.dir.resolve().name
            run.enter_context(logs.tracked(args.wandb_project_name, args.wandb_entity, name, self.wandb_id, settings))
        self.writer = self.evaluations.writer = run.enter_context(logs.BurstWriter(self.dir, run.global_step))
        if run.global_step == 0:
            self.writer.add_settings(settings)

    def evaluation_was_cut_short(self) -> bool:
        step = self.run.global_step
        was_due = crossed(max(0, step - self.args.num_envs), step, self.evaluations.frequency)
        return was_due and self.evaluations.evaluated_at < step and not self.run.is_over

    # ---- Each step

    def commit(self) -> None:
        args, run = self.args, self.run
        previous, step = run.global_step - args.num_envs, run.global_step
        assert self.whole_step
        self.log_tally(previous, step)
        self.whole_step.mark()
        self.writer.flush_if_due()
        if run.bar.disable and crossed(previous * 10, step * 10, args.total_timesteps):
            reporting.say_progress(run, self.describe_earnings())
        if step < args.total_timesteps:  # at the end, `save` and `conclude` do both
            if crossed(previous, step, self.evaluations.frequency):
                self.evaluations.periodic()
            if crossed(previous, step, args.checkpoint_frequency):
                self.checkpoint()
        watching.show(run)
        self.signals.check()

    def log_tally(self, previous: int, step: int) -> None:
        run, frequency = self.run, self.args.log_frequency
        for env, episodes in sorted(self.figures.by_env.items()):
            for figures in episodes:
                run.log(previous + env + 1, {f"info/{key}": value for key, value in figures.items()})
        self.figures.clear()
        if len(returns := self.tally.take_returns()):
            run.episodes += len(returns)
            run.recent_returns.extend(returns[-(run.recent_returns.maxlen or 0) :].tolist())
        if crossed(previous, step, frequency or EPISODE_LOG_FREQUENCY) or run.is_over:
            run.log(step, self.tally.take_episode_means())
        if crossed(previous, step, frequency):
            run.log(step, self.tally.take_reward_per_step())
            if not run.bar.disable:
                run.bar.set_description_str("" if run.episodes else self.describe_earnings(), refresh=False)

    def describe_earnings(self) -> str:
        """In a task that never ends, there is no return to show."""
        if self.run.recent_returns:
            return f"return {readable(statistics.fmean(self.run.recent_returns))}"
        per_step = self.tally.recent_reward_per_step()
        return "" if per_step is None else f"reward/step {per_step:.3g}"

    def checkpoint(self) -> None:
        """Unless the newest one holds this very state."""
        if self.saved_step == self.run.global_step and not self.evaluations.has_news:
            return
        self.saved_step = self.run.global_step  # if this attempt fails, so would another on the way out
        self.evaluations.has_news = False
        self.writer.flush()  # a resumed run does not log these steps again
        own = {"wandb_id": self.wandb_id, "reproducible": self.is_reproducible, "tally": self.tally.state_dict()}
        self.outputs.look(self.dir)
        self.checkpoints.save(self.evaluations.state_dict() | own)

    # ---- The end

    def save(self) -> None:
        self.checkpoint()
        write_tensors(model_path(self.dir, self.args.exp_name), copy_weights(self.run.agent.q_network))

    def conclude(self, summary: Json, video_dir: Path | None) -> Json:
        args, began = self.args, time.perf_counter()
        result = self.evaluations.final(video_dir)
        self.checkpoint()  # the last network may have become the best
        summary = summary | result | self.evaluations.stopped | self.evaluations.score_best()
        summary["random_return"] = self.evaluations.random_return
        summary["eval_seconds"] = time.perf_counter() - began
        summary["reward_per_step"] = self.tally.recent_reward_per_step()
        self.evaluations.announce(result)  # only now that no signal can have it played and logged again
        summary |= {"reproducible": self.is_reproducible, "used_masks": self.run.envs.mask_size > 0}
        summary |= {"compile_seconds": self.compile_seconds, "compiled": is_compiled(self.run.agent)}
        summary["fast_path"] = self.is_on_fast_path()
        summary["longest_episode"] = self.tally.longest_episode
        self.outputs.look(self.dir, is_last=True)
        summary |= provenance(args, self.script)
        self.writer.flush()
        write_json(self.dir / "summary.json", summary)
        reporting.say_outcome(summary, args)
        if args.upload_model:
            with self.signals.waiting():
                name = repo_name(args.hf_entity, args.env_id, args.exp_name, args.seed)
                names = [args.exp_name, "best"] if "best_step" in summary else [args.exp_name]
                models = [model_path(self.dir, model) for model in names]
                contents = hub.contents_of(
                    self.dir, models, settings_of(args), self.public_text, describe_evaluation(summary)
                )
                hub.upload(name, self.dir, self.wandb_id, contents)
        return summary

    @contextmanager
    def rescuing(self) -> Iterator[None]:
        """However the run ends early, save it if its state is whole, and say how to carry on."""
        try:
            yield
        except BaseException as error:
            if self.whole_step:
                self.signals.is_waiting = lambda: False
                if self.whole_step.go_back():
                    self.try_to_checkpoint()
                way = claiming.how_to_resume(self.args, self.dir, self.script.path)
                tell(f"stopped at step {self.run.global_step}; carry on with: {way}")
            elif isinstance(error, MemoryError) and hasattr(error, "shape"):  # numpy would not reserve the replay
                check_room(self.args.buffer_size, math.prod(error.shape))
            raise

    def try_to_checkpoint(self) -> None:
        try:
            self.checkpoint()
        except (UserError, OSError) as failure:
            tell(f"warning: no checkpoint of step {self.run.global_step}: {failure}")
