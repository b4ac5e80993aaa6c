#!/usr/bin/env bash
# Every published figure comes from here. Repeating a suite skips its finished runs and resumes its broken ones.
set -euo pipefail
cd "$(dirname "$0")"
RUNS=${RUNS:-runs/benchmark}
FIVE=$(seq 1 5) TEN=$(seq 1 10) UNSEEN="41 42 43" MINATAR="51 52 53"  # the presets were tuned on other seeds

extra() { python -m "dqn_vec_extras.$1" "${@:2}"; }
measure() { python -m "benchmarks.$1" "${@:2}"; }
# SWEEP holds more options for every sweep, such as "--workers 4" or "--ray-address HOST:PORT".
sweep() { extra sweep --output "$RUNS/$1" ${SWEEP:-} "${@:2}"; }
keep() { extra report "${@:2}" --output "$RUNS/reports/$1" --save "results/$1.json"; }
# From one odd seed to an even one: the odd seeds with --compile, and the even ones without.
preset() {
  sweep "presets/$1" --seeds $(seq "$2" 2 "$3") -- --config "presets/$1.json" --eval-episodes 100 --compile
  sweep "presets/$1" --seeds $(seq $(($2 + 1)) 2 "$3") -- --config "presets/$1.json" --eval-episodes 100
}
UNTIL_GOOD="--eval-frequency 2500 --eval-episodes 16"
to_target() { sweep to-target --seeds $UNSEEN -- --config "presets/$1.json" $UNTIL_GOOD --stop-return "$2" --compile; }
# SB3 with the RL Baselines3 Zoo's settings, until an evaluation reaches this return.
zoo() {
  sweep zoo --script peers --seeds $UNSEEN --env-ids "$1" -- --exp-name sb3-zoo --schedule literal --num-envs 1 \
    --hidden-sizes 256 256 $UNTIL_GOOD --stop-at "${@:2}"
}

smoke() {
  sweep smoke --seeds 1 2 --grid num-envs=1,8 -- --total-timesteps 1500 --learning-starts 500 --eval-episodes 2
  extra report "$RUNS/smoke" --output "$RUNS/reports/smoke"
  extra profile_env --num-envs 1 4 --backends sync --seconds 0.1 --output "$RUNS/reports/profile"
}

classic() {
  sweep defaults --seeds $FIVE --env-ids CartPole-v1
  sweep defaults --seeds $FIVE --env-ids Acrobot-v1 MountainCar-v0 -- --compile
  for task in "cartpole 71 100" "acrobot 61 80" "mountaincar 41 60" "lunarlander 51 60"; do preset $task; done
  for task in "cartpole 495" "acrobot -80" "mountaincar -105" "lunarlander 230"; do to_target $task; done
  zoo CartPole-v1 495 --total-timesteps 5e4 --learning-rate 2.3e-3 --batch-size 64 --buffer-size 1e5 \
    --learning-starts 1000 --target-network-frequency 10 --train-frequency 256 --gradient-steps 128 \
    --exploration-fraction 0.16 --end-e 0.04
  zoo MountainCar-v0 -105 --total-timesteps 1.2e5 --learning-rate 4e-3 --buffer-size 1e4 --gamma 0.98 \
    --learning-starts 1000 --target-network-frequency 600 --train-frequency 16 --gradient-steps 8 \
    --exploration-fraction 0.2 --end-e 0.07
  for task in "Acrobot-v1 -80" "LunarLander-v3 230"; do
    zoo $task --total-timesteps 1e5 --learning-rate 6.3e-4 --buffer-size 5e4 --learning-starts 0 \
      --target-network-frequency 250 --train-frequency 4 --gradient-steps 4 --exploration-fraction 0.12 --end-e 0.1
  done
  for name in defaults presets to-target zoo; do keep $name "$RUNS/$name"; done
}

invariance() {
  for task in "cartpole 5000" "acrobot 10000"; do
    set -- $task
    common="--config benchmarks/settings/$1.json --eval-frequency $2 --eval-episodes 20"
    sweep invariance --seeds $TEN --grid num-envs=1,8,64 -- $common
    sweep invariance --script peers --seeds 1 2 3 --grid num-envs=1,8,64 -- $common --schedule literal
    sweep invariance --script peers --seeds 1 2 3 --grid num-envs=8,64 -- $common --exp-name sb3-matched
  done
  keep invariance "$RUNS/invariance"
}

tuning() {
  extra tune --output "$RUNS/tuning" --minutes 15 --workers 2 -- --env-id FrozenLake-v1 --total-timesteps 15000 \
    --eval-episodes 50
  keep tuning "$RUNS/tuning/final"
  measure tuning "$RUNS/tuning"
}

atari() {
  sweep pong --script dqn_vec_atari --seeds 43 44 -- --config presets/pong.json --torch-threads 1 --eval-episodes 30
  keep pong "$RUNS/pong"
  measure atari_games
  measure atari_memory
  measure atari_clip "$RUNS"/pong/*__43__*
}

play() { sweep "$1" "${@:3}" --config presets/minatar.json --env-kwargs "{\"game\": \"$2\"}" --eval-episodes 4; }
minatar() {
  for game in asterix freeway breakout space_invaders seaquest; do play minatar $game --seeds $MINATAR -- --compile; done
  for game in breakout space_invaders; do play minatar $game --script peers --seeds 51 --; done
  keep minatar "$RUNS/minatar"
}

ablate() {
  for game in breakout space_invaders; do
    play rainbow $game --script rainbow --seeds $MINATAR -- --compile --total-timesteps 120000 --action-gap 0 \
      --exp-name "$1" $(printf -- '--no-%s\n' dueling prioritized quantile noisy munchausen | sed "s/no-$1/$1/") "${@:2}"
  done
}
rainbow() {
  for part in none dueling prioritized quantile munchausen; do ablate $part; done
  ablate noisy --start-e 0 --end-e 0
  keep rainbow "$RUNS/rainbow"
  measure priority_sampling
}

scenarios() { measure streaming; }

driving() {
  sweep driving --seeds $FIVE -- --config presets/driving.json
  measure driving_outcomes "$RUNS"/driving/*
}

imitate() { sweep "imitation/$1" --script gail --seeds $FIVE -- --exp-name "$1" --eval-frequency 0 --eval-episodes 100 "${@:2}"; }
imitate_task() {
  sweep "teachers/$1" --seeds 100 -- --config "benchmarks/settings/$1.json"
  [ -e "$RUNS/demos/$1/episode_1000_000009.npz" ] || { rm -rf "$RUNS/demos/$1"; extra demos "$RUNS/teachers/$1"/* --output "$RUNS/demos/$1"; }
  imitate gail --env-id "$2" --demos "$RUNS/demos/$1"
  imitate cloning --env-id "$2" --demos "$RUNS/demos/$1" --method cloning --total-timesteps 2e4
  imitate control --env-id "$2" --demos "$RUNS/demos/$1-constant"
}

imitation() {
  measure imitation_styles script "$RUNS/demos"
  imitate_task cartpole CartPole-v1
  imitate_task acrobot Acrobot-v1
  imitate styles --demos "$RUNS/demos/cartpole-styles" --codes 2
  keep imitation "$RUNS/imitation"
  measure imitation_styles score "$RUNS/demos" "$RUNS"/imitation/styles/*
}

sequences() { measure sequence_sampling; }

prediction() {
  sweep prediction --script self_imitation --seeds 1 -- --config presets/driving-pixels.json --torch-threads 1
  extra prediction_checks "$RUNS"/prediction/* --steps 30000 --save results/prediction.json
}

sparse_run() { sweep sparse --script self_imitation --seeds $FIVE -- --config presets/key-door.json --exp-name "$@"; }
sparse() {
  # Plain DQN is slower, so it gets twice the steps. Its epsilon falls over the same 6,000 steps.
  sparse_run dqn --imitation-weight 0 --prediction-weight 0 --total-timesteps 5e4 --exploration-fraction 0.12
  sparse_run imitation --prediction-weight 0
  sparse_run prediction --imitation-weight 0
  sparse_run both
  sparse_run dqn-3-step --imitation-weight 0 --prediction-weight 0 --n-step 3
  keep sparse "$RUNS/sparse"
}

other_env() { sweep envs --seeds $2 -- --exp-name "$1" "${@:3}"; }
envs() {
  local short="--learning-rate 1e-3 --learning-starts 1000 --n-step 3 --total-timesteps 3e4 --eval-episodes 30"
  local slow="--learning-rate 1e-3 --learning-starts 200 --target-network-frequency 100 --total-timesteps 1500"
  local grey='{"config": {"observation": {"type": "GrayscaleObservation", "observation_shape": [64, 32],
    "stack_size": 4, "weights": [0.3, 0.59, 0.11]}}}'
  other_env taxi "$TEN" --config presets/taxi.json --eval-episodes 200
  other_env taxi-unmasked "$TEN" --config presets/taxi.json --eval-episodes 200 --no-action-masks
  other_env doorkey "1 2 3" --config presets/minigrid-doorkey.json --eval-episodes 50
  other_env tic-tac-toe "1 2 3" --config presets/tic-tac-toe.json --eval-episodes 1000
  other_env pendulum 1 $short --env-id Pendulum-v1 --wrappers 'DiscretizeAction(bins=5)' --normalize-obs
  other_env minatar 1 $short --env-id minatar.gym:BaseEnv --env-kwargs '{"game": "breakout"}' --conv-channels 16
  other_env atari-ram 1 $short --env-id ALE/Breakout-v5 --env-kwargs '{"obs_type": "ram"}' --normalize-obs \
    --eval-max-steps 1000
  other_env highway 1 $slow --env-id highway_env:highway-fast-v0
  # With SDL's dummy driver, highway-env draws nothing.
  SDL_VIDEODRIVER=offscreen other_env highway-grey 1 $slow --env-id highway_env:highway-fast-v0 \
    --env-kwargs "$grey" --conv-channels 8
  keep envs "$RUNS/envs"
  SDL_VIDEODRIVER=offscreen measure env_baselines "$RUNS"/envs/*
}

speed() {
  for part in ${@:-cartpole num_envs pong long_runs check_costs}; do
    case $part in
      cartpole) measure speed cartpole --rounds 21 ;;
      pong) measure speed pong --rounds 7 ;;
      long_runs | check_costs) measure "$part" ;;
      *) measure speed "$part" ;;
    esac
  done
}

gpu() {
  python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' || { echo "torch finds no CUDA GPU here"; exit 0; }
  python -m pytest -q -m gpu -n 4
  sweep gpu --seeds 1 2 3 -- --config cartpole --compile --device cuda
  keep gpu "$RUNS/gpu"
  python - <<'CHECK'
from benchmarks.results import runs_of
runs = [run.summary for run in runs_of("gpu", "CartPole-v1")]
assert all(run["compiled"] and run["eval_return"] > 300 for run in runs), f"CartPole was not learned, compiled: {runs}"
CHECK
  for part in cartpole pong; do measure speed "$part" --rounds 3; done
}

case ${1:-} in
  smoke) smoke ;;
  classic | invariance | tuning | speed | gpu | atari | minatar | rainbow | scenarios | driving | imitation | sequences \
    | prediction | sparse | envs)
    "$@"; measure publish ;;
  *) cat <<TEXT
usage: bash benchmark.sh SUITE                                                   on two slow cores
  smoke        a tiny sweep, report and profile; keeps nothing in results/       1 minute
  classic      the defaults and the presets, beside SB3 with the Zoo's settings  90 minutes
  invariance   1, 8 and 64 envs, beside SB3                                      45 minutes
  tuning       a search on an env with no preset, beside the defaults            20 minutes
  speed        against SB3 and SBX; run nothing else meanwhile                   35 minutes
  gpu          the GPU tests, a learning check and the races; needs .[dev]       not yet timed
  atari        Pong, every game's first steps, and a full buffer's memory        45 minutes
  minatar      five games, and SB3 on two; pip install minatar                   45 minutes
  rainbow      each of Rainbow's parts on two games; pip install minatar         25 minutes
  scenarios    streaming 1 and 10 GB; needs 12 GB of disk and of memory, alone   10 minutes
  driving      the driving agent, beside constant actions                        5 minutes
  imitation    GAIL, its controls, behaviour cloning, and two styles             20 minutes
  sequences    the sequence replay's memory and speed; needs 5 GB, alone         2 minutes
  prediction   what the driving env's next labels will be                        10 minutes
  sparse       self-imitation and prediction on a sparse reward                  30 minutes
  envs         other people's envs; pip install minigrid minatar highway-env     20 minutes
The suites need: pip install ".[bench,sbx,driving,games,tune]". All but smoke rewrite results/ and the docs' tables.
TEXT
     [ -z "${1:-}" ] ;;
esac
