"""The top of a CSV log: where its header is, how its cells are written, and which column holds what."""

import csv
import io
import itertools
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dqn_vec_runtime import UserError, briefly

REQUIRED = ("action", "reward", "terminated", "truncated")
OPTIONAL = ("episode", "step")
EXPECTED = "obs_0, obs_1, ..., action, reward, terminated and truncated"
DELIMITERS = ",;\t|"
TOP_CHARACTERS, TOP_ROWS = 2**22, 1000  # that are searched for the header, and for decimal commas
MAX_COLUMNS = 100_000


class Header(NamedTuple):
    row: int  # counted from 1, as a spreadsheet does
    names: list[str]  # of all columns, in their plain spelling
    delimiter: str
    decimal: str

    def positions(self) -> dict[str, list[int]]:
        """The columns of each of the log's arrays."""
        index = {name: position for position, name in enumerate(self.names)}
        found = {name: [index[name]] for name in REQUIRED + OPTIONAL if name in index}
        found["obs"] = [index[name] for name in self.observed()]
        if any(name.startswith("next_obs_") for name in self.names):
            found["next_obs"] = [index[f"next_{name}"] for name in self.observed()]
        return found

    def observed(self) -> list[str]:
        """In the file's order, unless they are numbered: sorting columns by name puts obs_10 before obs_2."""
        names = [name for name in self.names if name.startswith("obs_")]
        return sorted(names, key=lambda name: int(name[4:])) if are_numbered(names) else names


def are_numbered(names: list[str]) -> bool:
    return all(re.fullmatch(r"obs_\d{1,9}", name) for name in names)


def plain(name: str) -> str:
    """`Next Obs 0` and `next_obs_0` are one name, and a lone `obs` is obs_0."""
    name = re.sub(r"[\s_-]+", "_", name.strip().lower())
    return f"{name}_0" if name in ("obs", "next_obs") else name


def is_read(name: str) -> bool:
    return name in REQUIRED + OPTIONAL or name.startswith(("obs_", "next_obs_"))


def top_rows(top: str, delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    reader = csv.reader(io.StringIO(top, newline=""), delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # an oversized cell, as from the wrong delimiter or a quote that is never closed
        rows.extend(itertools.islice(reader, TOP_ROWS))
    return rows


def find_header(top: str) -> Header | None:
    """The first row with two of our names, since a spreadsheet may have a title above it."""
    found = []
    for delimiter in (each for each in DELIMITERS if each in top):
        rows = top_rows(top, delimiter)
        for number, row in enumerate(rows, 1):
            names = [plain(cell) for cell in row]
            if sum(map(is_read, names)) >= 2:
                cells = (cell for row in rows[number:] for name, cell in zip(names, row, strict=False) if is_read(name))
                has_decimal_commas = delimiter == ";" and any("," in cell for cell in cells)
                found.append(Header(number, names, delimiter, "," if has_decimal_commas else "."))
                break
    return min(found, default=None)


def problem_with(header: Header) -> str | None:
    if len(header.names) > MAX_COLUMNS:
        return f"it has {len(header.names):,} columns, over the limit of {MAX_COLUMNS:,}"
    counts = Counter(filter(is_read, header.names))
    if repeated := [name for name, count in counts.items() if count > 1]:
        return f"the column {briefly(repeated[0])} is there twice; keep one"
    observed = header.observed()
    wanted = [*(observed or ["obs_0"]), *REQUIRED]
    if observed and are_numbered(observed):  # they may count from 0 or from 1
        first = min(1, int(observed[0][4:]))
        wanted += [f"obs_{number}" for number, name in enumerate(observed, first) if int(name[4:]) != number][:1]
    if following := [name for name in counts if name.startswith("next_obs_")]:
        wanted += [name.removeprefix("next_") for name in following] + [f"next_{name}" for name in observed]
    if missing := [name for name in wanted if name not in counts]:
        return f"the column {briefly(missing[0])} is missing; a log has {EXPECTED}, and all next_obs_ columns or none"
    return None


def read_header(path: Path) -> Header:
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        top = file.read(TOP_CHARACTERS)
    if not (header := find_header(top)):
        raise UserError(f"--log {path} has no header row with {EXPECTED}; it must be a CSV file, saved as UTF-8")
    if problem := problem_with(header):
        raise UserError(f"--log {path}, row {header.row}: {problem}")
    return header
