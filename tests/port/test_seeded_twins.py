"""Twins with random mixes of layouts, whose names say nothing. `pytest -s` prints the scores."""

import os

import torch
from port.small_models import assert_holds, weights_of
from port.twins import make_twins, plant_fault

import tensorgraft as tg

SEEDS = range(*map(int, os.environ.get("TWIN_SEEDS", "0:24").split(":")))


def is_ported(twins):
    """Fails on a wrong claim, which the rules may show only on other weights."""
    before = weights_of(twins.twin)
    found = tg.port(twins.reference, twins.twin, twins.inputs)
    if not found.ok:
        assert_holds(twins.twin, before)
        return False
    twins.inputs = twins.reference.example(torch.Generator().manual_seed(twins.seed + 1))
    assert twins.error() < 1e-4, twins.layouts

    twins.reference.float().load_state_dict(twins.fine_tune()[0])
    found.save("port.rules", force=True)
    tg.restore(twins.twin, twins.reference, rules="port.rules", **found.options)
    assert twins.error() < 1e-4, twins.layouts
    return True


def is_fault_named(twins):
    twins.repair()
    assert tg.compare(twins.reference, twins.twin, twins.inputs).first is None, twins.layouts
    layers = plant_fault(twins, twins.seed)
    found = tg.compare(twins.reference, twins.twin, twins.inputs)
    assert not found.ok, twins.fault
    return found.first.port in layers


def assert_mostly(test):
    missed = [seed for seed in SEEDS if not test(make_twins(seed))]
    print(f"\n{test.__name__}: {len(SEEDS) - len(missed)} of {len(SEEDS)}, not {missed}")
    assert len(missed) <= 0.05 * len(SEEDS)


def test_port_solves_twins_and_claims_no_wrong_one():
    assert_mostly(is_ported)


def test_compare_names_the_layer_of_a_planted_fault():
    assert_mostly(is_fault_named)
