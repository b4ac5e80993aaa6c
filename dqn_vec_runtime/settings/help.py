"""--help: a few examples, and then the flags in their groups."""

import ast
import inspect
import itertools
import json
import shlex
import shutil
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from dqn_vec_runtime.base.errors import flag
from dqn_vec_runtime.settings.configs import find_presets
from dqn_vec_runtime.settings.rules import BY_GROUP, rules_of

NAME_WIDTH = 32
TOOLS = "Sweeps, tuning, reports and the other tools: dqn-vec --help, or python -m dqn_vec_extras"


def descriptions_of(args_class: type) -> dict[str, str]:
    """The string under each field, in the class or else in its bases."""
    found = {}
    for base in reversed(args_class.__mro__[:-1]):
        with suppress(OSError, TypeError):  # a class in a notebook has no source
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
            for statement, following in itertools.pairwise(definition.body):
                if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
                    found[ast.unparse(statement.target)] = str(ast.literal_eval(following.value))
    return found


def show_default(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return " ".join(map(str, value)) or "unset"
    return "unset" if value in (None, "") else json.dumps(value, default=str).strip('"')


def show_usage(name: str, kind: Any) -> str:
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    if kind is bool:
        return flag(name).replace("--", "--[no-]")
    if get_origin(kind) is Literal:
        return f"{flag(name)} {'|'.join(map(str, get_args(kind)))}"
    words = {int: "INT", float: "FLOAT", dict: "JSON"}
    if get_origin(kind) is tuple:
        return f"{flag(name)} {words.get(get_args(kind)[0], 'TEXT')} ..."
    return f"{flag(name)} {words.get(get_origin(kind) or kind, 'TEXT')}"


def show_flag(usage: str, description: str, width: int) -> str:
    indent = " " * NAME_WIDTH
    text = textwrap.fill(description, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
    if len(usage) + 4 > NAME_WIDTH:
        return f"  {usage}\n{text}"
    return f"  {usage}".ljust(NAME_WIDTH) + text.lstrip()


def program_name() -> str:
    """As it was typed."""
    words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if words and Path(words[0]).name.startswith("dqn-vec"):
        return shlex.join([Path(words[0]).stem, *words[1:]])
    return shlex.join(["python", *words])


def help_for(defaults: Any) -> str:
    width = min(max(shutil.get_terminal_size().columns, 80), 120)
    presets = ", ".join(sorted(find_presets(defaults.declared.path.parent)))
    examples = "\n".join(f"  {program_name()} {flags}" for flags in defaults.EXAMPLES)
    paragraphs = [
        textwrap.fill(inspect.getdoc(type(defaults)) or "", width),
        f"Examples:\n{examples}",
        textwrap.fill(f"Presets for --config: {presets}", width, break_on_hyphens=False),
        textwrap.fill(TOOLS, width, break_on_hyphens=False),
    ]
    rules = rules_of(defaults)
    kinds = get_type_hints(type(defaults))
    descriptions = descriptions_of(type(defaults))
    own = [name for name, rule in rules.items() if rule.group is None]
    for group, names in ({"this program's own": own} | BY_GROUP).items():
        lines = []
        for name in filter(rules.__contains__, names):
            description = f"{descriptions.get(name, '')} (default: {show_default(getattr(defaults, name))})"
            lines.append(show_flag(show_usage(name, kinds[name]), description.strip(), width))
        if lines:
            paragraphs.append("\n".join([f"{group}:", *lines]))
    return "\n\n".join(paragraphs)
