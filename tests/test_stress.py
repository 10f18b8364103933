"""A slice of `make stress`."""

import pytest
import stress

import torch_ops


@pytest.mark.usefixtures("clean_cache")
def test_a_slice(device):
    counts, failures = stress.check_seeds(range(300), device)
    assert failures == []
    assert counts["cases"] > 250


def test_it_notices_a_wrong_result(monkeypatch):
    right = torch_ops.avg_pool
    monkeypatch.setattr(torch_ops, "avg_pool", lambda **arguments: right(**arguments) * 1.1)
    _, failures = stress.check_seeds(range(60), "cpu")
    assert failures
    assert all("avg_pool" in failure for failure in failures)
