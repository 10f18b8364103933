"""The pattern language."""

from random import Random

import einops
import pytest
import torch

import torch_ops


@pytest.mark.parametrize(
    ("pattern", "marks", "reason"),
    [
        ("a b c", "     ^", "expected '->'"),
        ("a b -> b a -> a", "           ^", "only one '->'"),
        ("a a -> a", "  ^", "axis 'a' appears twice on the input"),
        ("a b -> b b", "         ^", "axis 'b' appears twice on the output"),
        ("a b -> a", "  ^", "axis 'b' is missing from the output"),
        ("a b -> a b c", "           ^", "axis 'c' is missing from the input"),
        ("a ... -> a", "  ^", "axis '...' is missing from the output"),
        ("(a ...) -> a ...", "   ^", "cannot be inside a group"),
        ("a ((b)) -> a b", "   ^", "cannot be nested"),
        ("a (b -> a b", "  ^", "never closed"),
        ("a b) -> a b", "   ^", "closes no group"),
        ("(a 2) b -> a b 2", "   ^", "axis '2' has no name"),
        ("a _b -> a _b", "  ^", "must start with a letter"),
        ("é, b -> b é", " ^", "expected an axis name"),
        ("a .. -> a ..", "  ^", "expected an axis name"),
    ],
)
def test_a_bad_pattern_is_pointed_at(pattern, marks, reason):
    with pytest.raises((RuntimeError, ValueError)) as error:
        torch_ops.rearrange(torch.zeros(2, 3), pattern)
    first, *rest = str(error.value).splitlines()
    assert first.startswith("rearrange: bad pattern")
    assert reason in first
    assert rest == [f"  {pattern}", f"  {marks}"]


def test_an_overlong_pattern_is_refused():
    with pytest.raises((RuntimeError, ValueError), match="expected at most 4096"):
        torch_ops.rearrange(torch.zeros(2), "a" + " " * 5000 + "-> a")


@pytest.mark.parametrize(
    "pattern",
    ["a(b c)...->(c a)b...", "  a\t( b  c 1 ) ...\n ->  (c a) b ... ", "a (b c) … -> (c a) b …"],
)
def test_spacing_does_not_matter(pattern):
    x = torch.randn(2, 6, 4)
    expected = einops.rearrange(x, "a (b c) ... -> (c a) b ...", c=2)
    assert torch.equal(torch_ops.rearrange(x, pattern, c=2), expected)


def test_accepts_and_refuses_what_einops_does():
    rng, x, accepted = Random(0), torch.randn(2, 1, 6), 0
    words = ["a", "b", "c", "...", "(", ")", "1", "2"]
    for _ in range(6000):
        left = rng.choices(words, [3, 3, 3, 2, 1, 1, 2, 0.2], k=rng.randint(0, 5))
        right = rng.sample(left, len(left)) + rng.choices(words, k=rng.random() < 0.2)
        pattern = f"{' '.join(left)} -> {' '.join(right)}"
        sizes = {"c": 3} if rng.random() < 0.3 else {}
        try:
            expected = einops.rearrange(x, pattern, **sizes)
        except einops.EinopsError:
            with pytest.raises((RuntimeError, ValueError), match=r"^rearrange: "):
                torch_ops.rearrange(x, pattern, **sizes)
        else:
            accepted += 1
            assert torch.equal(torch_ops.rearrange(x, pattern, **sizes), expected), pattern
    assert accepted > 200


def test_is_a_view_when_no_data_moves(device):
    x = torch.randn(2, 3, 4, 5, device=device)
    assert torch_ops.rearrange(x, "b c h w -> b (c h) 1 w")._base is x
    x = x.to(memory_format=torch.channels_last)
    assert torch_ops.rearrange(x, "b c h w -> b (h w) c")._base is x
    assert torch_ops.rearrange(x, "b c h w -> b c (h w)").data_ptr() != x.data_ptr()


def test_sizes_may_be_symbolic():
    def split(x, y):
        return torch_ops.rearrange(x, "(a b) c -> b c a", a=y.shape[0])

    compiled = torch.compile(split, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, parts, stance in [(12, 3, "default"), (35, 7, "fail_on_recompile")]:
        x, y = torch.randn(rows, 6), torch.zeros(parts)
        with torch.compiler.set_stance(stance):
            assert torch.equal(compiled(x, y), x.unflatten(0, (parts, -1)).permute(1, 2, 0))
