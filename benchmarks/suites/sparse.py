"""Self-imitation and prediction on a sparse reward."""

from benchmarks.suite import Sweep

TAKES = "30 minutes"
PLAIN = "--imitation-weight 0 --prediction-weight 0"
LEARNERS = {
    # Plain DQN is slower, so it gets twice the steps. Its epsilon falls over the same 6,000 steps.
    "dqn": f"{PLAIN} --total-timesteps 5e4 --exploration-fraction 0.12",
    "imitation": "--prediction-weight 0",
    "prediction": "--imitation-weight 0",
    "both": "",
    "dqn-3-step": f"{PLAIN} --n-step 3",
}

PARTS = [
    Sweep(name, "sparse", range(1, 6), f"{flags} --config presets/key-door.json --exp-name {name}", "self_imitation")
    for name, flags in LEARNERS.items()
]
