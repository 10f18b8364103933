"""Draws workloads that nothing was tuned to, shaped like the layers of real networks."""

import math
from collections.abc import Callable, Iterator
from random import Random

from benchmarks.workloads import Workload

FLOATS = ("bfloat16", "float16", "float32")
WIDTHS = (16, 24, 32, 40, 54, 64, 72, 96, 112, 144, 192, 240, 320, 384, 480, 576, 672, 960, 1536)
SIDES = (5, 7, 8, 10, 12, 14, 17, 19, 24, 28, 35, 38, 48, 56, 64, 75, 96, 112, 150)


def batched(rng: Random, sample: list[int], dtype: str) -> list[int]:
    """Adds a batch that makes the tensor 4 to 200 MB, as far as whole samples can."""
    size = math.exp(rng.uniform(math.log(4e6), math.log(2e8)))
    element = {"uint8": 1, "float32": 4}.get(dtype, 2)
    return [max(1, round(size / (element * math.prod(sample)))), *sample]


def feature_map(rng: Random) -> list[int]:
    channels, side = rng.choice(WIDTHS), rng.choice(SIDES)
    return [channels, side, rng.choice([side, side, rng.choice(SIDES)])]


def rearrange(rng: Random, name: str) -> Workload:
    dtype = rng.choice(FLOATS)
    channels, height, width = feature_map(rng)
    photo = [rng.randint(200, 1100), rng.randint(200, 1400)]
    tokens, heads, depth = rng.randint(50, 2000), rng.randint(4, 32), rng.choice([32, 40, 64, 80])
    patch, block, grid = rng.choice([4, 8, 14, 16]), rng.choice([2, 3, 4]), rng.randint(8, 32)
    jumbled = " ".join(rng.sample("abcd", 4))
    choices: list[tuple[str, list[int], dict[str, int]]] = [
        ("a b -> b a", [rng.randint(700, 9000)], {}),
        ("b c h w -> b h w c", [channels, height, width], {}),
        ("b h w c -> b c h w", [height, width, channels], {}),
        ("b h w rgb -> b rgb h w", [*photo, 3], {}),
        ("b rgb h w -> b h w rgb", [3, *photo], {}),
        ("b t (h d) -> b h t d", [tokens, heads * depth], {"h": heads}),
        ("b t (s h d) -> s b h t d", [tokens, 3 * heads * depth], {"s": 3, "h": heads}),
        ("b c (h p) (w q) -> b (h w) (c p q)", [3, *[grid * patch] * 2], {"p": patch, "q": patch}),
        (
            "b (c p q) h w -> b c (h p) (w q)",
            [16 * block**2, height, width],
            {"p": block, "q": block},
        ),
        ("b c (h p) (w q) -> b (c p q) h w", [16, height * 2, width * 2], {"p": 2, "q": 2}),
        ("b c t h w -> b t c h w", [rng.choice(WIDTHS[:6]), 8, height, width], {}),
        (f"n a b c d -> {jumbled} n", [rng.randint(8, 40) for _ in range(4)], {}),
    ]
    pattern, sample, sizes = rng.choice(choices)
    if "rgb" in pattern and rng.random() < 0.5:
        dtype = "uint8"
    args = {"pattern": pattern, "sizes": sizes}
    return Workload("rearrange", name, "rearrange", dtype, [batched(rng, sample, dtype)], args=args)


def global_pool(rng: Random, name: str) -> Workload:
    dtype = rng.choice(FLOATS)
    sample = feature_map(rng)
    kind = rng.random()
    if kind < 0.15:
        sample = [sample[0], rng.randint(100, 3000)]
    elif kind < 0.3:
        sample = [sample[0], rng.choice([4, 8, 16]), *[rng.choice(SIDES[:10])] * 2]
    op = "global_max_pool" if rng.random() < 0.2 else "global_avg_pool"
    channels_last = len(sample) > 2 and rng.random() < 0.5
    shapes = [batched(rng, sample, dtype)]
    return Workload("global_pool", name, op, dtype, shapes, channels_last, rng.random() < 0.35)


FAMILIES: dict[str, Callable[[Random, str], Workload]] = {
    "rearrange": rearrange,
    "global_pool": global_pool,
}


def unseen(seed: int, count: int) -> Iterator[Workload]:
    """`count` workloads of each family. A family's draw does not depend on the other families."""
    for family, draw in FAMILIES.items():
        rng = Random(f"{family}/{seed}")
        for number in range(count):
            yield draw(rng, f"seed{seed}-{number}")
