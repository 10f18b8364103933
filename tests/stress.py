"""Seeded random cases against float64, in many processes. GPU tensors get guarded margins."""

import argparse
import ctypes
import math
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from random import Random

import pytest
import torch
from compare import leaves
from layouts import LAYOUTS, random_layout
from random_cases import random_dense_layer, random_depthwise_layer
from routes import ON_HOPPER, force
from table import FLOATS, OPS, OPS_BY_NAME

import torch_ops
from benchmarks.accuracy import relative_error, widened
from benchmarks.measure import step

CHECKED_TOGETHER = 50  # cases, between two counts of damaged margins


def draw(rng):
    """An operator, a case, and perhaps a route. cuDNN is slow to plan a case, so it gets few."""
    kind = rng.random()
    if kind < 0.15:
        route = rng.choice(["sliding", "banded", "gather"])
        name, case = random_depthwise_layer(rng, route)
        return OPS_BY_NAME[name], case, rng.choice([route, route, "columns"])
    if kind < 0.18:
        name, case = random_dense_layer(rng)
        return OPS_BY_NAME[name], case, rng.choice([*ON_HOPPER, "patches", "cudnn_fused"])
    op = rng.choice([op for op in OPS if kind < 0.2 or not op.name.startswith("conv")])
    return op, op.random(rng), None


def check_case(seed, device):
    """Returns the strategies of its forward pass."""
    rng = Random(seed)
    torch.manual_seed(seed)
    op, case, route = draw(rng)
    arrange = rng.choice([*LAYOUTS.values(), *[partial(random_layout, rng=rng)] * 4])
    values = case.tensors(rng.choice(FLOATS))
    doubles = leaves(map(widened, values))
    exact = [op.native(case)(*doubles)]
    gradient = (torch.randn(exact[0].shape) + 1).to(values[0].dtype)
    exact += torch.autograd.grad(exact[0], doubles, gradient.double())

    tensors = [arrange(tensor.to(device)) for tensor in values]
    if route and device == "cuda":
        force(route, op.ours(case), tensors)
    results = step(op.ours(case), leaves(tensors), arrange(gradient.to(device)))
    results = [result.cpu() for result in [op.ours(case)(*tensors), *results]]
    exact = [reference.detach() for reference in [exact[0], *exact]]
    # A long sum can be past float16's range.
    exact = [each.where(each.to(gradient.dtype).isfinite(), math.inf) for each in exact]
    errors = list(map(relative_error, results, exact))
    epsilon = max(torch.finfo(values[0].dtype).eps, 1e-14)
    if op.exact and errors[:2] != [0, 0]:
        raise AssertionError("the output is not exact")
    if not all(error <= epsilon for error in errors):
        # torch's own error varies by chance, and over so many cases sometimes by several times.
        hangs = device == "cpu" and route and gradient.dtype == torch.bfloat16  # see conv/cpu.cpp
        copies = [tensor.clone() for tensor in (values if hangs else tensors)]
        peers = step(op.native(case), leaves(copies), gradient.to(device))
        for error, peer, reference in zip(errors, [peers[0], *peers], exact, strict=True):
            usual = relative_error(peer.detach().cpu(), reference)
            allowed = (2 + 60 / math.sqrt(peer.numel())) * max(epsilon, usual if usual < 0.1 else 0)
            if not error <= allowed:
                raise AssertionError(f"relative error is {error:.3g}, allowed {allowed:.3g}")
    return {kernel.strategy for kernel in torch_ops.explain(op.ours(case), *tensors)}


@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def check_seeds(seeds, device, allocator=None, deadline=math.inf):
    """Counts the cases and their strategies, and lists the failures."""
    count_damage = int
    if allocator:
        guarded = torch.cuda.memory.CUDAPluggableAllocator(
            allocator, "guarded_allocate", "guarded_free"
        )
        torch.cuda.memory.change_current_allocator(guarded)
        count_damage = ctypes.CDLL(allocator).count_damaged_bytes
    counts, failures, damage = Counter(), [], count_damage()
    for start in range(0, len(seeds), CHECKED_TOGETHER):
        some = seeds[start : start + CHECKED_TOGETHER] if time.time() < deadline else ()
        for seed in some:
            try:
                counts.update(["cases", *check_case(seed, device)])
            except pytest.skip.Exception:  # a route that this GPU lacks
                continue
            except (AssertionError, RuntimeError) as error:
                op, case, _ = draw(Random(seed))
                failures.append(f"seed {seed}: {op.name} {case}: {error}")
        if some and damage != (damage := count_damage()):
            failures.append(f"seeds {some}: wrote outside a tensor, or broke the CUDA context")
        if damage < 0:
            break
    return counts, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--processes", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop early after so long")
    arguments = parser.parse_args()
    seeds, count = range(arguments.first, arguments.first + arguments.cases), arguments.processes
    options = {"device": "cpu", "deadline": time.time() + arguments.seconds}
    with tempfile.TemporaryDirectory() as folder:
        if torch.cuda.is_available():
            source, library = Path(__file__).with_name("guarded_allocator.cu"), f"{folder}/guard.so"
            flags = ["-shared", "-Xcompiler=-fPIC", "-arch=native", "-cudart=shared"]
            subprocess.run(["nvcc", *flags, source, "-o", library], check=True)
            options |= {"device": "cuda", "allocator": library}
        with ProcessPoolExecutor(count, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
            parts = [seeds[i::count] for i in range(count)]
            counts, failures = zip(*pool.map(partial(check_seeds, **options), parts), strict=True)
    failures = [failure for part in failures for failure in part]
    print(*failures, dict(sorted(sum(counts, Counter()).items())), sep="\n")
    print(f"{len(failures)} failed on {options['device']}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
