"""State that an edit has put on the agent, the replay, the envs or a layer, and has left out of `state_dict`."""

import types
from collections.abc import Collection, Iterator
from typing import Any, Self

from torch import Tensor, nn

from dqn_vec_runtime.base.interface import Json, Part, Run
from dqn_vec_runtime.base.states import leaves
from dqn_vec_runtime.envs.resuming.attributes import is_library_object
from dqn_vec_runtime.envs.resuming.snapshots import Changes, restore_changes, saves_itself
from dqn_vec_runtime.envs.resuming.walking import all_held_by, owners_in, values_in
from dqn_vec_runtime.folder.tensors import is_loadable

DEPTH = 4
# The scripts' own attributes. Their `state_dict` methods and the runtime take care of these.
SCRIPTS_OWN = {
    "agent": "args device q_network target_network params lr optimizer rng last_actions steps_to_hold updates "
    "target_syncs is_pretrained metrics gradient_step q_values loss",
    "replay": "args device num_envs capacity slots ring oldest added rng final_frames",
    "envs": "args make vector obs mask void",
}


def is_a_recipes(owner: Any) -> bool:
    """Our recipes save all that they have."""
    return type(owner).__module__.startswith("dqn_vec_extras.")


class AddedState:
    """Made before anything is loaded. Only what has changed since is saved, so what follows from a flag follows it."""

    def __init__(
        self, roots: dict[str, Any], known: list[Any], ring: Collection[str] = (), is_wary: bool = False
    ) -> None:
        """`known` objects are saved elsewhere. `is_wary` leaves alone what is a library's, such as a figure."""
        self.roots = roots
        self.known = known
        self.ring = ring
        self.is_wary = is_wary
        self.changes = {path: Changes(self.values(path, owner)) for path, owner in self.owners().items()}

    @classmethod
    def of_run(cls, run: Run, parts: dict[str, Part]) -> Self:
        roots: dict[str, Any] = {"agent.": run.agent, "replay.": run.replay, "envs.": run.envs}
        for name in ("q_network", "target_network"):
            roots |= {f"agent.{name}.{path}.": layer for path, layer in getattr(run.agent, name).named_modules()}
        known = [run, run.args, run.envs.vector, run.agent.optimizer, *parts.values()]
        return cls(roots, known, run.replay.state_dict().get("ring", {}))

    def values(self, path: str, owner: Any) -> dict[str, Any]:
        is_a_librarys = self.is_wary and is_library_object(owner)
        if is_a_recipes(owner) or is_a_librarys:
            return {}
        skipped = SCRIPTS_OWN.get(path[:-1], "").split()
        if path == "replay.":
            skipped += self.ring
        if isinstance(owner, nn.Module):
            skipped += [*vars(nn.Module()), "observe"]
        return {name: value for name, value in values_in(owner).items() if name not in skipped}

    def owners(self) -> dict[str, Any]:
        paths = {id(owner): path for path, owner in self.roots.items()}

        def parts_of(owner: Any) -> Iterator[tuple[str, Any]]:
            if id(owner) in paths or not saves_itself(owner):
                yield from all_held_by(types.SimpleNamespace(**self.values(paths.get(id(owner), ""), owner)))

        owners = owners_in(self.roots, parts_of, DEPTH, self.known)
        return {path: owner for path, owner in owners.items() if path in self.roots or not saves_itself(owner)}

    def self_saving(self) -> dict[str, Any]:
        """The networks, optimizers, schedulers and the like, also those in a list or a dict."""
        found = {}
        known = set(map(id, [*self.known, *self.roots.values()]))
        for path, owner in self.owners().items():
            for name, value in leaves({name: it for name, it in self.values(path, owner).items() if is_small(it)}):
                if saves_itself(value) and id(value) not in known:
                    found[path + name] = value
        return found

    def state_dict(self) -> Json:
        values = {}
        lost = []
        self_saving = self.self_saving()
        for path, owner in self.owners().items():
            plain = {name: value for name, value in self.values(path, owner).items() if path + name not in self_saving}
            values[path], names = self.changes.get(path, Changes({})).of(plain)
            lost += [path + name for name in names]
        states = {path: part.state_dict() for path, part in self_saving.items()}
        lost += [path for path, state in states.items() if not is_loadable(state)]
        values = {path: saved for path, saved in values.items() if saved}
        return {"values": values, "states": {path: states[path] for path in states.keys() - lost}, "lost": lost}

    def load_state_dict(self, state: Json) -> list[str]:
        """Returns the names of what has no place to go back to, as a network that is only made during training."""
        owners = self.owners()
        self_saving = self.self_saving()
        for path in state["values"].keys() & owners.keys():
            restore_changes(owners[path], state["values"][path])
        states = state.get("states", {})
        for path in states.keys() & self_saving.keys():
            load_keeping_rates(self_saving[path], states[path])
        return sorted([*state["values"].keys() - owners.keys(), *states.keys() - self_saving.keys()])

    def still_missing(self, paths: list[str]) -> list[str]:
        """The edit's own `load_state_dict` may have made them."""
        return [path.rstrip(".") for path in paths if path not in self.owners() | self.self_saving()]


def is_small(value: Any) -> bool:
    """A long list holds data, and no networks."""
    return not isinstance(value, list | tuple | dict) or len(value) <= 1000


def load_keeping_rates(part: Any, state: Json) -> None:
    """An optimizer puts a copy in the place of a rate that is a tensor, which would no longer follow its owner's."""
    rates = [group["lr"] for group in getattr(part, "param_groups", ())]
    part.load_state_dict(state)
    for group, rate in zip(getattr(part, "param_groups", ()), rates, strict=True):
        if isinstance(rate, Tensor):
            group["lr"] = rate.fill_(float(group["lr"]))
