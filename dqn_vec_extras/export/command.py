"""The command: its options, and the steps from a run to a checked file."""

import io
import json
import logging
import warnings
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tyro

from dqn_vec_extras._common.options import at_least, require
from dqn_vec_extras._common.programs import open_run
from dqn_vec_extras._common.room import check_fits
from dqn_vec_extras._running.user_code import shipped_settings
from dqn_vec_extras.export.checks import carry_state, compare, play
from dqn_vec_extras.export.graph import STATE, RememberingPolicy, WholePolicy
from dqn_vec_runtime import BATCHED, Policy, UserError, plain_errors
from dqn_vec_runtime.public.envs import NO_ENV, columns_of
from dqn_vec_runtime.public.runs import changes_observations_or_actions
from dqn_vec_runtime.public.settings import masked, parse_flags
from dqn_vec_runtime.public.system import write_atomically

OPSET = 18
IR_VERSION = 8  # the lowest that has this opset, since a runtime refuses any above its own
MAX_CHECK_STEPS = 100_000


@dataclass
class Options:
    """Write a trained policy as an ONNX file that maps the env's observations to its actions."""

    run: tyro.conf.Positional[Path]
    """a run folder, a checkpoint or a .cleanrl_model"""
    output: Path | None = None
    """the file to write; unset, policy.onnx in the run folder, or the model's name with .onnx"""
    script: str | None = None
    """your copy of a script, if that trained the run; dqn_vec_atari for such a model with no run folder"""
    env_id: str | None = None
    """for a model with no config.json beside it, or an env file that has moved"""
    check_steps: int = 200
    """states of the env on which to compare the file with the network"""
    wrapped: bool = False
    """accept a file that takes what the run's --wrappers give, and gives the actions that they take"""


def load(options: Options) -> Policy:
    """On the CPU and in float32, as the file will be."""
    program = open_run(options.run, options.script)
    settings = {"device": "cpu"}
    if program.script.frames:
        settings["precision"] = "fp32"
    if options.env_id:
        settings["env_id"] = options.env_id
    return program.load_policy(options.run, **settings)


def check_no_wrapper_matters(policy: Policy) -> None:
    """The file holds the network alone, so a wrapper that changes observations or actions would be left out."""
    if not policy.args.wrappers:
        return
    names = " ".join(masked({"wrappers": list(policy.args.wrappers)})["wrappers"])
    if policy.args.vector_env in BATCHED or changes_observations_or_actions(policy.args):
        cause = f"--wrappers {names} may change observations or actions, and an ONNX file cannot hold them"
        raise UserError(f"{cause}; add --wrapped if your program will apply them itself")


def to_onnx(module: WholePolicy, inputs: dict[str, np.ndarray], about: dict[str, Any]) -> Any:
    example = [torch.from_numpy(values[:2]) for values in inputs.values()]
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):  # torch prints failed graphs
            program: Any = torch.onnx.export(
                module, (example,), input_names=list(inputs), output_names=module.OUTPUTS,
                dynamic_shapes=([{0: batch}] * len(example),), opset_version=OPSET, dynamo=True, verbose=False,
            )  # fmt: skip
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"torch cannot export this network to ONNX: {cause}") from None
    model = program.model_proto
    model.ir_version = IR_VERSION
    graph = model.graph
    for part in [graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]:
        del part.metadata_props[:]  # stack traces with this machine's paths, in a field of later IR versions
    require("onnx", "export").helper.set_model_props(model, {name: str(value) for name, value in about.items()})
    return model


def export(options: Options) -> Path:
    at_least(2, options, "check_steps")
    if options.check_steps > MAX_CHECK_STEPS:
        raise UserError(f"--check-steps {options.check_steps} is out of range; use at most {MAX_CHECK_STEPS:,}")
    for package in ("onnx", "onnxruntime", "onnxscript"):
        require(package, "export")
    usual = options.run / "policy.onnx" if options.run.is_dir() else options.run.parent / f"{options.run.stem}.onnx"
    if (output := options.output or usual).suffix != ".onnx":
        raise UserError(f"--output {output} does not end in .onnx")
    policy = load(options)
    if not options.wrapped:
        check_no_wrapper_matters(policy)
    state_floats = 2 * gym.spaces.flatdim(policy.reader.observation_space) + 4 * len(policy.actions)
    state_floats += 2 * getattr(policy.args, "memory_size", 0) if policy.memory else 0
    check_fits(options.check_steps * state_floats, f"--check-steps {options.check_steps}")
    states = play(policy, options.check_steps)
    kind = RememberingPolicy if policy.memory else WholePolicy
    module = kind(policy, len(states.masks[0]) if states.masks else 0).eval()
    inputs = module.feed(states.observations, states.masks)
    named = {"env_id": policy.args.env_id, "wrappers": policy.args.wrappers}
    named = masked(shipped_settings(named))  # without the folders of the user's files
    about = {
        "format_version": module.version,
        "env_id": named["env_id"],
        "actions": json.dumps(module.actions.tolist()),
    }
    if module.has_branches:
        about["branches"] = json.dumps(module.sizes)
    if options.wrapped:
        about["wrappers"] = json.dumps(named.get("wrappers", []))
    if columns := columns_of(options.run) if policy.args.env_id == NO_ENV else []:
        about["columns"] = json.dumps(columns)
    contents = to_onnx(module, inputs, about).SerializeToString()
    session = require("onnxruntime", "export").InferenceSession(contents, providers=["CPUExecutionProvider"])
    if policy.memory:
        carry_state(session, inputs, states)
    gap, ties = compare(session, inputs, states, policy.actions)
    write_atomically(output, lambda file: file.write(contents))

    outputs = {"action": states.actions.astype(np.int64), "q_values": states.q_values}
    if policy.memory:
        outputs["next_state"] = inputs[STATE]
    for role, arrays in [("input", inputs), ("output", outputs)]:
        for name, values in arrays.items():
            print(f"{role} {name}: {values.dtype} [{', '.join(['batch', *map(str, values.shape[1:])])}]")
    if columns:
        print(f"the columns of obs, in order: {', '.join(columns)}")
    verdict = f"{ties} actions differ, each between tied values" if ties else "every action is the same"
    under = ", as the wrappers give them" if options.wrapped and policy.args.wrappers else ""
    print(f"checked on {options.check_steps} states{under}: {verdict}, and Q-values differ by at most {gap:.1e}")
    print(f"wrote {output}")
    return output


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        export(parse_flags(Options, argv))
