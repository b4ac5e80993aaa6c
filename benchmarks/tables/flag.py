"""The docs' table of flags, from the scripts' `Args`."""

from typing import Any

import dqn_vec
import dqn_vec_atari
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_runtime import flag
from dqn_vec_runtime.settings.help import descriptions_of, show_default
from dqn_vec_runtime.settings.rules import RULES, rules_of


def flags() -> str:
    scripts: list[Any] = [dqn_vec.Args(), dqn_vec_atari.Args()]
    descriptions = [descriptions_of(type(args)) for args in scripts]
    rules = rules_of(scripts[0]) | rules_of(scripts[1])
    rows = []
    for name in RULES:
        defaults = [show_default(getattr(args, name, "-")) for args in scripts]
        meanings = dict.fromkeys(own[name] for own in descriptions if name in own)
        rows.append([flag(name), *defaults, ". In the Atari script: ".join(meanings)])
    assert rules.keys() == RULES.keys(), "every flag of the scripts has a rule, and every rule a flag"
    return markdown_table(["Flag", "dqn_vec.py", "dqn_vec_atari.py", "Meaning"], rows)


TABLES = {"flags": Table(flags)}
