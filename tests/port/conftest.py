import pytest
import torch


@pytest.fixture(autouse=True)
def one_seeded_thread():
    """On a busy machine, torch's threads wait for each other far longer than these models run."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)
