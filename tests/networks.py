"""A small network with one of everything that optimize fuses."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.expand = nn.Sequential(
            nn.Conv2d(channels, 32, 1, bias=False), nn.BatchNorm2d(32), nn.SiLU(inplace=True)
        )
        self.depthwise = nn.Conv2d(32, 32, 3, padding=1, groups=32)
        self.gate = nn.Conv2d(32, 32, 1)
        self.project = nn.Conv2d(32, channels, 3, padding="same", bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x):
        y = F.gelu(self.depthwise(self.expand(x)))
        y = y * self.gate(y.mean((2, 3), keepdim=True)).sigmoid()
        y = self.norm(self.project(y))
        y += x
        return F.relu(y)


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.LeakyReLU(0.2), nn.MaxPool2d(2)
        )
        self.blocks = nn.ModuleList([Residual(16), Residual(16)])
        self.up = nn.ConvTranspose2d(16, 8, 2, stride=2)
        self.head = nn.Linear(32, 5)
        randomise_norms(self)

    def forward(self, x):
        y = self.stem(x)
        for block in self.blocks:
            y = block(y)
        y = F.interpolate(self.up(y).relu(), size=x.shape[-2:], mode="bilinear")
        y = F.adaptive_avg_pool2d(y, 2)
        return self.head(y.flatten(1))


@torch.no_grad()
def randomise_norms(model):
    """New norms do nearly nothing, and some start with a scale of zero, which would hide faults."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.track_running_stats:
            module.running_mean.normal_(std=0.1)
            module.running_var.uniform_(0.7, 1.4)
    for name, parameter in model.named_parameters():
        is_scale = parameter.dim() == 1 and name.endswith("weight")
        if is_scale or name.endswith(("gamma", "layer_scale")):
            parameter.uniform_(0.3, 0.9)
        elif name.endswith("bias"):
            parameter.normal_(std=0.1)
    return model


def observed(model, x):
    """The outputs without and with gradients, those gradients, and the buffers afterwards."""
    random.seed(0)
    torch.manual_seed(0)
    with torch.no_grad():
        inferred = tree_leaves(model(x))
    x = x.detach().requires_grad_()
    outputs = tree_leaves(model(x))
    loss = sum((y.reshape(-1) * torch.arange(y.numel()).to(y).cos()).sum() for y in outputs)
    gradients = torch.autograd.grad(loss, [x, *model.parameters()], allow_unused=True)
    return inferred, outputs, gradients, list(model.buffers())


def assert_acts_alike(fast, model, x):
    torch.testing.assert_close(observed(fast, x), observed(model, x), atol=5e-4, rtol=1e-3)
