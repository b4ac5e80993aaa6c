"""Showing pictures as they come."""

import os
from collections.abc import Iterator

import numpy as np

from dqn_vec_extras._common.options import require
from dqn_vec_runtime import UserError

NO_SCREEN = "there is no screen to open a window on; add --output agent.gif or --output agent.mp4"


def show(pictures: Iterator[np.ndarray], rate: float, title: str) -> None:
    """Until they end or the window is closed."""
    pygame = require("pygame", "video")
    try:
        pygame.display.init()
    except pygame.error:
        raise UserError(NO_SCREEN) from None
    try:
        if pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
            raise UserError(NO_SCREEN)
        pygame.display.set_caption(title)
        clock = pygame.time.Clock()
        window = None
        for picture in pictures:
            window = window or pygame.display.set_mode(picture.shape[1::-1])
            window.blit(pygame.surfarray.make_surface(picture.swapaxes(0, 1)), (0, 0))
            pygame.display.flip()
            clock.tick(rate)
            if any(event.type == pygame.QUIT for event in pygame.event.get()):
                break
    finally:
        pygame.display.quit()
