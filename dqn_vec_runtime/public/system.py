"""For the tools: files, memory, seeds, child processes and portable arithmetic."""

from dqn_vec_runtime.base.contents import UNREADABLE, file_digests, files_in, short_digest, stamps_of
from dqn_vec_runtime.base.devices import CPU, check_room, configured_torch, free_bytes
from dqn_vec_runtime.base.files import FORMAT_VERSION, file_name, write_atomically, write_json
from dqn_vec_runtime.base.processes import ChildDied, call_in_child, spare_the_collector
from dqn_vec_runtime.base.seeds import derive_seed, preserved_globals, seeded_globals
from dqn_vec_runtime.portable.pinning import pinned
from dqn_vec_runtime.portable.processes import pin_or_restart, starter

__all__ = [
    "CPU",
    "ChildDied",
    "FORMAT_VERSION",
    "UNREADABLE",
    "call_in_child",
    "check_room",
    "configured_torch",
    "derive_seed",
    "file_digests",
    "file_name",
    "files_in",
    "free_bytes",
    "pin_or_restart",
    "pinned",
    "preserved_globals",
    "seeded_globals",
    "short_digest",
    "spare_the_collector",
    "stamps_of",
    "starter",
    "write_atomically",
    "write_json",
]
