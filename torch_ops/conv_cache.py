"""How each convolution is run on the GPU: inspect it, clear it, and keep tuning results."""

import json
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torch_ops._library import native

_FORMAT = "myops convolution tuning"
_VERSION = 1
_MAX_FILE_BYTES = 64 << 20
_ROUTE = re.compile(r"[a-z_]{1,32}(/[0-9]{1,6})?")


@dataclass(frozen=True)
class Plan:
    """One pass of one convolution. `timings` lists every candidate, if this process timed them."""

    problem: str
    route: str
    workspace_bytes: int
    tuned: bool
    timings: str


def _cache() -> Any:
    if not hasattr(native, "conv_cache"):
        raise RuntimeError("conv_cache: this build of torch_ops is for the CPU only")
    return native.conv_cache


def _machine() -> dict[str, Any]:
    return {"gpu": torch.cuda.get_device_name(), "cudnn": torch.backends.cudnn.version()}


def plans() -> list[Plan]:
    """The cached plans, most recently used first."""
    return [Plan(*fields) for fields in _cache().plans()]


def clear() -> None:
    """Forgets all plans and tuning results, loaded ones too."""
    _cache().clear()


def workspace_limit() -> int:
    """The most workspace, in bytes, that one cuDNN call may take."""
    return int(_cache().workspace_limit())


def set_workspace_limit(size: int) -> None:
    """Sets `workspace_limit`. Plans are chosen anew, within it."""
    _cache().set_workspace_limit(size)


def save(path: str | os.PathLike[str]) -> None:
    """Writes the tuning results of the current GPU. Readers never see a partial file."""
    machine = _machine()
    content = {"format": _FORMAT, "version": _VERSION, **machine}
    content["routes"] = _cache().tunings(machine["gpu"])
    target = Path(path).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with draft.open("w") as file:
            json.dump(content, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def load(path: str | os.PathLike[str]) -> None:
    """Adds the results that `save` wrote. They apply with or without `cudnn.benchmark`.

    Raises ValueError, and changes nothing, if the file is damaged or from another GPU or cuDNN.
    """
    content, machine = _read(Path(path)), _machine()
    for key, running in machine.items():
        if content.get(key) != running:
            raise ValueError(
                f"{path} was tuned for {key} {content.get(key)!r}, but this process has "
                f"{running!r}; tune again with torch.backends.cudnn.benchmark = True"
            )
    _cache().add_tunings(machine["gpu"], content["routes"])


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise ValueError(f"{path} has over {_MAX_FILE_BYTES} bytes, too many for a tuning file")
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or not a tuning file: {error}") from error
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a tuning file of myops")
    if content.get("version") != _VERSION:
        raise ValueError(
            f"{path} has format version {content.get('version')!r}, expected {_VERSION}"
        )
    routes = content.get("routes")
    if not isinstance(routes, dict) or not all(
        problem.isascii() and isinstance(route, str) and _ROUTE.fullmatch(route)
        for problem, route in routes.items()
    ):
        raise ValueError(f"{path} is damaged: expected 'routes' to map problems to route names")
    return content
