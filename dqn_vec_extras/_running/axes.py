"""The words of --grid and --space: NAME=A,B. A slip that could be read as other values is refused."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import fields
from types import UnionType
from typing import Any, NoReturn, Union, get_args, get_origin, get_type_hints

from dqn_vec_extras._common.text import shortened
from dqn_vec_runtime import UserError, flag
from dqn_vec_runtime.public.settings import switches_of


def setting_of(word: str) -> str:
    """The name in `--some-flag`, `--some-flag=1` or `some-flag=1,2`."""
    return word.partition("=")[0].strip("- ").replace("-", "_")


def flags_for(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag(name if value else f"no_{name}")]
    return [flag(name), str(value)]


def joined(choice: dict[str, list[str]], defaults: Any) -> list[str]:
    """The flags of one value from each axis, without those whose switch another of them turns off."""

    def is_off(switch: str | None) -> bool:
        if switch is None or switch not in choice:
            return False
        return choice[switch] in (flags_for(switch, value) for value in (False, 0, 0.0))

    return [word for name, words in choice.items() if not is_off(switches_of(defaults).get(name)) for word in words]


def split_values(text: str) -> Iterator[str]:
    """Split at the commas that are outside brackets and JSON's strings."""
    depth = start = 0
    for token in re.finditer(r'"(?:\\.|[^"\\])*"|[][{}(),]', text):
        depth += (token[0] in "[{(") - (token[0] in "]})")
        if token[0] == "," and depth == 0:
            yield text[start : token.start()].strip()
            start = token.end()
    yield text[start:].strip()


class Axis:
    """One word, given to `option`, for the script that has these defaults."""

    def __init__(self, option: str, word: str, defaults: Any) -> None:
        self.option, self.word = option, word
        self.name = setting_of(word)
        self.text = word.partition("=")[2].strip()
        self.values = list(split_values(self.text))
        if "=" not in word or self.name not in {field.name for field in fields(defaults) if field.compare}:
            self.refuse("expected a flag of the script and its values, such as n-step=1,3,5")
        self.default = getattr(defaults, self.name)
        hint = get_type_hints(type(defaults))[self.name]
        if get_origin(hint) in (Union, UnionType):
            hint = get_args(hint)[0]
        self.kind = get_origin(hint) or hint

    def refuse(self, cause: str) -> NoReturn:
        raise UserError(f"{self.option} {shortened(self.word)}: {cause}")

    def spelled(self, text: str) -> str:
        return shortened(f"{self.word.partition('=')[0]}={text}")

    def choices(self) -> dict[str, list[str]]:
        """The flags for each value."""
        if self.kind is bool:
            if not {value.lower() for value in self.values} <= {"true", "false"}:
                self.refuse(f"{flag(self.name)} is a switch; use true and false")
            return {value: flags_for(self.name, value.lower() == "true") for value in self.values}
        if self.kind is tuple:
            if len(set(self.values)) < len(self.values):
                self.refuse(f"commas part the runs; for one list, write '{self.spelled(' '.join(self.values))}'")
            return {value: [flag(self.name), *value.split()] for value in self.values}
        if self.kind in (int, float):
            self.check_numbers()
        return {value: [flag(self.name), value] for value in self.values}

    def check_numbers(self) -> None:
        if "" in self.values:
            self.refuse(f"a value is missing; write {self.spelled(','.join(filter(None, self.values)) or '1,2')}")
        if ".." in self.text:
            listed = self.spelled(re.sub(r"\.{2,}", ",", self.text.removesuffix(":log")))
            self.refuse(f"a grid has no ranges; list the values, as in {listed}")
        self.check_thousands()
        for whole, digits in itertools.pairwise(self.values):
            if self.is_decimal_comma(whole, digits):
                one = self.spelled(re.sub(r"(?<![\d.])(\d+),(\d+)", r"\1.\2", self.text))
                self.refuse(f"a comma parts the values; write {one}, or {whole}.0,{float(digits)} for two of them")

    def check_thousands(self) -> None:
        """100,000 would be 100 and 0, and 10.000 would be 10."""
        plain = re.sub(r"(?<=\d),(?=0\d\d(?!\d))", "", self.text)
        if self.kind is int:
            plain = re.sub(r"(?<=\d)\.(?=\d{3}(?![\deE]))", "", plain)
        elif not re.search(r"[1-9]\d*,000(?!\d)", self.text):
            return
        if plain != self.text:
            self.refuse(f"numbers take no separators; write {self.spelled(plain)}")
        if self.kind is int and re.search(r"(?:^|,)0\d", self.text):
            self.refuse(f"a comma parts the values, and {flag(self.name)} takes whole numbers, such as 1,10")

    def is_decimal_comma(self, whole: str, digits: str) -> bool:
        """Whether two neighbouring values may well be one number, as 0,001 and 2,5e-4 are."""
        if self.kind is int or not (re.fullmatch(r"-?\d+", whole) and re.fullmatch(r"\d+([eE][-+]?\d+)?", digits)):
            return False
        if re.match(r"0\d", digits):
            return True
        if "." in self.text:  # whoever typed it writes decimal points
            return False
        is_a_fraction = self.default is not None and 0 < self.default < 1
        return is_a_fraction or (whole == "0" and digits.isdigit() and digits != "1" and not digits.endswith("0"))
