"""--upload-model."""

import json
import re
import textwrap
from pathlib import Path

from dqn_vec_runtime.errors import UserError, say
from dqn_vec_runtime.files import write_atomically
from dqn_vec_runtime.interface import Json

CARD = """---
tags:
- deep-reinforcement-learning
- reinforcement-learning
---

# A DQN agent trained by dqn-vec

{score}

{settings}
"""


def repo_name(entity: str, env_id: str, exp_name: str, seed: int) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", f"{env_id.rpartition(':')[2]}-{exp_name}-seed{seed}")
    return f"{entity}/{name}" if entity else name


def check_repo_name(name: str) -> None:
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(name)
    except ValueError as error:
        raise UserError(f"--upload-model: {error} Change --exp-name or --hf-entity") from None


def upload(name: str, run_dir: Path, settings: Json, score: str) -> None:
    from huggingface_hub import HfApi

    card = CARD.format(score=score, settings=textwrap.indent(json.dumps(settings, indent=2), "    "))
    write_atomically(run_dir / "README.md", lambda file: file.write(card.encode()))
    try:
        repo = HfApi().create_repo(name, exist_ok=True)
        files = ["README.md", "config.json", "summary.json", "*.cleanrl_model", "events.out.tfevents.*"]
        HfApi().upload_folder(repo_id=repo.repo_id, folder_path=run_dir, allow_patterns=files)
    except Exception as error:
        raise UserError(f"--upload-model failed: {error}. The run is safe; retry with --resume {run_dir}") from None
    say(f"uploaded to {repo}")
