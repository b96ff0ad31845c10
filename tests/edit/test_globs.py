"""Lists and ranges in globs. Where a shell has the same form, bash is the judge."""

import shlex
import subprocess

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import tensorgraft as tg
from support.command import error_of, listing, run, run_json

LAYERS = [f"h.{i}.{part}.w" for i in range(12) for part in "qkv"]
NAMES = [*LAYERS, "h.0.q.b", "wte", "p.08", "p.09", "p.10", "p.8"]


def saved(names, path="m", value=1):
    save_file({name: np.float32([value]) for name in names}, path)
    return path


def selected(glob, names=NAMES):
    """What the glob selects, in which ls, keep, drop and cast must agree."""
    model = tg.open({name: np.float32([1]) for name in [*names, "the rest"]})
    listed = {tensor["name"] for tensor in model.spec(glob)["tensors"]}
    assert set(model.keep(glob)) == listed
    assert set(model) - set(model.drop(glob)) == listed
    cast = model.cast("f16", glob)
    assert {name for name in cast if cast[name].numpy().dtype == np.float16} == listed
    return listed


@pytest.mark.parametrize(
    "glob",
    ["h.0.{q,k}.w", "h.{0..5}.{q,v}.w", "h.{11..9}.k.w", "p.{08..10}", "h.{1,}0.q.w", "p.{8..8}"],
)
def test_a_glob_selects_what_bash_expands_it_to(glob):
    words = subprocess.check_output(["bash", "-c", f"echo {glob}"], text=True).split()
    assert selected(glob) == set(words)


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("{wte,h.1.*}", "wte h.1.q.w h.1.k.w h.1.v.w"),
        ("{*.b,p.?}", "h.0.q.b p.8"),
        # Every item is in use, though not in every combination.
        ("h.0.{q,k}.{w,b}", "h.0.q.w h.0.q.b h.0.k.w"),
        # A range takes whole numbers, and may have gaps.
        ("h.{1..2}*k.w", "h.1.k.w h.2.k.w"),
        ("*{1..2}.k.w", "h.1.k.w h.2.k.w"),
    ],
)
def test_wildcards_beside_and_inside_braces(glob, expected):
    assert selected(glob) == set(expected.split())


def test_a_range_may_have_gaps():
    assert selected("h.{0..4}", ["h.0", "h.4", "h.5"]) == {"h.0", "h.4"}


def test_a_row_of_tree_can_be_pasted():
    saved(LAYERS)
    assert "{0..11}" in run("tree", "m").stdout
    assert listing("m", "h.{0..11}.*").keys() == set(LAYERS)


@pytest.mark.parametrize("name", ["a{b,c}", "layer_{i}", "x{0}", "x{0..1}", "a{", "a}", r"a\{b"])
def test_a_name_that_holds_braces_is_its_own_glob(name):
    assert selected(name, [name, "layer_0"]) == {name}
    assert selected(name + "*", [name, name + ".w", "layer_0"]) == {name, name + ".w"}


def test_a_glob_that_reads_both_ways_is_refused():
    names = ["a{b,c}", "ab"]
    assert r"write 'a\{b,c\}'" in error_of("convert", saved(names), "out", "--drop", "a{b,c}")
    assert selected(r"a\{b,c\}", names) == {"a{b,c}"}


USES = {
    "ls": "ls m GLOB",
    "stats": "stats m GLOB",
    "keep": "convert m out --keep GLOB",
    "second keep": "convert m out --keep wte --keep GLOB",
    "drop": "convert m out --drop GLOB",
    "cast": "convert m out --cast GLOB=f16",
    "exclude": "graft m --into m --exclude GLOB",
    "only": "graft m --into m --only GLOB",
    "resize": "graft m --into m --resize GLOB",
    "fill": "graft m --into m --fill GLOB=zeros",
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("glob", "message"),
    [
        ("h.0.{q,kk}.w", "alternative h.0.kk.w"),
        ("h.{6..12}.q.w", "alternative h.12.q.w"),
        ("h.{i}.q.w", "captures nothing"),
        ("h.{2..}.q.w", "neither a list"),
        ("h.0.{q,k.w", "never closed"),
        ("h.0.{q,{k,v}}.w", "do not nest"),
        ("h.{0..999999999}.q.w", "10,000 numbers"),
        ("{a,b}" * 60, "over 10,000 globs"),
    ],
)
def test_what_cannot_match_is_explained(use, glob, message):
    saved(NAMES)
    assert message in error_of(*[word.replace("GLOB", glob) for word in USES[use].split()])


def test_an_alternative_may_be_a_value_that_is_no_tensor():
    torch.save({"w": torch.ones(1), "b": torch.ones(1), "epoch": 3, "seed": 7}, "m.pt")
    run("convert", "m.pt", "out.pt", "--keep", "{w,epoch}")
    assert torch.load("out.pt").keys() == {"w", "epoch"}
    assert "alternative epoc," in error_of("convert", "m.pt", "o.pt", "--keep", "{w,epoc}")


def test_accept_takes_a_list():
    words = ["convert", saved("abc", value=1e30), "out", "--cast", "f16", "--accept"]
    assert run_json(*words, "cast={a,b}", code=1)["checks"][0]["tensors"] == ["c"]
    assert "never closed" in run_json(*words, "cast={a,b", code=1)["checks"][0]["message"]
    run(*words, "cast={a,b,c}")


def test_many_rules_with_lists():
    names = [f"h.{i}.{part}" for i in range(400) for part in "qkv"]
    model = tg.open({name: np.float32([1]) for name in names})
    assert list(model.drop(*(f"h.{i}.{{q,k}}" for i in range(400)))) == names[2::3]
    assert list(model.keep(*(f"h.{i}.{{q,k}}" for i in range(400)))) == [
        name for name in names if not name.endswith("v")
    ]


@pytest.mark.parametrize("new", ["x{a,b}", "x{a,b}.w", "x?", "x*.w", "x{0..1}"])
def test_advice_selects_just_the_name_that_it_means(new):
    shared = ["xa", "xa.w", "x0"]
    saved(shared, "old", 1)
    saved([*shared, new], "new", 2)
    report = run_json("graft", "old", "--into", "new", code=1)
    offered = [option["flags"] for choice in report["choices"] for option in choice["options"]]
    flags = report["suggestions"] or next(one for one in offered if "--exclude" in one[0])
    run("graft", "old", "--into", "new", "-o", "out", *shlex.split(" ".join(flags)))
    assert {name: array[0] for name, array in load_file("out").items()} == {
        **dict.fromkeys(shared, 1),
        new: 2,
    }


@pytest.mark.parametrize("flag", ["--table", "--dense"])
def test_the_globs_of_an_export(flag):
    save_file({name: np.ones((4, 2), np.float32) for name in ("a", "b", "c", "embedding")}, "m")
    words = ["embeddings", "export", "m", "out/", "--table", "embedding", flag]
    assert f"{flag} x matches no" in error_of(*words, "{a,x}")
    run(*words, "{a,b}")
