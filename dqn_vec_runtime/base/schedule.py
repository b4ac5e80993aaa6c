"""When a periodic job is due."""


def crossed(previous: int, current: int, period: int) -> bool:
    """Is a multiple of `period` in (previous, current]? A period of 0 has none."""
    return bool(period) and current // period > previous // period
