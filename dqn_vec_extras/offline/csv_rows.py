"""The rows of a CSV log. They are read in chunks, so that only the arrays are ever held whole."""

import hashlib
import re
import unicodedata

import numpy as np

from dqn_vec_extras._common.tables import Chunk
from dqn_vec_extras.offline.csv_columns import ENDS, Columns
from dqn_vec_extras.offline.rows import Collector, Rows
from dqn_vec_runtime import UserError, briefly
from dqn_vec_runtime.public.envs import LARGEST


def episode_key(name: str) -> int:
    """A number that depends on nothing but the name, so that episodes come in one order however the rows do."""
    if whole := re.fullmatch(r"(\d{1,18})([.,]0*)?", name):
        return int(whole[1])
    return -1 - int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest())


def episodes_in(chunk: Chunk, place: int, spellings: dict[str, str]) -> np.ndarray:
    """`spellings` has each name so far, by what it is without letter case and Unicode form."""
    codes, names = chunk.texts(place, "the name or number of the row's episode")
    for code, name in enumerate(names):
        earlier = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
        if earlier != name:
            problem = f"the episodes {briefly(name)} and {briefly(earlier)} differ only in letter case or Unicode form"
            raise chunk.table.refusal(
                chunk.row_numbers[np.argmax(codes == code)], f"{problem}; spell it in one way, or number them"
            )
    return np.array([episode_key(name) for name in names], np.int64)[codes]


def ends_in(chunk: Chunk, places: dict[str, int]) -> dict[str, np.ndarray]:
    """`done` counts as whichever of the other two is missing, and as `terminated` if both are."""
    never = np.zeros(len(chunk.frame), bool)
    terminated, truncated, done = (chunk.flags(places[name]) if name in places else never for name in ENDS)
    if "terminated" not in places:
        terminated = done & ~truncated
    return {"terminated": terminated, "truncated": truncated | (done & ~terminated)}


def arrays_in(chunk: Chunk, columns: Columns, observed: list[str]) -> dict[str, np.ndarray]:
    places = columns.places

    def floats(names: list[str]) -> np.ndarray:
        return chunk.finite([places[name] for name in names], LARGEST).astype(np.float32)

    arrays = {"obs": floats(observed)}
    if columns.has_next:
        arrays["next_obs"] = floats([f"next_{name}" for name in observed])
    arrays["reward"] = floats(["reward"]).ravel()
    arrays |= {name: chunk.wholes(places[name]) for name in ("action", "step") if name in places}
    return arrays | ends_in(chunk, places) | {"row_number": chunk.row_numbers.astype(np.uint32)}


def check_not_interleaved(rows: Rows, title: str, ids: np.ndarray) -> None:
    """An id that is new in nearly every row numbers the rows, and one that lasts belongs to an episode."""
    goes_on = ~(rows.arrays["terminated"] | rows.arrays["truncated"])[:-1]
    changes = goes_on & (ids[:-1] != ids[1:])
    if changes.any() and len(np.unique(ids)) <= len(ids) / 2:
        way = "if it tells episodes apart, add a column named episode, and if not, end its name with _info"
        raise rows.refuse(int(changes.argmax()) + 1, f"{briefly(title)} changes though no episode has ended; {way}")


def read_csv(columns: Columns, observed: list[str]) -> Rows:
    """`obs` and `next_obs` get the columns `observed`, in that order."""
    table = columns.table
    collector = Collector(str(table.path))
    spellings: dict[str, str] = {}
    numbers = [place for name, place in columns.places.items() if name != "episode"]
    texts = [place for name, place in columns.places.items() if name == "episode"]
    ids = columns.possible_ids()
    for chunk in table.chunks(numbers, texts + ids):
        arrays = arrays_in(chunk, columns, observed)
        for place in texts:
            arrays["episode"] = episodes_in(chunk, place, spellings)
        for place in ids:
            arrays[f"id {place}"] = chunk.frame[place].fillna("").map(hash).to_numpy(np.int64)
        collector.add(arrays, table.share_read)
    if not (arrays := collector.joined()):
        raise UserError(f"{table.label} has no row under its header")
    row_numbers = arrays.pop("row_number")
    rows = Rows(arrays, lambda index: f"{table.label}, row {row_numbers[index]}")
    if "step" in columns.places:
        rows.step_title = table.titles[columns.places["step"]]
    for place in ids:
        check_not_interleaved(rows, table.titles[place], arrays.pop(f"id {place}"))
    return rows
