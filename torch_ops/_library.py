"""Loads the compiled library, after checking that it fits the running torch."""

import importlib
from pathlib import Path
from typing import Any

import torch

REBUILD = "Run `pip install --no-deps --force-reinstall --no-cache-dir .` in myops' source."


def check_build(record: Path, running: str) -> None:
    """Refuses a library built for another torch, which would crash or miss symbols."""
    if not record.exists():
        raise ImportError(f"torch_ops has not been built. {REBUILD}")
    built = record.read_text().strip()
    if built != running:
        raise ImportError(
            f"torch_ops was built for torch {built}, but torch {running} is running. {REBUILD}"
        )


cmake_prefix_path = str(Path(__file__).parent)  # under which find_package(myops) finds the library

check_build(Path(__file__).parent / "lib" / "torch_version.txt", str(torch.__version__))
native: Any = importlib.import_module("torch_ops._C")
