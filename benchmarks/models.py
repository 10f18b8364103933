"""Times whole models, as they are and after optimize."""

import copy
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import torch_ops
from benchmarks.accuracy import relative_error
from benchmarks.networks import HEADLINE, NETWORKS, Network, first_tensor
from benchmarks.report import markdown_table

Step = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    milliseconds: float
    peak_bytes: int  # beyond what is allocated between steps


def infer(model: Callable[[Tensor], Any], x: Tensor) -> Tensor:
    with torch.no_grad():
        return first_tensor(model(x))


def train(model: nn.Module, x: Tensor) -> None:
    with torch.autocast(x.device.type, torch.bfloat16):
        output = first_tensor(model(x))
    output.mean().backward()
    model.zero_grad()


def time_step(step: Step, device: str, steps: int = 5) -> Timing:
    """The median of three runs of steps. The host's time counts, as it does for users."""
    on_gpu, spans = device == "cuda", []
    step()
    for _ in range(3):
        if on_gpu:
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        if on_gpu:
            torch.cuda.synchronize()
        spans.append((time.perf_counter() - start) * 1000 / steps)
    peak = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() if on_gpu else 0
    return Timing(statistics.median(spans), peak)


def steps_of(network: Network, device: str, with_compile: bool) -> tuple[dict[str, Step], float]:
    """Inference in bfloat16 and training under autocast, channels last; and optimize's time."""
    model: Any = network.build().to(device)
    x = torch.randn(network.batch if device == "cuda" else 2, *network.sample, device=device)
    if x.dim() > 3 and x.size(1) == 3:
        layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
        model, x = model.to(memory_format=layout), x.to(memory_format=layout)
    frozen, half = copy.deepcopy(model).eval().bfloat16(), x.bfloat16()
    start = time.perf_counter()
    fast = torch_ops.optimize(frozen)
    seconds = time.perf_counter() - start

    with torch.backends.cudnn.flags(enabled=True, benchmark=False):
        exact = infer(model.eval(), x[:2])
        errors = [relative_error(infer(each, half[:2]), exact) for each in (fast, frozen)]
    if not errors[0] <= 2 * errors[1] + 0.01:
        raise AssertionError(f"{network.name} is off by {errors[0]:.3g}, torch by {errors[1]:.3g}")
    steps: dict[str, Step] = {
        "eager": partial(infer, frozen, half),
        "ours": partial(infer, fast, half),
        "train eager": partial(train, model.train(), x),
        "train ours": partial(train, torch_ops.optimize(model), x),
    }
    if with_compile:
        steps["compile"] = partial(infer, torch.compile(frozen, dynamic=False), half)
        steps["ours, compiled"] = partial(infer, torch.compile(fast, dynamic=False), half)
    return steps, seconds


def model_table(names: Sequence[str], device: str, with_compile: bool) -> str:
    unknown = set(names) - set(NETWORKS)
    if unknown:
        raise SystemExit(
            f"--models has {', '.join(unknown)}; expected some of {', '.join(NETWORKS)}"
        )
    rows, header = [], []
    for name in names or HEADLINE:
        torch.compiler.reset()
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            steps, seconds = steps_of(NETWORKS[name], device, with_compile)
            timings = [time_step(step, device) for step in steps.values()]
        cells = [f"{t.milliseconds:.2f} ms, {t.peak_bytes / 1e6:.0f} MB" for t in timings]
        rows.append([name, *cells, f"{seconds:.2f} s"])
        header = ["Model", *steps, "optimize"]
    return markdown_table(header, rows)
