"""The parts of dqn-vec train: branching, hindsight, a network of one's own, and what each costs."""

from benchmarks.suite import Command, Sweep

TAKES = "15 minutes"
SEEDS = (1, 2, 3)
ENVS = "benchmarks.parts.envs"
STORAGE = f"--config general --env-id {ENVS}:Storage --total-timesteps 1e5 --eval-episodes 100 --branching"
TOGETHER = f"--config general --env-id {ENVS}:Together --total-timesteps 1e4 --eval-episodes 1"
DEADLINES = f"--config general --env-id {ENVS}:DeadlinesWithMask --total-timesteps 6e4 --eval-episodes 1000"
ATTENTION = """--network "docs/examples/attention.py:ChooseAnItem(key='orders')" """.strip()


def runs(name: str, flags: str) -> Sweep:
    return Sweep(name, "parts-runs", SEEDS, flags, script="train")


PARTS = [
    *(runs(f"storage/{count}", f"""{STORAGE} --env-kwargs '{{"batteries": {count}}}'""") for count in (1, 6, 20)),
    runs("together/branching", f"{TOGETHER} --branching"),
    runs("together/joint", TOGETHER),
    runs("deadlines/attention", f"{DEADLINES} {ATTENTION}"),
    runs("deadlines/dense", DEADLINES),
    Command("deadlines/rule", "python -m benchmarks.parts rule --seeds 3 --results $RESULTS"),
    Command("bit_flipping", "python -m benchmarks.parts bit_flipping --results $RESULTS"),
    Command("costs", "python -m benchmarks.parts costs --results $RESULTS"),
]
