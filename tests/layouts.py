"""The same values, laid out in memory in the ways that users' tensors are."""

import torch


def in_order(x, order):
    inverse = sorted(range(x.dim()), key=list(order).__getitem__)
    return x.permute(list(order)).clone(memory_format=torch.contiguous_format).permute(inverse)


def contiguous(x):
    return in_order(x, range(x.dim()))


def channels_last(x):
    return in_order(x, [0, *range(2, x.dim()), 1]) if x.dim() > 2 else contiguous(x)


def reversed_order(x):
    return in_order(x, range(x.dim())[::-1])


def misaligned(x):
    """Keeps the strides, and starts one element into the storage."""
    return x.new_empty(x.numel() + 1).as_strided(x.shape, x.stride(), 1).copy_(x)


def gapped(x):
    """Every second element of the last dimension."""
    return x.new_zeros(*x.shape, 2)[..., 1].copy_(x)


def random_layout(x, rng):
    """Any order of dimensions, some of them cropped or stepped, at any offset."""
    order = list(range(x.dim()))
    kind = rng.random()
    if kind < 0.4:
        rng.shuffle(order)
    elif kind < 0.7 and x.dim() > 2:
        order.append(order.pop(1))
    strides, span = [0] * x.dim(), rng.choice([1] * 9 + [2])
    for dim in reversed(order):
        strides[dim] = span
        span *= max(x.shape[dim], 1) + rng.choice([0] * 8 + [1, 8])
    offset = rng.choice([0, 0, 0, 1, 3, 8])
    return x.new_zeros(offset + span).as_strided(x.shape, strides, offset).copy_(x)


LAYOUTS = {
    "contiguous": contiguous,
    "channels_last": channels_last,
    "reversed": reversed_order,
    "misaligned": lambda x: misaligned(contiguous(x)),
    "misaligned_channels_last": lambda x: misaligned(channels_last(x)),
    "gapped": gapped,
}


def significant_strides(x):
    """The strides that say anything about memory."""
    return [s for s, size in zip(x.stride(), x.shape, strict=True) if size > 1 and x.numel()]
