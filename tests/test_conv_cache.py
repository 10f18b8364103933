"""Tuning, tuning files, and the limits on plans and workspace."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest
import torch
import torch.nn.functional as F

import torch_ops
from torch_ops import conv_cache

# As a first release wrote it, less the GPU's name and cuDNN's version. It must keep loading.
VERSION_1 = json.loads(Path(__file__).with_name("tuning_v1.json").read_text())


@pytest.fixture
def cache():
    conv_cache.clear()
    limit = conv_cache.workspace_limit()
    yield conv_cache
    conv_cache.set_workspace_limit(limit)
    conv_cache.clear()


def convolve(shape=(2, 64, 20, 20), dtype=torch.float16):
    x = torch.randn(shape, dtype=dtype, device="cuda")
    weight, bias = torch.randn(64, shape[1], 3, 3).to(x) / 24, torch.randn(64).to(x)
    output = torch_ops.conv(x, weight, bias, padding=1, activation="relu")
    expected = F.conv2d(x[-1:].cpu().float(), weight.cpu().float(), bias.cpu().float(), padding=1)
    torch.testing.assert_close(output[-1:].cpu().float(), expected.relu(), atol=0.02, rtol=0.01)


def tune():
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        convolve()
    (plan,) = conv_cache.plans()
    return plan


def for_this_machine(**changes):
    machine = {"gpu": torch.cuda.get_device_name(), "cudnn": torch.backends.cudnn.version()}
    return json.dumps(VERSION_1 | machine | changes)


@pytest.mark.cuda
def test_tuning_takes_the_fastest_candidate(cache):
    convolve()
    assert [plan.tuned for plan in cache.plans()] == [False]
    plan = tune()
    times = {entry.split()[0]: float(entry.split()[1]) for entry in plan.timings.split(", ")}
    assert plan.tuned
    assert times[plan.route] == min(times.values())
    assert {"cudnn", "cudnn_packed"} <= {name.split("/")[0] for name in times}


@pytest.mark.cuda
def test_saved_tuning_starts_warm(cache, tmp_path):
    tuned = tune()
    cache.save(tmp_path / "tuning.json")
    assert [path.name for path in tmp_path.iterdir()] == ["tuning.json"]
    cache.clear()
    assert cache.plans() == []
    cache.load(tmp_path / "tuning.json")
    loaded = tune()
    assert (loaded.route, loaded.tuned, loaded.timings) == (tuned.route, True, "")


@pytest.mark.cuda
def test_version_1_loads(cache, tmp_path):
    (tmp_path / "tuning.json").write_text(for_this_machine())
    cache.load(tmp_path / "tuning.json")
    convolve()
    (plan,) = cache.plans()
    assert plan.tuned
    assert plan.route.startswith("cudnn_packed/")


@pytest.mark.cuda
@pytest.mark.parametrize("route", ["no_such_route", "cudnn/999999", "patches"])
def test_a_route_that_cannot_run_is_passed_over(cache, tmp_path, route):
    routes = dict.fromkeys(VERSION_1["routes"], route)
    (tmp_path / "tuning.json").write_text(for_this_machine(routes=routes))
    cache.load(tmp_path / "tuning.json")
    convolve()
    assert [plan.tuned for plan in cache.plans()] == [False]


@pytest.mark.cuda
@pytest.mark.parametrize("change", [{"gpu": "another"}, {"cudnn": 1}, {"routes": {"a": "B"}}])
def test_a_refused_file_changes_nothing(cache, tmp_path, change):
    before = tune()
    (tmp_path / "tuning.json").write_text(for_this_machine(**change))
    with pytest.raises(ValueError, match=next(iter(change))):
        cache.load(tmp_path / "tuning.json")
    assert cache.plans() == [before]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(VERSION_1)[:-9].encode(), "damaged"),
        (b"\xff\xfe\x00", "damaged"),
        (b"[" * 100_000, "damaged"),
        (b"[]", "not a tuning file"),
        (json.dumps(VERSION_1 | {"version": 2}).encode(), "version 2, expected 1"),
        (json.dumps(VERSION_1 | {"routes": {"a": 3}}).encode(), "damaged"),
        (json.dumps(VERSION_1 | {"routes": {"a": "cudnn/" + "9" * 30}}).encode(), "damaged"),
    ],
    ids=range(7),
)
def test_damaged_files(tmp_path, content, message):
    (tmp_path / "tuning.json").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        conv_cache.load(tmp_path / "tuning.json")


@pytest.mark.cuda
def test_plans_are_bounded_and_shared_between_threads(cache):
    weight = torch.ones(8, 8, 3, dtype=torch.float16, device="cuda")

    def total(length):
        return torch_ops.conv(weight.new_ones(1, 8, length), weight).sum(dtype=torch.float32).item()

    lengths = range(3, 2200)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, lengths)) == [8 * 24 * (n - 2) for n in lengths]
    assert len(cache.plans()) == 2048


@pytest.mark.cuda
def test_workspace_limit(cache):
    cache.set_workspace_limit(0)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        convolve(dtype=torch.float32)
    assert [plan.workspace_bytes for plan in cache.plans()] == [0]
    with pytest.raises(ValueError, match="expected 0 or more"):
        cache.set_workspace_limit(-1)


@pytest.mark.cuda
def test_out_of_memory_moves_on_to_a_smaller_plan(cache):
    """There is room for the input and output, but not for a copy of either."""
    shape = (64, 128, 128, 128)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 1.8 * 2 * torch.Size(shape).numel()
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    failures = torch.cuda.memory_stats()["num_ooms"]
    try:
        convolve(shape)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures


def test_a_mutated_file_is_read_or_refused(tmp_path):
    rng, path, outcomes = Random(0), tmp_path / "tuning.json", Counter()
    pieces = [b"", b"[" * 5000, b"9" * 5000, b"\\ud800", b"\xff", b'"', b"null", b"/", b"-"]
    for _ in range(2000):
        data = bytearray(json.dumps(VERSION_1).encode())
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data))
            data[start : start + rng.randint(0, 4)] = rng.choice(pieces)
        path.write_bytes(data)
        try:
            routes = conv_cache._read(path)["routes"]
        except ValueError as error:
            outcomes["refused"] += str(path) in str(error)
        else:
            engines = [route.partition("/")[2] or "0" for route in routes.values()]
            outcomes["read"] += all(0 <= int(engine) < 2**31 for engine in engines)
    assert outcomes.total() == 2000
    assert min(outcomes["read"], outcomes["refused"]) > 100
