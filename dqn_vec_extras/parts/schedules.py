"""N-step returns that shorten, and a discount that grows (Schwarzer et al., "Bigger, better, faster").

A new network learns quickly from long returns and a short horizon, and a trained one learns more from the opposite.
So both schedules begin again after each reset.
"""

from typing import Any


def progress_at(args: Any, step: int) -> float:
    """From 0, when learning begins or the network is reset, to 1."""
    start = max([args.learning_starts, *(reset for reset in args.reset_at if reset <= step)])
    return min(1, (step - start) / args.schedule_steps)


def geometric(first: float, last: float, progress: float) -> float:
    return first ** (1 - progress) * last**progress


def n_step_at(args: Any, step: int) -> int:
    if args.final_n_step is None:
        return args.n_step
    return round(geometric(args.n_step, args.final_n_step, progress_at(args, step)))


def gamma_at(args: Any, step: int) -> float:
    """The horizon, 1 / (1 - gamma), changes by the same factor in each step."""
    if args.final_gamma is None:
        return args.gamma
    return 1 - geometric(1 - args.gamma, 1 - args.final_gamma, progress_at(args, step))
