"""One row for each operator. Every contract test walks this table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch

import torch_ops
from benchmarks import native

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


class Case:
    """The shapes of the tensor arguments, by name and in order, and the other arguments."""

    def __init__(self, shapes, **arguments):
        self.shapes = shapes if isinstance(shapes, dict) else {"x": shapes}
        self.arguments = arguments

    def tensors(self, dtype=torch.float32, device="cpu"):
        def draw(name, shape):
            scale = max(math.prod(shape[1:]), 1) ** -0.5 if name == "weight" else 1
            return (torch.randn(shape, dtype=torch.float64) * scale).to(device, dtype)

        return [draw(name, shape) for name, shape in self.shapes.items()]

    def __repr__(self):
        return f"Case({self.shapes}, {self.arguments})"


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
        return self.bind(native, case)

    def schema_arguments(self, case):
        """The other arguments, as torch.ops.myops takes them."""
        if self.name != "rearrange" or "sizes" not in case.arguments:
            return case.arguments
        sizes = case.arguments["sizes"]
        return {**case.arguments, "axes": list(sizes), "sizes": list(sizes.values())}


def random_shape(rng, rank, budget):
    """Sizes that are tiny, odd or round, with about `budget` elements at most."""
    shape = []
    for _ in range(rank):
        size = rng.choice([1, 2, 3, 4, 7, 8, 16, 49, 64, rng.randint(1, 40), rng.randint(1, 700)])
        shape.append(max(1, min(size, budget // math.prod(shape))))
    rng.shuffle(shape)
    return shape


def random_permute(rng):
    rank = rng.randint(1, 6)
    dims = [dim - rng.choice([0, rank]) for dim in rng.sample(range(rank), rank)]
    return Case(random_shape(rng, rank, 200_000), dims=dims)


def random_rearrange(rng):
    def grouped(names):
        groups = []
        while names:
            count = rng.choice([0, 1, 1, 1, 2, 2, 3])
            groups.append(names[:count])
            names = names[count:]
        return groups

    def spelled(groups):
        return " ".join(g[0] if len(g) == 1 else f"({' '.join(g)})" for g in groups)

    names = list("abxyzw"[: rng.randint(1, 6)])
    sizes = dict(zip(names, random_shape(rng, len(names), 100_000), strict=True))
    left, right = grouped(names), grouped(rng.sample(names, len(names)))
    shape = [math.prod(sizes[name] for name in group) for group in left]
    given = {name: sizes[name] for group in left for name in group[1:]}
    pattern = f"{spelled(left)} -> {spelled(right)}"
    if lone := [group[0] for group in left if len(group) == 1 and rng.random() < 0.3]:
        pattern = pattern.replace(lone[0], "...")
    return Case(shape, pattern=pattern, sizes=given)


def random_copy(rng):
    shape = random_shape(rng, rng.randint(0, 5), 200_000)
    source = [1 if rng.random() < 0.15 else size for size in shape[rng.choice([0, 0, 1]) :]]
    return Case({"dst": shape, "src": source})


def random_contiguous(rng):
    formats = [(4, torch.channels_last), (5, torch.channels_last_3d), (3, torch.contiguous_format)]
    rank, memory_format = rng.choice(formats)
    return Case(random_shape(rng, rank, 200_000), memory_format=memory_format)


def random_pool(rng):
    return Case(random_shape(rng, rng.choice([3, 4, 4, 5, 6]), 400_000), keepdim=rng.random() < 0.7)


def conv_case(x, weight, bias=True, residual=None, **arguments):
    shapes = {"x": x, "weight": weight}
    if bias:
        shapes["bias"] = weight[:1]
    if residual:
        shapes["residual"] = residual
    return Case(shapes, **arguments)


def random_conv(rng):
    rank, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2, 3, 8])
    taps, stride, dilation, padding = (
        [rng.choice(values) for _ in range(rank)]
        for values in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 1, 2], [0, 1, 2])
    )
    extents = [d * k + rng.randint(2, 36 // rank) for k, d in zip(taps, dilation, strict=True)]
    inputs, outputs = (rng.choice([1, 3, 4, 8, 16]) for _ in range(2))
    return conv_case(
        [rng.randint(2, 4), inputs * groups, *extents],
        [outputs * groups, inputs, *taps],
        bias=rng.random() < 0.7,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        activation=rng.choice(["none", "none", "silu", "gelu", "sigmoid"]),
    )


def transposed_case(x, weight, groups=1, **arguments):
    shapes = {"x": x, "weight": weight, "bias": [weight[1] * groups]}
    return Case(shapes, groups=groups, **arguments)


def random_transposed_conv(rng):
    case = random_conv(rng)
    (batch, _, *extents), weight, window = case.shapes["x"], case.shapes["weight"], case.arguments
    extra = [rng.randrange(step) for step in window["stride"]]
    x = [batch, weight[0], *(extent // 2 + 5 for extent in extents)]
    return transposed_case(x, weight, output_padding=extra, **window)


def raw_conv_case(x, weight, before, after, **changes):
    arguments = {"stride": 1, "dilation": 1, "groups": 1, "activation": "none", "slope": 0.0}
    arguments |= {"padding_before": before, "padding_after": after, "residual": None}
    return Case({"x": x, "weight": weight, "bias": weight[:1]}, **arguments | changes)


def random_raw_conv(rng):
    case = random_conv(rng)
    before = case.arguments.pop("padding")
    after = [rng.randint(0, 3) for _ in before]
    return raw_conv_case(case.shapes["x"], case.shapes["weight"], before, after, **case.arguments)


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
