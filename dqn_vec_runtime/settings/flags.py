"""The command line, through tyro."""

import io
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr
from dataclasses import replace
from typing import Any, TypeVar

import tyro

from dqn_vec_runtime.errors import UserError
from dqn_vec_runtime.files import parse_json
from dqn_vec_runtime.interface import AnyArgs, Json
from dqn_vec_runtime.settings.values import parse_count

T = TypeVar("T")
COMMAND_LINE = "(command line)"  # in `Args.chosen`, so that advice can be given as a command
OWN_COMMAND_LINE = "(this process's command line)"  # and so that --portable may start it again


def primitive(metavar: str, parse: Callable[[str], Any]) -> tyro.constructors.PrimitiveConstructorSpec:
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar=metavar,
        instance_from_str=lambda words: parse(words[0]),
        is_instance=lambda value: isinstance(value, int | dict),
        str_from_instance=lambda value: [json.dumps(value)],
    )


def counts_and_json(flag: tyro.constructors.PrimitiveTypeInfo) -> tyro.constructors.PrimitiveConstructorSpec | None:
    if flag.type is int:
        return primitive("INT", parse_count)
    return primitive("JSON", parse_json) if flag.type == Json else None


def cause_in(complaint: str) -> str:
    """tyro has no public way to get it. Under any frame that tyro draws, it is the first words after the title."""
    plain = re.sub(r"\x1b\[[\d;]*m|[\u2500-\u257f]", "", complaint)
    paragraphs = itertools.groupby(plain.splitlines()[1:], key=lambda line: bool(line.strip(" -")))
    lines = next((lines for has_words, lines in paragraphs if has_words), iter(["the flags are not understood"]))
    return " ".join(" ".join(lines).split())


def parse_flags(options_class: type[T], argv: list[str] | None, **tyro_options: Any) -> T:
    """tyro's parser, with its complaints cut to one line."""
    complaint = io.StringIO()
    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(counts_and_json)
    try:
        with redirect_stderr(complaint):
            return tyro.cli(options_class, args=argv, registry=registry, **tyro_options)
    except SystemExit as stop:
        if not stop.code:
            raise
        raise UserError(f"{cause_in(complaint.getvalue())} (see --help)") from None


def typed_names(words: Iterable[str]) -> set[str]:
    """The settings that these words of a command line give."""
    names = {word[2:].partition("=")[0].replace("-", "_") for word in words if word.startswith("--")}
    return names | {name.removeprefix("no_") for name in names}


def parse_args(args_class: type[AnyArgs], argv: list[str] | None) -> AnyArgs:
    words = sys.argv[1:] if argv is None else argv
    origins = [COMMAND_LINE, OWN_COMMAND_LINE] if words == sys.argv[1:] else [COMMAND_LINE]
    return replace(parse_flags(args_class, words), chosen=frozenset({*typed_names(words), *origins}))
