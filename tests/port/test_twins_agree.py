"""The twins that judge `compare` and `port` are themselves right."""

import pytest
from port.twins import make_twins, plant_fault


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
