"""optimize on torchvision's and timm's networks."""

import copy

import pytest
import timm
import torch
from networks import observed, randomise_norms

import torch_ops
from benchmarks import torchscript
from benchmarks.accuracy import relative_error
from benchmarks.networks import Network

TORCHVISION = """resnet18 resnext50_32x4d mobilenet_v2 mobilenet_v3_small shufflenet_v2_x0_5
densenet121 googlenet squeezenet1_1 mnasnet0_5 regnet_y_400mf efficientnet_b0 convnext_tiny
deeplabv3_mobilenet_v3_large lraspp_mobilenet_v3_large"""
TIMM = """resnet18d tf_efficientnet_lite0 efficientnet_b0 convnext_atto ghostnet_050 repvgg_a0
hrnet_w18_small mixnet_s resnest14d poolformer_s12 mobilevit_xxs nf_resnet26 cs3darknet_s"""
NETWORKS = [
    *(Network("torchvision", name, (3, 64, 64)) for name in TORCHVISION.split()),
    *(Network("timm", name, (3, 64, 64)) for name in TIMM.split()),
    Network("torchvision", "r2plus1d_18", (3, 4, 16, 16)),
]


@pytest.fixture(autouse=True)
def one_thread():
    """In float64 torch starts its threads for each group, which crawls beside another worker."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def flat(tensors):
    return torch.cat([tensor.flatten().double() for tensor in tensors if tensor is not None])


def without_randomness(model):
    """A mask is drawn in memory order, and so differs between layouts."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        if type(module).__name__ == "StochasticDepth":
            module.p = 0.0
    return model


def check(model, x):
    """float64 shows that the graph is the same, and float32 that the fused kernels are right."""
    fast, report = torch_ops.optimize(model, report=True)
    assert sum(note.replaced for note in report) > 10
    assert list(fast.state_dict()) == list(model.state_dict())
    wide, exact = (observed(copy.deepcopy(each).double(), x.double()) for each in (fast, model))
    # Each relu that flips on a rounding moves a small batch's gradients by about a hundredth.
    slack = 1e-5, 1e-5, 0.05, 1e-5
    for *results, least in zip(
        wide, observed(fast, x), observed(model, x), exact, slack, strict=True
    ):
        if results[-1]:
            in_float64, ours, native = (
                relative_error(flat(r), flat(results[-1])) for r in results[:3]
            )
            assert in_float64 < 1e-7  # on a GPU, torch's hardswish has a float32 constant
            assert ours <= 5 * native + least


@pytest.mark.parametrize("network", NETWORKS, ids=lambda n: f"{n.library}-{n.name}")
@pytest.mark.parametrize("training", [False, True])
def test_architecture(network, training, device):
    model = without_randomness(randomise_norms(network.build())).to(device).train(training)
    check(model, torch.randn(4, *network.sample, device=device))


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_pretrained(name, monkeypatch):
    # A timeout of years from the environment overflows poll() in the hub's client.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 300)
    try:
        model = timm.create_model(name, pretrained=True)
    except OSError:
        pytest.skip("the weights could not be downloaded")
    x = torch.randn(2, 3, 96, 96)
    check(model.eval(), x)
    check(model.train(), x)


@pytest.mark.parametrize("network", NETWORKS[:5] + NETWORKS[11:18], ids=lambda n: n.name)
def test_torchscript(network):
    model, x = randomise_norms(network.build()).eval(), torch.randn(1, *network.sample)
    scripted = torchscript.script(torch_ops.optimize(model))
    assert "_fused" in scripted.code
    with torch.no_grad():
        torch.testing.assert_close(scripted(x), torchscript.script(model)(x), atol=1e-4, rtol=1e-3)
