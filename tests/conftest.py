import pytest
import torch

from torch_ops import conv_cache
from torch_ops._library import native

HAS_GPU = torch.cuda.is_available()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def pytest_collection_modifyitems(items):
    roomy = HAS_GPU and torch.cuda.get_device_properties(0).total_memory >= 40e9
    for item in items:
        if item.get_closest_marker("cuda") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
        elif item.get_closest_marker("large") and not roomy:
            item.add_marker(pytest.mark.skip(reason="needs a GPU with 40 GB of memory"))


def pytest_terminal_summary(terminalreporter):
    if not HAS_GPU:
        terminalreporter.write_line("No GPU was found: the CUDA kernels and cuDNN were NOT run.")


@pytest.fixture
def clean_cache():
    """A build for the CPU alone has no cache."""
    clear = conv_cache.clear if hasattr(native, "conv_cache") else lambda: None
    clear()
    yield
    clear()
