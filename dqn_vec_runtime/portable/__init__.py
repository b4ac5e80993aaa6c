"""--portable: the same arithmetic on every x86 CPU with AVX2. docs/guides/reproducing.md says what that takes."""

from dqn_vec_runtime.portable.pinning import pin_worker, pinned, pinned_for_scoring
from dqn_vec_runtime.portable.processes import starter
from dqn_vec_runtime.portable.settings import settled

__all__ = ["pin_worker", "pinned", "pinned_for_scoring", "settled", "starter"]
