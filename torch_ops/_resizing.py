"""The operators that resize."""

from collections.abc import Sequence

from torch import Tensor

from torch_ops._calling import Ints, as_list, scriptable, sizing_operators


@scriptable
def interpolate(
    x: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """`F.interpolate`, for floating tensors and uint8 images."""
    extents = _extents(size, scale_factor)
    return sizing_operators(x, extents[0]).interpolate(
        x, *extents, mode, align_corners, recompute_scale_factor, antialias
    )


@scriptable
def interpolate_raw(
    x: Tensor,
    size: Ints | None,
    scale_factor: float | Sequence[float] | None,
    mode: str,
    coordinates: str,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Tensor:
    """`interpolate` with the coordinate rule by name: half_pixel, align_corners or asymmetric."""
    extents = _extents(size, scale_factor)
    return sizing_operators(x, extents[0]).interpolate_raw(
        x, *extents, mode, coordinates, recompute_scale_factor, antialias
    )


def _extents(
    size: Ints | None, scale_factor: float | Sequence[float] | None
) -> tuple[Sequence[int] | None, Sequence[float] | None]:
    return (
        None if size is None else as_list(size),
        None if scale_factor is None else as_list(scale_factor),
    )
