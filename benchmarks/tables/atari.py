"""The docs' table of the Atari checks."""

from benchmarks.harness.results import figures
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table


def atari_checks() -> str:
    found = figures("atari")
    full = found["peak_bytes_full"]

    def peak(name: str) -> str:
        return f"{found[name] / 1e9:.2f} GB ({found[name] / full - 1:+.1%})"

    return markdown_table(["Check", "Measured"], [
        ["ALE games that start and take 20 steps", found["games_started"]],
        [f"Bytes a transition, at {found['buffer_size']:,}", f"{found['replay_bytes'] / found['buffer_size']:,.0f}"],
        ["Peak memory with the buffer full", f"{full / 1e9:.2f} GB"],
        ["Peak while saving it", peak("peak_bytes_saving")],
        ["Peak while resuming it, training a step and saving again", peak("peak_bytes_resuming")],
        ["Disk for two checkpoints 100,000 steps apart", f"{found['disk_bytes_two_checkpoints'] / 1e9:.2f} GB"],
    ])  # fmt: skip


TABLES = {"atari_checks": Table(atari_checks, "atari games memory")}
