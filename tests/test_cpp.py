"""Programs without Python build against the package, and run."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
import torch

import torch_ops
from benchmarks import torchscript

pytestmark = pytest.mark.xdist_group("cpp")


def run(*command):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PATH": path}
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    build, source = tmp_path_factory.mktemp("cpp"), Path(__file__).parents[1] / "examples" / "cpp"
    run(
        "cmake",
        "-S",
        source,
        "-B",
        build,
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={torch_ops.cmake_prefix_path}",
    )
    run("cmake", "--build", build)
    return build


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4, 1, 3, 3))

    def forward(self, x):
        y = torch_ops.conv(x, self.weight, padding=1, groups=4, activation="silu")
        y = torch_ops.interpolate(torch_ops.avg_pool(y, 2), scale_factor=[1.5], mode="bicubic")
        return torch_ops.sum(torch_ops.multiply(y, torch_ops.global_max_pool(y)), [2, 3])


def test_calling_operators(programs, device):
    assert "myops agrees" in run(programs / "call_operators", device)
    needed = re.findall(r"NEEDED.*", run("readelf", "--dynamic", programs / "call_operators"))
    assert "libmyops" in str(needed)
    assert "python" not in str(needed)


def test_running_a_stored_model(programs, device, tmp_path):
    model, x = Model(), torch.ones(2, 4, 8, 8, requires_grad=True)
    torchscript.script(model).save(tmp_path / "model.pt")
    total = model(x).sum()
    total.backward()
    words = run(programs / "run_model", tmp_path / "model.pt", device, *map(str, x.shape)).split()
    assert list(map(float, words[1::2])) == pytest.approx(
        [total.item(), x.grad.norm().item()], rel=1e-4
    )
