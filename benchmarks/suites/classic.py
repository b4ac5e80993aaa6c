"""The defaults and the presets, beside SB3 with the Zoo's settings."""

from benchmarks.suite import Sweep

TAKES = "about 2 hours"
ENVS = {"cartpole": "CartPole-v1", "acrobot": "Acrobot-v1", "mountaincar": "MountainCar-v0",
        "lunarlander": "LunarLander-v3"}  # fmt: skip
GOOD_RETURNS = {"cartpole": 495, "acrobot": -80, "mountaincar": -105, "lunarlander": 230}
# The presets were tuned on other seeds than any of these.
PRESET_SEEDS = {"cartpole": range(71, 101), "acrobot": range(61, 81), "mountaincar": range(41, 61),
                "lunarlander": range(51, 61)}  # fmt: skip
RACE_SEEDS = (41, 42, 43)
UNTIL_GOOD = "--eval-frequency 2500 --eval-episodes 16"

# The RL Baselines3 Zoo's settings.
ZOO_SHARED = "--exp-name sb3-zoo --schedule literal --num-envs 1 --hidden-sizes 256 256"
ZOO = {
    "cartpole": "--total-timesteps 5e4 --learning-rate 2.3e-3 --batch-size 64 --buffer-size 1e5 --learning-starts 1000 "
    "--target-network-frequency 10 --train-frequency 256 --gradient-steps 128 --exploration-fraction 0.16 --end-e 0.04",
    "acrobot": "--total-timesteps 1e5 --learning-rate 6.3e-4 --buffer-size 5e4 --learning-starts 0 "
    "--target-network-frequency 250 --train-frequency 4 --gradient-steps 4 --exploration-fraction 0.12 --end-e 0.1",
    "mountaincar": "--total-timesteps 1.2e5 --learning-rate 4e-3 --buffer-size 1e4 --gamma 0.98 --learning-starts 1000 "
    "--target-network-frequency 600 --train-frequency 16 --gradient-steps 8 --exploration-fraction 0.2 --end-e 0.07",
}
ZOO["lunarlander"] = ZOO["acrobot"]

PARTS = [
    Sweep("defaults/cartpole", "defaults", range(1, 6), "--env-id CartPole-v1 --portable"),
    Sweep("defaults/acrobot", "defaults", range(1, 6), "--env-id Acrobot-v1 --portable"),
    Sweep("defaults/mountaincar", "defaults", range(1, 6), "--env-id MountainCar-v0 --portable"),
]

# --compile writes code for the CPU at hand, so only the other half can be portable.
for task, seeds in PRESET_SEEDS.items():
    flags = f"--config presets/{task}.json --eval-episodes 100"
    PARTS.append(Sweep(f"presets/{task}/compiled", "presets", seeds[0::2], f"{flags} --compile"))
    PARTS.append(Sweep(f"presets/{task}/uncompiled", "presets", seeds[1::2], f"{flags} --portable"))

# A race, in which each side runs as fast as it can, and so neither is portable.
for task, good in GOOD_RETURNS.items():
    ours = f"--config presets/{task}.json {UNTIL_GOOD} --stop-return {good} --compile"
    theirs = f"--env-id {ENVS[task]} {ZOO_SHARED} {ZOO[task]} {UNTIL_GOOD} --stop-at {good}"
    PARTS.append(Sweep(f"to-target/{task}", "to-target", RACE_SEEDS, ours))
    PARTS.append(Sweep(f"zoo/{task}", "zoo", RACE_SEEDS, theirs, script="peers"))
