"""Streams, graph capture, threads and memory, for every operator."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
import torch
from compare import leaves
from table import OPS, each_small_case
from torch.testing import assert_close

import torch_ops
from benchmarks import native
from benchmarks.measure import extra_memory, step


@each_small_case
@pytest.mark.cuda
def test_runs_on_the_current_stream_without_synchronising(op, case):
    values = case.tensors(device="cuda")
    gradient = torch.randn_like(op.native(case)(*values))
    expected = step(op.native(case), leaves(values), gradient)
    tensors = leaves(torch.zeros_like(value) for value in values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        torch._foreach_copy_([tensor.detach() for tensor in tensors], values)
        torch.cuda.set_sync_debug_mode("error")
        try:
            results = step(op.ours(case), tensors, gradient)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert_close(results, expected)


@each_small_case
@pytest.mark.cuda
def test_graph_replays_on_new_values(op, case):
    tensors = leaves(case.tensors(device="cuda"))
    gradient = torch.randn_like(op.native(case)(*tensors))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(op.ours(case), tensors, gradient)
    torch._foreach_copy_([tensor.detach() for tensor in tensors], case.tensors(device="cuda"))
    graph.replay()
    assert_close(results, step(op.native(case), leaves(tensors), gradient))


@pytest.mark.cuda
def test_graph_capture_on_the_first_call_of_a_process():
    program = """
import torch, torch_ops
x = torch.randn(2, 8, 40, 40).cuda().requires_grad_()
weight = torch.randn(8, 8, 3, 3).cuda()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = torch_ops.global_avg_pool(torch_ops.conv(torch_ops.permute(x, [0, 1, 3, 2]), weight))
    (gradient,) = torch.autograd.grad(y.sum(), x)
graph.replay()
expected = torch.conv2d(x.mT, weight).mean((2, 3), True)
torch.testing.assert_close(y, expected, atol=1e-2, rtol=1e-2)
(native_gradient,) = torch.autograd.grad(expected.sum(), x)
torch.testing.assert_close(gradient, native_gradient, atol=1e-4, rtol=1e-2)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.cuda
def test_each_kernel_waits_for_the_one_before():
    """Kernels start early on Hopper, while the previous one still reads and writes."""
    start = torch.randn(32, 48, 40, 40, device="cuda")

    def chain(library):
        x = start.clone()
        for _ in range(20):
            x = library.permute(x, [0, 1, 3, 2])
            library.copy_(x[:, :, :1, :1], library.global_max_pool(x[:, :, 1:]))
        return x

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = chain(torch_ops)
    graph.replay()
    assert torch.equal(result, chain(native))


def test_many_threads_with_changing_shapes(device):
    def work(seed):
        rng = Random(seed % 4)  # so that threads also meet on the same plans
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            for op in OPS * 2:
                case = op.random(rng)
                tensors = case.tensors(torch.float64, device)
                assert_close(op.ours(case)(*tensors), op.native(case)(*tensors))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.cuda
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "function",
    [
        torch_ops.global_avg_pool,
        torch_ops.global_max_pool,
        lambda x: torch_ops.permute(x, [3, 1, 0, 2]),
        lambda x: torch_ops.rearrange(x, "b c (h p) w -> b h (w p c)", p=4),
    ],
)
def test_no_hidden_copy(function, memory_format):
    x = torch.randn(2, 32, 256, 256, device="cuda").to(memory_format=memory_format)
    gradient = torch.randn_like(function(x))
    extra = extra_memory(lambda: step(function, leaves([x]), gradient), "cuda")
    assert extra < x.nbytes / 50
