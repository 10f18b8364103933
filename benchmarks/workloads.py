"""What is timed: one operator call, with or without its gradients."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import torch_ops
from benchmarks import native

TENSOR_NAMES = ("x", "weight", "bias", "residual")


@dataclass(frozen=True)
class Workload:
    family: str
    name: str
    op: str
    dtype: str
    shapes: Sequence[Sequence[int]]
    channels_last: bool = False
    train: bool = False
    args: dict[str, Any] = field(default_factory=dict)
    sliced: bool = False  # whether x is a crop of a larger tensor

    def inputs(self, device: str) -> list[Tensor]:
        dtype = getattr(torch, self.dtype)
        tensors = []
        for name, shape in zip(TENSOR_NAMES, self.shapes, strict=False):
            crops = self.sliced and name == "x"
            shape = [*shape[:-1], shape[-1] + 3 * crops] if shape else shape
            if dtype.is_floating_point:
                scale = (
                    math.prod(shape[1:]) ** -0.5
                    if name == "weight" and self.op.startswith("conv")
                    else 1.0
                )
                tensor = torch.empty(shape, dtype=dtype, device=device).normal_(std=scale)
            else:
                tensor = torch.randint(100, shape, dtype=dtype, device=device)
            if self.channels_last and len(shape) in (4, 5):
                layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
                tensor = tensor.to(memory_format=layout)
            tensors.append((tensor[..., 1:-2] if crops else tensor).requires_grad_(self.train))
        return tensors

    def bind(self, library: object) -> Callable[..., Tensor]:
        """The operator of `library` as a function of the tensors alone."""
        function: Callable[..., Tensor] = getattr(library, self.op)
        keywords = dict(self.args)
        if self.op == "rearrange":
            return lambda x: function(x, keywords["pattern"], **keywords["sizes"])
        if len(self.shapes) == len(TENSOR_NAMES):
            return lambda x, weight, bias, residual: function(
                x, weight, bias, residual=residual, **keywords
            )
        return lambda *tensors: function(*tensors, **keywords)

    def ours(self) -> Callable[..., Tensor]:
        return self.bind(torch_ops)

    def native(self) -> Callable[..., Tensor]:
        return self.bind(native)

    def bytes_moved(self, inputs: Sequence[Tensor], output: Tensor) -> int:
        """Each tensor once, and in training each gradient and whatever it is computed from."""
        forward = sum(tensor.nbytes for tensor in inputs) + output.nbytes
        if not self.train:
            return forward
        if self.op in ("add", "subtract"):  # a gradient of the full shape is the output's own
            passed = [t for t in inputs[: 2 if self.op == "add" else 1] if t.shape == output.shape]
            reads = output.nbytes if len(passed) < len(inputs) else 0
            return forward + reads + sum(t.nbytes for t in inputs) - sum(t.nbytes for t in passed)
        reread = (
            inputs[:2] if self.op.startswith("conv") or self.op in ("multiply", "divide") else []
        )

        return 2 * forward + sum(tensor.nbytes for tensor in reread)

    def flops(self, inputs: Sequence[Tensor], output: Tensor) -> int:
        if not self.op.startswith("conv"):
            return 0
        each_uses_a_filter = inputs[0] if self.op == "conv_transpose" else output
        return 2 * each_uses_a_filter.numel() * inputs[1][0].numel() * (3 if self.train else 1)


def listed() -> list[Workload]:
    """The standard workloads, as far as the library has their operators."""
    lines = Path(__file__).with_name("workloads.jsonl").read_text().splitlines()
    workloads = [Workload(**json.loads(line)) for line in lines]
    return [workload for workload in workloads if hasattr(torch_ops, workload.op)]
