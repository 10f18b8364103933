"""setuptools' backend, made to build against the torch of the environment that pip installs into.

An isolated build would otherwise fetch the newest torch, and give a library that this one refuses.
"""

import os
import subprocess
import sys
from importlib.metadata import distributions
from typing import Any

from packaging.requirements import Requirement
from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

SUPPORTED = Requirement("torch>=2.11,<2.17")


def _expose_target_environment() -> None:
    """pip runs the target's own Python, and hides its packages through these two variables."""
    plain = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    program = "import sys; print(*sys.path, sep='\\n')"
    paths = subprocess.check_output([sys.executable, "-c", program], env=plain, text=True)
    for torch in distributions(name="torch", path=list(filter(None, paths.splitlines()))):
        sys.path.append(str(torch.locate_file("")))


def _torch_to_fetch() -> list[str]:
    for torch in distributions(name="torch"):
        if not SUPPORTED.specifier.contains(torch.version, prereleases=True):
            raise SystemExit(f"myops needs {SUPPORTED}, and this environment has {torch.version}.")
        return []
    return [str(SUPPORTED)]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return build_meta.get_requires_for_build_wheel(config_settings) + _torch_to_fetch()


get_requires_for_build_editable = get_requires_for_build_wheel
_expose_target_environment()
