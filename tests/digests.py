"""Short portable runs, and the digests of their weights that portable_digests.json holds.

    python tests/digests.py            trains them, and says whether each digest is the stored one
    python tests/digests.py NAME ...   only these
    python tests/digests.py --write    stores them anew, with this CPU and these versions

After a change that is meant to change the weights, write them anew. After a run on a CPU that the file does not name,
add it there and to docs/guides/reproducing.md.
"""

import hashlib
import io
import json
import shlex
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras.check.trials import in_a_process
from dqn_vec_runtime.runs.provenance import cpu_name, library_versions

FILE = Path(__file__).with_name("portable_digests.json")
STORED = json.loads(FILE.read_bytes())


def digest_of(run_dir):
    """Of the model's bytes, in its order."""
    weights = torch.load(next(Path(run_dir).glob("*.cleanrl_model")))
    return hashlib.sha256(b"".join(value.numpy().tobytes() for value in weights.values())).hexdigest()[:12]


def flags_of(name):
    ending = "--portable --device cpu --eval-episodes 1 --eval-max-steps 3"
    return shlex.split(f"{STORED['runs'][name]['flags']} {ending}")


def other_versions(name):
    """Those that this run depends on, and that are not the stored ones here."""
    here = library_versions("CartPole-v1")
    packages = ["torch", "numpy", "gymnasium", "glibc", *STORED["runs"][name].get("also_needs", [])]
    return [f"{package} {STORED['versions'][package]}" for package in packages
            if here.get(package) != STORED["versions"][package]]  # fmt: skip


def train(name):
    script = load_script(STORED["runs"][name]["script"])
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        script.train(script.parse_args([*flags_of(name), "--run-dir", folder]))
        return digest_of(folder)


def train_all(names):
    return {name: train(name) for name in names}


def main():
    names = [word for word in sys.argv[1:] if word != "--write"] or list(STORED["runs"])
    print(cpu_name())
    for name, digest in in_a_process(train_all, names, is_portable=True).items():
        run = STORED["runs"][name]
        print(name, digest, "as stored" if digest == run["digest"] else f"NOT {run['digest']}", flush=True)
        if digest != run["digest"]:
            run.update(digest=digest, seen_on=[cpu_name()])
    if "--write" in sys.argv:
        here = library_versions("CartPole-v1")
        STORED["versions"] = {package: here[package] for package in STORED["versions"]}
        FILE.write_text(json.dumps(STORED, indent=2) + "\n")


if __name__ == "__main__":
    main()
