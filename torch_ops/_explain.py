"""What a call would run."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from torch_ops._library import native


@dataclass(frozen=True)
class Step:
    """One kernel. Those that run on the CPU or inside cuDNN have no launch configuration."""

    strategy: str
    plan: str
    grid: tuple[int, int, int] | None = None
    block: tuple[int, int, int] | None = None
    shared_bytes: int | None = None


def explain(op: Callable[..., object] | str, /, *args: object, **kwargs: object) -> list[Step]:
    """Lists the kernels that `op(*args, **kwargs)` would launch, without running them.

    `op` is a myops operator or its name. The list is empty if the result is a view, or if ATen
    computes it.
    """
    import torch_ops

    function = getattr(torch_ops, op) if isinstance(op, str) else op
    with torch.no_grad():
        return [Step(*step) for step in native.dry_run(lambda: function(*args, **kwargs))]
