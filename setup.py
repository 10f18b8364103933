"""Runs CMakeLists.txt against the torch of the current environment."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    return shutil.which(f"{home}/bin/nvcc" if home else "nvcc")


def cuda_architectures() -> list[str]:
    """TORCH_CUDA_ARCH_LIST, or else the visible GPUs, or else Hopper, in CMake's spelling."""
    import torch
    from torch.utils.cpp_extension import _get_cuda_arch_flags

    codes = [["sm", "90"], ["compute", "90"]]
    if os.environ.get("TORCH_CUDA_ARCH_LIST") or torch.cuda.is_available():
        codes = [flag.rpartition("code=")[2].split("_") for flag in _get_cuda_arch_flags()]
    names = [f"{number}-{'real' if kind == 'sm' else 'virtual'}" for kind, number in codes]
    # 90a runs on the same GPUs, and has the tensor-core instructions of our convolutions.
    return sorted({"90a-real" if name == "90-real" else name for name in names})


def installed_path(distribution: str, path: str) -> Path:
    return Path(str(importlib.metadata.distribution(distribution).locate_file(path)))


def cuda_options() -> dict[str, object]:
    import torch

    nvcc = find_nvcc()
    if nvcc is None or torch.version.cuda is None:
        reason = "nvcc was not found" if nvcc is None else "this torch has no CUDA"
        print(f"myops: building for the CPU only, because {reason}", file=sys.stderr)
        return {"MYOPS_CUDA_ARCHITECTURES": ""}
    return {
        "CMAKE_CUDA_COMPILER": nvcc,
        "MYOPS_CUDA_ARCHITECTURES": ";".join(cuda_architectures()),
        "MYOPS_CUDNN_DIR": installed_path("torch", "nvidia/cudnn"),
    }


class CMakeBuild(build_ext):
    def run(self) -> None:
        import torch

        # One folder for each torch and Python, which pip's temporary folders would not keep.
        build = ROOT / "build" / f"torch-{torch.__version__}-{sys.implementation.cache_tag}"
        package = (
            ROOT if self.inplace or self.editable_mode else Path(self.build_lib).resolve()
        ) / "torch_ops"
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "Python_EXECUTABLE": sys.executable,
            "MYOPS_TORCH_DIR": Path(torch.__file__).parent,
            "MYOPS_TORCH_VERSION": torch.__version__,
            "MYOPS_CUDNN_FRONTEND_DIR": installed_path("nvidia-cudnn-frontend", "include"),
            **cuda_options(),
        }
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        jobs = os.environ.get("MAX_JOBS", str(len(os.sched_getaffinity(0))))
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        for arguments in (
            ["-S", str(ROOT), "-B", str(build), "-G", "Ninja", *definitions],
            ["--build", str(build), "--parallel", jobs],
            ["--install", str(build), "--prefix", str(package), "--strip"],
        ):
            subprocess.run(["cmake", *arguments], check=True, env={**os.environ, "PATH": path})


def pinned_torch() -> list[str]:
    """A build works only with the torch that it was made against. An sdist is made against none."""
    found = importlib.metadata.distributions(name="torch")
    return [f"torch=={torch.version.partition('+')[0]}" for torch in found][:1]


setup(
    install_requires=pinned_torch(),
    ext_modules=[Extension("torch_ops._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
