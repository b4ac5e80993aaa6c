"""Write a trained policy as an ONNX file, and check the file against the network."""

from dqn_vec_extras.export.command import Options, export, main

__all__ = ["Options", "export", "main"]
