"""The twins that judge `compare` and `port` are themselves right."""

import pytest
import torch
from port.twins import make_twins, plant_fault


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, torch's threads wait for each other far longer than these models run."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("seed", range(30))
def test_twins_agree_until_a_fault_is_planted(seed):
    twins = make_twins(seed)
    assert twins.error() > 1e-2, twins.layouts
    twins.twin.load_state_dict(twins.truth)
    assert twins.error() < 1e-5, twins.layouts

    layers = plant_fault(twins, seed)
    assert twins.error() > 1e-3, twins.fault
    assert layers and layers <= dict(twins.twin.named_modules()).keys(), twins.fault
    twins.repair()
    assert twins.error() < 1e-5, twins.layouts

    tuned, truth = twins.fine_tune()
    twins.reference.load_state_dict(tuned)
    assert twins.error() > 1e-2, twins.layouts
    twins.twin.load_state_dict(truth)
    assert twins.error() < 1e-5, twins.layouts
