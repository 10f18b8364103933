"""Holding an operator's output and gradients against torch's."""

import io

import torch

from benchmarks.accuracy import check_accuracy, widened
from benchmarks.measure import step


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def all_small_cases(ops, device="cpu"):
    """One module that makes all their calls, and its inputs."""
    cases = [(op, case) for op in ops for case in op.small]

    def calls(*tensors):
        left = iter(tensors)
        return [op.ours(case)(*(next(left) for _ in case.shapes)) for op, case in cases]

    return Module(calls), tuple(t for _, case in cases for t in case.tensors(device=device))


def reloaded(module, save, load):
    file = io.BytesIO()
    save(module, file)
    file.seek(0)
    return load(file)


def assert_same(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def leaves(tensors):
    return [tensor.detach().requires_grad_() for tensor in tensors]


def compare(ours, native, tensors, exact=False, layout=lambda gradient: gradient):
    """Checks inference, then training. Returns our output and gradients from the latter."""
    doubles = [widened(tensor.cpu()) for tensor in tensors]
    output, expected = ours(*tensors), native(*tensors)
    if exact:
        assert_same(output, expected)
    check_accuracy(output, expected, native(*doubles))

    # With a mean of zero, a bias gradient would be all cancellation, and its error all luck.
    gradient = layout((torch.randn(output.shape) + 1).to(output))
    results = step(ours, leaves(tensors), gradient)
    peers = step(native, leaves(tensors), gradient.clone())
    references = step(native, leaves(doubles), widened(gradient.cpu()))
    for trio in zip(results, peers, references, strict=True):
        check_accuracy(*trio)
    return results
