"""The rows of a CSV log. pandas reads them in chunks, so that only the arrays are ever held whole."""

import hashlib
import math
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from dqn_vec_extras._common.options import require
from dqn_vec_extras.offline.csv_header import Header
from dqn_vec_extras.offline.rows import Collector, Rows
from dqn_vec_runtime import UserError, briefly
from dqn_vec_runtime.public.envs import LARGEST

CHUNK_CELLS, LEAST_CHUNK_ROWS = 250_000, 1000
WORDS = {"true": 1, "false": 0, "yes": 1, "no": 0}
LARGEST_WHOLE = 2**53  # that a float holds exactly


def number_in(cell: Any, decimal: str) -> float:
    """For a column that pandas has left as text. NaN if this cell is the reason."""
    text = str(cell).strip().lower()
    if decimal == "," and "." in text:  # there, 1.234 may be a thousand and more
        return math.nan
    try:
        return float(WORDS.get(text, text.replace(decimal, ".")))
    except ValueError:
        return math.nan


def episode_key(name: str) -> int:
    """A number that depends on nothing but the name, so that episodes come in one order however the rows do."""
    if whole := re.fullmatch(r"(\d{1,18})([.,]0*)?", name.strip()):
        return int(whole[1])
    return -1 - int.from_bytes(hashlib.blake2b(name.strip().encode(), digest_size=7).digest())


class Chunk:
    """Some rows of the file, as a DataFrame whose columns are numbered."""

    def __init__(self, path: Path, header: Header, frame: Any) -> None:
        self.path, self.header = path, header
        self.frame = frame.dropna(how="all") if frame[0].hasnans else frame  # a spreadsheet may save empty rows
        self.row_numbers = self.frame.index.to_numpy() + header.row + 1

    def check(self, is_good: np.ndarray, positions: list[int], wanted: str) -> None:
        if is_good.all():
            return
        row, column = np.argwhere(~is_good.reshape(len(is_good), -1))[0]
        cells = self.frame[positions[column]]
        found = "is empty, a gap in the log" if cells.isna().iloc[row] else f"is {briefly(str(cells.iloc[row]))}"
        name = briefly(self.header.names[positions[column]])
        raise UserError(f"--log {self.path}, row {self.row_numbers[row]}: {name} {found}; it must be {wanted}")

    def check_widths(self) -> None:
        columns = len(self.header.names)
        if (is_long := self.frame[columns].notna().to_numpy()).any():
            raise too_many_cells(self.path, self.header, self.row_numbers[is_long.argmax()])

    def numbers(self, position: int) -> np.ndarray:
        cells = self.frame[position]
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(float)
        codes, distinct = cells.factorize()  # an empty cell has the code -1
        return np.array([*(number_in(cell, self.header.decimal) for cell in distinct), math.nan])[codes]

    def floats(self, positions: list[int]) -> np.ndarray:
        values = np.column_stack([self.numbers(position) for position in positions])
        example = f"-1234{self.header.decimal}5"
        self.check(np.abs(values) < LARGEST, positions, f"a number such as {example}, finite as a float32")
        return values.astype(np.float32)

    def wholes(self, position: int) -> np.ndarray:
        values = self.numbers(position)
        self.check((values == values.round()) & (np.abs(values) < LARGEST_WHOLE), [position], "a whole number")
        return values.astype(np.int64)

    def flags(self, position: int) -> np.ndarray:
        values = self.numbers(position)
        self.check((values == 0) | (values == 1), [position], "0 or 1, or true or false")
        return values.astype(bool)

    def episodes(self, position: int) -> np.ndarray:
        codes, distinct = self.frame[position].factorize()
        self.check(codes >= 0, [position], "the name or number of the row's episode")
        return np.array([episode_key(name) for name in distinct], np.int64)[codes]

    def arrays(self) -> dict[str, np.ndarray]:
        self.check_widths()
        positions = self.header.positions()
        arrays: dict[str, np.ndarray] = {}
        arrays |= {name: self.floats(positions[name]) for name in ("obs", "next_obs") if name in positions}
        arrays["reward"] = self.floats(positions["reward"]).ravel()
        readers = {"action": self.wholes, "terminated": self.flags, "truncated": self.flags}
        readers |= {"episode": self.episodes, "step": self.wholes}
        arrays |= {name: read(*positions[name]) for name, read in readers.items() if name in positions}
        return arrays | {"row_number": self.row_numbers.astype(np.uint32)}


def too_many_cells(path: Path, header: Header, row: int) -> UserError:
    way = f"write decimals with a point, and quote text that holds {header.delimiter!r}"
    return UserError(f"--log {path}, row {row}: it has more cells than the header's {len(header.names)}; {way}")


def pandas_options(header: Header) -> dict[str, Any]:
    columns = len(header.names)
    return {
        "sep": header.delimiter,
        "decimal": header.decimal,
        "encoding_errors": "backslashreplace",  # text matters only in that it tells episodes apart
        "skipinitialspace": True,
        "skiprows": header.row,
        "header": None,
        "names": range(columns + 1),  # one more, to see a row that is too long
        "index_col": False,
        "skip_blank_lines": False,  # so that the index counts the file's rows
        "keep_default_na": False,
        "na_values": [""],
        "dtype": dict.fromkeys(header.positions().get("episode", []), str),
        "chunksize": max(LEAST_CHUNK_ROWS, CHUNK_CELLS // columns),
        "low_memory": False,
    }


def read_csv(path: Path, header: Header) -> Rows:
    pandas = require("pandas", "offline")
    collector = Collector(str(path))
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore", category=pandas.errors.ParserWarning):
        try:
            for frame in pandas.read_csv(file, **pandas_options(header)):
                if len((chunk := Chunk(path, header, frame)).frame):
                    collector.add(chunk.arrays(), share_read=file.tell() / path.stat().st_size)
        except pandas.errors.ParserError as error:
            if line := re.search(r"fields in line (\d+)", str(error)):
                raise too_many_cells(path, header, int(line[1])) from None
            if row := re.search(r"string starting at row (\d+)", str(error)):  # this one counts from 0
                raise UserError(f"--log {path}, row {int(row[1]) + 1}: a quote is never closed") from None
            raise UserError(f"--log {path} cannot be read as CSV: {error}") from None
    if not (arrays := collector.joined()):
        raise UserError(f"--log {path} has no row under its header")
    row_numbers = arrays.pop("row_number")
    return Rows(arrays, lambda index: f"--log {path}, row {row_numbers[index]}")
