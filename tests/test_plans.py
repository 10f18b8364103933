"""The planners, which are host C++ and need no GPU, under ASan and UBSan."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def output_of(test, sources, folder, *arguments):
    files = [f"tests/{test}.cpp", *(f"csrc/plan/{name}.cpp" for name in sources)]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++23", "-O1", "-Icsrc"]
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run([*compiler, *sanitizers, *files, "-o", folder / test], cwd=ROOT, check=True)
    result = subprocess.run([folder / test, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_every_pixel_of_a_direct_convolution_reads_its_own_window(tmp_path):
    output_of("direct_plan", ["conv_direct", "conv_tiling", "box", "launch"], tmp_path)


def test_mutated_patterns_are_parsed_or_refused(tmp_path):
    assert 5_000 < int(output_of("fuzz_pattern", ["pattern"], tmp_path, "0")) < 45_000
