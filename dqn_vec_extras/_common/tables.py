"""The one reader of users' tables: logs, reference scores and SB3's monitor files.

It finds the header, the delimiter and the decimal mark. pandas then reads the rows in chunks.
"""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import math
import re
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from dqn_vec_extras._common.options import require
from dqn_vec_runtime import UserError, briefly
from dqn_vec_runtime.public.envs import plain_name

UNPACKERS: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DELIMITERS = ",;\t|"
TOP_CHARACTERS = 2**22  # that are searched for the header
TOP_ROWS = 1000
MAX_COLUMNS = 100_000
MAX_ROW_BYTES = 2**23
CHUNK_CELLS = 250_000
LEAST_CHUNK_ROWS = 1000
WORDS = {"true": 1, "false": 0, "yes": 1, "no": 0}
NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")


class LongRow(Exception):
    pass


class ShortRows(io.RawIOBase):
    """Passes a file on, and stops at a row that a parser would spend minutes and gigabytes on."""

    def __init__(self, file: Any) -> None:
        self.file = file
        self.row_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self.file.read(min(len(buffer), 2**20))
        last_break = max(block.rfind(b"\n"), block.rfind(b"\r"))
        self.row_bytes = self.row_bytes + len(block) if last_break < 0 else len(block) - last_break
        if self.row_bytes > MAX_ROW_BYTES:
            raise LongRow
        buffer[: len(block)] = block
        return len(block)


def rows_in(lines: Any, delimiter: str) -> Iterator[list[str]]:
    with suppress(csv.Error):  # an oversized cell, as from the wrong delimiter or a quote that is never closed
        yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


class Table:
    """`label` begins each message. `is_known` says which names mark the header, and `expected` describes them."""

    def __init__(self, path: Path, label: str, is_known: Callable[[str], bool], expected: str) -> None:
        self.path = path
        self.label = label
        self.share_read = 0.0
        with self.text() as file:
            top = file.read(TOP_CHARACTERS)
        headers = []
        for delimiter in (each for each in DELIMITERS if each in top):
            rows = itertools.islice(rows_in(io.StringIO(top, newline=""), delimiter), TOP_ROWS)
            for number, row in enumerate(rows, 1):  # a spreadsheet may have a title above the header
                if sum(is_known(plain_name(cell)) for cell in row) >= 2:
                    headers.append((number, delimiter, row))
                    break
        if not headers:
            raise UserError(f"{label} has no header row with {expected}; it must be a CSV file, saved as UTF-8")
        self.header_row, self.delimiter, titles = min(headers)
        if len(titles) > MAX_COLUMNS:
            raise self.refusal(self.header_row, f"it has {len(titles):,} columns, over the limit of {MAX_COLUMNS:,}")
        self.titles = [title.strip() for title in titles]
        self.names = [plain_name(title) for title in titles]

    def refusal(self, row: int, problem: str) -> UserError:
        """Rows count from 1, as in a spreadsheet."""
        return UserError(f"{self.label}, row {row}: {problem}")

    @contextmanager
    def text(self) -> Iterator[io.TextIOWrapper]:
        try:
            if self.path.exists() and not self.path.is_file():
                raise UserError(f"{self.label} is no regular file; give a CSV file")
            with open(self.path, "rb") as self.file:
                unpack = UNPACKERS.get(self.path.suffix.lower())
                rows = io.BufferedReader(ShortRows(unpack(self.file) if unpack else self.file))
                yield io.TextIOWrapper(rows, "utf-8-sig", errors="backslashreplace", newline="")
        except LongRow:
            raise UserError(f"{self.label} has a row of over {MAX_ROW_BYTES:,} bytes, which is the limit") from None
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise UserError(f"{self.label} cannot be read: {getattr(error, 'strerror', None) or error}") from None

    def decimal_mark(self, numbers: Collection[int]) -> str:
        """The first cell that can be read in only one way decides."""
        if self.delimiter == ",":
            return "."
        usual, other = ",." if self.delimiter == ";" else ".,"
        doubt = None
        with self.text() as file:
            rows = enumerate(rows_in(file, self.delimiter), 1)
            for row, cells in itertools.islice(rows, self.header_row, None):
                for place, cell in enumerate(cells):
                    if ("." in cell or "," in cell) and place in numbers and NUMBER.fullmatch(cell.strip()):
                        if usual in cell:
                            return usual
                        if not THOUSANDS.fullmatch(cell.strip()):
                            return other
                        doubt = doubt or (row, f"{briefly(self.titles[place])} is {briefly(cell)}")
        if doubt:
            way = f"save it without thousands separators, and with {usual!r} before decimals"
            raise self.refusal(doubt[0], f"{doubt[1]}, where {other!r} may mark thousands or decimals; {way}")
        return "."

    def chunks(self, numbers: Collection[int], texts: Collection[int] = ()) -> Iterator["Chunk"]:
        """The rows under the header. `numbers` and `texts` are the places of the columns that will be read so."""
        pandas = require("pandas", "offline")
        self.decimal = self.decimal_mark(set(numbers))
        columns = len(self.names)
        options = {
            "sep": self.delimiter,
            "decimal": self.decimal,
            "skipinitialspace": True,
            "skiprows": self.header_row,
            "header": None,
            "names": range(columns + 1),  # one more, to see a row that is too long
            "index_col": False,
            "skip_blank_lines": False,  # so that the index counts the file's rows
            "keep_default_na": False,
            "na_values": [""],
            "dtype": dict.fromkeys(texts, str),
            "chunksize": max(LEAST_CHUNK_ROWS, CHUNK_CELLS // columns),
            "low_memory": False,
        }
        with self.text() as file, warnings.catch_warnings(action="ignore", category=pandas.errors.ParserWarning):
            try:
                for frame in pandas.read_csv(file, **options):
                    self.share_read = self.file.tell() / self.path.stat().st_size
                    if len((chunk := Chunk(self, frame)).frame):
                        yield chunk
            except pandas.errors.ParserError as error:
                if line := re.search(r"fields in line (\d+)", str(error)):
                    raise self.too_many_cells(int(line[1])) from None
                if row := re.search(r"string starting at row (\d+)", str(error)):  # this one counts from 0
                    raise self.refusal(int(row[1]) + 1, "a quote is never closed") from None
                raise UserError(f"{self.label} cannot be read as CSV: {error}") from None

    def too_many_cells(self, row: int) -> UserError:
        way = f"write decimals with a point, and quote text that holds {self.delimiter!r}"
        return self.refusal(row, f"it has more cells than the header's {len(self.names)}; {way}")


def number_in(cell: Any, decimal: str) -> float:
    """For a column that pandas has left as text. NaN if this cell is the reason."""
    text = str(cell).strip().lower()
    if decimal == "," and "." in text:  # there, 1.234 may be a thousand and more
        return math.nan
    try:
        return float(WORDS.get(text, text.replace(decimal, ".")))
    except ValueError:
        return math.nan


class Chunk:
    """Some rows of a table. Columns go by their places."""

    def __init__(self, table: Table, frame: Any) -> None:
        self.table = table
        self.frame = frame.dropna(how="all") if frame[0].hasnans else frame  # a spreadsheet may save empty rows
        self.row_numbers = self.frame.index.to_numpy() + table.header_row + 1
        is_long = self.frame[len(table.names)].notna().to_numpy()
        if is_long.any():
            raise table.too_many_cells(self.row_numbers[is_long.argmax()])

    def check(self, is_good: np.ndarray, places: list[int], wanted: str) -> None:
        if is_good.all():
            return
        row, column = np.argwhere(~is_good.reshape(len(is_good), -1))[0]
        cells = self.frame[places[column]]
        found = "is empty" if cells.isna().iloc[row] else f"is {briefly(str(cells.iloc[row]))}"
        title = briefly(self.table.titles[places[column]])
        raise self.table.refusal(self.row_numbers[row], f"{title} {found}; it must be {wanted}")

    def numbers(self, place: int) -> np.ndarray:
        """NaN where a cell is none."""
        cells = self.frame[place]
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(float)
        codes, distinct = cells.factorize()  # an empty cell has the code -1
        return np.array([*(number_in(cell, self.table.decimal) for cell in distinct), math.nan])[codes]

    def finite(self, places: list[int], limit: float = math.inf) -> np.ndarray:
        values = np.column_stack([self.numbers(place) for place in places])
        size = "finite" if limit == math.inf else f"of a size under {limit:g}"
        self.check(np.abs(values) < limit, places, f"a number such as -1234{self.table.decimal}5, {size}")
        return values

    def wholes(self, place: int) -> np.ndarray:
        values = self.numbers(place)
        is_exact = np.abs(values) < 2**53
        self.check((values == values.round()) & is_exact, [place], "a whole number")
        return values.astype(np.int64)

    def flags(self, place: int) -> np.ndarray:
        values = self.numbers(place)
        self.check((values == 0) | (values == 1), [place], "0 or 1, or true or false")
        return values.astype(bool)

    def texts(self, place: int, wanted: str) -> tuple[np.ndarray, list[str]]:
        """The distinct texts, and for each row which of them it has."""
        codes, distinct = self.frame[place].factorize()
        self.check(codes >= 0, [place], wanted)
        return codes, [text.strip() for text in distinct]
