"""The planners, which are host C++ and need no GPU, under ASan and UBSan."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
COMPILER = [
    os.environ.get("CXX", "c++"),
    "-std=c++23",
    f"-I{ROOT / 'csrc'}",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
]


@pytest.fixture(scope="module")
def output_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planners")
    subprocess.run([*COMPILER, "-c", *ROOT.glob("csrc/plan/*.cpp")], cwd=folder, check=True)

    def run(test, *arguments):
        files = [ROOT / f"tests/{test}.cpp", *folder.glob("*.o")]
        subprocess.run([*COMPILER, "-O1", *files, "-o", folder / test], check=True)
        result = subprocess.run([folder / test, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_every_pixel_of_a_direct_convolution_reads_its_own_window(output_of):
    output_of("direct_plan")


def test_mutated_patterns_are_parsed_or_refused(output_of):
    assert 5_000 < int(output_of("fuzz_pattern", "0")) < 45_000


def test_any_size_gets_a_launch_on_each_generation_of_gpu(output_of):
    output_of("fuzz_plans", "0", "10000")
