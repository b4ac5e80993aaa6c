"""The line under each table: the command that makes its data again, and the commits and machines that made it."""

from collections.abc import Sequence
from functools import cache

from benchmarks.harness.results import ROOT, figures
from benchmarks.harness.running import DIRTY
from benchmarks.suite import is_chosen

Origin = dict[str, str]  # suite, part, commit, hardware and command
MOST_NAMES = 8  # the machine with the longest list of parts is said to have made "the rest" if the list is longer


@cache
def published_origins() -> list[Origin]:
    origins: list[Origin] = []
    for path in sorted(ROOT.glob("results/*.json")):
        found = figures(path.stem)
        origins += found["origins"] if "origins" in found else [run["summary"]["origin"] for run in found["runs"]]
    return origins


def origins_of(source: str) -> list[Origin]:
    suite, *patterns = source.split()
    return [each for each in published_origins() if each["suite"] == suite and is_chosen(each["part"], patterns)]


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def describe_commits(origins: list[Origin]) -> str:
    commits = sorted({origin["commit"] for origin in origins}, key=lambda commit: (not commit, commit))
    words = [commit[:7] + (" with uncommitted changes" if commit.endswith(DIRTY) else "") for commit in commits]
    if words == [""]:
        return "a commit that was not recorded"
    return f"commit{'s' * (len(words) > 1)} " + listed([word or "one that was not recorded" for word in words])


def shortest_name(part: str, others: list[str]) -> str:
    """The shortest beginning of a part's name that none of the others shares."""
    pieces = part.split("/")
    beginnings = ("/".join(pieces[:length]) for length in range(1, len(pieces) + 1))
    return next((name for name in beginnings if not any(is_chosen(other, [name]) for other in others)), part)


def machine_of(origin: Origin) -> str:
    return origin["hardware"] + (", with `--portable`" if "--portable" in origin["command"].split() else "")


def names_on(machine: str, origins: list[Origin]) -> list[str]:
    own = [origin for origin in origins if machine_of(origin) == machine]
    others = [origin["part"] for origin in origins if machine_of(origin) != machine]
    names = sorted({f"`{shortest_name(origin['part'], others)}`" for origin in own})
    ending = "*/" + own[0]["part"].rpartition("/")[2]
    if len(names) > 1 and [origin for origin in origins if is_chosen(origin["part"], [ending])] == own:
        return [f"`{ending}`"]
    return names


def describe_machines(origins: list[Origin]) -> str:
    names = {machine: names_on(machine, origins) for machine in sorted(set(map(machine_of, origins)))}
    longest = max(names, key=lambda machine: len(names[machine]))
    if len(names[longest]) > MOST_NAMES:
        del names[longest]  # so that it comes last
        names[longest] = ["the rest"]
    clauses = []
    for machine, parts in names.items():
        which = f"{listed(parts)} " if len(names) > 1 else ""
        commits = describe_commits([origin for origin in origins if machine_of(origin) == machine])
        clauses.append(f"{which}at {commits}, on {machine}")
    return "; ".join(clauses)


def describe_origins(sources: Sequence[str]) -> str:
    published = [source for source in sources if origins_of(source)]
    assert published, f"nothing in results/ comes from {sources}"
    origins = [origin for source in published for origin in origins_of(source)]
    commands = listed([f"`bash benchmark.sh {source}`" for source in published])
    return f"<sub>{commands}: {describe_machines(origins)}.</sub>"
