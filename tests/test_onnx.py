"""ONNX export, with the values checked in ONNX Runtime."""

import onnxruntime
import pytest
import torch
import torchvision
from compare import Module, all_small_cases
from table import OPS
from torch.testing import assert_close

import torch_ops

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

IMAGE = (2, 3, 11, 13)
CALLS = {
    "uneven average": lambda x: torch_ops.adaptive_avg_pool(x, (4, 5)),
    "uneven maximum": lambda x: torch_ops.adaptive_max_pool(x, (4, 5)),
    "indices": lambda x: torch_ops.max_pool(x, 3, 2, 1, return_indices=True),
    "ceil_mode": lambda x: (
        torch_ops.max_pool(x, 2, ceil_mode=True),
        torch_ops.avg_pool(x, 4, 3, 1, ceil_mode=True),
        torch_ops.avg_pool(x, 3, 2, 1, count_include_pad=False),
        torch_ops.avg_pool(x, 2, divisor_override=3),
    ),
    "antialias": lambda x: tuple(
        torch_ops.interpolate(x, size, mode=mode, align_corners=aligned, antialias=True)
        for mode, size, aligned in [
            ("bilinear", (4, 5), False),
            ("bicubic", (5, 20), False),
            ("bilinear", (7, 3), True),
        ]
    ),
    "nearest": lambda x: (
        torch_ops.interpolate(x, scale_factor=2),
        torch_ops.interpolate(x, (33, 7)),
        torch_ops.interpolate(x, scale_factor=1.7, mode="nearest-exact"),
    ),
    "linear and cubic": lambda x: (
        torch_ops.interpolate(x, scale_factor=1.7, mode="bilinear"),
        torch_ops.interpolate(x, (20, 1), mode="bilinear"),
        torch_ops.interpolate(x, x.shape[-2:][::-1], mode="bicubic", align_corners=True),
        torch_ops.interpolate_raw(x, (17, 9), None, "bilinear", "asymmetric", None, False),
    ),
    "torch.ops": lambda x: torch.ops.myops.global_max_pool(x, False),
}


def check_export(model, example, other=None, dynamic_shapes=None):
    names = [f"input{i}" for i in range(len(example))]
    options = {"input_names": names, "dynamic_shapes": dynamic_shapes, "verbose": False}
    program = torch.onnx.export(model.eval(), example, **options)
    proto = program.model_proto
    assert {node.domain for node in proto.graph.node} <= {""}
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    tensors = other or example
    feed = {given.name: tensors[names.index(given.name)].numpy() for given in session.get_inputs()}
    expected = torch.utils._pytree.tree_leaves(model(*tensors))
    assert_close(list(map(torch.tensor, session.run(None, feed))), expected, atol=1e-4, rtol=1e-4)
    return [node.op_type for node in proto.graph.node]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_each_operator(op):
    check_export(*all_small_cases([op]))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_pools_and_resizes(name, dynamic):
    shapes = ((dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO),),) if dynamic else None
    other = (torch.randn(3, 3, 18, 15),) if dynamic else None
    check_export(Module(CALLS[name]), (torch.randn(IMAGE),), other, shapes)


def test_an_optimized_model():
    model = torchvision.models.resnet18(num_classes=5).eval()
    kinds = check_export(torch_ops.optimize(model), (torch.randn(2, 3, 40, 40),))
    assert kinds.count("Conv") == 20
    assert "MaxPool" in kinds
    assert "BatchNormalization" not in kinds
