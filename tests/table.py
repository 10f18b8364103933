"""One row for each operator. Every contract test walks this table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch
from cases import Case, conv_case, raw_conv_case, transposed_case
from random_cases import (
    random_adaptive_pool,
    random_avg_pool,
    random_contiguous,
    random_conv,
    random_copy,
    random_max_pool,
    random_operands,
    random_permute,
    random_pool,
    random_raw_conv,
    random_rearrange,
    random_reduction,
    random_resize,
    random_transposed_conv,
)

import torch_ops
from benchmarks import native

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@dataclass
class Op:
    name: str
    small: list[Case]  # cheap enough for Jacobians and compilers
    more: list[Case]
    random: Callable
    errors: list[tuple[Case, str]] = field(default_factory=list)
    exact: bool = False  # whether the output is torch's, bit for bit

    def bind(self, library, case):
        """The operator as a function of the case's tensors. It leaves them unchanged."""
        function, names, arguments = getattr(library, self.name), list(case.shapes), case.arguments
        if self.name == "copy_":
            return lambda dst, src: function(dst.clone(), src)
        if self.name == "rearrange":
            return lambda x: function(x, arguments["pattern"], **arguments.get("sizes", {}))
        return lambda *tensors: function(**dict(zip(names, tensors, strict=True)), **arguments)

    def ours(self, case):
        return self.bind(torch_ops, case)

    def native(self, case):
        function = self.bind(native, case)

        def widened_if_need_be(x):  # on the CPU, torch has some kernels only from float32 up
            lacking = x.dim() == 5 if self.name == "avg_pool" else case.arguments.get("antialias")
            return (
                function(x.float()).to(x)
                if lacking and x.is_cpu and x.itemsize == 2
                else function(x)
            )

        return widened_if_need_be if self.name in ("avg_pool", "interpolate") else function

    def schema_arguments(self, case):
        """The other arguments, as torch.ops.myops takes them."""
        if self.name != "rearrange" or "sizes" not in case.arguments:
            return case.arguments
        sizes = case.arguments["sizes"]
        return {**case.arguments, "axes": list(sizes), "sizes": list(sizes.values())}


def pool_row(name, exact):
    shapes = [(1, 3, 3), (1, 3, 1, 1, 257), (1, 2, 1, 1, 514), (2, 1, 10243), (2, 3, 204800)]
    shapes += [(3, 3, 11, 11, 11, 3, 2), (2, 32, 1, 112, 112), (2, 65536, 1, 2), (65537, 2, 3)]
    shapes += [(4, 96, 7, 7), (3, 1, 5, 5), (3, 8, 1, 1), (0, 3, 4, 4), (2, 0, 4, 4)]
    return Op(
        name,
        small=[Case((2, 3, 4, 5)), Case((2, 3, 6), keepdim=False)],
        more=[Case(shape) for shape in shapes],
        random=random_pool,
        errors=[(Case((2, 3)), r"x has shape \[2, 3\], expected batch, channel")],
        exact=exact,
    )


def adaptive_row(name, exact):
    return Op(
        name,
        small=[Case((2, 3, 8, 5), output_size=[3, 2]), Case((2, 2, 4), output_size=[6])],
        more=[
            Case((2, 8, 60, 60), output_size=6),
            Case((2, 5, 100, 97), output_size=[2, None]),
            Case((2, 16, 5, 9, 11), output_size=[2, 4, 13]),
            Case((3, 8, 7, 7), output_size=1),
            Case((0, 3, 5, 5), output_size=2),
        ],
        random=random_adaptive_pool,
        errors=[
            (
                Case((2, 3, 4, 5), output_size=[1, 2, 3]),
                "output_size has 3 entries, expected one or 2",
            ),
            (Case((2, 3, 4), output_size=-1), "from size 4 to -1, expected sizes from 0"),
            (Case((2, 3, 0), output_size=2), "spatial dimensions that are not empty"),
        ],
        exact=exact,
    )


def arithmetic_row(name):
    pairs = [((8, 16, 7, 7), (16, 1, 1)), ((8, 24, 8, 8), (8, 24, 1, 1)), ((300, 1), (1, 257))]
    pairs += [((2, 40, 41, 3), (3,)), ((1030,), (70, 1030)), ((9, 33), ()), ((0, 3), (3,))]
    pairs += [((5, 4, 30, 31), (5, 4, 30, 31)), ((), ()), ((1, 1, 5), (5,))]
    pairs += [((3, 700, 64), (3, 1, 64)), ((40, 1), (5, 40, 197)), ((2, 20_001), (2, 1))]
    return Op(
        name,
        small=[Case({"x": (2, 3, 4), "y": (3, 1)}), Case({"x": (2, 1, 4), "y": (2, 3, 4)})],
        more=[Case({"x": x, "y": y}) for x, y in pairs],
        random=random_operands,
        errors=[(Case({"x": (2, 3), "y": (2,)}), r"x has shape \[2, 3\] and y \[2\], expected")],
    )


def reduction_row(name):
    return Op(
        name,
        small=[Case((2, 3, 4), dim=[0, -1], keepdim=True), Case((2, 3, 4), dim=[1])],
        more=[
            Case((1, 3, 1, 2, 1, 4, 3, 10), dim=[0, 3]),
            Case((2, 5, 3, 2, 2, 3, 4, 2), dim=[4, 2, 3]),
            Case((8, 16, 14, 14), dim=[0, 2, 3]),
            Case((3000, 6), dim=1),
            Case((300, 70)),
            Case((), dim=0),
            Case((0, 3), dim=0),
        ],
        random=random_reduction,
        errors=[
            (Case((2, 3), dim=2), "dim holds 2, expected -2 to 1"),
            (Case((2, 3), dim=[1, -1]), "names dimension 1 twice"),
        ],
    )


WINDOWS = [
    Case((2, 16, 30, 32), kernel_size=2),
    Case((3, 8, 33, 35), kernel_size=3, stride=2, padding=1),
    Case((2, 24, 13, 13), kernel_size=3, stride=1, padding=1),
    Case((2, 8, 20, 20), kernel_size=5, stride=1, padding=2),
    Case((2, 3, 14, 15), kernel_size=3, stride=2, ceil_mode=True),
    Case((2, 8, 40, 40), kernel_size=[17, 16], stride=[3, 5]),
    Case((2, 8, 6, 10, 12), kernel_size=2),
    Case((2, 8, 9, 5, 6), kernel_size=[3, 1, 1], stride=[2, 1, 1]),
    Case((3, 5, 1001), kernel_size=3, stride=2, padding=1),
    Case((1, 65537, 2, 2), kernel_size=[2, 1]),
    Case((2, 8, 7, 7), kernel_size=7),
    Case((0, 3, 4, 4), kernel_size=2),
]
WINDOW_ERRORS = [
    (Case((3, 4), kernel_size=2), "expected batch, channel and 1 to 3 spatial"),
    (Case((2, 3, 4), kernel_size=[2, 2]), "kernel_size has 2 entries, expected one or 1"),
    (Case((2, 3, 4), kernel_size=2, stride=0), r"stride is \[0\], expected entries from 1"),
    (Case((2, 3, 4), kernel_size=2**40), "kernel_size is .* expected entries from 1 to"),
    (Case((2, 3, 4), kernel_size=2, padding=2), "expected at most half of kernel_size"),
    (Case((2, 3, 4), kernel_size=5), "dimension 2 of x has size 4 .* at least the window's 5"),
]
PATCHES = {"pattern": "b c (h p) (w q) -> b (h w) (p q c)", "sizes": {"p": 2, "q": 2}}
IMAGE, FILTER = (2, 4, 6, 5), (6, 4, 3, 2)

OPS = [
    Op(
        "permute",
        small=[Case((2, 3, 4, 5), dims=[0, 2, -1, 1])],
        more=[
            Case((), dims=[]),
            Case((5,), dims=0),
            Case((0, 3, 2), dims=[2, 0, 1]),
            Case((257, 263), dims=[1, 0]),
            Case((2, 65537, 3), dims=[0, 2, 1]),
            Case((3, 70, 7, 7), dims=[0, 2, 3, 1]),
            Case((4, 33, 6, 64), dims=[0, 2, 1, 3]),
            Case((6, 5, 4, 7, 8, 9), dims=[5, 4, 3, 2, 1, 0]),
            Case((2,) * 16, dims=[*range(1, 16, 2), *range(14, -1, -2)]),
        ],
        random=random_permute,
        errors=[
            (Case((2, 3), dims=[0]), r"dims is \[0\], expected 2 entries"),
            (Case((2, 3), dims=[0, 2]), "dims holds 2, expected -2 to 1"),
            (Case((2, 3), dims=[1, -1]), "names dimension 1 twice"),
        ],
        exact=True,
    ),
    Op(
        "rearrange",
        small=[Case((2, 3, 4, 6), **PATCHES), Case((2, 3, 4), pattern="a ... -> 1 (a ...)")],
        more=[
            Case((4, 3, 96, 64), **PATCHES),
            Case((0, 3, 4, 6), **PATCHES),
            Case(
                (2, 36, 31, 33), pattern="b (c p q) h w -> b c (h p) (w q)", sizes={"p": 3, "q": 3}
            ),
            Case((2, 1, 3, 1), pattern="a 1 b () -> b () a 1"),
            Case((3, 4), pattern="a ... b -> b (...) a"),
            Case((2, 3, 4, 5), pattern="... c -> c ..."),
            Case((), pattern=" -> 1"),
            Case((6, 4), pattern="(x y) höhe -> höhe y x", sizes={"höhe": 4, "x": 2}),
        ],
        random=random_rearrange,
        errors=[
            (
                Case((2, 3, 5, 6), **PATCHES),
                r"'\(h p=2\)' .* dimension 2 .* 5, expected a multiple",
            ),
            (Case((2, 3, 4), **PATCHES), r"x has shape \[2, 3, 4\], but .* expects 4 dimensions"),
            (Case((2,), pattern="a ... b -> b ... a"), "expects at least 2 dimensions"),
            (Case((6,), pattern="(a b) -> a b"), "give the sizes of all but one"),
            (Case((6,), pattern="a -> a", sizes={"a": 5}), "'a=5' .* size 6, expected 5"),
            (Case((6,), pattern="a -> a", sizes={"b": 5}), "axis 'b', which is not in"),
            (Case((6,), pattern="(a b) -> a b", sizes={"b": -1}), "axis 'b' is given size -1"),
            (Case((0,), pattern="(a b) -> a b", sizes={"b": 0}), "beside a size of 0"),
            (Case((6, 2), pattern="a 1 -> a"), "dimension 1 of x, which has size 2, expected 1"),
            (Case((6,), pattern="(a b) -> a b", sizes={"a": 2**62, "b": 4}), "overflow"),
        ],
        exact=True,
    ),
    Op(
        "copy_",
        small=[Case({"dst": (2, 3, 4), "src": (2, 3, 4)}), Case({"dst": (2, 3, 4), "src": (3, 1)})],
        more=[
            Case({"dst": (), "src": ()}),
            Case({"dst": (0, 4), "src": (4,)}),
            Case({"dst": (15, 10752), "src": (10752,)}),
            Case({"dst": (40, 50, 49), "src": (40, 50, 1)}),
            Case({"dst": (200, 201), "src": ()}),
        ],
        random=random_copy,
        errors=[
            (Case({"dst": (3,), "src": (2,)}), r"src has shape \[2\], expected one that broad")
        ],
        exact=True,
    ),
    Op(
        "contiguous",
        small=[Case((2, 3, 4, 5), memory_format=torch.channels_last)],
        more=[
            Case((70, 33, 31)),
            Case((2, 3, 200, 120), memory_format=torch.channels_last),
            Case((2, 1, 5, 5), memory_format=torch.channels_last),
            Case((2, 5, 1, 1), memory_format=torch.channels_last),
            Case((2, 12, 5, 17, 19), memory_format=torch.channels_last_3d),
        ],
        random=random_contiguous,
        errors=[
            (Case((2, 3, 4), memory_format=torch.channels_last), "x has 3 dimensions, expected 4"),
            (Case((2, 3), memory_format=torch.preserve_format), "memory_format is preserve_format"),
        ],
        exact=True,
    ),
    pool_row("global_avg_pool", exact=False),
    pool_row("global_max_pool", exact=True),
    Op(
        "avg_pool",
        small=[
            Case((2, 3, 6, 5), kernel_size=[3, 2], stride=[2, 1], padding=[1, 0], ceil_mode=True),
            Case((2, 2, 4, 4, 5), kernel_size=[2], padding=[1], count_include_pad=False),
        ],
        more=[*WINDOWS, Case((2, 3, 6, 6), kernel_size=6, divisor_override=-7)],
        random=random_avg_pool,
        errors=[*WINDOW_ERRORS, (Case(IMAGE, kernel_size=2, divisor_override=0), "override is 0")],
    ),
    Op(
        "max_pool",
        small=[
            Case((2, 3, 6, 5), kernel_size=[3], stride=[2], padding=[1]),
            Case((2, 2, 9), kernel_size=[2], stride=[1], dilation=[2], ceil_mode=True),
        ],
        more=[*WINDOWS, Case((2, 8, 12, 12), kernel_size=3, stride=1, padding=1, dilation=[2, 3])],
        random=random_max_pool,
        errors=WINDOW_ERRORS,
        exact=True,
    ),
    *map(arithmetic_row, ["add", "subtract", "multiply", "divide"]),
    *map(reduction_row, ["sum", "mean"]),
    adaptive_row("adaptive_avg_pool", exact=False),
    adaptive_row("adaptive_max_pool", exact=True),
    Op(
        "interpolate",
        small=[
            Case((2, 3, 4, 5), size=[7, 4], mode="bilinear"),
            Case((2, 2, 5), scale_factor=[2.0], mode="nearest"),
            Case((2, 2, 8, 6), scale_factor=[0.6, 1.5], mode="bicubic", antialias=True),
        ],
        more=[
            *(Case((4, 1, 7, 8), size=1, mode=mode) for mode in ("nearest", "area", "bicubic")),
            Case((1, 1, 32, 64), size=[65, 33], mode="bicubic", align_corners=True),
            Case((2, 256, 1, 1), size=33, mode="bilinear", align_corners=True),
            Case((3, 2, 16, 8, 4), size=[33, 19, 7], mode="trilinear"),
            Case((2, 16, 12, 10), scale_factor=2, mode="nearest-exact"),
            Case((2, 3, 200, 170), size=[21, 30], mode="bilinear", antialias=True),
            Case((2, 3, 160, 170), size=[9, 7], mode="bicubic"),
            Case((2, 8, 11, 9), scale_factor=1.7, mode="bilinear", recompute_scale_factor=True),
            Case((2, 8, 11, 9), size=[11, 20], mode="bicubic"),
            Case((2, 301, 5, 6), scale_factor=2, mode="bilinear"),
            Case((3, 5, 700), scale_factor=4, mode="linear"),
            Case((1, 65537, 1, 2), size=2, mode="bilinear"),
            Case((0, 3, 4, 4), size=5, mode="bilinear"),
        ],
        random=random_resize,
        errors=[
            (Case(IMAGE), "neither of size and scale_factor"),
            (Case(IMAGE, size=2, scale_factor=2), "both of size and scale_factor"),
            (Case(IMAGE, size=[2, 2, 2]), "size has 3 entries, expected one or 2"),
            (Case(IMAGE, size=0), "dimension 2 of the result has size 0"),
            (Case(IMAGE, size=2**40), "expected sizes from 0 to"),
            (Case(IMAGE, scale_factor=math.nan), "scale_factor holds nan"),
            (Case(IMAGE, scale_factor=1e30), "gives a size of at most"),
            (Case(IMAGE, size=2, mode="cubic"), "mode is 'cubic', expected one of nearest"),
            (Case(IMAGE, size=2, mode="linear"), "expected 3 dimensions for mode 'linear'"),
            (Case(IMAGE, size=2, align_corners=False), "align_corners is set"),
            (Case(IMAGE, size=2, antialias=True), "linear or cubic one with antialias"),
            (Case(IMAGE, size=2, recompute_scale_factor=True), "recompute_scale_factor is set"),
        ],
    ),
    Op(
        "conv",
        small=[
            conv_case((2, 4, 5), (4, 2, 3), stride=2, padding=2, dilation=2, groups=2),
            conv_case(
                (2, 2, 4, 3), (3, 2, 2, 2), residual=(2, 3, 4, 3), padding="same", activation="silu"
            ),
            conv_case((2, 2, 3, 3, 3), (2, 2, 2, 1, 2), bias=False, stride=[1, 2, 1]),
        ],
        more=[
            *(conv_case((2, 8, 9, 9), (16, 8, 3, 3), activation=a) for a in native.ACTIVATIONS),
            conv_case((1, 4, 5), (4, 2, 3), stride=2, padding=2, dilation=2, groups=2),
            conv_case((1, 1, 7, 7), (1, 1, 3, 3), bias=False, dilation=[2, 3]),
            conv_case((1, 1, 4, 4, 4), (1, 1, 5, 5, 5), bias=False, padding=1),
            conv_case((2, 3, 33, 35), (16, 3, 7, 7), stride=2, padding=3),
            conv_case((2, 8, 12, 12), (16, 1, 3, 3), padding=1, groups=8),
            conv_case((2, 16, 8, 8), (8, 16, 1, 1), residual=(8, 1, 8)),
            conv_case((4, 16, 1, 1), (24, 16, 1, 1)),
            conv_case((4, 9, 9), (8, 4, 3, 3), padding="valid"),
            conv_case((0, 3, 3, 3), (4, 3, 3, 3)),
        ],
        random=random_conv,
        errors=[
            (conv_case(IMAGE, (6, 3, 3, 2)), "x has 4 channels, expected 3"),
            (conv_case(IMAGE, (5, 2, 3, 2), groups=2), "5 output channels, expected a positive"),
            (conv_case(IMAGE, FILTER, groups=0), "groups is 0"),
            (conv_case(IMAGE, FILTER, stride=0), r"stride is \[0\], expected entries from 1"),
            (conv_case(IMAGE, FILTER, stride=[1, 1, 1]), "expected one entry or 2"),
            (conv_case(IMAGE, FILTER, padding=-1), r"padding is \[-1\]"),
            (conv_case(IMAGE, FILTER, padding=2**62), "padding is .* expected entries from 0 to"),
            (conv_case(IMAGE, FILTER, padding="full"), "padding is 'full'"),
            (conv_case(IMAGE, FILTER, padding="same", stride=2), "expected 1 with padding 'same'"),
            (conv_case(IMAGE, FILTER, dilation=3), "dimension 2 of x has size 6 .* at least .* 7"),
            (conv_case(IMAGE, FILTER, activation="tanh"), "'tanh', expected one of none, relu"),
            (conv_case(IMAGE, FILTER, residual=(2, 6, 4, 5)), "residual has shape"),
            (conv_case(IMAGE, (6, 4)), "1 to 3 spatial dimensions"),
            (conv_case((4, 5), FILTER), "expected 4 dimensions like weight"),
            (Case({"x": IMAGE, "weight": FILTER, "bias": (5,)}), r"bias has shape \[5\], expected"),
        ],
    ),
    Op(
        "conv_raw",
        small=[raw_conv_case((2, 2, 6), (3, 2, 3), [2], [0], activation="leaky_relu", slope=0.3)],
        more=[raw_conv_case((2, 8, 9, 8), (8, 8, 3, 3), [0, 2], [1, 0], stride=2)],
        random=random_raw_conv,
    ),
    Op(
        "conv_transpose",
        small=[
            transposed_case((2, 4, 3), (4, 1, 3), groups=2, stride=2, padding=1, output_padding=1),
            transposed_case((2, 2, 3, 4), (2, 3, 2, 2), stride=[2, 1], activation="gelu"),
        ],
        more=[
            transposed_case((2, 16, 9, 9), (16, 8, 2, 2), stride=2, activation="relu"),
            transposed_case((2, 16, 9, 9), (16, 8, 3, 3), padding=1, activation="gelu"),
            transposed_case((2, 8, 3, 4, 5), (8, 4, 3, 3, 3), stride=2, padding=1),
            transposed_case((2, 3, 6, 7), (3, 4, 3, 3), dilation=3, output_padding=[2, 1]),
            transposed_case((3, 5, 5), (3, 2, 3, 3)),
            transposed_case((0, 3, 5, 5), (3, 2, 3, 3)),
        ],
        random=random_transposed_conv,
        errors=[
            (transposed_case(IMAGE, FILTER), "x has 4 channels, expected 6"),
            (transposed_case(IMAGE, (4, 2, 3, 3), output_padding=1), "output_padding is .* below"),
            (transposed_case(IMAGE, (4, 2, 3, 3), padding=4), "leaves dimension 2 .* size of 0"),
        ],
    ),
]


OPS_BY_NAME = {op.name: op for op in OPS}
CONV, RAW, TRANSPOSED = (OPS_BY_NAME[name] for name in ("conv", "conv_raw", "conv_transpose"))


def over(cases_of):
    """Runs a test for each operator and each of `cases_of(op)`."""
    rows = [
        pytest.param(op, case, id=f"{op.name}-{number}")
        for op in OPS
        for number, case in enumerate(cases_of(op))
    ]
    return pytest.mark.parametrize(("op", "case"), rows)


each_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
each_small_case = over(lambda op: op.small)
each_case = over(lambda op: op.small + op.more)
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: str(dtype)[6:])
