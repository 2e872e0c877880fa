import pytest
import torch

# Optimizers import triton, which crashes once a Qt test has loaded Mesa's LLVM into the process.
torch.optim.SGD([torch.zeros(1)])


@pytest.fixture(scope="module")
def single_torch_thread():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)
