"""What every recipe's `train` and `main` do before and after its own work."""

from collections.abc import Callable
from typing import Any

from dqn_vec_runtime import AnyScript, Json, OnEvaluation, Support, plain_errors


class Recipe(Support):
    def __init__(self, script: AnyScript, run: Callable[[Any, OnEvaluation | None], Json]) -> None:
        """`run` trains with complete settings, and returns the summary."""
        super().__init__(script)
        self.run = run

    def train(self, args: Any, on_evaluation: OnEvaluation | None = None) -> Json:
        """Train, resume or evaluate, as the settings say, and return the summary."""
        args = self.checked(args)
        return self.without_training(args, on_evaluation=on_evaluation) or self.run(args, on_evaluation)

    def main(self, argv: list[str] | None = None) -> None:
        with plain_errors():
            self.train(self.parse_args(argv))
