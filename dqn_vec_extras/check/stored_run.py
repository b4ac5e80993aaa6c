"""What a run's folder holds that a second run can be started from, and compared with. Nothing here writes to it."""

from pathlib import Path
from typing import NamedTuple

from dqn_vec_extras.report.records import read_all_events
from dqn_vec_extras.report.states import ends_in_mid_event
from dqn_vec_runtime import Json, UserError, tell
from dqn_vec_runtime.public.runs import (
    list_checkpoints,
    maker_of,
    model_path,
    read_record,
    settings_of_run,
    sources_of,
    step_of,
)
from dqn_vec_runtime.public.settings import code_of, is_library, read_settings

CLOCKED = ("sps", "fps", "time", "seconds", "elapsed")  # a tag with such a word differs from run to run


class Stage(NamedTuple):
    """A resume that changed a setting began another."""

    from_step: int
    settings: Json


class Logged(NamedTuple):
    step: int
    tag: str
    value: float


def is_compared(tag: str) -> bool:
    """Which episodes the periodic evaluations played depends on an `on_evaluation`, which no run stores."""
    words = tag.lower().replace("/", "_").split("_")
    return words[0] != "eval" and not set(words) & set(CLOCKED)


def logged_values(run_dir: Path) -> list[Logged]:
    """In the order of their steps."""
    for path in filter(ends_in_mid_event, sorted(run_dir.glob("*tfevents*"))):
        tell(f"note: {path} is cut short, so what it logged from there on cannot be compared")
    values = []
    for tag, (steps, numbers, _) in read_all_events(run_dir)[0].items():
        if is_compared(tag):
            values += [Logged(int(step), tag, float(number)) for step, number in zip(steps, numbers, strict=True)]
    return sorted(values)


class StoredRun:
    def __init__(self, folder: str) -> None:
        self.dir = Path(folder)
        self.settings = settings_of_run(self.dir) if self.dir.is_dir() else {}
        if not ({"env_id", "exp_name"} <= self.settings.keys() and (maker := maker_of(self.dir))):
            raise UserError(f"{folder} is not the folder of a run of dqn-vec; give one that has its config.json")
        self.maker = maker
        self.stages = self.read_stages()
        summary = self.dir / "summary.json"
        self.summary = read_settings(summary) if summary.exists() else {}
        if self.summary and not isinstance(self.summary.get("global_step"), int):
            raise UserError(f"{summary} has no global_step; restore it, or check a copy of the run without it")

    def read_stages(self) -> list[Stage]:
        try:
            earlier = read_record(self.dir).get("history", [])
            stages = [Stage(int(stage["from_step"]), dict(stage["settings"])) for stage in earlier]
        except (LookupError, TypeError, ValueError):
            raise UserError(f"the history in {self.dir / 'record.json'} is damaged; restore it") from None
        return [*stages[:-1], Stage(stages[-1].from_step if stages else 0, self.settings)]

    def weight_files(self) -> list[tuple[int, Path]]:
        """Each with the step whose weights it holds, in that order."""
        files = [(step_of(path), path) for path in list_checkpoints(self.dir)]
        for key, name in (("global_step", self.settings["exp_name"]), ("best_step", "best")):
            if key in self.summary and model_path(self.dir, name).exists():
                files.append((self.summary[key], model_path(self.dir, name)))
        return sorted(files)

    def script(self) -> str:
        """Today's version of the program that trained it. A user's own has to be unchanged, or typed."""
        if self.maker.is_ours:
            return str(self.maker.name)
        path = Path(str(self.maker.file))
        copies = [source.copy for source in sources_of(self.dir, "script")[:1] if source.copy.is_file()]
        is_foreign = is_library(path) or path.resolve().is_relative_to(self.dir.resolve())
        if not is_foreign and path.is_file() and copies and code_of(path) == code_of(copies[0]):
            return str(path)
        way = "name the one to use with --script" + "".join(f". The run's own copy is {copy}" for copy in copies)
        raise UserError(f"the run was trained by {path}, which has since changed or moved; {way}")
