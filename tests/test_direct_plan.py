"""The direct convolution's planner, which is host C++ and needs no GPU."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_pixel_reads_its_own_window(tmp_path):
    sources = [f"csrc/plan/{name}.cpp" for name in ("conv_direct", "conv_tiling", "box", "launch")]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-O1", "-Icsrc"]
    program = tmp_path / "direct_plan"
    subprocess.run(
        [*compiler, "tests/direct_plan.cpp", *sources, "-o", program], cwd=ROOT, check=True
    )
    result = subprocess.run([program], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
