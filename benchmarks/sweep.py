"""Draws workloads from the calls of real networks, some of them bent into odd shapes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from benchmarks.unseen import FLOATS
from benchmarks.workloads import Workload

ODDITIES = "primes", "one channel", "batch 1", "sliced", "float32"
MOST_ELEMENTS = 40e6  # in one tensor
MOST_FLOPS = 1e11


def next_prime(number: int) -> int:
    while number > 3 and any(number % d == 0 for d in range(2, math.isqrt(number) + 1)):
        number += 1
    return number


def reshaped(call: Workload, oddity: str) -> Workload:
    shapes, args = [list(shape) for shape in call.shapes], dict(call.args)
    maps = (
        shapes[:1]
        if call.op.startswith("conv")
        else [s for s in shapes if len(s) == len(shapes[0])]
    )
    for shape in maps:
        if oddity == "primes":
            shape[2:] = map(next_prime, shape[2:])
        if oddity == "one channel":
            shape[1] = 1
    if oddity == "one channel" and call.op.startswith("conv"):
        shapes[1][int(call.op == "conv")] = args["groups"] = 1
        shapes[2:] = [[shapes[1][int(call.op != "conv")]]] * len(shapes[2:])
    if oddity == "primes":  # a bias along the last dimension follows it
        for shape in shapes[1:] if call.family == "math" else ():
            shape[-1] = next_prime(shape[-1])
    return replace(call, shapes=shapes, args=args)


def in_batch(call: Workload, wanted: int) -> Workload:
    inputs = call.inputs("meta")
    output = call.ours()(*inputs)
    room = MOST_ELEMENTS / max(inputs[0].numel(), output.numel())
    batch = max(1, int(min(wanted, room, MOST_FLOPS / max(call.flops(inputs, output), 1))))
    x, *others = call.shapes
    if call.family == "math":
        others = [[batch, *s[1:]] if len(s) == len(x) and s[0] == 1 else s for s in others]
    return replace(call, shapes=[[batch, *x[1:]], *others])


def sweep(calls: Sequence[Workload], seed: int, count: int) -> Iterator[Workload]:
    """A third are odd. Most calls are convolutions, so rarer families are drawn more often."""
    rng = Random(seed)
    sizes = {call.family: sum(other.family == call.family for other in calls) for call in calls}
    ranked = sorted(calls, key=lambda call: rng.expovariate(sizes[call.family] ** -0.5))
    for number, call in enumerate(ranked[:count]):
        oddity = rng.choice(ODDITIES) if rng.random() < 1 / 3 else ""
        drawn = replace(
            reshaped(call, oddity),
            name=f"{number}-{call.name} {oddity}".strip(),
            dtype="float32" if oddity == "float32" else rng.choice(FLOATS[:2]),
            channels_last=call.family != "rearrange" and rng.random() < 0.6,
            train=rng.random() < 0.5,
            sliced=oddity == "sliced",
        )
        yield in_batch(drawn, 1 if oddity == "batch 1" else rng.choice([8, 16, 32, 64, 128]))
