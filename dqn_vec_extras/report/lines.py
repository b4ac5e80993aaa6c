"""--lines: reference lines in the figures, such as a rule of thumb's score or a published one."""

import math
from typing import NamedTuple

from dqn_vec_extras._common.text import shortened
from dqn_vec_extras.report.groups import Groups, listed
from dqn_vec_extras.report.records import EVALUATION
from dqn_vec_extras.report.several_envs.aggregates import STATISTICS
from dqn_vec_extras.report.states import REWARD, TRAINING
from dqn_vec_runtime import UserError

SHORT_TAGS = {"train": TRAINING, "eval": EVALUATION, "reward_per_step": REWARD}
RETURNS = (TRAINING, EVALUATION)


class Line(NamedTuple):
    name: str
    value: float
    env_id: str  # empty for every env
    tags: tuple[str, ...]

    def belongs_on(self, env_id: str, tag: str) -> bool:
        return self.env_id in ("", env_id) and tag in self.tags


def parse_line(name: str, word: str, groups: Groups, plotted: list[str]) -> Line:
    """From [ENV=][TAG=]VALUE. With no tag, the value is a return."""
    option = f"--lines {shortened(name)!r} {shortened(word)}"
    place, _, number = word.rpartition("=")
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UserError(f"{option}: expected a name and then [ENV=][TAG=]VALUE, such as Published CartPole-v1=487.5")
    if not place or place in groups:
        return Line(name, value, place, RETURNS)
    env_id, _, tag = place.rpartition("=")
    tag = SHORT_TAGS.get(tag, tag)
    envs = [""] if tag in STATISTICS else ["", *groups]  # a statistic is of them all
    if env_id not in envs or tag not in (*plotted, EVALUATION):  # the seeds' figure has the evaluation
        raise UserError(f"{option} fits no panel; the envs are {listed(list(groups))}, and the tags {listed(plotted)}")
    return Line(name, value, env_id, (tag,))


def parse_lines(words: tuple[str, ...], groups: Groups, plotted: list[str]) -> list[Line]:
    if len(words) % 2:
        example = "'Rule of thumb' 420"
        raise UserError(f"--lines {shortened(' '.join(words))}: expected pairs of a name and a value, as in {example}")
    return [parse_line(name, word, groups, plotted) for name, word in zip(words[::2], words[1::2], strict=True)]


def lines_off_the_curves(lines: list[Line], plotted: list[str]) -> list[str]:
    return [
        f"--lines {line.name!r} is a return, which no curve shows; for the curve, write {plotted[0]}={line.value:g}"
        for line in lines
        if not set(line.tags) & set(plotted)
    ]
