"""DDP, FSDP2 and DTensor, with two processes on loopback."""

import warnings

import torch
import torch.distributed as dist
from compare import leaves
from networks import Small
from table import OPS
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_module, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import torch_ops

CLOSE = {"atol": 1e-4, "rtol": 1e-3}


def gradients_of(model, x):
    model(x).square().mean().backward()
    grads = [parameter.grad for parameter in model.parameters()]
    return [grad.full_tensor() if hasattr(grad, "full_tensor") else grad for grad in grads]


def ddp(device, mesh):
    for layout in (torch.contiguous_format, torch.channels_last):
        model = Small().to(device, memory_format=layout)
        pair = [DistributedDataParallel(m) for m in (torch_ops.optimize(model), model)]
        x = torch.randn(2, 4, 3, 16, 16, device=device)[dist.get_rank()]
        for _ in range(2):  # the buckets are rebuilt after the first step
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                ours = gradients_of(pair[0], x)
            assert not [warning for warning in caught if "strides" in str(warning.message)]
            assert_close(ours, gradients_of(pair[1], x), **CLOSE)


def fsdp(device, mesh):
    model = Small().to(device)
    pair = [torch_ops.optimize(model), model]
    for each in pair:
        fully_shard(each.blocks[0], mesh=mesh)
        fully_shard(each, mesh=mesh)
    x = torch.randn(2, 4, 3, 16, 16, device=device)[dist.get_rank()]
    assert_close(*(gradients_of(each, x) for each in pair), **CLOSE)
    with torch.no_grad():
        assert_close(*(each.eval()(x) for each in pair), **CLOSE)


def dtensor_operators(device, mesh):
    for op in OPS:
        for case in op.small:
            tensors = case.tensors(device=device)
            is_batch = [
                name not in ("weight", "bias") and t.dim() == tensors[0].dim() > 0 and len(t) > 1
                for name, t in zip(case.shapes, tensors, strict=True)
            ]
            shards = leaves(
                distribute_tensor(tensor, mesh, [Shard(0) if batch else Replicate()])
                for tensor, batch in zip(tensors, is_batch, strict=True)
            )
            outputs = op.ours(case)(*shards), op.native(case)(*(tensors := leaves(tensors)))
            assert_close(outputs[0].full_tensor(), outputs[1], msg=f"{op.name} {case}", **CLOSE)
            if op.name.endswith(("pool", "interpolate")) or "conv" in op.name:
                assert outputs[0].placements == shards[0].placements
            for output in outputs:
                output.square().sum().backward()
            gradients = [shard.grad.full_tensor() for shard in shards]
            assert_close(gradients, [t.grad for t in tensors], msg=f"{op.name} {case}", **CLOSE)


def dtensor_model(device, mesh):
    model = Small().to(device).eval()
    fast = distribute_module(torch_ops.optimize(model), mesh)
    x = torch.randn(5, 3, 16, 16, device=device)
    with torch.no_grad():
        output = fast(distribute_tensor(x, mesh, [Shard(0)]))
        assert_close(output.full_tensor(), model(x), **CLOSE)
    assert output.placements == (Shard(0),)


def worker(rank, store, device, checks):
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    for check in checks:
        torch.manual_seed(0)
        check(device, mesh)
    dist.destroy_process_group()


def test_two_processes(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # On one GPU there is no NCCL, and Gloo has only what DDP needs.
    checks = [ddp] if device == "cuda" else [ddp, fsdp, dtensor_operators, dtensor_model]
    torch.multiprocessing.spawn(worker, (tmp_path / "store", device, checks), nprocs=2)
