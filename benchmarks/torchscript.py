"""TorchScript for benchmarks and tests. torch 2.16 keeps it, but no longer under public names."""

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["freeze", "load", "save", "script", "trace"]
