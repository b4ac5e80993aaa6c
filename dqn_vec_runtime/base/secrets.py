"""Keeping keys and passwords out of all that is logged or sent."""

import re
from collections.abc import Callable, Collection
from typing import Any

from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.base.states import leaves

ENV_KWARGS = ("env_kwargs", "eval_env_kwargs")
HIDDEN = "<not-saved:hidden>"
WORDS = r"key|pass|pwd|pin|jwt|auth|authorization|cookies?|dsn|bearer|signature|sig"
PARTS = r"passw|passphrase|secret|credential|tokens?$|token_|(?:api|access|private|account|licen[cs]e)[\W_]?key"
NAME = re.compile(rf"(?:^|[\W_])(?:{WORDS})(?:$|[\W_])|{PARTS}", re.IGNORECASE)
NUMBER_NAME = re.compile(r"passw|secret|api.?key|(?:^|_)pin$", re.IGNORECASE)
IN_URL = re.compile(r"(?<=://)(?:[^/\s@]+|[^/\s@:]+:[^\s@]+)(?=@)")
IN_HEADER = re.compile(r"(?:(?<=Bearer )|(?<=Basic ))[^\s\"']+")
ASSIGNED = re.compile(r"""([\w-]+)(["']?\s*=\s*|["']\s*:\s*|: +)("[^"]*"|'[^']*'|[^\s&,;(){}"'\[]+)""")
FLAGGED = re.compile(r"(--[\w-]+)( +)([^\s-]\S*)")


def is_secret(name: object) -> bool:
    return bool(NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name))))  # apiKey as api_Key


def mask_text(text: str) -> str:
    """A URL, a connection string or a wrapper's arguments."""

    def hide(match: re.Match) -> str:
        if is_secret(match[1]):
            return f"{match[1]}{match[2]}{HIDDEN}"
        return f"{match[1]}{match[2]}{ASSIGNED.sub(hide, match[3])}"  # a quoted value may be such a text itself

    text = IN_URL.sub(HIDDEN, IN_HEADER.sub(HIDDEN, text))
    return FLAGGED.sub(hide, ASSIGNED.sub(hide, text))


def mask_value(value: Any, name: object = "", under_secret: bool = False) -> Any:
    under_secret = under_secret or is_secret(name)
    if isinstance(value, dict):
        return {key: mask_value(part, key, under_secret) for key, part in value.items()}
    if isinstance(value, list | tuple):
        flags = [part if isinstance(part, str) and part.startswith("--") else name for part in [name, *value]]
        return [mask_value(part, flag, under_secret) for flag, part in zip(flags, value, strict=False)]
    if isinstance(value, str):
        return HIDDEN if under_secret and value else mask_text(value)
    return HIDDEN if type(value) is int and NUMBER_NAME.search(str(name)) else value


def masked(settings: Json) -> Json:
    """Secrets are known by their names, such as `api_key` or `password`, and by their place in a URL."""
    return {name: mask_value(value, name) for name, value in settings.items()}


def published(settings: Json, public: Collection[str], hide: Callable[[str], str] = lambda _: HIDDEN) -> Json:
    """For all that is logged, reported or sent. Any text in the env's arguments may be a secret, unless it is known
    to be `public`."""

    def without_text(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_text(part) for key, part in value.items()}
        if isinstance(value, list):
            return list(map(without_text, value))
        is_private = isinstance(value, str) and value and value not in public and not value.startswith("<not-saved:")
        return hide(value) if is_private else value

    shown = masked(settings)
    return shown | {name: without_text(shown[name]) for name in ENV_KWARGS if name in shown}


def secrets_in(settings: Json, public: Collection[str]) -> list[Any]:
    shown = dict(leaves(published(settings, public)))
    return [value for path, value in leaves(settings) if shown[path] != value]
