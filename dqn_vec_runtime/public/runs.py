"""For the tools: stored runs, their weights and their programs, and watching a live one."""

from dqn_vec_runtime.agents.raw import changes_observations_or_actions
from dqn_vec_runtime.agents.scoring import describe_evaluation, preserved_modes
from dqn_vec_runtime.base.schedule import crossed
from dqn_vec_runtime.base.states import first_difference, leaves
from dqn_vec_runtime.checkpoints.added_state import AddedState
from dqn_vec_runtime.envs.stepping.tally import RECENT_LOGS
from dqn_vec_runtime.folder.identity import Identity, changes_since, identities_of_run
from dqn_vec_runtime.folder.makers import MODULES, RECIPES, command_for, maker_of
from dqn_vec_runtime.folder.migrations import has_own_batch, with_earlier_behaviour
from dqn_vec_runtime.folder.record import read_record, sources_of
from dqn_vec_runtime.folder.stored import differences, folder_of, holds_a_run, settings_near, settings_of_run
from dqn_vec_runtime.folder.tensors import list_checkpoints, step_of
from dqn_vec_runtime.folder.weights import Weights, check_finite, copy_weights, model_path, read_weights
from dqn_vec_runtime.runs.claiming import claim_run_dir, locked
from dqn_vec_runtime.runs.provenance import provenance
from dqn_vec_runtime.runs.supervisor import Supervisor
from dqn_vec_runtime.runs.watching import SeenEnough, watched
from dqn_vec_runtime.settings.data import identity_of
from dqn_vec_runtime.settings.handover import class_in, refuse_users_run

__all__ = [
    "AddedState",
    "Identity",
    "MODULES",
    "RECENT_LOGS",
    "RECIPES",
    "SeenEnough",
    "Supervisor",
    "Weights",
    "changes_observations_or_actions",
    "changes_since",
    "check_finite",
    "claim_run_dir",
    "class_in",
    "command_for",
    "copy_weights",
    "crossed",
    "describe_evaluation",
    "differences",
    "first_difference",
    "folder_of",
    "has_own_batch",
    "holds_a_run",
    "identities_of_run",
    "identity_of",
    "leaves",
    "list_checkpoints",
    "locked",
    "maker_of",
    "model_path",
    "preserved_modes",
    "provenance",
    "read_record",
    "read_weights",
    "refuse_users_run",
    "settings_near",
    "settings_of_run",
    "sources_of",
    "step_of",
    "watched",
    "with_earlier_behaviour",
]
