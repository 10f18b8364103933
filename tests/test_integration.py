"""Every operator under torch's compilers, serialisers and modes."""

import pytest
import torch
from compare import Module, all_small_cases, leaves, reloaded
from layouts import LAYOUTS
from table import OPS, each_case, each_small_case
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

from benchmarks import torchscript
from benchmarks.measure import step


def assert_trains_alike(function, expected, tensors):
    gradient = torch.randn_like(expected(*tensors))
    assert_close(
        step(function, leaves(tensors), gradient), step(expected, leaves(tensors), gradient)
    )


def with_batch(case, tensors, batch):
    """The same case at another batch size."""
    varies = [name not in ("weight", "bias") for name in case.shapes]
    return [
        torch.randn(batch, *t.shape[1:]).to(t) if v and t.dim() == tensors[0].dim() else t
        for t, v in zip(tensors, varies, strict=True)
    ]


@each_case
@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "gapped"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fake_tensors_have_the_real_strides(op, case, layout, dtype, device):
    tensors = leaves(LAYOUTS[layout](tensor) for tensor in case.tensors(dtype, device))
    real = op.ours(case)(*tensors)
    with FakeTensorMode() as mode:
        fake = op.ours(case)(*map(mode.from_tensor, tensors))
    assert (fake.shape, fake.dtype, fake.device) == (real.shape, real.dtype, real.device)
    assert fake.stride() == real.stride() or real._is_view() or real.numel() == 0


@each_small_case
def test_opcheck(op, case, device):
    tensors = leaves(case.tensors(device=device))
    if op.name == "copy_":
        tensors[0] = tensors[0].detach()
    arguments = dict(zip(case.shapes, tensors, strict=True)) | op.schema_arguments(case)
    overload = "padding" if isinstance(arguments.get("padding"), str) else "default"
    function = getattr(getattr(torch.ops.myops, op.name), overload)
    ordered = [arguments.get(a.name, a.default_value) for a in function._schema.arguments]
    torch.library.opcheck(function, tuple(ordered))


@each_small_case
@pytest.mark.compiles
def test_compile_with_dynamic_shapes(op, case, device):
    torch.compiler.reset()
    compiled = torch.compile(op.ours(case), fullgraph=True, dynamic=True)
    tensors = case.tensors(device=device)
    assert_trains_alike(compiled, op.native(case), with_batch(case, tensors, 7))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_trains_alike(compiled, op.native(case), with_batch(case, tensors, 9))


@each_small_case
def test_compiled_autograd(op, case, device):
    torch.compiler.reset()
    for batch in (2, 7, 9):
        tensors = leaves(with_batch(case, case.tensors(device=device), batch))
        expected = torch.autograd.grad(op.native(case)(*tensors).sin().sum(), tensors)
        loss = op.ours(case)(*tensors).sin().sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
            loss.backward()
        assert_close(tuple(tensor.grad for tensor in tensors), expected)


@each_small_case
def test_export_save_and_load(op, case, device):
    tensors = case.tensors(device=device)
    dynamic = tuple({0: torch.export.Dim.AUTO} for _ in tensors)
    example = tuple(with_batch(case, tensors, 7))
    program = torch.export.export(Module(op.ours(case)), example, dynamic_shapes=(dynamic,))
    loaded = reloaded(program, torch.export.save, torch.export.load).module()
    assert_trains_alike(loaded, op.native(case), with_batch(case, tensors, 5))


@pytest.mark.compiles
def test_aot_inductor(device, tmp_path):
    module, tensors = all_small_cases(OPS, device)
    program, path = torch.export.export(module, tensors), str(tmp_path / "all.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=path)
    assert_close(torch._inductor.aoti_load_package(path)(*tensors), module(*tensors))


@each_small_case
def test_script_save_and_load(op, case, device):
    names = ", ".join(case.shapes)
    arguments = [f"{n}={n}.clone()" if n == "dst" else f"{n}={n}" for n in case.shapes]
    arguments += [f"{name}={value!r}" for name, value in op.schema_arguments(case).items()]
    source = f"def f({names}):\n  return torch.ops.myops.{op.name}({', '.join(arguments)})\n"
    scripted = reloaded(torch.jit.CompilationUnit(source).f, torchscript.save, torchscript.load)
    for _ in range(3):  # the executor specialises the graph after its first runs
        assert_trains_alike(scripted, op.native(case), case.tensors(device=device))
    assert torch.autograd.gradcheck(
        scripted, leaves(case.tensors(torch.float64, device)), fast_mode=True, nondet_tol=1e-12
    )


@each_small_case
def test_trace_save_and_load(op, case, device):
    tensors = case.tensors(device=device)
    traced = torchscript.trace(Module(op.ours(case)), tuple(tensors))
    assert f"myops::{op.name}" in str(traced.graph)
    loaded = reloaded(traced, torchscript.save, torchscript.load)
    assert_trains_alike(loaded, op.native(case), with_batch(case, tensors, 5))


@each_small_case
def test_autocast(op, case, device):
    tensors = case.tensors(device=device)
    with torch.autocast(device, torch.bfloat16):
        output, expected = op.ours(case)(*leaves(tensors)), op.native(case)(*tensors)
    lowered = torch.bfloat16 if op.name.startswith("conv") else expected.dtype
    assert_close(output, expected.to(lowered), atol=0.05, rtol=0.05)


@each_small_case
def test_inference_mode(op, case, device):
    with torch.inference_mode():
        tensors = case.tensors(device=device)
        assert_close(op.ours(case)(*tensors), op.native(case)(*tensors))


@each_small_case
def test_tensor_subclasses_and_fx_see_the_call(op, case):
    class Tagged(torch.Tensor):
        pass

    tensors = [tensor.as_subclass(Tagged) for tensor in case.tensors()]
    assert type(op.ours(case)(*tensors)) is Tagged
    graph = torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    op.ours(case)(*(torch.fx.Proxy(graph.placeholder(name), tracer) for name in case.shapes))
    assert list(graph.nodes)[-1].target is getattr(torch.ops.myops, op.name)
