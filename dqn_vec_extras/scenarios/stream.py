"""The wrapper that hands an env its next scenario file at each reset."""

import errno
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

from dqn_vec_extras.common.messages import reason_of, warn
from dqn_vec_extras.scenarios.listing import Listing, pass_order
from dqn_vec_extras.scenarios.sizes import size_in_memory


class ScenarioError(gym.error.Error):
    """The scripts report a Gymnasium error from an env's constructor in one line."""


class ScenarioStream(gym.Wrapper):
    """At each reset, loads this env's next file and passes it on as `options[option]`.

    `loader` takes a path and returns a scenario, or raises if the file is invalid. `cache_bytes` is shared among all
    `num_envs` envs, and an env must not change a scenario that may be cached. The scripts fill in `seed`, `env_index`,
    `num_envs` and `evaluation` through `run_state`; give them yourself in any other training loop. With no seed, the
    first reset's serves.
    """

    def __init__(
        self, env: gym.Env, folder: str | Path, loader: Callable[[Path], Any], *, pattern: str = "*",
        held_out: float = 0.1, cache_bytes: float = 0, option: str = "scenario",
        seed: int | None = None, env_index: int = 0, num_envs: int = 1, evaluation: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(env)
        if not (isinstance(held_out, int | float) and 0 <= held_out < 1):
            raise ScenarioError(f"held_out {held_out!r} is out of range; use a share from 0 to below 1")
        if not (isinstance(cache_bytes, int | float) and cache_bytes >= 0):
            raise ScenarioError(f"cache_bytes {cache_bytes!r} is not a number of bytes, such as 1e9")
        if not 0 <= env_index < num_envs:
            raise ScenarioError(f"env_index {env_index} is not one of num_envs {num_envs}")
        if not (isinstance(folder, str | Path) and folder and Path(folder).expanduser().is_dir()):
            raise ScenarioError(f"the scenarios {str(folder)!r} are not a folder")
        self.folder = Path(folder).expanduser().resolve()
        self.pattern = pattern
        self.loader, self.option, self.held_out, self.cache_bytes = loader, option, held_out, cache_bytes
        self.key = f"{option}_stream"  # of its part of `run_state`
        self.cache: dict[str, Any] = {}
        self.cached_bytes = 0
        self.current_pass: tuple[Any, list[str]] = None, []
        self.listing = self.open_listing()
        # All that decides the next file is in here, which is what a checkpoint keeps.
        self.run_state = env.get_wrapper_attr("run_state") if env.has_wrapper_attr("run_state") else {}
        self.run_state.update(seed=seed, env_index=env_index, num_envs=num_envs, evaluation=evaluation)
        self.start_over()

    def open_listing(self) -> Listing:
        if listing := Listing.in_use.get((self.folder, self.pattern)):
            return listing
        listing = Listing(self.folder, self.pattern)
        problem = f"none matches {self.pattern!r}"
        for tried, name in enumerate(listing.names, 1):
            try:
                self.loader(self.folder / name)
            except Exception as error:
                problem = f"{tried} tried; {name}: {reason_of(error)}"
                if tried == 50 < len(listing.names):
                    warn(f"still looking for a valid file among the {len(listing.names)} in {self.folder} ({problem})")
            else:
                return Listing.in_use.setdefault((self.folder, self.pattern), listing)
        raise ScenarioError(f"{self.folder} holds no valid scenario file ({problem})")

    def start_over(self) -> None:
        self.run_state[self.key] = {"files": self.listing.fingerprint, "passes": 0, "cursor": 0, "skipped": {}}

    @property
    def skipped(self) -> dict[str, str]:
        """The invalid files that this env has met, and why each is invalid."""
        return self.run_state[self.key]["skipped"]

    def split(self, evaluation: bool) -> list[str]:
        """The held-out files, or the others. A set of two or more files has some of each."""
        names = self.listing.names
        count = min(max(round(self.held_out * len(names)), self.held_out > 0), len(names) - 1)
        return names[:count] if evaluation else names[count:]

    def shard(self) -> list[str]:
        return self.split(evaluation=False)[self.run_state["env_index"] :: self.run_state["num_envs"]]

    def files_of_pass(self) -> list[str]:
        """This env's shard, shuffled. An env with no valid file of its own borrows the other envs' files."""
        state = self.run_state[self.key]
        place = [self.run_state[key] for key in ("seed", "env_index", "num_envs")]
        if self.current_pass[0] != (key := (state["passes"], *place)):
            sources = self.shard(), self.split(evaluation=False), self.listing.names
            names = next((names for names in sources if not all(name in self.skipped for name in names)), [])
            if names is self.listing.names:
                self.listing.warn_once(f"only held-out files of {self.folder} are valid, so training uses them")
            self.current_pass = key, [names[i] for i in pass_order(len(names), place[0], place[1], state["passes"])]
        return self.current_pass[1]

    def training_candidates(self) -> Iterator[str]:
        state = self.run_state[self.key]
        while names := self.files_of_pass():
            while state["cursor"] < len(names):
                state["cursor"] += 1
                yield names[state["cursor"] - 1]
            state.update(passes=state["passes"] + 1, cursor=0)

    def evaluation_candidates(self) -> Iterator[str]:
        """Episode k gets held-out file k, or the next valid one, however many envs share out the episodes.

        An evaluation that chooses a network counts from the other end, so that the final score is of other files.
        """
        state = self.run_state[self.key]
        episode = self.run_state["env_index"] + state["cursor"] * self.run_state["num_envs"]
        state["cursor"] += 1
        for evaluation in (True, False):
            names = self.split(evaluation)
            if self.run_state.get("validation"):
                names = names[::-1]
            yield from (names[(episode + offset) % len(names)] for offset in range(len(names)))
            if evaluation and self.held_out:
                self.listing.warn_once(f"{self.folder} has no valid held-out file, so evaluation uses training files")

    def load(self, name: str) -> Any:
        if name in self.cache:
            return self.cache[name]
        scenario = self.loader(self.folder / name)
        # Nothing is ever evicted: in passes without replacement, the file just used is the last to be needed again.
        room = self.cache_bytes / self.run_state["num_envs"] - self.cached_bytes
        is_open_file = hasattr(scenario, "close")  # such as a lazy .npz, of which a process may hold only so many
        is_worth_keeping = room > 0 and not (self.run_state["evaluation"] or is_open_file)
        if is_worth_keeping and (size := size_in_memory(scenario)) <= room:
            self.cache[name] = scenario
            self.cached_bytes += size
        return scenario

    def next_scenario(self) -> tuple[str, Any]:
        if self.run_state[self.key]["files"] != self.listing.fingerprint:
            self.listing.warn_once(f"the files in {self.folder} are not those of the saved run; a new pass starts")
            self.start_over()
        evaluation = self.run_state["evaluation"]
        for name in self.evaluation_candidates() if evaluation else self.training_candidates():
            if name in self.skipped:
                continue
            try:
                return name, self.load(name)
            except Exception as error:  # a loader may fail in any way, and one file must not end a long run
                if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                    raise  # no fault of the file's
                self.skipped[name] = reason_of(error)
                if name in (self.split(evaluation) if evaluation else self.shard()):  # else its owner reports it
                    self.listing.report_invalid(self.folder / name, self.skipped[name])
        raise ScenarioError(f"{self.folder} no longer holds a valid scenario file")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options and self.option in options:  # the caller's own choice
            return self.env.reset(seed=seed, options=options)
        if self.run_state["seed"] is None:
            self.run_state["seed"] = seed or 0
        name, scenario = self.next_scenario()
        obs, info = self.env.reset(seed=seed, options=(options or {}) | {self.option: scenario})
        return obs, info | {"scenario_file": name, "scenarios_skipped": len(self.skipped)}

    def close(self) -> None:
        self.cache.clear()
        vars(self).pop("listing", None)  # so that a later run sees the folder as it is then
        super().close()
