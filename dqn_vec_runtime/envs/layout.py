"""The names of an observation's parts, by which a table's columns and a network's inputs are matched to an env."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from dqn_vec_runtime.base.errors import UserError, briefly

Layout = dict[str, tuple[int, int]]  # by a part's name: its width as the env gives it, and when made one-hot


def plain_name(name: str) -> str:
    """`Next Obs 0`, `next_obs[0]` and `next_obs_0` are one name."""
    return re.sub(r"[\s_.:/\[\]-]+", "_", name.lower()).strip("_")


def layout_of(description: list[str]) -> Layout:
    """From what `describe_space` gives, which is also what a run's record keeps."""
    layout = {}
    for part in description:
        path, _, space = part.rpartition(": ")
        sizes = [int(digits) for digits in re.findall(r"\d+", space.partition("start=")[0])]
        widths = (len(sizes), sum(sizes)) if "Discrete" in space else (math.prod(sizes),) * 2
        layout[plain_name(f"obs {path}")] = widths
    return layout


def are_numbered(columns: Sequence[str]) -> bool:
    return all(re.fullmatch(r"obs_\d{1,9}", name) for name in columns)


def split_numbers(column: str) -> tuple[str, list[int]]:
    """obs_grid_2_10 is obs_grid and [2, 10]."""
    stem = re.sub(r"(_?\d{1,9}){1,8}$", "", column)
    return stem, [int(digits) for digits in re.findall(r"\d+", column.removeprefix(stem))]


def in_order_of_numbers(columns: Sequence[str]) -> list[str]:
    """Undo a sort by text, which puts obs_cell_10 before obs_cell_2. Each name's columns keep their places."""
    by_stem = defaultdict(list)
    for column in sorted(columns, key=split_numbers, reverse=True):
        by_stem[split_numbers(column)[0]].append(column)
    return [by_stem[split_numbers(column)[0]].pop() for column in columns]


def columns_by_part(columns: Sequence[str], layout: Layout, whose: str) -> list[list[str]]:
    """For each part of the layout, its columns in order. `whose` says where the columns are, for a message."""
    if are_numbered(columns) or not has_keys(layout):
        return by_position(in_order_of_numbers(columns), layout, whose)
    found: dict[str, list[str]] = {name: [] for name in layout}
    for column in in_order_of_numbers(columns):
        fitting = [name for name in layout if re.match(re.escape(name) + r"($|_|\d)", column)]
        if not fitting:
            raise UserError(f"{whose}: the column {briefly(column)} is named for none of the env's {list(layout)}")
        found[max(fitting, key=len)].append(column)
    for name, widths in layout.items():
        if len(found[name]) not in widths:
            raise UserError(f"{whose} has {len(found[name])} columns for {name}, and the env has {widths[0]}")
    return list(found.values())


def has_keys(layout: Layout) -> bool:
    """A Tuple's parts have only numbers."""
    return not all(re.fullmatch(r"obs(_\d+)*", name) for name in layout)


def by_position(columns: list[str], layout: Layout, whose: str) -> list[list[str]]:
    own_widths, flat_widths = zip(*layout.values(), strict=True)
    if len(columns) not in (sum(own_widths), sum(flat_widths)):
        raise UserError(f"{whose} has {len(columns)} obs_ columns, and the env's observations have {sum(own_widths)}")
    widths = flat_widths if len(columns) == sum(flat_widths) else own_widths
    remaining = iter(columns)
    return [[next(remaining) for _ in range(width)] for width in widths]
