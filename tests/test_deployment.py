"""An optimized model under torch's compilers, serialisers and training tools."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from compare import reloaded
from misleading import DataDependent
from networks import Small, assert_acts_alike
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import (
    apply_activation_checkpointing,
)
from torch.testing import assert_close

import torch_ops
from benchmarks import torchscript

CLOSE = {"atol": 1e-4, "rtol": 1e-3}
DYNAMIC = ({0: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO},)
each_mode = pytest.mark.parametrize("training", [False, True])


@pytest.fixture
def pair(device):
    torch.compiler.reset()
    model = Small().to(device).eval()
    return torch_ops.optimize(model), model


def images(device, batch=2, side=16):
    return torch.randn(batch, 3, side, side + 4, device=device)


@each_mode
@pytest.mark.compiles
def test_compile_with_dynamic_shapes(pair, training, device):
    fast, model = (each.train(training) for each in pair)
    compiled = torch.compile(fast, fullgraph=True, dynamic=True)
    assert_acts_alike(compiled, model, images(device, 5, 36))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_acts_alike(compiled, model, images(device, 7, 44))


def test_compile_sees_the_fused_graph_and_later_changes(pair, device):
    fast, model = pair
    graphs = []
    compiled = torch.compile(fast, backend=lambda graph, _: graphs.append(graph) or graph)
    x = images(device)
    assert_close(compiled(x), model(x), **CLOSE)
    (graph,) = graphs
    assert "_fold_norms" in graph.code
    for each in pair:
        each.blocks[0].norm.train()
    assert_close(compiled(x), model(x), **CLOSE)


@pytest.mark.compiles
@pytest.mark.parametrize("imports", ["torch_ops", "torch._inductor.lowering, torch_ops"])
def test_compile_after_many_residuals(imports):
    program = f"""
import torch, {imports}

def deep(x, weight):
    for _ in range(30):
        x = torch_ops.conv(x, weight, residual=x)
    return torch_ops.global_avg_pool(x)

tensors = torch.ones(1, 1, 2), torch.ones(1, 1, 1)
assert torch.compile(deep, options={{"fx_graph_cache": False}})(*tensors) == 2**30
"""
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"CI": "1"}, check=True, timeout=300
    )


def test_compile_has_no_new_graph_breaks():
    model, x = torch.nn.Sequential(DataDependent(), DataDependent()), torch.randn(2, 4, 8, 8)
    ours, native = (torch._dynamo.explain(m)(x) for m in (torch_ops.optimize(model), model))
    assert ours.graph_break_count <= native.graph_break_count


@pytest.mark.cuda
@pytest.mark.compiles
@each_mode
def test_cuda_graphs(training):
    torch.compiler.reset()
    model = Small().cuda().train(training)
    fast, x = torch_ops.optimize(model), images("cuda")
    compiled = torch.compile(copy.deepcopy(fast), mode="reduce-overhead")
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        fast.head(torch.ones(2, 32, device="cuda"))  # cuBLAS cannot start up under capture
        with torch.cuda.graph(graph):
            output = fast(x)
        for _ in range(4):
            x.normal_()
            graph.replay()
            assert_close([output, compiled(x)], [model(x)] * 2, **CLOSE)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@each_mode
def test_script(pair, training, device):
    fast, model = (each.train(training) for each in pair)
    loaded = reloaded(torchscript.script(fast), torchscript.save, torchscript.load)
    assert ("myops::_fold_norms" in str(loaded.inlined_graph)) != training
    assert list(loaded.state_dict()) == list(model.state_dict())
    for mode in (training, training, not training):
        assert_acts_alike(loaded.train(mode), model.train(mode), images(device))


def test_trace(pair, device):
    fast, model = pair
    loaded = reloaded(torchscript.trace(fast, images(device)), torchscript.save, torchscript.load)
    assert "myops::_fold_norms" in str(loaded.inlined_graph)
    assert_acts_alike(loaded, model, images(device, 3, 24))
    frozen, x = torchscript.freeze(loaded), images(device)
    assert "_fold_norms" not in str(frozen.graph)
    assert_close(frozen(x), model(x), **CLOSE)


@each_mode
@pytest.mark.parametrize("strict", [False, True])
def test_export(pair, training, strict, device):
    fast, model = (each.train(training) for each in pair)
    program = torch.export.export(
        fast, (images(device, 5, 36),), dynamic_shapes=DYNAMIC, strict=strict
    )
    assert "myops._conv_layer" in program.graph_module.code
    loaded = reloaded(program, torch.export.save, torch.export.load).run_decompositions({}).module()
    x = images(device, 3, 24)
    assert_close(loaded(x), model(x), **CLOSE)
    state = dict(loaded.state_dict())
    assert_close(state, {name: model.state_dict()[name] for name in state}, **CLOSE)


@pytest.mark.compiles
def test_aot_inductor(pair, device, tmp_path):
    fast, model = pair
    with torch.no_grad():
        program = torch.export.export(fast, (images(device, 5, 36),), dynamic_shapes=DYNAMIC)
        path = torch._inductor.aoti_compile_and_package(
            program, package_path=str(tmp_path / "m.pt2")
        )
        x = images(device, 3, 24)
        assert_close(torch._inductor.aoti_load_package(path)(x), model(x), **CLOSE)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(pair, reentrant, device):
    x, results = images(device).requires_grad_(), []
    for each in pair:
        torch.utils.checkpoint.checkpoint(each.train(), x, use_reentrant=reentrant).sum().backward()
        apply_activation_checkpointing(each, check_fn=lambda m, each=each: m in list(each.blocks))
        each(x).sum().backward()
        results.append([parameter.grad for parameter in each.parameters()])
    assert_close(*results, atol=1e-3, rtol=1e-3)


def test_autocast_and_grad_scaler(pair, device):
    x, losses = images(device, 8), []
    for each in pair:
        optimizer = torch.optim.SGD(each.train().parameters(), lr=0.05)
        scaler = torch.amp.GradScaler(device, init_scale=2.0**32, backoff_factor=2.0**-24)
        for _ in range(4):
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16):
                loss = (each(x).float() - 1).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.item())
        assert scaler.get_scale() == 2**8  # the first step overflowed, and only that
        with torch.no_grad(), torch.autocast(device, torch.float16):
            losses.append(each.eval()(x).mean().item())
    assert losses[:5] == pytest.approx(losses[5:], abs=0.01)
    assert losses[3] < losses[1] == pytest.approx(losses[0])


def test_torch_func(pair, device):
    def per_sample(model, x):
        def loss(parameters, sample):
            return torch.func.functional_call(model, parameters, sample[None]).sum()

        return torch.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), x)

    x = images(device)
    assert_close(*(per_sample(each, x) for each in pair), **CLOSE)
