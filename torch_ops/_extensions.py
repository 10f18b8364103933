"""Tells the slow-loading parts of torch about our operators, if and when they load."""

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import torch


def _add_fallbacks() -> None:
    """Left to meet an operator by itself, Inductor prints all the graph before it, in a time that
    doubles with each residual; and where CI is set it objects to the ONNX translations."""
    from torch._inductor.lowering import constrain_to_fake_tensors, make_fallback

    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("myops::") and torch._C._dispatch_has_kernel_for_dispatch_key(
            name, "CPU"
        ):
            operator = getattr(torch.ops.myops, name.removeprefix("myops::")).default
            make_fallback(operator, constrain_to_fake_tensors, warn=False)


_AFTER_IMPORT: dict[str, Callable[[], object]] = {
    "torch._inductor.lowering": _add_fallbacks,
    "torch.distributed.tensor": lambda: importlib.import_module("torch_ops._sharding"),
}


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, *_: Any) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name in _AFTER_IMPORT else None
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_extend(module: ModuleType) -> None:
                execute(module)
                _AFTER_IMPORT[name]()

            spec.loader.exec_module = execute_and_extend
        return spec  # type: ignore[no-any-return]


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    for name, extend in _AFTER_IMPORT.items():
        if name in sys.modules:
            extend()
