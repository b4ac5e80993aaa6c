"""What a suite is made of. A suite is a file in benchmarks/suites/ with a docstring, TAKES and a list of PARTS.

A part is one shell command, named like a path. In it, $SUITE stands for the suite's folder under runs/, where a sweep
keeps its runs under its own name, and $RESULTS for the folder in which a measurement leaves what is to be published.
"""

import json
import os
import re
import runpy
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from string import Template

from dqn_vec_runtime import UserError

SUITES = Path(__file__).parent / "suites"
# Put before a command, this gives the times of a CPU that has AVX2 alone, also where this one has more.
AVX2_ALONE = "ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2"


@dataclass
class Sweep:
    """One row of a table: the same flags over several seeds."""

    name: str
    results: str | None  # publishing puts its runs into results/{results}.json; None, if they only serve other parts
    seeds: Sequence[int]
    flags: str
    script: str = "dqn_vec"  # as the sweep's --script
    environment: str = ""  # such as "SDL_VIDEODRIVER=offscreen"
    needs: Sequence[str] = ()  # earlier parts, which are run and published with it
    env_id: str = ""  # neighbours that differ only in this and their names' last word run side by side, as one sweep
    options: str = ""  # more of the sweep's own

    @property
    def output(self) -> PurePosixPath:
        """Within the suite's folder. Sweeps that can run as one share it."""
        return PurePosixPath(self.name).parent if self.env_id else PurePosixPath(self.name)

    @property
    def command(self) -> str:
        return self.command_for([self.env_id] if self.env_id else [])

    def command_for(self, env_ids: Sequence[str]) -> str:
        options = [f"--output {'$SUITE' / self.output} --script {self.script} --seeds", *map(str, self.seeds)]
        if env_ids:
            options += ["--env-ids", shlex.join(env_ids)]
        options += filter(None, [self.options, os.environ.get("SWEEP")])
        return f"{self.environment} python -m dqn_vec_extras.sweep {' '.join(options)} -- {self.flags}".strip()

    def runs_with(self, other: "Part") -> bool:
        if not (isinstance(other, Sweep) and self.env_id and other.env_id):
            return False
        return self.output == other.output and self == replace(other, name=self.name, env_id=self.env_id)


@dataclass
class Command:
    """Any other step. Publishing takes the JSON files in its $RESULTS to results/, and the rest to docs/images/."""

    name: str
    command: str
    needs: Sequence[str] = ()


Part = Sweep | Command


def is_chosen(name: str, patterns: Sequence[str]) -> bool:
    """A pattern is a part's name or its beginning, such as presets/acrobot, and may hold a *. None means all."""
    return not patterns or any(fnmatchcase(f"{name}/", f"{pattern.rstrip('/')}/*") for pattern in patterns)


@dataclass
class Suite:
    name: str
    about: str
    takes: str
    parts: list[Part]
    obstacle: Callable[[], str | None]  # why this machine cannot run it, if so
    runs: Path  # holds every suite's folder

    def choose(self, patterns: Sequence[str]) -> list[Part]:
        """The parts that these patterns name, and those that they need, in the suite's order."""
        for pattern in patterns:
            if not any(is_chosen(part.name, [pattern]) for part in self.parts):
                raise UserError(f"{self.name} has no part {pattern}; see bash benchmark.sh list {self.name}")
        wanted = list(patterns)
        chosen: list[Part] = []
        for part in reversed(self.parts):
            if is_chosen(part.name, wanted):
                chosen.insert(0, part)
                wanted += part.needs if patterns else []
        return chosen

    def folder(self, part: Part) -> Path:
        if isinstance(part, Sweep):
            return self.runs / self.name / part.output
        return self.runs / "unpublished" / self.name / part.name

    def runs_of(self, sweep: Sweep) -> list[Path]:
        """The folders of those that have been started."""
        jobs = sorted(self.folder(sweep).glob("*/job.json"))
        return [job.parent for job in jobs if sweep.env_id in ("", json.loads(job.read_bytes())["env_id"])]

    def spell(self, text: str, part: Part) -> str:
        places = {"SUITE": self.runs / self.name, "RESULTS": self.folder(part)}
        return Template(text).safe_substitute({name: shlex.quote(str(path)) for name, path in places.items()})


def suite_names() -> list[str]:
    return sorted(path.stem for path in SUITES.glob("[!_]*.py"))


def load_suite(name: str, runs: Path) -> Suite:
    """One of ours by its name, or a user's own by its path."""
    path = Path(name) if name.endswith(".py") else SUITES / f"{name}.py"
    if not path.is_file():
        raise UserError(f"there is no suite {name}; give a .py file or one of {', '.join(suite_names())}")
    found = runpy.run_path(str(path))
    if "PARTS" not in found:
        raise UserError(f"{path} has no list called PARTS; start from a copy of a file in benchmarks/suites/")
    names = [part.name for part in found["PARTS"]]
    for own in names:
        if not re.fullmatch(r"\w[\w.=+-]*(/\w[\w.=+-]*)*", own):  # it names a folder, which may be emptied
            raise UserError(f"in {path}, {own!r} cannot be a part's name; use plain words and slashes, as in pong/8")
        if sum(is_chosen(other, [own]) for other in names) > 1:  # one's runs would be taken for the other's
            raise UserError(f"in {path}, the name {own} is also another part's, or its beginning; rename one")
    about = (found["__doc__"] or "").partition("\n")[0]
    return Suite(path.stem, about, found.get("TAKES", ""), found["PARTS"], found.get("obstacle", lambda: None), runs)
