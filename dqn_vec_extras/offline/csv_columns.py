"""Which column of a CSV log holds what. One that looks as if it means something is used, or the log is refused."""

import re
from collections import Counter

from dqn_vec_extras._common.tables import Table
from dqn_vec_runtime import UserError, briefly
from dqn_vec_runtime.public.envs import are_numbered

EXPECTED = "obs_0, obs_1, ..., action, reward, terminated and truncated"
ENDS = ("terminated", "truncated", "done")
OTHER_NAMES = {  # which count only where the log has no column of the usual name
    "action": r"actions|act|acts",
    "reward": r"rewards|rew|rews",
    "terminated": r"(is_?)?(terminals?|terminated|terminations?)",
    "truncated": r"(is_?)?(truncated|truncations?|timeouts?)",
    "done": r"dones|is_?done|episode_?end",
    "episode": r"(episodes?|eps?|trajectory|traj|rollout)(_?(id|idx|index|no|num|number))?",
    "step": r"t|(time_?|episode_?)?steps?(_?(id|idx|index|no|num|number))?",
}
OTHER_PREFIXES = re.compile(r"(next_?)?(observations?(_|$|(?=\d))|obs(?=\d+$))")  # likewise
FOLLOWING = re.compile(r"(?:new_?obs|nextobs|obs_(?:next|new|tp1|prime))(_.+)?|obs(_.+)_(?:next|tp1|prime)")
MASK = re.compile(r"(next_)?(?:obs_|info_)?(?:action_?masks?|legal_actions?|masks?(?=_\d))_?(\d*)")
LOOKS_OBSERVED = re.compile(r"(next_?|new_?)?(obs\d.*|observations?(_?\d.*)?)|(next_?)?states?_?\d+")
IN_CAMEL_CASE = re.compile(r"(next_?)?[oO]bs[A-Z][a-z].*")
LOOKS_LIKE_AN_ID = re.compile(r"(.*_)?(id|idx|env|worker|actor|agent|user|session|episode|run|seed)(_index)?")


def is_known(name: str) -> bool:
    is_scalar = name in OTHER_NAMES or any(re.fullmatch(names, name) for names in OTHER_NAMES.values())
    return is_scalar or bool(re.match(r"(next_)?obs(_|$)", name))


def with_usual_names(names: list[str]) -> list[str]:
    names = [f"{name}_0" if name in ("obs", "next_obs") else name for name in names]
    if not any(name.startswith("obs_") and not MASK.fullmatch(name) for name in names):
        for place, name in enumerate(names):
            if prefix := OTHER_PREFIXES.match(name):
                names[place] = f"{'next_' if prefix[1] else ''}obs_{name[prefix.end() :] or 0}"
    given = set(names)
    for place, name in enumerate(names):
        if following := FOLLOWING.fullmatch(name):
            observed = "obs" + (following[1] or following[2] or "_0")
            if observed in given or not name.startswith("obs_"):  # or else obs_next_delivery is just a feature
                names[place] = f"next_{observed}"
        for usual, others in OTHER_NAMES.items():
            if usual not in given and re.fullmatch(others, name):
                names[place] = usual
    return names


class Columns:
    """The places of a log's columns."""

    def __init__(self, table: Table) -> None:
        self.table = table
        names = with_usual_names(table.names)
        self.masks_are_observed = any(name.startswith("obs_") and MASK.fullmatch(name) for name in names)
        for place, name in enumerate(names):
            if (mask := MASK.fullmatch(name)) and name.removeprefix("next_") != "obs_mask_" + mask[2]:
                names[place] = f"{mask[1] or ''}obs_action_mask_{mask[2] or 0}"
        self.names = names
        used = [(name, place) for place, name in enumerate(names) if self.is_used(name)]
        self.places = dict(used)
        self.observed = [name for name in self.places if name.startswith("obs_")]
        self.has_next = any(name.startswith("next_obs_") for name in self.places)
        self.ignored = [place for place, name in enumerate(names) if name and not self.is_used(name)]
        self.check_once_each(Counter(name for name, _ in used))
        self.check_ignored()
        self.check_complete()

    @staticmethod
    def is_used(name: str) -> bool:
        return name in OTHER_NAMES or name.startswith(("obs_", "next_obs_"))

    def refusal(self, problem: str) -> UserError:
        return self.table.refusal(self.table.header_row, problem)

    def titles_of(self, name: str) -> str:
        return " and ".join(
            briefly(title) for title, usual in zip(self.table.titles, self.names, strict=True) if usual == name
        )

    def check_once_each(self, counts: Counter) -> None:
        for name, count in counts.items():
            if count > 1:
                raise self.refusal(f"the column {briefly(name)} is there twice, as {self.titles_of(name)}; keep one")

    def check_ignored(self) -> None:
        for place in self.ignored:
            title = self.table.titles[place]
            if LOOKS_OBSERVED.fullmatch(self.names[place]) or IN_CAMEL_CASE.fullmatch(title):
                way = "begin its name with obs_ or next_obs_, or with info_ to leave it out"
                raise self.refusal(f"the column {briefly(title)} looks like part of an observation; {way}")

    def check_complete(self) -> None:
        inputs = [name for name in self.observed if not name.startswith("obs_action_mask_")]
        wanted = [*(inputs or ["obs_0"]), "action", "reward"]
        if not self.places.keys() & set(ENDS):
            wanted.append("terminated")
        if inputs and are_numbered(inputs):  # they may count from 0 or from 1
            first = min(1, *(int(name[4:]) for name in inputs))
            wanted += [f"obs_{number}" for number in range(first, first + len(inputs))]
        following = [name for name in self.places if name.startswith("next_obs_")]
        wanted += [name.removeprefix("next_") for name in following]
        for name in wanted:
            if name not in self.places:
                raise self.refusal(f"the column {briefly(name)} is missing; a log has {EXPECTED}")
        for name in self.observed if following else ():
            if f"next_{name}" not in self.places:
                cause = (
                    f"the column {briefly('next_' + name)} is missing, though {self.titles_of(following[0])} is there"
                )
                raise self.refusal(f"{cause}; give the whole next observation or none of it, or rename that column")

    def possible_ids(self) -> list[int]:
        """Ignored columns that may tell episodes apart, in a log in which nothing else does."""
        if "episode" in self.places or self.has_next:
            return []
        return [place for place in self.ignored if LOOKS_LIKE_AN_ID.fullmatch(self.names[place])]
