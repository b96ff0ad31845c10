"""No later edit hides that cells of a tensor are padding."""

import random

import numpy as np
import pytest

import tensorgraft as tg

pytestmark = pytest.mark.filterwarnings("ignore::tensorgraft.errors.Note")


def random_edit(rng, shape):
    grown = [size + rng.randint(-1, 2) or 1 for size in shape]
    return rng.choice(
        [
            ("resize", "w", grown),
            ("resize", "w", grown),
            ("transpose", "w"),
            ("reshape", "w", shape[::-1]),
            ("slice", "w", np.s_[: max(1, shape[0] - 1)]),
        ]
    )


def edited(checkpoint, edits):
    for verb, *arguments in edits:
        checkpoint = getattr(checkpoint, verb)(*arguments)
    return checkpoint


def outcome(source, target, fill):
    plan = tg.graft(source, target, resize="*", fill=fill)
    statuses = [tensor.status for tensor in plan.tensors]
    return statuses, plan.coverage, plan.checkpoint().load()["w"].tolist()


def test_an_added_cast_changes_no_status_or_coverage():
    padded = 0
    for seed in range(300):
        rng = random.Random(seed)
        source = tg.open({"w": np.ones((rng.randint(2, 5), rng.randint(2, 5)), "f4")})
        edits = []
        for _ in range(rng.randint(1, 4)):
            edits.append(random_edit(rng, list(edited(source, edits)["w"].shape)))
        shape = np.add(edited(source, edits)["w"].shape, rng.choice([0, 0, 1]))
        target, fill = {"w": np.full(shape, 2, "f4")}, rng.choice(["zeros", "init"])
        statuses, coverage, values = expected = outcome(edited(source, edits), target, fill)

        edits.insert(rng.randint(0, len(edits)), ("cast", rng.choice(["float16", "float64"])))
        assert outcome(edited(source, edits), target, fill) == expected, seed
        trained = np.mean(np.equal(values, 1))
        assert coverage <= trained + 1e-9, seed
        assert trained == 1 or statuses == ["resized"], seed
        if all(verb != "reshape" for verb, *_ in edits):
            assert coverage == pytest.approx(trained), seed
        padded += trained < 1
    assert padded > 100


def test_padding_is_still_known_after_a_join():
    source = tg.open({"a": np.ones(2, "f4"), "b": np.ones(4, "f4")})
    plan = tg.graft(source.resize("a", [4]).concat("{a,b}", 0, "w"), {"w": np.ones(8, "f4")})
    (tensor,) = plan.tensors
    assert (tensor.status, plan.coverage) == ("resized", 0.75)
    assert tensor.detail == "an earlier resize padded 2 values"
