"""Subclasses of torch's modules that run on myops, with the same arguments and state-dict keys."""

from typing import TYPE_CHECKING, Any, Final

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.conv import _ConvNd, _ConvTransposeNd

from torch_ops._convolutions import conv, conv_transpose
from torch_ops._layers import as_batch, batched_like, pixel_shuffle, pixel_unshuffle
from torch_ops._pools import adaptive_avg_pool, adaptive_max_pool, avg_pool, max_pool
from torch_ops._resizing import interpolate


class _Conv(_ConvNd):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros":
            return conv(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        padded = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
        return conv(padded, weight, bias, self.stride, 0, self.dilation, self.groups)


class _ConvTranspose(_ConvTransposeNd):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            raise ValueError("conv_transpose: padding_mode is not 'zeros', the only one it has")
        stride, dilation = list(self.stride), list(self.dilation)
        padding = [int(amount) for amount in self.padding]
        taps = list(self.kernel_size)
        extra = self._output_padding(input, output_size, stride, padding, taps, len(taps), dilation)
        return conv_transpose(
            input, self.weight, self.bias, stride, padding, extra, self.groups, dilation
        )


class _Pool(torch.nn.Module):
    if TYPE_CHECKING:  # torch's classes hold the arguments, in types that TorchScript infers

        def __getattr__(self, name: str) -> Any: ...


class _AvgPool(_Pool):
    def forward(self, input: Tensor) -> Tensor:
        pooled = avg_pool(
            as_batch(input, self.dims),
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )
        return batched_like(pooled, input)


class _MaxPool(_Pool):
    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        x, taps, step = as_batch(input, self.dims), self.kernel_size, self.stride
        if self.return_indices:
            values, indices = max_pool(
                x, taps, step, self.padding, self.dilation, self.ceil_mode, return_indices=True
            )
            return batched_like(values, input), batched_like(indices, input)
        else:
            pooled = max_pool(x, taps, step, self.padding, self.dilation, self.ceil_mode)
            return batched_like(pooled, input)  # type: ignore[arg-type]


class _AdaptiveAvgPool(_Pool):
    def forward(self, input: Tensor) -> Tensor:
        return batched_like(adaptive_avg_pool(as_batch(input, self.dims), self.output_size), input)


class _AdaptiveMaxPool(_Pool):
    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        x = as_batch(input, self.dims)
        if self.return_indices:
            values, indices = adaptive_max_pool(x, self.output_size, True)
            return batched_like(values, input), batched_like(indices, input)
        else:
            pooled = adaptive_max_pool(x, self.output_size)
            return batched_like(pooled, input)  # type: ignore[arg-type]


class Conv1d(_Conv, torch.nn.Conv1d):
    pass


class Conv2d(_Conv, torch.nn.Conv2d):
    pass


class Conv3d(_Conv, torch.nn.Conv3d):
    pass


class ConvTranspose1d(_ConvTranspose, torch.nn.ConvTranspose1d):
    pass


class ConvTranspose2d(_ConvTranspose, torch.nn.ConvTranspose2d):
    pass


class ConvTranspose3d(_ConvTranspose, torch.nn.ConvTranspose3d):
    pass


class AvgPool1d(_AvgPool, torch.nn.AvgPool1d):
    dims: Final[int] = 1
    divisor_override: Final[None] = None


class AvgPool2d(_AvgPool, torch.nn.AvgPool2d):
    dims: Final[int] = 2


class AvgPool3d(_AvgPool, torch.nn.AvgPool3d):
    dims: Final[int] = 3


class MaxPool1d(_MaxPool, torch.nn.MaxPool1d):
    dims: Final[int] = 1


class MaxPool2d(_MaxPool, torch.nn.MaxPool2d):
    dims: Final[int] = 2


class MaxPool3d(_MaxPool, torch.nn.MaxPool3d):
    dims: Final[int] = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool, torch.nn.AdaptiveAvgPool1d):
    dims: Final[int] = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool, torch.nn.AdaptiveAvgPool2d):
    dims: Final[int] = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool, torch.nn.AdaptiveAvgPool3d):
    dims: Final[int] = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool, torch.nn.AdaptiveMaxPool1d):
    dims: Final[int] = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool, torch.nn.AdaptiveMaxPool2d):
    dims: Final[int] = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool, torch.nn.AdaptiveMaxPool3d):
    dims: Final[int] = 3


class Upsample(torch.nn.Upsample):
    def forward(self, input: Tensor) -> Tensor:
        recompute = self.recompute_scale_factor
        return interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, recompute
        )


class UpsamplingNearest2d(Upsample, torch.nn.UpsamplingNearest2d):
    pass


class UpsamplingBilinear2d(Upsample, torch.nn.UpsamplingBilinear2d):
    pass


class PixelShuffle(torch.nn.PixelShuffle):
    def forward(self, input: Tensor) -> Tensor:
        return pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(torch.nn.PixelUnshuffle):
    def forward(self, input: Tensor) -> Tensor:
        return pixel_unshuffle(input, self.downscale_factor)


class Rearrange(torch.nn.Module):
    """`torch_ops.rearrange` as a module, with the arguments of einops' layer."""

    axes: list[str]
    sizes: list[int]

    def __init__(self, pattern: str, **sizes: int) -> None:
        super().__init__()
        self.pattern, self.axes, self.sizes = pattern, list(sizes), list(sizes.values())

    def forward(self, input: Tensor) -> Tensor:
        moved: Tensor = torch.ops.myops.rearrange(input, self.pattern, self.axes, self.sizes)
        return moved

    def extra_repr(self) -> str:
        sizes = [f"{axis}={size}" for axis, size in zip(self.axes, self.sizes, strict=True)]
        return ", ".join([repr(self.pattern), *sizes])
