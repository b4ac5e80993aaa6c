"""record.json: the run's program, which settings held from which step, the env's spaces, and its code's copies."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.files import FORMAT_VERSION, MAX_JSON_BYTES, parse_json, write_atomically, write_json
from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.base.user_code import code_of, code_specs, split_spec, user_sources, with_local_imports


class Source(NamedTuple):
    path: Path  # where the run found it
    copy: Path


def read_record(run_dir: Path) -> Json:
    """Empty for a run of an earlier release, or of a script that ran alone."""
    if not (path := run_dir / "record.json").is_file():
        return {}
    try:
        with open(path, "rb") as file:
            record = parse_json(file.read(MAX_JSON_BYTES + 1))
        if (version := record["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"it has format_version {version!r}, and this release reads {FORMAT_VERSION}")
        if not all(isinstance(record["history"][-1][key], dict) for key in ("settings", "sources")):
            raise ValueError("its history has no settings")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(f"cannot read {path} ({error}); restore it, or delete it to go by the checkpoints") from None
    return record


def source_key(spec: str) -> str:
    """A file may move, and a wrapper's arguments are no part of its code."""
    source, name = split_spec(spec)
    return f"{Path(source).name}:{name}"


def sources_of(run_dir: Path, spec: str) -> list[Source]:
    """The files behind an --env-id, a wrapper or "script", as the run last had them."""
    record = read_record(run_dir)
    key = spec if spec == "script" else source_key(spec)
    files = record["history"][-1]["sources"].get(key, []) if record else []
    return [Source(Path(file["path"]), run_dir / file["copy"]) for file in files]


def is_recorded_code(spec: str, recorded: list[Source]) -> bool:
    code = sorted(code_of(file.copy) for file in recorded if file.copy.is_file())
    return bool(code) and sorted(map(code_of, user_sources(spec))) == code


def keep_copies(run_dir: Path, files: list[Path]) -> list[Json]:
    """In source/, laid out as they are. Code that has changed goes into source/2/, and so on."""
    root = next(folder for folder in files[0].parents if all(file.is_relative_to(folder) for file in files))
    for number in itertools.count(1):
        folder = run_dir / "source" / (str(number) if number > 1 else "")
        copies = {file: folder / file.relative_to(root) for file in files}
        if all(not copy.exists() or is_same_code(file, copy) for file, copy in copies.items()):
            break
    for file, copy in copies.items():
        if not copy.exists():
            write_atomically(copy, lambda target, file=file: target.write(file.read_bytes()))  # type: ignore[misc]
    return [{"path": str(file), "copy": copy.relative_to(run_dir).as_posix()} for file, copy in copies.items()]


def is_same_code(first: Path, second: Path) -> bool:
    return first.read_bytes() == second.read_bytes() or code_of(first) == code_of(second)


def write_record(run_dir: Path, step: int, settings: Json, about: Json, program: Path, made_from: Json) -> None:
    """Note what holds from this step on. `about` is of the whole run, and `made_from` has the digests of its data."""
    sources = {source_key(spec): user_sources(spec) for spec in code_specs(settings)}
    if program.is_file():
        sources["script"] = with_local_imports(program)
    copies = {key: keep_copies(run_dir, files) for key, files in sources.items() if files}
    stage = {"settings": settings, "sources": copies, **made_from}
    record = read_record(run_dir)
    history = [earlier for earlier in record.get("history", []) if earlier["from_step"] < step]
    if not history or not stage.items() <= history[-1].items():
        history.append({"from_step": step, **stage})
    kept = {"outputs": record.get("outputs", [])}
    write_json(run_dir / "record.json", {"folder": str(run_dir.resolve()), **about, **kept, "history": history})


def check_spaces(run_dir: Path, spaces: Json | None, env_id: str, only_order: bool, ignored: str = "") -> None:
    """A network of the right size can still be given its inputs in another order, or with another meaning."""
    saved = read_record(run_dir).get("spaces") or {}
    for kind in (saved.keys() & (spaces or {}).keys()) - {ignored}:
        then, now = saved[kind], (spaces or {})[kind]
        if any(part.endswith("shape None") for part in then):  # as an earlier release described a Text
            now = [re.sub(r"text of length \d+$", "array of shape None", part) for part in now]
        if then != now and (not only_order or sorted(then) == sorted(now)):
            way = "give the env the spaces, in the order, that it had"
            raise UserError(f"the run in {run_dir} had the {kind} {then}, and --env-id {env_id} has {now}; {way}")
