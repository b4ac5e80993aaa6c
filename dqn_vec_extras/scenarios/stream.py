"""The wrapper that hands an env its next scenario file at each reset."""

import errno
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

from dqn_vec_extras._common.messages import reason_of, warn
from dqn_vec_extras.scenarios.listing import Listing, pass_order
from dqn_vec_extras.scenarios.sizes import size_in_memory
from dqn_vec_extras.scenarios.splits import Cuts, find_cuts


class ScenarioError(gym.error.Error):
    """The scripts report a Gymnasium error from an env's constructor in one line."""


class ScenarioStream(gym.Wrapper):
    """At each reset, loads this env's next file and passes it on as `options[option]`.

    `loader` takes a path and returns a scenario, or raises if the file is invalid. `cache_bytes` is shared among all
    `num_envs` envs, and an env must not change a scenario that may be cached. The scripts fill in `seed`, `env_index`,
    `num_envs` and `evaluation` through `run_state`; give them yourself in any other training loop. With no seed, the
    first reset's serves. An evaluation plays the test files, or with `run_state["validation"]` the validation files.
    """

    keeps_own_state = True  # in `run_state`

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
        self.problem = f"none matches {pattern!r}"  # why the newest file that `divide` tried is invalid
        self.has_valid_file = False
        self.listing = Listing.in_use.get((self.folder, pattern)) or Listing(self.folder, pattern)
        self.cuts = self.listing.cuts.get(held_out) or self.divide()
        # All that decides the next file is in here, which is what a checkpoint keeps.
        self.run_state = env.get_wrapper_attr("run_state") if env.has_wrapper_attr("run_state") else {}
        self.run_state.update(seed=seed, env_index=env_index, num_envs=num_envs, evaluation=evaluation)
        self.start_over()

    def divide(self) -> Cuts:
        cuts = find_cuts(len(self.listing.distinct), self.held_out, self.first_valid)
        if not self.has_valid_file:
            raise ScenarioError(f"{self.folder} holds no valid scenario file ({self.problem})")
        if cuts is None:
            cause = f"{self.folder} has too few valid files that differ to give training, validation and test one each"
            raise ScenarioError(f"{cause}; add files, or set held_out to 0 to be scored on the training files")
        self.listing.cuts[self.held_out] = cuts
        Listing.in_use[self.folder, self.pattern] = self.listing
        return cuts

    def first_valid(self, start: int) -> int:
        names = self.listing.distinct
        for tried, name in enumerate(names[start:], 1):
            try:
                self.loader(self.folder / name)
            except Exception as error:
                self.problem = f"{tried} tried; {name}: {reason_of(error)}"
                if tried == 50 < len(names):
                    warn(f"still looking for a valid file among the {len(names)} in {self.folder} ({self.problem})")
            else:
                self.has_valid_file = True
                return start + tried - 1
        return len(names)

    def start_over(self) -> None:
        self.run_state[self.key] = {
            "files": self.listing.fingerprint,
            "contents": self.listing.contents,
            "first_training": self.cuts.first_training,
            "goes_by_content": True,
            "passes": 0,
            "cursor": 0,
            "skipped": {},
        }

    def check_same_files(self) -> None:
        """A resume has put the saved run's `run_state` in the place of this env's own."""
        state, listing = self.run_state[self.key], self.listing
        if "contents" not in state:  # an earlier release saved only the names, and could hold out a single file
            total = len(listing.names)
            held_out = min(max(round(self.held_out * total), int(self.held_out > 0)), total - 1)
            state.update(contents=listing.contents, first_training=held_out)
        if (state["files"], state["contents"]) == (listing.fingerprint, listing.contents):
            return
        if not self.run_state.get("accept_new_data"):
            way = "put them back, or add --inexact-resume to go on with these"
            raise ScenarioError(f"the files in {self.folder} are not those of the saved run; {way}")
        self.run_state["is_exact"] = False
        self.start_over()

    @property
    def skipped(self) -> dict[str, str]:
        """The invalid files that this env has met, and why each is invalid."""
        return self.run_state[self.key]["skipped"]

    def split(self, evaluation: bool) -> list[str]:
        """The training files, or those of this kind of evaluation. With `held_out` 0, each has all of them."""
        state = self.run_state[self.key]
        if not evaluation:
            if not state.get("goes_by_content"):  # a run of an earlier release goes on with the files that it had
                return self.listing.names[state["first_training"] :]
            return self.listing.training_files(state["first_training"])
        names = self.listing.distinct
        first_validation, first_training = self.cuts
        if self.run_state.get("validation"):
            return (names[first_validation:first_training] or names)[::-1]
        return names[:first_validation] or names

    def shard(self) -> list[str]:
        return self.split(evaluation=False)[self.run_state["env_index"] :: self.run_state["num_envs"]]

    def files_of_pass(self) -> list[str]:
        """This env's shard, shuffled. An env with no valid file of its own borrows the other envs' files."""
        state = self.run_state[self.key]
        place = [self.run_state[key] for key in ("seed", "env_index", "num_envs")]
        if self.current_pass[0] != (key := (state["passes"], state["first_training"], *place)):
            sources = self.shard(), self.split(evaluation=False)
            names = next((names for names in sources if not all(name in self.skipped for name in names)), [])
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
        """Episode k gets its split's file k, or the next valid one, however many envs share out the episodes."""
        state = self.run_state[self.key]
        episode = self.run_state["env_index"] + state["cursor"] * self.run_state["num_envs"]
        state["cursor"] += 1
        names = self.split(evaluation=True)
        return (names[(episode + offset) % len(names)] for offset in range(len(names)))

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
        self.check_same_files()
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
                is_own = self.held_out > 0 if evaluation else name in self.shard()
                if is_own and not self.run_state.get("rehearsal"):  # else its owner reports it
                    self.listing.report_invalid(self.folder / name, self.skipped[name])
        kind = "evaluation" if evaluation else "training"
        raise ScenarioError(f"{self.folder} no longer holds a valid scenario file for {kind}; put its files back")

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
        listing = vars(self).pop("listing", None)  # so that a later run sees the folder as it is then
        Listing.kept = listing if self.run_state.get("rehearsal") else None
        super().close()
