"""What an experiment is made from besides its settings: its program, the user's code, and the contents of its data.

An identity has a digest for each of those, under a name that says which it is. Resuming, sweeps, the tuner, `check`
and `report` all compare it. Comments and layout of code do not count, nor does the place of a file.
"""

import itertools
from collections.abc import Collection, Iterable
from pathlib import Path

from dqn_vec_runtime.base.contents import short_digest
from dqn_vec_runtime.base.files import write_json
from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.base.user_code import code_of, code_specs, user_sources, with_local_imports
from dqn_vec_runtime.folder.makers import SCRIPTS
from dqn_vec_runtime.folder.record import read_record, source_key

Identity = dict[str, str]
PROGRAM = "the program"
SHIPPED = Path(__file__).parents[1] / "shipped.txt"  # the digests of the scripts and the agent's parts, as released


def script_digest(path: Path) -> str:
    return short_digest(path.read_bytes().replace(b"\r\n", b"\n"))


def is_shipped(file: Path) -> bool:
    return file.is_file() and script_digest(file) in SHIPPED.read_text().split()


def is_edited(program: Path) -> bool:
    """Our scripts and recipes change with each release, and still make the same experiment."""
    return program.is_file() and not is_shipped(program)


def code_digest(files: Iterable[Path]) -> str:
    return short_digest(*sorted(code_of(file) for file in files if file.is_file()))


def code_name(key: str) -> str:
    return PROGRAM if key == "script" else f"the code of {key}"


def code_identity(program: Path, settings: Json) -> Identity:
    identity = {PROGRAM: code_digest(with_local_imports(program)) if is_edited(program) else ""}
    for spec in code_specs(settings):
        if files := user_sources(spec):
            identity[code_name(source_key(spec))] = code_digest(files)
    return identity


def identity_of_stage(run_dir: Path, stage: Json, outputs: Collection[str]) -> Identity:
    identity = {}
    for key, files in stage.get("sources", {}).items():
        identity[code_name(key)] = code_digest(run_dir / file["copy"] for file in files)
    script = [Path(file["path"]) for file in stage.get("sources", {}).get("script", [])[:1]]
    was_edited = any(path.stem not in SCRIPTS for path in script)  # as far as an earlier release's record tells
    if not stage.get("is_edited", was_edited):
        identity[PROGRAM] = ""
    return identity | {name: digest for name, digest in stage.get("data", {}).items() if name not in outputs}


def identities_of_run(run_dir: Path) -> list[Identity]:
    """One for each stretch between resumes. A run of an earlier release knows less, or nothing."""
    record = read_record(run_dir)
    return [identity_of_stage(run_dir, stage, record.get("outputs", ())) for stage in record.get("history", [])]


def changes_between(then: Identity, now: Identity) -> list[str]:
    return [name for name in then if name in now and then[name] != now[name]]


def changes_since(run_dir: Path, now: Identity) -> list[str]:
    return [name for then in identities_of_run(run_dir)[-1:] for name in changes_between(then, now)]


def has_changed_on_the_way(run_dir: Path) -> bool:
    return any(changes_between(*pair) for pair in itertools.pairwise(identities_of_run(run_dir)))


def note_outputs(run_dir: Path, names: Iterable[str]) -> None:
    record = read_record(run_dir)
    write_json(run_dir / "record.json", record | {"outputs": sorted({*record.get("outputs", ()), *names})})
