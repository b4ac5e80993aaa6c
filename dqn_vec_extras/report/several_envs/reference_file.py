"""--reference-scores: a CSV file with the two scores of each env that count as 0 and as 1."""

from pathlib import Path

from dqn_vec_extras._common.tables import Table
from dqn_vec_extras._common.text import shortened
from dqn_vec_runtime import UserError

COLUMNS = (("env", "env_id", "game"), ("low", "random"), ("high", "human"))  # the names that each may have
MAX_ROWS = 100_000


def find_column(table: Table, names: tuple[str, ...]) -> int:
    found = [place for place, name in enumerate(table.names) if name in names]
    if len(found) != 1:
        fault = f"{len(found)} columns" if found else "no column"
        raise table.refusal(table.header_row, f"it has {fault} named {' or '.join(names)}; give env, low and high")
    return found[0]


def read_reference_scores(path: Path) -> dict[str, tuple[float, float]]:
    """By the env's name, in lower case."""
    label = f"--reference-scores {path}"
    table = Table(path, label, lambda name: any(name in names for names in COLUMNS), "env, low and high")
    env_column, *score_columns = (find_column(table, names) for names in COLUMNS)
    scores: dict[str, tuple[float, float]] = {}
    for chunk in table.chunks(score_columns, [env_column]):
        if chunk.row_numbers[-1] > MAX_ROWS:
            raise UserError(f"{label} is over the limit of {MAX_ROWS:,} rows; keep only a row for each env")
        codes, envs = chunk.texts(env_column, "an env's id")
        for row, code, (low, high) in zip(chunk.row_numbers, codes, chunk.finite(score_columns).tolist(), strict=True):
            if high <= low:
                raise table.refusal(row, f"it has a high score of {high:g}; that must be above the low one, {low:g}")
            if scores.setdefault(envs[code].lower(), (low, high)) != (low, high):
                raise table.refusal(
                    row, f"it gives {shortened(envs[code])!r} other scores than an earlier row; keep one"
                )
    return scores
