"""--reference-scores: a CSV file with the two scores of each env that count as 0 and as 1."""

import csv
import math
from pathlib import Path

from dqn_vec_extras._common.text import shortened
from dqn_vec_runtime import UserError

COLUMNS = (("env", "env_id", "game"), ("low", "random"), ("high", "human"))  # the names that each may have
MAX_BYTES = 1_000_000


def refusal(path: Path, cause: str) -> UserError:
    return UserError(f"--reference-scores {path}: {cause}")


def read_rows(path: Path) -> dict[int, list[str]]:
    """Those that are not empty, by their numbers."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise refusal(path, f"it is over the limit of {MAX_BYTES:,} bytes; keep only a row for each env")
        with open(path, encoding="utf-8-sig", newline="") as file:
            rows = [[cell.strip() for cell in row] for row in csv.reader(file, skipinitialspace=True)]
    except OSError as error:
        raise refusal(path, f"it cannot be read: {error.strerror}") from None
    except (UnicodeError, csv.Error) as error:
        raise refusal(path, f"{error}; save it as CSV in UTF-8") from None
    return {number: row for number, row in enumerate(rows, 1) if any(row)}


def find_columns(path: Path, header: list[str]) -> list[int]:
    places = []
    for names in COLUMNS:
        found = [place for place, title in enumerate(header) if title.lower() in names]
        if len(found) != 1:
            fault = f"{len(found)} columns" if found else "no column"
            raise refusal(path, f"its first row, {shortened(','.join(header))!r}, has {fault} named "
                                f"{' or '.join(names)}; begin with env,low,high, parted by commas")  # fmt: skip
        places += found
    return places


def read_score(path: Path, number: int, cell: str) -> float:
    try:
        score = float(cell)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise refusal(path, f"row {number} has {shortened(cell)!r} for a score; write a number such as -1234.5")
    return score


def read_reference_scores(path: Path) -> dict[str, tuple[float, float]]:
    """By the env's name, in lower case."""
    rows = read_rows(path)
    header = rows.pop(min(rows)) if rows else []
    columns = find_columns(path, header)
    scores: dict[str, tuple[float, float]] = {}
    for number, row in rows.items():
        if len(row) <= max(columns) or len(row) > len(header):  # as a comma within a number would make it
            raise refusal(path, f"row {number} has {len(row)} cells, for {len(header)} columns; give each column one")
        name, *cells = (row[column] for column in columns)
        if not name:
            raise refusal(path, f"row {number} names no env; give its id")
        low, high = (read_score(path, number, cell) for cell in cells)
        if high <= low:
            raise refusal(path, f"row {number} has a high score of {high:g}; it must be above the low one, {low:g}")
        if scores.setdefault(name.lower(), (low, high)) != (low, high):
            raise refusal(path, f"row {number} gives {shortened(name)!r} other scores than an earlier row; keep one")
    return scores
