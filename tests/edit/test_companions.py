"""Companions follow their weights through selections and edits of shapes, or the job stops."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tensorgraft as tg
from support.arrays import assert_same, counting
from support.command import open_checks, run

A, B = counting(4, 2), counting(4, 2, start=50)
EMA = "a/ExponentialMovingAverage"
TRAINED = {"a": A, "a/Adam": A * 2, EMA: A * 3, "b": B, "b/Adam": B * 2}
ROWS = np.float32([[1], [2], [3], [4]])
SCALED = {"qk.weight": A.astype("int8"), "qk.weight_scale": ROWS, "norm.weight": B}


def converted(tensors, flags):
    save_file(tensors, "m")
    run("convert", "m", "out", "--force", *flags.split())
    return load_file("out")


@pytest.mark.parametrize(
    ("flags", "after"),
    [
        ("--drop a", {"b": B, "b/Adam": B * 2}),
        ("--drop a --drop a/Adam", {"b": B, "b/Adam": B * 2}),
        ("--keep a", {"a": A, "a/Adam": A * 2, EMA: A * 3}),
        (f"--keep {EMA}", {EMA: A * 3}),
        ("--drop a --rename b a", {"a": B, "a/Adam": B * 2}),
        ("--drop a --move b a", {"a": B, "a/Adam": B * 2}),
        ("--drop a --sub /Exp.* _mean", {"a_mean": A * 3, "b": B, "b/Adam": B * 2}),
    ],
)
def test_slots_and_averages_follow_a_selection(flags, after):
    assert_same(converted(TRAINED, flags), after)


def test_scales_and_keys_follow_a_selection():
    assert converted(SCALED, "--keep qk.weight").keys() == {"qk.weight", "qk.weight_scale"}
    assert converted(SCALED, "--drop qk.weight").keys() == {"norm.weight"}
    assert converted(SCALED, "--drop *_scale --drop qk.weight").keys() == {"norm.weight"}
    table = {"T-keys": np.arange(4), "T-values": A, "w": B}
    assert converted(table, "--keep *-values").keys() == {"T-keys", "T-values"}
    assert converted(table, "--resize T-values _,3")["T-values"].shape == (4, 3)
    assert open_checks("convert", "m", "o", "--slice", "T-values", "1:") == {
        "companion": ["T-keys"]
    }


def test_an_adapter_and_its_base_can_be_taken_apart():
    base, adapter = {"q.base_layer.weight": A}, {"q.lora_A.weight": A, "q.lora_B.weight": B}
    assert_same(converted(base | adapter, "--drop *lora*"), base)
    assert_same(converted(base | adapter, "--drop *base_layer*"), adapter)


@pytest.mark.parametrize(
    ("flags", "tensors"),
    [
        ("--drop *_scale", ["qk.weight"]),
        ("--drop *_scale --rename-prefix qk. x.", ["x.weight"]),
        ("--transpose qk.weight", ["qk.weight_scale"]),
        ("--transpose qk.* --slice qk.weight :,1:", ["qk.weight_scale"]),
        ("--split qk.weight 0 {q,k}.weight", ["qk.weight_scale"]),
    ],
)
def test_a_weight_is_not_parted_from_its_scale(flags, tensors):
    save_file(SCALED, "m")
    assert open_checks("convert", "m", "out", *flags.split()) == {"companion": tensors}
    assert not Path("out").exists()
    run("convert", "m", "out", *flags.split(), "--accept", "companion")


def test_a_scale_may_have_a_rule_of_its_own():
    weight, scale = (
        "--split qk.weight 0 {q,k}.weight",
        "--split qk.weight_scale 0 {q,k}.weight_scale",
    )
    for flags in (f"{weight} {scale}", f"{scale} {weight}", "--split qk.* 0 {q,k}.*"):
        out = converted(SCALED, flags)
        np.testing.assert_equal(out["k.weight"] * out["k.weight_scale"], (A * ROWS)[2:])
    out = converted(SCALED, "--transpose qk.weight_scale --transpose qk.weight")
    np.testing.assert_equal(out["qk.weight"] * out["qk.weight_scale"], (A * ROWS).T)
    half_done = tg.open(SCALED).transpose("qk.weight")
    with pytest.raises(tg.CheckError):
        half_done.load()
    np.testing.assert_equal(half_done.transpose("*_scale").load()["qk.weight_scale"], ROWS.T)


def test_a_single_scale_serves_every_part_and_a_copy_takes_any():
    out = converted(SCALED | {"qk.weight_scale": ROWS[1]}, "--split qk.weight 0 {q,k}.weight")
    assert out["q.weight_scale"] == out["k.weight_scale"] == 2
    for more in ("", "--copy qk.weight_scale c.weight_scale"):
        out = converted(SCALED, f"--copy qk.weight c.weight {more}")
        np.testing.assert_equal(out["c.weight_scale"], ROWS)


@pytest.mark.parametrize("scale", ["l.weight_scale", "l.weight_scale_inv", "l.scale"])
def test_a_cast_does_not_part_a_weight_from_its_scale(scale):
    tensors = {"l.weight": A.astype(ml_dtypes.float8_e4m3fn), scale: ROWS, "norm.weight": B}
    save_file(tensors, "m")
    assert open_checks("convert", "m", "out", "--cast", "bf16") == {"cast": ["l.weight"]}
    run("convert", "m", "out", "--cast", "norm.*=bf16")
    cast = tg.open("m").cast("float32")
    weight = cast["l.weight"]
    reads = (weight.numpy, weight.view, lambda: weight[0], lambda: list(weight))
    for use in (cast.load, *reads, lambda: cast.save("x")):
        with pytest.raises(tg.CheckError):
            use()
    np.testing.assert_equal(cast.load(accept="cast")["l.weight"], A)


def test_a_bare_cast_spares_scales():
    out = converted(SCALED, "--cast f16")
    assert (out["qk.weight_scale"].dtype, out["norm.weight"].dtype) == (np.float32, np.float16)


def test_keep_leaves_out_other_values():
    tree = {
        "model": {"w": torch.ones(2), "fc.w": torch.ones(2), "fc._extra_state": 7, "n": "PRIVATE"},
        "settings": {"lr": 0.1, "token": "PRIVATE"},
        "mixed": [torch.ones(1), "PRIVATE"],
        "epoch": 3,
    }
    torch.save(tree, "m.pt")
    run("convert", "m.pt", "o.pt", "--keep", "model.*w", "--keep", "epoch", "--keep", "settings.lr")
    assert b"PRIVATE" not in Path("o.pt").read_bytes()
    kept = torch.load("o.pt")
    assert list(kept.pop("model")) == ["w", "fc.w", "fc._extra_state"]
    assert kept == {"settings": {"lr": 0.1}, "epoch": 3}


def test_keep_leaves_out_metadata():
    save_file({"w": A}, "m", {"format": "pt", "token": "PRIVATE", "license": "MIT"})
    run("convert", "m", "out", "--keep", "w", "--keep", "license")
    assert safe_open("out", "np").metadata() == {"format": "pt", "license": "MIT"}
