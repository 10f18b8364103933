"""Models whose code could mislead a tool that rewrites them."""

import math
import random
import threading
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from networks import randomise_norms
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

from benchmarks import torchscript


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.scale = nn.Parameter(torch.randn(4, 1, 1))
        self.flag = True
        randomise_norms(self)

    def forward(self, x):
        return F.relu(self.b(self.norm(self.a(x)).relu()) + x)


class SecondReader(Base):
    def forward(self, x):
        y = self.a(x)
        z = self.norm(y)
        return z.relu() + z, self.b(y)


class SharedWeights(Base):
    def forward(self, x):
        return self.a(self.norm(self.a(x))) + self.norm(self.b(x)) + self.a.weight.sum()


class InputChangedBeforeTheSum(Base):
    def forward(self, x):
        y = self.a(x)
        z = x.detach() * 1
        with_conv = F.conv2d(z, self.b.weight.detach(), padding=1)
        z.mul_(2)
        return with_conv + z + y


class AddsIntoTheOtherOperand(Base):
    def forward(self, x):
        total = x.clone()
        alias = total
        total += self.a(x)
        return alias, self.b(x)


class InPlaceStatement(Base):
    def forward(self, x):
        y = self.a(x)
        y.relu_()
        return self.b(y)


class ChangesAnActivation(Base):
    def forward(self, x):
        y = F.leaky_relu(self.a(x), 0.1)
        y += x
        z = F.relu6(self.b(y))
        z *= 2
        return z


class BroadcastsTheConvolution(Base):
    def forward(self, x):
        return self.a(x.mean((2, 3), keepdim=True)) + x, self.b(x) + 1 + x.size(0)


class ScalesAndShifts(Base):
    def forward(self, x):
        y = self.a(x) * self.scale + self.scale.exp()
        return self.b(y) + self.scale.view(1, -1, 1, 1), self.b(x) * self.scale.view(-1).repeat(2)


class DataDependent(Base):
    def forward(self, x):
        y = self.norm(self.a(x))
        return self.b(y) if x.sum() > 0 else -y


class Views(Base):
    def forward(self, x):
        y = self.b(self.a(x))
        return y.view(y.size(0), -1)


class WritesThroughAView(Base):
    def forward(self, x):
        y = self.b(self.a(x))
        y.view(-1).mul_(3)
        return y


def flattened(y):
    try:
        return y.view(-1)
    finally:
        pass


class ViewsInAHelper(Base):
    def forward(self, x):
        return flattened(self.b(self.a(x)))


class ViewsAfterAChild(nn.Module):
    def __init__(self):
        super().__init__()
        self.child = Base()

    def forward(self, x):
        y = self.child(x)
        return y.view(-1) if y.sum() > 0 else y


class ReadsStrides(Base):
    def forward(self, x):
        return self.b(self.a(x)).as_strided((5,), (3,))


class Random(Base):
    def forward(self, x):
        gain = random.random() + torch.rand(()).item()
        return self.b(self.a(x)) * gain


class NoGradInside(Base):
    def forward(self, x):
        with torch.no_grad():
            y = self.a(x)
        return self.b(y)


class Counts(Base):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return self.a(x) * self.calls


class TogglesThroughAMethod(Base):
    def toggle(self):
        self.flag = not self.flag

    def forward(self, x):
        y = self.b(x)
        self.toggle()
        return self.a(y) if self.flag else y


def extend(items):
    while len(items) < 2:
        items.append(items[0] * 2)


class HasItsListChanged(Base):
    def forward(self, x):
        items = [self.a(x)]
        extend(items)
        return torch.cat(items)


class HoldsAClosure(Base):
    def __init__(self):
        super().__init__()
        self.shortcut = lambda x: self.norm(self.a(x))

    def forward(self, x):
        return self.b(x) + self.shortcut(x)


class ReadsWhatItsHooksWrite(Base):
    def __init__(self):
        super().__init__()
        self.features, self.last = {}, None
        self.a.register_forward_hook(partial(self.save, "a"))
        self.b.register_forward_hook(lambda module, args, output: setattr(self, "last", output))

    def save(self, name, module, args, output):
        self.features[name] = output

    def forward(self, x):
        return self.b(self.a(x)) * 2, self.features["a"], self.last


class WritesThroughAFlattening(Base):
    def forward(self, x):
        y = self.b(self.a(x))
        y.flatten(1)[:, :10] = 0
        return y


class WritesToAContiguousCopy(Base):
    def forward(self, x):
        y = self.b(self.a(x))
        pixels = y.permute(0, 2, 3, 1).contiguous()
        pixels[..., :2] = 0
        return y, pixels


class ComparesTypes(Base):
    def forward(self, x):
        return [child(x) for child in self.children() if type(child) is nn.Conv2d]


class SlicesAndIterates(Base):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(self.a, self.norm, self.b)

    def forward(self, x):
        rest = enumerate(self.layers[1:])
        x = next(rest)[1](x)
        for _, layer in rest:
            x = layer(x)
        return x


class PassesOnASlice(SlicesAndIterates):
    def forward(self, x):
        return checkpoint(self.layers[:2], x, use_reentrant=False)


class ViewsInAStaticMethod(Base):
    @staticmethod
    def flat(y):
        return y.view(len(y), -1)

    def forward(self, x):
        return self.flat(self.b(self.a(x)))


class UsesNumbers(Base):
    def __init__(self):
        super().__init__()
        self.pool, self.lock = nn.MaxPool2d(np.int64(2)), threading.Lock()

    def forward(self, x):
        height, width = map(int, x.shape[2:])
        return self.pool(self.a(x) + math.log(x.size(1))) / height / width


class Doubling(nn.Conv2d):
    def forward(self, x):
        return super().forward(x) * 2


def changed(change):
    def build():
        model = Base()
        change(model)
        return model

    build.__name__ = change.__code__.co_names[-1] + str(change.__code__.co_firstlineno)
    return build


BUILDERS = [
    Base,
    *(cls for cls in Base.__subclasses__()),
    ViewsAfterAChild,
    PassesOnASlice,
    changed(lambda m: m.a.register_forward_hook(lambda module, args, output: output * 3)),
    changed(lambda m: m.norm.register_forward_pre_hook(lambda module, args: args[0] + 1)),
    changed(lambda m: m.b.register_full_backward_hook(lambda module, gx, gy: (gx[0] * 2,))),
    changed(lambda m: parametrizations.weight_norm(m.a)),
    changed(lambda m: parametrizations.spectral_norm(m.a)),
    changed(lambda m: prune.l1_unstructured(m.a, "weight", 0.5)),
    changed(lambda m: m.add_module("a", Doubling(4, 4, 1))),
    changed(lambda m: m.add_module("a", nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"))),
    changed(lambda m: m.add_module("norm", nn.BatchNorm2d(4, track_running_stats=False))),
    changed(lambda m: m.add_module("norm", nn.BatchNorm2d(4, momentum=None, affine=False))),
    changed(lambda m: m.add_module("norm", nn.GroupNorm(2, 4))),
    changed(lambda m: m.add_module("b", m.a)),
    changed(lambda m: setattr(m.a, "forward", torch.sin)),
    changed(lambda m: m.add_module("a", torchscript.script(m.a))),
]
