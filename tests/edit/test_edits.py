import shlex
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tensorgraft as tg
from support import tf_judge
from support.arrays import counting
from support.command import error_of, listing, run, run_json
from support.disk import snapshot

START = {"a": 1, "a.w": 2, "ab.w": 3, "b.0.w": 4}


def save_numbered(numbers):
    save_file({name: np.float32([number]) for name, number in numbers.items()}, "m")


def edited(words, start=START):
    """Each tensor's number, by its name after the edits."""
    save_numbered(start)
    run("convert", "m", "out", *shlex.split(words))
    return {name: array[0] for name, array in load_file("out").items()}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--root a", {"w": 2}),
        ("--root b.0.", {"w": 4}),
        ("--rename-prefix a x", {"x": 1, "x.w": 2, "xb.w": 3, "b.0.w": 4}),
        ("--rename-prefix '' a.", {"a.a": 1, "a.a.w": 2, "a.ab.w": 3, "a.b.0.w": 4}),
        ("--rename-prefix a ab", {"ab": 1, "ab.w": 2, "abb.w": 3, "b.0.w": 4}),
        ("--strip-prefix b.", {"a": 1, "a.w": 2, "ab.w": 3, "0.w": 4}),
        ("--move a x.y", {"x.y": 1, "x.y.w": 2, "ab.w": 3, "b.0.w": 4}),
        ("--move a.w b.1.w", {"a": 1, "b.1.w": 2, "ab.w": 3, "b.0.w": 4}),
        (r"--sub '\.' /", {"a": 1, "a/w": 2, "ab/w": 3, "b/0/w": 4}),
        (r"--sub '^(\w+)\.(\w)' '\2.$1'", {"a": 1, "w.a": 2, "w.ab": 3, "0.b.w": 4}),
        (r"--sub '(\d)' '\g<1>0$'", {"a": 1, "a.w": 2, "ab.w": 3, "b.00$.w": 4}),
        ("--keep ? --keep b*", {"a": 1, "b.0.w": 4}),
        ("--keep a* --drop a --keep ?.w", {"a.w": 2}),
        ("--drop *.w", {"a": 1}),
        ("--move a x --drop x* --move ab a", {"a.w": 3, "b.0.w": 4}),
        ("--sub w v --move b.0 b --root b", {"v": 4}),
    ],
)
def test_edits(words, expected):
    assert edited(words) == expected


def test_a_swap_within_one_edit():
    assert edited(r"--sub '(.)\.(.)' '$2.$1'", {"a.b": 1, "b.a": 2}) == {"b.a": 1, "a.b": 2}


def test_globs_know_only_star_and_question_mark():
    assert edited("--keep [a]?", {"[a]é": 1, "ax": 2}) == {"[a]é": 1}


def test_unwrap_takes_whole_segments_at_any_depth():
    start = {"module._orig_mod.a._fsdp_wrapped_module.w": 1, "my_module.w": 2, "b.module": 3}
    assert edited("--unwrap", start) == {"a.w": 1, "my_module.w": 2, "b.module": 3}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        *((f"--{verb} x", "no tensor") for verb in ["root", "strip-prefix", "keep", "drop"]),
        *((f"--{verb} x y", "no tensor") for verb in ["rename-prefix", "move", "sub"]),
        ("--keep a --keep x", "no tensor"),
        ("--drop b.0.v", "'b.0.w'"),
        ("--cast x=f16", "no floating tensor"),
        ("--cast int8", "floating"),
        ("--cast flaot16", "float16"),
        ("--move ab a", "both be named 'a.w'"),
        ("--strip-prefix a", "without a name"),
        ("--sub ( x", "regular expression"),
        ("--sub a $1", "group"),
        ("--rules absent", "absent"),
        ("--rename-prefx a b", "--rename-prefix"),
    ],
)
def test_edits_that_are_errors(words, cause):
    save_numbered(START)
    assert cause in error_of("convert", "m", "out", *words.split())
    assert not Path("out").exists()


@pytest.mark.parametrize("words", ["--unwrap", "--drop-optimizer", "--cast bf16"])
def test_edits_that_only_say_when_they_match_nothing(words):
    save_file({"n": np.int32([1])}, "m")
    assert "found no" in run("convert", "m", "out", *words.split()).stderr


def test_optimizer_state_is_dropped_or_spared_by_role():
    weights = ["w", "w/ExponentialMovingAverage", "lonely/Adam"]
    state = ["w/Adam", "w/Adam_1", "w/Momentum"]
    scalars = {"beta1_power": np.float32(0.9), "global_step": np.int64(1)}
    tf_judge.save("m", dict.fromkeys(weights + state, counting(2)) | scalars)
    run("convert", "m", "a/m", "--drop-optimizer")
    assert set(listing("a/m")) == {*weights, "global_step"}
    run("convert", "m", "b/m", "--cast", "bf16", "--cast", "*_1=bf16")
    cast = {name for name, tensor in listing("b/m").items() if tensor["dtype"] == "bfloat16"}
    assert cast == {*weights, "w/Adam_1"}


RULES = "# comment\n\nkeep 'a.*'\nkeep b.*  # why\nrename-prefix \"\" 'n #.'\n--sub (\\d) l\\1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rules_files(encoding):
    Path("rules").write_text(RULES, encoding, newline="\r\n")
    assert edited("--move ab b --rules rules --drop *a.w") == {"n #.b.w": 3, "n #.b.l0.w": 4}


def test_a_rules_file_includes_another_from_beside_it():
    Path("folder").mkdir()
    Path("folder/outer").write_text("rules inner")
    Path("folder/inner").write_text("root b")
    assert edited("--rules folder/outer") == {"0.w": 4}


@pytest.mark.parametrize("text", ["", "# nothing yet\n"])
def test_a_rules_file_without_edits_is_an_error(text):
    save_numbered(START)
    Path("rules").write_text(text)
    for command in ("convert m out", "diff m m", "graft m --into m", "average m m -o out"):
        assert "holds no edits" in error_of(*command.split(), "--rules", "rules")


def test_match_may_find_that_no_rule_is_needed():
    save_numbered(START)
    run("match", "m", "m", "-o", "rules")
    run("convert", "m", "out", "--rules", "rules")
    run("diff", "m", "out")


@pytest.mark.parametrize(
    ("line", "cause"),
    [("mvoe a b", "'move'"), ("move a", "OLD NEW"), ("drop x", "no tensor"), ("drop 'a", "quote")],
)
def test_an_error_in_a_rules_file_names_the_line(line, cause):
    save_numbered(START)
    Path("rules").write_text(f"# first\n{line}\n")
    message = error_of("convert", "m", "out", "--rules", "rules")
    assert "rules:2" in message
    assert cause in message


def test_a_block_of_rules_applies_only_to_a_checkpoint_that_has_its_tensor():
    Path("r.rules").write_text(
        "if old\n if no\n  drop old\n end\n rename old new\nend\nrename new last\n"
    )
    for name in ("old", "new"):
        assert list(tg.open({name: np.ones(1)}).rules("r.rules")) == ["last"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("if a\ndrop a", "1: this `if` has no `end`"),
        ("end", "1: write a block"),
        ("if\nend", "1: write"),
    ],
)
def test_a_block_of_rules_must_be_whole(text, cause):
    Path("r.rules").write_text(text)
    with pytest.raises(tg.InvalidArgumentError, match=cause):
        tg.open({"a": np.ones(1)}).rules("r.rules")


def test_a_rules_file_that_includes_itself():
    save_numbered(START)
    Path("rules").write_text("rules rules")
    assert "includes itself" in error_of("convert", "m", "out", "--rules", "rules")


def test_a_dry_run_tells_all_and_writes_nothing():
    save_numbered(START)
    before = snapshot()
    plan = run_json("convert", "m", "new/out", "--root", "b", "--dry-run")
    assert [(t["source"], t["name"]) for t in plan["tensors"]] == [("b.0.w", "0.w")]
    assert plan["dropped"] == ["a", "a.w", "ab.w"]
    assert snapshot() == before
