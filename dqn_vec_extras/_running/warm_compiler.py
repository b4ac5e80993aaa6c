"""Imported by the process that a sweep's runs fork from, so that they share most of `--compile`'s warm-up."""

import importlib
from contextlib import suppress

import torch

if not torch.version.cuda:  # a process that has looked for GPUs cannot fork
    with suppress(Exception):  # these are torch's internals; without them each run just warms up by itself
        importlib.import_module("torch._inductor.compile_fx")
        importlib.import_module("torch._inductor.cpu_vec_isa").pick_vec_isa()
        importlib.import_module("torch._inductor.codecache").torch_key()
