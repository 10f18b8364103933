"""What optimize fuses, and that it is right on the code that could mislead it."""

import copy
import io
import random

import pytest
import torch
from misleading import BUILDERS, Base, DataDependent, SecondReader, WritesThroughAView, changed
from networks import Small, assert_acts_alike
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing import assert_close

import torch_ops
from benchmarks import torchscript

IMAGE = (2, 4, 8, 8)
SEEN = []
SETTINGS = {"gain": 1.0}


@pytest.mark.parametrize("build", BUILDERS, ids=lambda build: build.__name__)
@pytest.mark.parametrize("training", [False, True])
def test_misleading_code(build, training, device):
    model = build().to(device).train(training)
    fast = torch_ops.optimize(model)
    for sign in (1, -1):
        assert_acts_alike(fast, model, torch.randn(IMAGE, device=device) + sign)


def texts(model):
    return [(note.module, note.text) for note in torch_ops.optimize(model, report=True)[1]]


def test_the_report_says_what_was_fused():
    assert texts(Base().eval()) == [
        ("", "channels last"),
        ("a", "conv2d + batch_norm + relu"),
        ("b", "conv2d + add + relu"),
    ]
    assert ("norm", "batch_norm + relu") in texts(Base())
    assert "replaced  b  conv2d + add + relu" in str(torch_ops.optimize(Base().eval(), True)[1])


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (SecondReader, "second reader"),
        (DataDependent, "depends on the input (misleading.py:"),
        (WritesThroughAView, "view depends on the strides"),
        (changed(lambda m: m.a.register_forward_hook(print)), "it has hooks"),
        (changed(lambda m: parametrizations.weight_norm(m.a)), "not a plain tensor"),
    ],
)
def test_the_report_says_what_was_left(build, reason):
    assert any(reason in text for _, text in texts(build().eval()))


def test_a_refused_forward_still_has_its_modules_replaced():
    fast = torch_ops.optimize(DataDependent())
    assert type(fast.a) is torch_ops.nn.Conv2d
    assert type(torch_ops.optimize(nn.MaxPool2d(2))) is torch_ops.nn.MaxPool2d


def test_inference_runs_no_batch_norm(device):
    fast = torch_ops.optimize(Small().to(device).eval())
    with (
        torch.no_grad(),
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as run,
    ):
        fast(torch.randn(2, 3, 16, 16, device=device))
    names = {event.name for event in run.events()}
    assert {"myops::_fold_norms", "myops::max_pool", "myops::interpolate"} <= names
    assert not [name for name in names if "batch_norm" in name]


def test_the_given_model_is_untouched():
    model, x = Small(), torch.randn(2, 3, 16, 16)
    before, kinds = copy.deepcopy(model.state_dict()), list(map(type, model.modules()))
    fast = torch_ops.optimize(model)
    fast(x).sum().backward()
    torch.optim.SGD(fast.parameters(), lr=1).step()
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert list(map(type, model.modules())) == kinds
    assert all(parameter.grad is None for parameter in model.parameters())
    assert isinstance(fast, Small)


def test_checkpoints_move_both_ways_and_folding_follows_them(device):
    model, other = Small().to(device).eval(), Small().to(device).eval()
    fast, x = torch_ops.optimize(model), torch.randn(2, 3, 16, 16, device=device)
    assert_acts_alike(fast, model, x)
    fast.load_state_dict(other.state_dict())
    assert_acts_alike(fast, other, x)
    model.load_state_dict(fast.state_dict())
    assert_acts_alike(fast, model, x)
    assert all(tensor.is_contiguous() for tensor in fast.state_dict().values())


CHANGES = {
    "train": lambda m: m.train(),
    "frozen norm": lambda m: m.train().norm.eval(),
    "data": lambda m: m.norm.running_var.data.mul_(4),
    "eps": lambda m: setattr(m.norm, "eps", 0.5),
    "padding mode": lambda m: setattr(m.a, "padding_mode", "reflect"),
    "bias": lambda m: setattr(m.a, "bias", None),
    "module": lambda m: m.add_module("b", nn.Tanh()),
    "hook": lambda m: m.a.register_forward_hook(lambda module, args, output: -output),
    "forward": lambda m: setattr(m.b, "forward", torch.cos),
    "parametrization": lambda m: parametrizations.weight_norm(m.a),
    "dtype": lambda m: m.double(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changes_after_optimize(change, device):
    model, x = Base().to(device).eval(), torch.randn(IMAGE, device=device)
    fast = torch_ops.optimize(model)
    assert_acts_alike(fast, model, x)
    for each in (fast, model):
        CHANGES[change](each)
    assert_acts_alike(fast, model, x.to(model.scale.dtype))


class UsesGlobals(Base):
    def forward(self, x, extra=None, *, gain=1):
        y = self.a(x).relu() * SETTINGS["gain"] * gain
        SEEN.append(y)
        return y if extra is None else y + extra


def test_globals_and_optional_arguments(monkeypatch):
    model, x = UsesGlobals(), torch.randn(IMAGE)
    SEEN.clear()
    fast = torch_ops.optimize(model)
    assert SEEN == []
    for args, kwargs in [((x,), {}), ((x, x), {}), ((x, 2), {"gain": 3}), ((), {"x": x})]:
        monkeypatch.setitem(SETTINGS, "gain", random.random())
        assert_close(fast(*args, **kwargs), model(*args, **kwargs))
    assert len(SEEN) == 8


def test_hooks_record_into_the_users_own_object():
    class Recorder(list):
        def hook(self, module, args, output):
            self.append(output.shape)

    model, recorder = Base(), Recorder()
    model.a.register_forward_hook(recorder.hook)
    fast = torch_ops.optimize(model)
    fast(torch.randn(IMAGE))
    with nn.modules.module.register_module_forward_hook(recorder.hook):
        fast(torch.randn(IMAGE))
    assert len(recorder) == 1 + 5


class ReturnsViews(Base):
    def forward(self, x):
        y = self.b(self.a(x))
        return y, y[0], {"tokens": y.flatten(2).transpose(1, 2)}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_have_torchs_layout(layout):
    model, x = nn.Sequential(ReturnsViews()), torch.randn(IMAGE).contiguous(memory_format=layout)
    fast = torch_ops.optimize(model)
    for each in (fast, fast[0]):
        assert_close(each(x), model(x), check_stride=True)


def test_pools_of_integers():
    model = nn.Sequential(nn.MaxPool2d(2), nn.AvgPool2d(2))
    x = torch.randint(-99, 99, IMAGE)
    assert_close(torch_ops.optimize(model)(x), model(x))


def test_bad_input_is_still_refused():
    fast = torch_ops.optimize(Base().eval())
    with torch.no_grad(), pytest.raises(ValueError, match=r"expected 4D input \(got 3D"):
        fast(torch.randn(4, 4, 8))
    with pytest.raises(TypeError, match=r"expected a torch\.nn\.Module"):
        torch_ops.optimize(torch.relu)


def test_copies_and_pickles():
    model, x = Small().eval(), torch.randn(2, 3, 16, 16)
    fast, file = torch_ops.optimize(model), io.BytesIO()
    torch.save(fast, file)
    file.seek(0)
    copies = copy.deepcopy(fast), torch.load(file, weights_only=False), torch_ops.optimize(fast)
    nn.init.zeros_(fast.head.weight)
    for each in copies:
        assert_acts_alike(each, model, x)
    assert_close(copies[0].stem[:2](x), model.stem[:2](x))


@pytest.mark.parametrize(
    "wrap",
    [torch.fx.symbolic_trace, torchscript.script, lambda m: torch.compile(m, backend="eager")],
)
def test_a_model_that_another_tool_has_had(wrap):
    model = wrap(nn.Sequential(Base(), nn.MaxPool2d(2)).eval())
    fast = torch_ops.optimize(model)
    for each in (fast, copy.deepcopy(fast)):
        assert_acts_alike(each, model, torch.randn(IMAGE))


def test_names_stay_text():
    model = nn.Sequential()
    for name in ("a'] + 1 #", "class", "x\ny"):
        model.add_module(name, nn.Conv2d(4, 4, 1))
    assert_acts_alike(torch_ops.optimize(model), model, torch.randn(IMAGE))


def test_source_that_was_edited_is_not_trusted(tmp_path, monkeypatch):
    source = "import torch\nclass Net(torch.nn.Conv2d):\n  def forward(self, x):\n"
    source += "    return super().forward(x).{}()\n"
    (tmp_path / "edited.py").write_text(source.format("relu"))
    monkeypatch.syspath_prepend(tmp_path)
    model = __import__("edited").Net(4, 4, 1)
    (tmp_path / "edited.py").write_text(source.format("sigmoid"))
    assert_acts_alike(torch_ops.optimize(model), model, torch.randn(IMAGE))
