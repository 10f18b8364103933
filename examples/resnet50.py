"""Runs ResNet-50 with its layout change, convolutions and global pooling on myops.

Compares logits, a training step and timings with the native model, in eager mode and after a
TorchScript save and load.
"""

import argparse
import copy
import io
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

import torch_ops

JIT: Any = torch.jit if hasattr(torch.jit, "script") else None
MODEL = "resnet50.a1_in1k"


class Conv(nn.Module):
    def __init__(self, native: nn.Conv2d) -> None:
        super().__init__()
        self.weight = native.weight
        self.stride = list(native.stride)
        self.padding = [int(amount) for amount in native.padding]

    def forward(self, x: Tensor) -> Tensor:
        return torch_ops.conv(x, self.weight, None, self.stride, self.padding)


class GlobalPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch_ops.global_avg_pool(x, keepdim=False)


class OnMyops(nn.Module):
    """A copy of a timm ResNet that takes the same NCHW images and the same weights."""

    def __init__(self, native: nn.Module) -> None:
        super().__init__()
        self.model = copy.deepcopy(native)
        for name, module in list(self.model.named_modules()):
            if isinstance(module, nn.Conv2d):
                self.model.set_submodule(name, Conv(module))
        pool = self.model.get_submodule("global_pool")
        pool.pool, pool.flatten = GlobalPool(), nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(torch_ops.contiguous(images, torch.channels_last))
        return logits


def load_native(weights: Path | None, random: bool) -> nn.Module:
    model: nn.Module = timm.create_model(MODEL, zero_init_last=False)
    if weights is None and not random:
        try:
            weights = Path(hf_hub_download(f"timm/{MODEL}", "model.safetensors"))
        except OSError as error:
            print(f"Could not download timm/{MODEL} ({type(error).__name__}); see --weights.")
    if weights is not None:
        model.load_state_dict(load_file(weights))
    print(f"Weights: {weights or 'RANDOM, so the logits mean nothing'}")
    return model


def on_myops(native: nn.Module) -> dict[str, nn.Module]:
    models: dict[str, nn.Module] = {"myops": OnMyops(native)}
    if JIT is not None:
        file = io.BytesIO()
        JIT.save(JIT.script(OnMyops(native)), file)
        file.seek(0)
        models["myops, TorchScript"] = JIT.load(file)
    return models


def logits_of(model: nn.Module, images: Tensor) -> Tensor:
    with torch.no_grad():
        logits: Tensor = model.eval()(images)
    return logits


def train_step(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Takes one SGD step and returns the gradients as one vector."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model.train()(images), labels).backward()
    optimizer.step()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def distance(result: Tensor, expected: Tensor) -> float:
    return float((result - expected).norm() / expected.norm())


def check_agreement(native: nn.Module, images: Tensor, labels: Tensor) -> bool:
    """In float32, ours may stray from a float64 run little further than the native model does."""

    def observe(model: nn.Module, batch: Tensor) -> list[Tensor]:
        return [logits_of(model, batch), train_step(model, batch, labels), logits_of(model, batch)]

    exact = observe(copy.deepcopy(native).double(), images.double())
    expected = observe(copy.deepcopy(native), images)
    native_errors = list(map(distance, expected, exact))
    print(f"\n{'Error against float64':24}{'logits':>10}{'gradients':>11}{'after step':>12}  top-1")
    print("{:24}{:10.1e}{:11.1e}{:12.1e}".format("native", *native_errors))
    agrees = True
    for name, model in on_myops(native).items():
        results = observe(model, images)
        errors = list(map(distance, results, exact))
        same = int((results[0].argmax(1) == expected[0].argmax(1)).sum())
        print("{:24}{:10.1e}{:11.1e}{:12.1e}".format(name, *errors), f" {same}/{len(images)} same")
        agrees &= all(e <= 3 * n + 1e-5 for e, n in zip(errors, native_errors, strict=True))
    return agrees


def milliseconds(call: Callable[[], object], on_gpu: bool) -> float:
    spans = []
    for _ in range(12 if on_gpu else 3):
        start = time.perf_counter()
        call()
        if on_gpu:
            torch.cuda.synchronize()
        spans.append(time.perf_counter() - start)
    return min(spans) * 1000


def print_timings(native: nn.Module, images: Tensor, labels: Tensor) -> None:
    def row(name: str, model: nn.Module, batch: Tensor) -> None:
        inference = milliseconds(lambda: logits_of(model, batch), batch.is_cuda)
        training = milliseconds(lambda: train_step(model, batch, labels), batch.is_cuda)
        print(f"{name:24}{inference:10.1f}{training:11.1f}")

    what = f"ms, {len(images)} in {str(images.dtype).removeprefix('torch.')}"
    print(f"\n{what:24}{'inference':>10}{'training':>11}")
    native = native.to(images.dtype)
    row("native", copy.deepcopy(native), images)
    for name, model in on_myops(native).items():
        row(name, model, images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--weights", type=Path, help=f"a safetensors file of timm/{MODEL}")
    source.add_argument("--random-weights", action="store_true", help="download nothing")
    parser.add_argument("--size", type=int, default=224, help="the images' height and width")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message=r"`torch\.jit\.\w+` is deprecated")

    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    if on_gpu:
        print(f"Device: {torch.cuda.get_device_name()}")
    else:
        print("Device: CPU. No GPU was found, so the CUDA kernels and cuDNN are skipped.")
    if JIT is None:
        print(f"TorchScript is skipped: torch {torch.__version__} has no torch.jit.script.")
    torch.manual_seed(0)
    native = load_native(arguments.weights, arguments.random_weights).to(device)
    for parameter in native.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    images = torch.randn(128 if on_gpu else 4, 3, arguments.size, arguments.size, device=device)
    labels = torch.randint(1000, (len(images),), device=device)

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        agrees = check_agreement(native, images[:8], labels[:8])
    print_timings(native, images.bfloat16() if on_gpu else images, labels)
    if not agrees:
        raise SystemExit("\nmyops DISAGREES with the native model.")
    print("\nmyops agrees with the native model.")


if __name__ == "__main__":
    main()
