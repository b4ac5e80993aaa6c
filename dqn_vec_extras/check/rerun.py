"""`check RUN`: training a stored run again in a temporary folder, until it ends or is known to part."""

import io
import math
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras._common.text import printable
from dqn_vec_extras.check.comparison import Comparison
from dqn_vec_extras.check.stored_run import StoredRun
from dqn_vec_extras.check.suspects import advice, differences
from dqn_vec_runtime import Json, UserError, flag, say, tell
from dqn_vec_runtime.public.runs import SeenEnough, provenance, watched
from dqn_vec_runtime.public.settings import NOT_SAVED, Stored, typed_names, with_each_call
from dqn_vec_runtime.public.system import write_json

# None of these changes the weights. Without them, the new run sends nothing anywhere and writes little.
QUIET = {"track": False, "upload_model": False, "capture_video": False, "keep_checkpoints": 1}
OUR_CHOICE = (*NOT_SAVED, "track", "upload_model", "capture_video")


def refuse_our_choices(flags: list[str], names: tuple[str, ...] = OUR_CHOICE) -> None:
    if typed := sorted(typed_names(flags).intersection(names)):
        raise UserError(f"check chooses where its runs start and go, so it takes no {flag(typed[0])}; drop it")


def vetted(settings: Json, run_dir: Path, typed: set[str]) -> Json:
    """A stored env or wrapper is trusted as far as on a resume."""
    settings = dict(settings)
    try:
        if "env_id" not in typed:
            settings["env_id"] = Stored(settings["env_id"], "--env-id", run_dir).vetted()
        untyped = {name: value for name, value in settings.items() if name not in typed}
        settings |= with_each_call(untyped, lambda name, text: Stored(text, flag(name), run_dir).vetted())
    except UserError as error:
        raise UserError(f"{error} (flags go after a --)") from None
    return settings


class Rerun:
    def __init__(self, stored: StoredRun, script: str, flags: list[str], folder: Path, until: int | None) -> None:
        self.stored, self.flags, self.folder = stored, flags, folder
        self.module = load_script(script)
        self.dir = folder / "run"
        self.comparison = Comparison(stored)
        self.end = min(until or math.inf, self.comparison.last_step())
        self.stop = self.end  # of the stage that is being trained
        self.step = 0
        self.summary: Json = {}  # if the new run has finished
        self.origin: Json = {}  # what its summary would say of where it came from
        self.bar = tqdm(total=self.end, unit=" steps", file=sys.stdout, disable=None, leave=False)

    def train(self) -> None:
        stages = self.stored.stages
        stops = [*(stage.from_step for stage in stages[1:]), self.end]
        with self.bar:
            for stage, stop in zip(stages, stops, strict=True):
                self.stop = min(stop, self.end)
                self.train_stage(stage.settings)
                if self.comparison.partings or self.step >= self.end or self.step < self.stop:
                    break
        self.comparison.compare_logs(self.dir, self.step)
        is_whole = self.end == self.comparison.last_step()
        if self.summary and (is_whole or self.step < self.end):
            self.comparison.compare_ends(self.summary)

    def train_stage(self, settings: Json) -> None:
        settings = vetted(settings, self.stored.dir, typed_names(self.flags)) | QUIET
        if self.stored.summary.get("device") == "cpu":  # though this machine may have a GPU
            settings["device"] = "cpu"
        write_json(config := self.folder / "settings.json", settings)
        place = "--resume" if self.step else "--run-dir"
        words = ["--config", str(config), place, str(self.dir), *self.flags]
        self.summary = {}
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), watched(self.watch):
            self.summary = self.module.train(self.module.parse_args(words, self.module.Args))
            self.origin = self.summary
            self.step = self.summary["global_step"]

    def watch(self, run: Any) -> None:
        if not self.origin:
            self.origin = provenance(run.args, run.supervisor.script) | {"device": str(run.device)}
        self.origin["reproducible"] = run.supervisor.is_reproducible
        self.step = run.global_step
        self.bar.update(min(self.step, self.end) - self.bar.n)
        self.comparison.look(run)
        if self.comparison.partings or (self.step >= self.stop and not run.is_over):
            raise SeenEnough


def say_all(lines: list[str]) -> None:
    for line in lines:
        say(printable(line))


def report(rerun: Rerun) -> bool:
    comparison = rerun.comparison
    for warning in comparison.warnings:
        tell(warning)
    found = differences(rerun.stored, rerun.dir, rerun.origin, rerun.flags)
    listed = [f"  {line}" for line in found]
    if parting := comparison.first_parting():
        say_all([f"NOT the same: the runs have parted by step {parting.step:,}, where {parting.evidence}"])
        say_all(["What differs:", *listed] if found else ["Nothing that the run recorded differs."])
        say_all(advice(rerun.stored, rerun.origin, found))
        return False
    if not (agreed := comparison.what_agrees()):
        way = "raise --until" if rerun.end < comparison.last_step() else "its logs and weights are gone"
        raise UserError(f"{rerun.stored.dir} has nothing to compare with up to step {rerun.step:,}; {way}")
    say(f"the same up to step {rerun.step:,}, in {', '.join(agreed)}")
    if not comparison.same_weights:
        say("The run has kept no weights of those steps, and logged values have only 7 digits.")
    say_all(["It is so in spite of:", *listed] if found else [])
    return True


def check_run(stored: StoredRun, script: str | None, flags: list[str], until: int | None) -> bool:
    refuse_our_choices(flags)
    if stored.maker.name == "peers" and (until or not stored.summary):
        raise UserError("a peer's run cannot be stopped at a step; check a finished one, without --until")
    script = script or stored.script()
    with tempfile.TemporaryDirectory(prefix="dqn-vec-check-") as folder:
        rerun = Rerun(stored, script, flags, Path(folder), until)
        if not rerun.end:
            raise UserError(f"{stored.dir} has no logs or weights to compare with; let it train first")
        say(printable(f"training {stored.dir} again with {script}, up to step {rerun.end:,}"))
        rerun.train()
        return report(rerun)
