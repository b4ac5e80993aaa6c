"""The profiler's table, plot and advice."""

import statistics
from pathlib import Path

from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.profile_env.cells import Cell, Row
from dqn_vec_extras.report.figures import new_figure, save_figure, title_of


def training_rates(row: Row) -> dict[str, float]:
    """By device. With only the CPU to choose, the device is left unnamed."""
    if set(rates := row.get("train_by_device", {})) - {"cpu"} or (rates and "failed" in row):
        return rates
    return {"": row["train_steps_per_second"]} if "train_steps_per_second" in row else {}


def recommend(rows: list[Row]) -> dict[str, str]:
    """For each env, the simplest set-up that trains within 5% of the quickest: few envs, sync, and no GPU."""
    advice = {}
    for env_id in dict.fromkeys(row["env_id"] for row in rows):
        timed = [(row, *pair) for row in rows if row["env_id"] == env_id for pair in training_rates(row).items()]
        if not timed:
            continue
        bar = 0.95 * max(rate for _, _, rate in timed)
        quick = [(row["num_envs"], row["backend"], device) for row, device, rate in timed if rate >= bar]
        count, backend, device = min(quick, key=lambda it: (it[0], it[1] != "sync", it[2] != "cpu"))
        vector_env = Cell(timed[0][0].get("script", ""), env_id, {}, backend, count).vector_env
        advice[env_id] = f"--num-envs {count} --vector-env {vector_env}"
        if device:
            advice[env_id] += f" --device {device}"
    return advice


def backend_label(row: Row) -> str:
    return f"ray, {row['ray_workers']} workers" if row["ray_workers"] else row["backend"]


def table(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        rates = row.get("steps_per_second")
        training = "; ".join(f"{device} {rate:,.0f}" for device, rate in training_rates(row).items())
        count = row["num_envs"]
        workers = row["ray_workers"]
        lines.append([
            row["env_id"], backend_label(row), f"{workers} x {count // workers}" if workers and rates else count,
            f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})" if rates else "-",
            f"{row['memory_bytes'] / 1e6:,.0f}" if rates else "-", training or "-",
            "; ".join(f"{kind}: {row[kind]}" for kind in ("skipped", "failed") if kind in row),
        ])  # fmt: skip
    header = ["Env", "Back end", "Envs", "Steps/s, median (range)", "Memory, MB", "Training steps/s", "Note"]
    return markdown_table(header, lines)


def plot(rows: list[Row], path: Path) -> None:
    measured = [row for row in rows if "steps_per_second" in row]
    env_ids = list(dict.fromkeys(row["env_id"] for row in measured))
    figure, grid = new_figure(max(1, len(env_ids)), 2)
    for (speed, memory), env_id in zip(grid, env_ids, strict=False):
        for label in dict.fromkeys(backend_label(row) for row in measured if row["env_id"] == env_id):
            series = [row for row in measured if (row["env_id"], backend_label(row)) == (env_id, label)]
            counts = [row["num_envs"] for row in series]
            rates = [row["steps_per_second"] for row in series]
            [line] = speed.plot(counts, list(map(statistics.median, rates)), "o-", label=label)
            speed.fill_between(counts, list(map(min, rates)), list(map(max, rates)), color=line.get_color(), alpha=0.2)
            memory.plot(counts, [row["memory_bytes"] / 1e6 for row in series], "o-", label=label)
        speed.set(yscale="log")
        for axes, label in [(speed, "random steps a second"), (memory, "memory, MB")]:
            axes.set(title=title_of(env_id), xlabel="envs", ylabel=label, xscale="log")
        memory.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)  # off the curves
        for axis in (speed.xaxis, speed.yaxis, memory.xaxis):
            axis.set_major_formatter("{x:,.0f}")
            axis.set_minor_formatter("{x:,.0f}" if axis is speed.yaxis and len(axis.get_minorticklocs()) < 9 else "")
    save_figure(figure, path)
