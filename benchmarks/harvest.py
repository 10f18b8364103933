"""Collects the operator calls that real networks make."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from tqdm import tqdm

from benchmarks.networks import NETWORKS
from benchmarks.workloads import Workload

# torch's name, less its rank: ours, and the arguments after the tensors.
_CALLS = {
    "conv": ("conv", "stride padding dilation groups"),
    "conv_transpose": ("conv_transpose", "stride padding output_padding groups dilation"),
    "max_pool": ("max_pool", "kernel_size stride padding dilation ceil_mode"),
    "avg_pool": ("avg_pool", "kernel_size stride padding ceil_mode count_include_pad"),
    "adaptive_avg_pool": ("adaptive_avg_pool", "output_size"),
    "interpolate": ("interpolate", "size scale_factor mode align_corners"),
    "mean": ("mean", "dim keepdim"),
    "mul": ("multiply", ""),
    "add": ("add", ""),
}


def family_of(op: str, tensors: list[Tensor], args: dict[str, Any]) -> str:
    if op == "conv":
        is_depthwise = tensors[1].size(1) == 1 and args.get("groups", 1) > 1
        return "depthwise_conv" if is_depthwise else "bare_conv"
    if op.endswith("pool"):
        return "global_pool" if args.get("output_size") in (1, (1, 1)) else "window_pool"
    return {"conv_transpose": "transposed_conv", "interpolate": op}.get(op, "math")


class Recorder(TorchFunctionMode):
    def __init__(self, network: str, found: dict[str, Workload]) -> None:
        super().__init__()
        self.network, self.found = network, found

    def add(self, family: str, op: str, tensors: list[Tensor], args: dict[str, Any]) -> None:
        shapes = [list(tensor.shape) for tensor in tensors]
        workload = Workload(family, self.network, op, "float32", shapes, args=args)
        if tensors[0].dim() > 2 and len(tensors[0]) == 1 and tensors[0].is_floating_point():
            self.found.setdefault(json.dumps([op, shapes, args]), workload)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__.removesuffix("1d").removesuffix("2d").removesuffix("3d")
        tensors = [value for value in args if isinstance(value, Tensor)]
        if name in _CALLS and (len(tensors) == 2 or _CALLS[name][1]):
            op, names = _CALLS[name]
            rest = args[3 if op.startswith("conv") else len(tensors) :]
            given = dict(zip(names.split(), rest, strict=False)) | (kwargs or {})
            known = {key: given[key] for key in names.split() if given.get(key) is not None}
            self.add(family_of(op, tensors, known), op, tensors, known)
        elif name == "contiguous" and not args[0].is_contiguous():
            order = sorted(range(1, args[0].dim()), key=args[0].stride, reverse=True)
            dims = [[0, *order].index(dim) for dim in range(args[0].dim())]
            self.add("rearrange", "permute", [args[0].permute(0, *order)], {"dims": dims})
        return func(*args, **kwargs or {})


def harvested(cache: Path) -> list[Workload]:
    """Each distinct call once, on a single sample. Building the networks needs transformers."""
    if not cache.exists():
        found: dict[str, Workload] = {}
        for name, network in tqdm(NETWORKS.items(), "harvesting", unit="network"):
            model = network.build().eval()
            with torch.no_grad(), Recorder(name, found):
                model(torch.randn(1, *network.sample))
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_text("".join(f"{json.dumps(asdict(call))}\n" for call in found.values()))
    return [Workload(**json.loads(line)) for line in cache.read_text().splitlines()]
