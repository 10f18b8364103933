"""The manual's examples run, each page's as one program."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
ONE_PROCESS = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.compiles
@pytest.mark.parametrize("page", ["README.md", "docs/optimize.md", "docs/deployment.md"])
def test_examples(page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    program = "\n".join(examples)
    if torch.__version__ >= (2, 16):  # the manual says that its torch.jit calls end there
        program = program.replace("torch.jit.", "torchscript.")
        program = "from benchmarks import torchscript\n" + program
    (tmp_path / "examples.py").write_text(program)
    environment = os.environ | ONE_PROCESS | LOOPBACK | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, env=environment, check=True)
