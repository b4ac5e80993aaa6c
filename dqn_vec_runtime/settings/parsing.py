"""The command line, through tyro."""

import io
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, TypeVar

import tyro

from dqn_vec_runtime.base.errors import UserError, flag, say
from dqn_vec_runtime.base.files import parse_json
from dqn_vec_runtime.base.interface import AnyArgs, Caller, Json
from dqn_vec_runtime.base.processes import spare_the_collector
from dqn_vec_runtime.settings.help import help_for
from dqn_vec_runtime.settings.values import parse_count, values_of

T = TypeVar("T")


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


def first_paragraph(complaint: str) -> str:
    """Of what tyro prints, without its frame and title. It is only shown: tyro has no public way to get the cause."""
    plain = re.sub(r"\x1b\[[\d;]*m|[\u2500-\u257f]", "", complaint)
    paragraphs = itertools.groupby(plain.splitlines()[1:], key=lambda line: bool(line.strip(" -")))
    lines = next((lines for has_words, lines in paragraphs if has_words), iter(["the flags are not understood"]))
    return " ".join(" ".join(lines).split())


def parse_flags(options_class: type[T], argv: list[str] | None, **tyro_options: Any) -> T:
    """tyro's parser, with its complaints cut to one line."""
    if argv is None or argv == sys.argv[1:]:
        spare_the_collector()
    complaint = io.StringIO()
    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(counts_and_json)
    help_text = io.StringIO()
    try:
        with redirect_stderr(complaint), redirect_stdout(help_text):
            return tyro.cli(options_class, args=argv, registry=registry, **tyro_options)
    except SystemExit as stop:
        if not stop.code:
            say(help_text.getvalue().rstrip())  # which puts up with a closed pipe
            raise
        raise UserError(f"{first_paragraph(complaint.getvalue())} (see --help)") from None


def typed_names(words: Iterable[str]) -> set[str]:
    """The settings that these words of a command line give."""
    names = {word[2:].partition("=")[0].replace("-", "_") for word in words if word.startswith("--")}
    return names | {name.removeprefix("no_") for name in names}


def value_of(name: str, words: list[str]) -> str | None:
    """A flag's last value, for choosing the class that will parse all of them."""
    spelled = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    values = [value for word, value in itertools.pairwise(spelled) if word.replace("_", "-") == flag(name)]
    return values[-1] if values else None


def parse_args(args_class: type[AnyArgs], words: list[str]) -> AnyArgs:
    if {"-h", "--help"} & set(words):
        say(help_for(args_class()))
        sys.exit(0)
    caller = Caller.OWN_COMMAND_LINE if words == sys.argv[1:] else Caller.COMMAND_LINE
    parsed: Any = args_class
    values = values_of(parse_flags(args_class, words))
    return parsed(chosen=frozenset(typed_names(words)), caller=caller, **values)
