"""A long run of rules that each name a few tensors gives what the same rules give one by one.

An editor looks only at the tensors that such rules bear on. A rule that matches every name makes it
look at all again, so one of those after each rule gives the plain result.
"""

import random
import re
import warnings

import pytest
import torch
from safetensors.torch import save_file

import tensorgraft as tg
from support import tf_judge
from support.arrays import counting

LAYERS = 400
TO_ALL = ("rename-prefix", "", "")


def with_slots():
    leaves = ["w", "w/Adam", "w/Adam_1", "w/ExponentialMovingAverage", "b"]
    names = [f"m/{i}/{leaf}" for i in range(LAYERS) for leaf in leaves]
    tf_judge.save("m", {name: counting(2, 4) + i for i, name in enumerate(names)})
    return "m", "/"


def with_ties():
    weights = [torch.from_numpy(counting(2, 4) + i) for i in range(LAYERS + 150)]
    state = {f"m.{i}.w": weights[i % 300] for i in range(LAYERS)}
    torch.save(state | {f"m.{i}.b": weights[i + 150].clone() for i in range(LAYERS)}, "m.pt")
    return "m.pt", "."


def with_scales():
    state = {}
    for i in range(LAYERS):
        state[f"m.{i}.w"] = torch.full((2, 4), i % 16).to(torch.float8_e4m3fn)
        state[f"m.{i}.{['w_scale', 'odd_scale_factor'][i % 2]}"] = torch.tensor(i + 1.0)
        state[f"m.{i}.b"] = torch.from_numpy(counting(2, 4) + i)
    save_file(state, "m.safetensors", {"head.w": "m.3.b"})
    return "m.safetensors", "."


def rules_for(rng, layer, separator):
    node, new = f"m{separator}{layer}{separator}", f"n{separator}{layer}{separator}"
    w, b = f"{node}w", f"{node}b"
    return rng.choice(
        [
            [("rename", w, f"{new}k")],
            [("move", w, f"{new}k"), ("transpose", f"{new}k")],
            [("move", node, new), ("rename", f"{new}b", f"{node}c")],
            [("rename-prefix", node, new)],
            [("sub", f"^{re.escape(w)}$", f"{new}s")],
            [("drop", w), ("rename", b, w)],
            [("cast", f"{w}=float64")],
            [("copy", b, f"{new}twin"), ("reshape", b, "8")],
            [("split", b, "1", f"{new}{{x,y}}"), ("stack", f"{new}{{y,x}}", "0", f"{new}z")],
            [("split", w, "0", f"{new}{{x,y}}"), ("slice", f"{new}y", ":,1:")],
        ]
    )


def outcome(source, edits):
    with warnings.catch_warnings(record=True, action="always") as notes:
        edited = tg.open(source).edit(*edits)
    try:
        edited.load()
        checks = ""
    except tg.errors.Error as error:
        checks = str(error)
    arrays = edited.load(accept=["cast", "companion"])
    tensors = [
        (name, t.role, t.dtype, t.shape, t.tied_to, arrays[name].tobytes())
        for name, t in edited.items()
    ]
    return tensors, checks, [str(note.message) for note in notes]


@pytest.mark.parametrize("store", [with_slots, with_ties, with_scales])
@pytest.mark.parametrize("seed", range(3))
def test_narrow_rules_give_the_plain_result(store, seed):
    source, separator = store()
    rng = random.Random(seed)
    layers = rng.sample(range(LAYERS), 300)
    rules = [rule for layer in layers for rule in rules_for(rng, layer, separator)]
    plain = [edit for rule in rules for edit in (rule, TO_ALL)]
    assert outcome(source, [*rules, TO_ALL]) == outcome(source, plain)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (("rename", "m/200/b", "m/300/b"), "'m/[23]00/b' and 'm/[23]00/b' would both be named"),
        (("copy", "m/200/b", "n/7"), "would both be named 'n/7'"),
        (("drop", "m/200/bb"), "matches no tensor.*m/200/b"),
    ],
)
def test_errors_still_know_all_names(last, message):
    rules = [("rename", f"m/{i}/b", f"n/{i}") for i in range(100)]
    with pytest.raises(tg.errors.Error, match=message):
        tg.open(with_slots()[0]).edit(*rules, last)
