"""One call of each family through each interface: tiny, large, and ten times as large."""

import os
import statistics
import subprocess
import sysconfig
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import torch_ops
from benchmarks import native, torchscript
from benchmarks.report import markdown_table
from torch_ops import nn


@dataclass(frozen=True)
class Size:
    name: str
    calls: int  # that are timed together
    batch: int
    channels: int
    side: int


SIZES = Size("tiny", 500, 2, 16, 8), Size("large", 50, 128, 64, 56), Size("10x", 10, 1280, 64, 56)


def build_program(folder: Path) -> Path:
    source, prefix = Path(__file__).with_name("cpp"), torch_ops.cmake_prefix_path
    options = ["-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_PREFIX_PATH={prefix}"]
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    for arguments in (["-S", str(source), "-B", str(folder), *options], ["--build", str(folder)]):
        subprocess.run(["cmake", *arguments], check=True, env=os.environ | {"PATH": path})
    return folder / "time_calls"


def time_in_cpp(program: Path, size: Size, device: str) -> dict[str, float]:
    numbers = size.calls, size.batch, size.channels, size.side
    lines = subprocess.check_output([program, device, *map(str, numbers)], text=True).splitlines()
    return {family: float(span) for family, span in map(str.split, lines)}


def time_in_python(function: Callable[[Tensor], Tensor], x: Tensor, calls: int) -> float:
    spans = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(calls):
            function(x)
        x.new_empty(1).cpu()  # waits for the device
        spans.append(time.perf_counter() - start)
    return statistics.median(spans) * 1e6 / calls


def functions(library: Any, dense: Any, depthwise: Any) -> dict[str, Callable[[Tensor], Tensor]]:
    weight, filters, bias = (p.detach() for p in (dense.weight, depthwise.weight, dense.bias))
    scale, groups = bias.view(1, -1, 1, 1), len(bias)
    return {
        "rearrange": lambda x: library.rearrange(x, "b c h w -> b c w h"),
        "global_pool": lambda x: library.global_avg_pool(x),
        "window_pool": lambda x: library.max_pool(x, kernel_size=3, stride=2, padding=1),
        "interpolate": lambda x: library.interpolate(x, scale_factor=[2.0, 2.0], mode="bilinear"),
        "math": lambda x: library.multiply(x, scale),
        "depthwise_conv": lambda x: library.conv(x, filters, bias, padding=1, groups=groups),
        "dense_conv": lambda x: library.conv(x, weight, bias, padding=1),
    }


def peak_megabytes(function: Callable[[Tensor], Tensor], x: Tensor) -> str:
    if not x.is_cuda:
        return ""
    torch.cuda.reset_peak_memory_stats()
    function(x)
    return f"{(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 1e6:.1f}"


@torch.no_grad()
def rows_of(size: Size, program: Path, device: str, with_compile: bool) -> list[list[str]]:
    options: dict[str, Any] = {"dtype": torch.bfloat16, "memory_format": torch.channels_last}
    x = torch.randn(size.batch, size.channels, size.side, size.side, device=device).to(**options)
    dense, depthwise = (
        nn.Conv2d(size.channels, size.channels, 3, padding=1, groups=groups).to(device, **options)
        for groups in (1, size.channels)
    )
    modules = {
        "rearrange": nn.Rearrange("b c h w -> b c w h"),
        "global_pool": nn.AdaptiveAvgPool2d(1),
        "window_pool": nn.MaxPool2d(3, 2, 1),
        "interpolate": nn.Upsample(scale_factor=2, mode="bilinear"),
        "depthwise_conv": depthwise,
        "dense_conv": dense,
    }
    ours, raw, peers = (
        functions(each, dense, depthwise) for each in (torch_ops, torch.ops.myops, native)
    )
    in_cpp, rows = time_in_cpp(program, size, device), []
    for family, function in ours.items():
        trace: Any = torchscript.trace
        traced = trace(function, (x,), check_trace=False)
        compiled = torch.compile(function, dynamic=False) if with_compile else None
        ways = peers[family], function, raw[family], modules.get(family), traced, compiled
        cells = [f"{time_in_python(way, x, size.calls):.1f}" if way else "" for way in ways]
        rows.append(
            [family, size.name, *cells, f"{in_cpp[family]:.1f}", peak_megabytes(function, x)]
        )
    return rows


def interface_table(device: str, with_compile: bool, folder: Path) -> str:
    program = build_program(folder)
    sizes = SIZES if device == "cuda" else SIZES[:1]
    rows = [row for size in sizes for row in rows_of(size, program, device, with_compile)]
    ways = ["native", "torch_ops", "torch.ops", "nn", "TorchScript", "compile", "C++"]
    return markdown_table(
        ["Family (us)", "Size", *ways, "Peak MB"], sorted(rows, key=lambda row: row[0])
    )
