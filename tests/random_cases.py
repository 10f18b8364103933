"""Draws a valid case of each operator from a seeded generator."""

import math

import torch
from cases import Case, conv_case, raw_conv_case, transposed_case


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


def random_transposed_conv(rng):
    case = random_conv(rng)
    (batch, _, *extents), weight, window = case.shapes["x"], case.shapes["weight"], case.arguments
    extra = [rng.randrange(step) for step in window["stride"]]
    x = [batch, weight[0], *(extent // 2 + 5 for extent in extents)]
    return transposed_case(x, weight, output_padding=extra, **window)


def random_raw_conv(rng):
    case = random_conv(rng)
    before = case.arguments.pop("padding")
    after = [rng.randint(0, 3) for _ in before]
    return raw_conv_case(case.shapes["x"], case.shapes["weight"], before, after, **case.arguments)


def random_volume(rng, least=1):
    rank = rng.choice([1, 2, 2, 2, 3])
    extents = [rng.randint(least, [0, 900, 70, 16][rank]) for _ in range(rank)]
    return [rng.randint(1, 3), rng.choice([1, 3, 8, 16, 19, 40]), *extents]


def random_window(rng):
    shape = random_volume(rng, 9)
    same = rng.random() < 0.6

    def each(choices):
        values = [rng.choice(choices) for _ in shape[2:]]
        return values[:1] * len(values) if same else values

    taps = each([1, 2, 2, 3, 3, 5])
    padding = [rng.randint(0, k // 2) for k in taps]
    window = {"kernel_size": taps, "stride": each([1, 2, 2, 3]), "padding": padding}
    return Case(shape, **window, ceil_mode=rng.random() < 0.3)


def random_avg_pool(rng):
    case = random_window(rng)
    case.arguments["count_include_pad"] = rng.random() < 0.5
    if len(case.shapes["x"]) > 3 and rng.random() < 0.2:
        case.arguments["divisor_override"] = 5
    return case


def random_max_pool(rng):
    case = random_window(rng)
    case.arguments["dilation"] = rng.choice([1, 1, 1, 2])
    return case


def random_adaptive_pool(rng):
    shape = random_volume(rng)
    return Case(shape, output_size=[rng.randint(1, extent + 3) for extent in shape[2:]])


def random_resize(rng):
    shape = random_volume(rng, 3)
    linear = ["linear", "bilinear", "trilinear"][len(shape) - 3]
    mode = rng.choice(["nearest", "nearest-exact", "area", linear, linear, "bicubic"])
    arguments = {"mode": linear if mode == "bicubic" and len(shape) != 4 else mode}
    # Elsewhere, the gradient of torch's nearest is not always its adjoint.
    factors = [0.5, 2, 4] if "nearest" in mode else [0.4, 0.5, 0.75, 1.5, 2, 2.7]
    factors = [rng.choice(factors) for _ in shape[2:]]
    if rng.random() < 0.5 or "nearest" in mode:
        arguments["scale_factor"] = factors
    else:
        arguments["size"] = [int(n * f) for n, f in zip(shape[2:], factors, strict=True)]
    if mode in (linear, "bicubic"):
        arguments["align_corners"] = rng.random() < 0.3
        arguments["antialias"] = len(shape) == 4 and rng.random() < 0.3
    return Case(shape, **arguments)


def random_operands(rng):
    shape = random_shape(rng, rng.randint(1, 5), 200_000)
    part = [1 if rng.random() < 0.4 else size for size in shape[rng.choice([0, 0, 1]) :]]
    other = [1 if rng.random() < 0.1 else size for size in shape]
    return Case(dict(zip("xy", rng.sample([other, part], 2), strict=True)))


def random_reduction(rng):
    rank = rng.randint(1, 6)
    dims = [dim - rng.choice([0, rank]) for dim in rng.sample(range(rank), rng.randint(1, rank))]
    return Case(random_shape(rng, rank, 30_000), dim=dims, keepdim=rng.random() < 0.5)


def random_dense_layer(rng):
    rank, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 1, 1, 2, 5, 16])
    channels = [1, 3, 4, 8, 16, 24, 30, 64, 72, 136] if groups == 1 else [1, 2, 4, 8, 12, 24]
    inputs, outputs = rng.choice(channels), rng.choice(channels)
    taps, stride, dilation, before, after = (
        [rng.choice(values) for _ in range(rank)]
        for values in ([1, 2, 3, 3, 5], [1, 1, 1, 2, 3], [1, 1, 1, 2], [0, 1, 2], [0, 1, 3])
    )
    if rng.random() < 0.2:
        stride, dilation, before, after = taps, [1] * rank, [0] * rank, [0] * rank
    most = [0, 900, 30, 8][rank]
    extents = [d * k + rng.randint(4, most) for k, d in zip(taps, dilation, strict=True)]
    weight, batch = [outputs * groups, inputs, *taps], rng.randint(1, 3)
    window = {"stride": stride, "dilation": dilation, "groups": groups}
    window["activation"] = rng.choice(["none", "silu", "gelu", "sigmoid"])
    if rng.random() < 0.2:
        return "conv_transpose", transposed_case(
            [batch, weight[0], *extents], weight, padding=before, **window
        )
    return "conv_raw", raw_conv_case(
        [batch, inputs * groups, *extents], weight, before, after, **window
    )


def random_depthwise_layer(rng, route):
    rank = 2 if route == "banded" else rng.choice([1, 2, 2, 2, 3])
    sides = (
        [1, 4, 7, 13, 31] if route == "banded" or rank == 1 else [1, 2, 3, 3, 5, 7][: 10 - 2 * rank]
    )
    taps = [rng.choice(sides) for _ in range(rank)]
    stride = [1 if route == "banded" else rng.choice([1, 1, 2, 3]) for _ in taps]
    plain = [route == "banded" or (route == "sliding" and step > 1) for step in stride]
    dilation = [1 if is_plain else rng.choice([1, 1, 2]) for is_plain in plain]
    before, after = (
        [d * rng.randrange(k) for k, d in zip(taps, dilation, strict=True)] for _ in "ab"
    )
    most = [0, 600, 40, 9][rank]
    extents = [d * k + rng.randint(4, most) for k, d in zip(taps, dilation, strict=True)]
    channels = rng.choice([2, 3, 8] if route == "banded" else [3, 8, 18, 36, 72])
    multiplier = rng.choice([1, 2]) if route == "gather" else 1
    x = [rng.randint(1, 5), channels, *extents]
    window = {"stride": stride, "dilation": dilation, "groups": channels}
    window["activation"] = rng.choice(["none", "silu", "gelu", "sigmoid"])
    if rng.random() < 0.25:
        return "conv_transpose", transposed_case(x, [channels, 1, *taps], padding=before, **window)
    return "conv_raw", raw_conv_case(x, [channels * multiplier, 1, *taps], before, after, **window)
