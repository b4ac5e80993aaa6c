"""1, 8 and 64 envs, beside SB3."""

from benchmarks.suite import Sweep

TAKES = "about 90 minutes"
EVAL_FREQUENCIES = {"cartpole": 5000, "acrobot": 10000}  # a tenth of each run
# Both were chosen on seeds from 201.
HELD = "--exp-name held --exploration-hold 8 --exploration-fraction 0.2 --end-e 0.02 --n-step 4"
PRESET = "--exp-name preset --config presets/acrobot.json --num-envs 64 --eval-frequency 10000 --eval-episodes 20"

PARTS = [Sweep("acrobot/preset/64", "invariance", range(1, 11), f"{PRESET} --stop-return -120 --portable")]
for task, frequency in EVAL_FREQUENCIES.items():
    for count in (1, 8, 64):
        flags = f"--config benchmarks/settings/{task}.json --num-envs {count}"
        flags += f" --eval-frequency {frequency} --eval-episodes 20 --portable"
        PARTS.append(Sweep(f"{task}/dqn-vec/{count}", "invariance", range(1, 11), flags))
        if task == "acrobot":
            PARTS.append(Sweep(f"{task}/held/{count}", "invariance", range(1, 11), f"{flags} {HELD}"))
        PARTS.append(Sweep(f"{task}/sb3/{count}", "invariance", (1, 2, 3), f"{flags} --schedule literal", "peers"))
        if count > 1:  # with one env there is nothing to match
            matched = f"{flags} --exp-name sb3-matched"
            PARTS.append(Sweep(f"{task}/sb3-matched/{count}", "invariance", (1, 2, 3), matched, "peers"))
