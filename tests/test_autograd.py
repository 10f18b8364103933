"""Backward, double backward, forward mode and torch.func, for every operator."""

import itertools

import pytest
import torch
from compare import leaves
from table import each_small_case
from torch import func
from torch.testing import assert_close


@each_small_case
def test_first_derivatives(op, case, device):
    tensors = leaves(case.tensors(torch.float64, device))
    assert torch.autograd.gradcheck(
        op.ours(case),
        tensors,
        check_forward_ad=True,
        check_batched_grad=True,
        check_batched_forward_grad=op.name != "copy_",  # the old vmap has no in-place fallback
        fast_mode=True,
        nondet_tol=1e-12,
    )


@each_small_case
def test_second_derivatives(op, case, device):
    tensors = leaves(case.tensors(torch.float64, device))

    def function(*inputs):  # gradgradcheck needs every gradient to depend on some input
        return op.ours(case)(*inputs) * inputs[0].sum()

    assert torch.autograd.gradgradcheck(
        function, tensors, check_fwd_over_rev=True, fast_mode=True, nondet_tol=1e-12
    )


@each_small_case
@pytest.mark.parametrize("transform", [func.grad, func.jacfwd, func.hessian])
def test_torch_func(op, case, transform, device):
    tensors = case.tensors(torch.float64, device)
    native = torch.clone if op.name == "contiguous" else op.native(case)  # torch cannot vmap it

    def derivative(function):
        def loss(*inputs):
            if op.name == "copy_":  # under vmap, the destination must be mapped as the source is
                inputs = (inputs[0] + 0 * inputs[1], inputs[1])
            return function(*inputs).sin().sum()

        return transform(loss, argnums=tuple(range(len(tensors))))(*tensors)

    assert_close(derivative(op.ours(case)), derivative(native))


@each_small_case
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_over_any_arguments(op, case, device):
    samples = [case.tensors(torch.float64, device) for _ in range(3)]
    for mapped in itertools.product([True, False], repeat=len(case.shapes)):
        if not any(mapped) or (op.name == "copy_" and not mapped[0]):
            continue
        rows = [[row[i] if m else samples[0][i] for i, m in enumerate(mapped)] for row in samples]
        columns = zip(zip(*rows, strict=True), mapped, strict=True)
        inputs = [torch.stack(column, -1) if m else column[0] for column, m in columns]
        output = func.vmap(op.ours(case), tuple(-1 if m else None for m in mapped))(*inputs)
        assert_close(output, torch.stack([op.native(case)(*row) for row in rows]))


@each_small_case
def test_per_sample_gradients(op, case, device):
    samples = [case.tensors(torch.float64, device) for _ in range(3)]

    def gradient(function):
        everything = tuple(range(len(case.shapes)))
        return func.grad(lambda *inputs: function(*inputs).sin().sum(), everything)

    def stacked(rows):
        return tuple(torch.stack(column) for column in zip(*rows, strict=True))

    expected = stacked([gradient(op.native(case))(*row) for row in samples])
    assert_close(func.vmap(gradient(op.ours(case)))(*stacked(samples)), expected)


@each_small_case
def test_one_gradient_at_a_time(op, case, device):
    tensors = case.tensors(torch.float64, device)
    for wanted in tensors:
        wanted.requires_grad_()
        ours, native = (f(*tensors).sin().sum() for f in (op.ours(case), op.native(case)))
        assert_close(torch.autograd.grad(ours, wanted), torch.autograd.grad(native, wanted))
        wanted.requires_grad_(False)
