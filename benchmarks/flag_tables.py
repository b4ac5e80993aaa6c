"""The docs' table of flags, from the scripts' `Args`."""

import ast
import inspect
import json
from types import ModuleType

import dqn_vec
import dqn_vec_atari
from benchmarks.tables import Table
from dqn_vec_extras.common.writing import markdown_table
from dqn_vec_runtime.errors import flag


def flag_help(script: ModuleType) -> dict[str, str]:
    body = ast.parse(inspect.getsource(script.Args)).body[0].body  # type: ignore[attr-defined]
    return {field.target.id: after.value.value for field, after in zip(body, body[1:], strict=False)  # type: ignore
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)}  # fmt: skip


def flags() -> str:
    def default(script: ModuleType, name: str) -> str:
        value = getattr(script.Args(), name, "-")
        if isinstance(value, bool):
            return "on" if value else "off"
        if isinstance(value, tuple):
            return " ".join(map(str, value)) or "unset"
        return "unset" if value in (None, "") else json.dumps(value).strip('"')

    helps = flag_help(dqn_vec) | flag_help(dqn_vec_atari)
    rows = [[flag(name), default(dqn_vec, name), default(dqn_vec_atari, name), helps[name]] for name in helps]
    return markdown_table(["Flag", "dqn_vec.py", "dqn_vec_atari.py", "Meaning"], rows)


TABLES = {"flags": Table(flags)}
