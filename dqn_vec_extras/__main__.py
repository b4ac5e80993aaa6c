"""The command `dqn-vec`. It imports a recipe or a tool only to run it, so that the list comes at once."""

import difflib
import importlib
import sys

from dqn_vec_extras._running.forking import start_server

RECIPES = {
    "train": "an agent from parts: your own network, an LSTM, other heads, replays and targets, and callbacks",
    "rainbow": "train with quantiles, as the start of a Rainbow agent",
    "multi_input": "train with encoders for observations that mix images and vectors",
    "recurrent": "train with an LSTM, for tasks that need memory",
    "offline": "learn from a log of transitions, with no env",
    "gail": "imitate demonstrations",
    "self_imitation": "pixel DQN that also imitates its best episodes and predicts labels",
    "peers": "Stable-Baselines3's or SBX's DQN with the same flags, for comparison",
}
TOOLS = {
    "sweep": "train over seeds, envs and flags, on this machine or on Ray",
    "tune": "search for good settings",
    "report": "tables and figures from run folders",
    "watch": "play an agent in a window, or into a GIF or an MP4",
    "diagnose": "say why a run does not learn, and what to try",
    "check": "train a run again and compare, or test an edited script",
    "export": "write an agent as an ONNX file",
    "demos": "record an agent's episodes as demonstrations",
    "profile_env": "time an env at several env counts and back ends",
    "prediction_checks": "score the predictions of a self_imitation run",
    "highway": "generate driving scenarios as CommonRoad files",
}
STARTING_RUNS = ("sweep", "tune")
USAGE = """usage: dqn-vec FLAGS             train with dqn_vec.py; python -m dqn_vec --help lists its flags
       dqn-vec-atari FLAGS       train with dqn_vec_atari.py
       dqn-vec COMMAND ...       run a recipe or a tool; dqn-vec COMMAND --help lists its flags

Without installing, write python -m dqn_vec_extras in place of dqn-vec."""


def show_commands() -> None:
    print(USAGE)
    for title, commands in [("Recipes", RECIPES), ("Tools", TOOLS)]:
        print(f"\n{title}:")
        for name, summary in commands.items():
            print(f"  {name:19}{summary}")


def run_command(word: str) -> None:
    name = word.replace("-", "_")
    if name not in RECIPES | TOOLS:
        hint = "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(name, RECIPES | TOOLS, 1))
        print(f"error: there is no command {word!r} (see dqn-vec --help){hint}", file=sys.stderr)
        sys.exit(2)
    sys.argv[:2] = [f"dqn-vec {name}"]  # as if the command were a program of its own
    if name in STARTING_RUNS:
        start_server()
    importlib.import_module(f"dqn_vec_extras.{name}").main()


def main() -> None:
    words = sys.argv[1:]
    if words in (["--help"], ["-h"], ["help"]):
        show_commands()
    elif words and not words[0].startswith("-"):
        run_command(words[0])
    else:
        importlib.import_module("dqn_vec").main()


if __name__ == "__main__":
    if sys.argv[1:]:
        main()
    else:
        show_commands()
