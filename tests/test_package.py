"""Importing, explain, and the programs that ship with the library."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_ops
from benchmarks import measure, report
from benchmarks.accuracy import check_accuracy
from benchmarks.unseen import unseen
from benchmarks.workloads import Workload, listed

ROOT = Path(__file__).parents[1]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_import_refuses_another_torch():
    result = python("-c", "import torch; torch.__version__ = '2.0.1'; import torch_ops")
    assert f"built for torch {torch.__version__}, but torch 2.0.1 is running" in result.stderr
    assert "pip install" in result.stderr


def test_dtensor_is_loaded_only_by_its_users_and_in_either_order():
    handlers = "torch.distributed.tensor.DTensor._op_dispatcher._custom_op_handlers"
    handled = f"assert 'myops' in str({handlers})"
    unloaded = "import sys, torch_ops; assert 'torch.distributed.tensor' not in sys.modules"
    for imports in (
        f"{unloaded}; import torch.distributed.fsdp",
        "import torch.distributed.tensor, torch_ops",
    ):
        result = python("-c", f"{imports}; {handled}")
        assert result.returncode == 0, result.stderr


def test_stored_schemas_are_unchanged():
    """Saved TorchScript and export files name these. One may gain only defaulted arguments."""
    registered = {str(s) for s in torch._C._jit_get_all_schemas() if s.name.startswith("myops::")}
    assert registered == set((ROOT / "tests" / "schemas.txt").read_text().splitlines())


def test_explain_runs_nothing(device):
    dst, src = torch.zeros(300, 400, device=device), torch.ones(400, 300, device=device).T
    (step,) = torch_ops.explain(torch_ops.copy_, dst, src)
    assert step.strategy == "copy/tiled"
    assert "axes=[400:1200->4, 300:4->1600]" in step.plan
    assert (step.grid is None) == (device == "cpu")
    assert not dst.any()
    assert dst._version == 0
    assert torch_ops.explain("rearrange", dst, "(a b) c -> a b c", a=3) == []
    assert torch_ops.copy_(dst, src).all()


def test_demo():
    result = python("-m", "examples.resnet50", "--random-weights", "--size", "96")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "RANDOM" in result.stdout
    assert "myops agrees with the native model" in result.stdout


def test_benchmark_writes_a_table_and_a_chart(tmp_path):
    result = python("-m", "benchmarks", "--case", "small-heads", "--no-compile", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "| small-heads |" in (tmp_path / "listed.md").read_text()
    assert (tmp_path / "listed.png").read_bytes().startswith(b"\x89PNG")


def test_benchmark_refuses_to_time_a_wrong_result(monkeypatch):
    workload = Workload(
        "global_pool", "tiny", "global_avg_pool", "float32", [[2, 3, 4]], train=True
    )
    assert "| global_pool | 1 |" in report.summary_table(
        [measure.measure(workload, "cpu", False, True)]
    )
    monkeypatch.setattr(torch_ops, "global_avg_pool", torch_ops.global_max_pool)
    with pytest.raises(AssertionError, match="relative error"):
        measure.measure(workload, "cpu", False, True)


def test_accuracy_rule_notices_a_stray_nan():
    exact = torch.ones(3, dtype=torch.float64)
    with pytest.raises(AssertionError, match="isnan"):
        check_accuracy(torch.tensor([1, torch.nan, 1]), exact.float(), exact)


def test_accuracy_rule_is_not_loosened_by_a_wrong_peer():
    exact = torch.ones(3, dtype=torch.float64)
    with pytest.raises(AssertionError, match="relative error"):
        check_accuracy(exact.float() * 1.01, exact.float() * 2, exact)


def test_every_workload_is_a_valid_call():
    assert list(unseen(1, 5)) == list(unseen(1, 5)) != list(unseen(2, 5))
    for workload in [*listed(), *unseen(0, 60)]:
        inputs = workload.inputs("meta")
        assert workload.ours()(*inputs).shape == workload.native()(*inputs).shape


def test_the_benchmark_tunes_torch_in_its_first_call(monkeypatch):
    tuning = []

    def native(x):
        tuning.append(torch.backends.cudnn.benchmark)
        return x.sum()

    monkeypatch.setattr(Workload, "native", lambda self: native)
    monkeypatch.setattr(measure, "check", lambda workload, inputs, _: native(*inputs))
    measure.measure(Workload("math", "tiny", "sum", "float32", [[8]]), "cpu", False, True)
    assert tuning[:2] == [True, False]


def test_an_error_that_torch_shares_is_allowed_unless_it_is_gross():
    exact = torch.ones(4, dtype=torch.float64)
    slightly, grossly = (torch.full((4,), value).bfloat16() for value in (1.04, 1.5))
    check_accuracy(slightly, slightly, exact)
    with pytest.raises(AssertionError, match="relative error"):
        check_accuracy(slightly, grossly, exact)
