"""--upload-model."""

import json
import textwrap
from http import HTTPStatus
from pathlib import Path

from dqn_vec_runtime.base.errors import UserError, say
from dqn_vec_runtime.base.files import FORMAT_VERSION
from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.base.secrets import published, secrets_in

# One who may write to a repo, and not create one, gets any of the first three.
MAY_EXIST = (HTTPStatus.UNAUTHORIZED, HTTPStatus.PAYMENT_REQUIRED, HTTPStatus.FORBIDDEN, HTTPStatus.CONFLICT)
CARD = """---
tags:
- deep-reinforcement-learning
- reinforcement-learning
---

# A DQN agent trained by dqn-vec

{score}

{settings}
"""


def contents_of(
    run_dir: Path, models: list[Path], settings: Json, public: set[str], score: str
) -> dict[str, bytes | Path]:
    """This run's own files, by name, with no secret in them."""
    shown = json.dumps({"format_version": FORMAT_VERSION} | published(settings, public), indent=2)
    card = CARD.format(score=score, settings=textwrap.indent(shown, "    "))
    secrets = [json.dumps(secret).encode() for secret in secrets_in(settings, public)]
    # An earlier release wrote the settings into its logs as they were.
    logs = [path for path in run_dir.glob("events.out.tfevents.*") if not any(map(path.read_bytes().count, secrets))]
    files = {path.name: path for path in [run_dir / "summary.json", *models, *logs]}
    return {"README.md": card.encode(), "config.json": shown.encode(), **files}


def upload(name: str, run_dir: Path, run_id: str, contents: dict[str, bytes | Path]) -> None:
    """Into a new, private repo. One that exists keeps all that it has, and gets this run in a folder of its own."""
    from huggingface_hub import CommitOperationAdd, HfApi
    from huggingface_hub.errors import HfHubHTTPError

    api, folder = HfApi(), ""
    try:
        try:
            repo = api.create_repo(name, private=True)
        except HfHubHTTPError as error:
            if error.response.status_code not in MAY_EXIST:
                raise
            repo, folder = api.create_repo(name, private=True, exist_ok=True), f"runs/{run_id}/"
        additions = [CommitOperationAdd(folder + file, content) for file, content in contents.items()]
        api.create_commit(repo.repo_id, additions, commit_message="Upload a run of dqn-vec")
    except Exception as error:
        way = f"The run is safe; retry with --resume {run_dir} --upload-model"
        raise UserError(f"--upload-model failed: {error}. {way}") from None
    say(f"uploaded to {repo}" + (f", in {folder}" if folder else ""))
