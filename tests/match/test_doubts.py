"""A pair may be open to several doubts. What settles one leaves the others."""

import pytest

from support.matching import assert_rules_give_the_pairs, match, pairs_in, write_spec

SQUARES = ([16, 16], [16, 16])
OBLONGS = ([16, 32], [16, 48])


def matched(source, target):
    report = match(write_spec("source", source), write_spec("target", target))
    assert_rules_give_the_pairs("source", "target", report)
    return report


def prose_of(report):
    return " ".join(report["rules"].replace("#", " ").split())


def stack(pattern, words, blocks):
    return {
        pattern.format(i, word): shape
        for i, shapes in enumerate(blocks)
        for word, shape in zip(words, shapes, strict=True)
    }


def turned(shapes):
    return {name: shape[::-1] for name, shape in shapes.items()}


def test_a_square_matrix_that_a_precedent_pairs_still_turns_with_its_stack():
    blocks = [OBLONGS, OBLONGS, OBLONGS, SQUARES]
    source = stack("blocks.{}.{}", ["alpha", "omega"], blocks)
    target = turned(stack("layers.{}.{}.weight", ["red", "blue"], blocks))
    pairs = pairs_in(matched(source, target))
    assert pairs["layers.3.red.weight"] == (["blocks.3.alpha"], "transpose")
    assert pairs["layers.3.blue.weight"] == (["blocks.3.omega"], "transpose")


def test_a_precedent_does_not_show_which_way_round_a_square_matrix_is():
    blocks = [OBLONGS, OBLONGS, OBLONGS, SQUARES]
    source = stack("blocks.{}.{}", ["alpha", "omega"], blocks)
    target = stack("layers.{}.{}.weight", ["red", "blue"], blocks)
    target |= turned({name: shape for name, shape in target.items() if "red" in name})
    report = matched(source, target)
    assert report["unmatched"] == ["layers.3.red.weight", "layers.3.blue.weight"]
    assert "needs a transpose" in prose_of(report)


@pytest.mark.parametrize(
    ("pattern", "last"),
    [("blocks.{}.{}.weight", SQUARES), ("blocks.{}.{}", ([16, 16], [24, 24]))],
    ids=["a choice", "an orientation"],
)
def test_stacks_of_different_depths_stay_undecided_whatever_else_is_settled(pattern, last):
    source = stack(pattern, ["alpha", "omega"], [OBLONGS] * 12 + [last] * 3)
    target = stack("layers.{}.{}.weight", ["red", "blue"], [OBLONGS] * 12 + [last] * 2)
    report = matched(source, target)
    assert report["unmatched"] == list(target)[24:]
    assert "the source has 3 such blocks and the target 2" in prose_of(report)


def test_a_square_matrix_among_strangers_is_not_paired_by_its_shape():
    shapes = [[64, 64 + 8 * i] for i in range(1, 7)] + [[32, 32]]
    source = dict(zip(["aa", "bb", "cc", "dd", "ee", "ff", "old"], shapes, strict=True))
    words = ["gg", "pp", "ii", "jj", "ll", "mm", "new"]
    target = {f"{word}.weight": shape for word, shape in zip(words, shapes, strict=True)}
    report = matched(source | {"spare": [5, 7]}, target)
    assert report["unmatched"] == ["new.weight"]
    assert "only the shape speaks for it" in prose_of(report)


def test_a_square_matrix_keeps_the_source_of_its_name():
    blocks = [([16, 32], [16, 16], [24, 24])] * 3
    source = stack("blocks.{}.{}", ["alpha", "omega", "zeta"], blocks)
    target = {f"{name}.weight": shape for name, shape in turned(source).items()}
    report = matched(source, target)
    assert pairs_in(report) == {f"{name}.weight": ([name], "transpose") for name in source}
    assert report["rules"].startswith("# 9 of 9 ")


def test_a_bias_does_not_wait_for_the_orientation_of_its_weight():
    source = {"a.w": [8, 16], "a.b": [16], "b.w": [24, 16], "b.b": [24]}
    source |= {"c.w": [32, 32], "c.b": [32]}
    target = {"x.weight": [16, 8], "x.bias": [16], "y.weight": [24, 16], "y.bias": [24]}
    target |= {"z.weight": [32, 32], "z.bias": [32]}
    assert matched(source, target)["unmatched"] == ["z.weight"]


def test_one_warning_about_a_pair_does_not_hide_another():
    source = {"conv/kernel": [3, 3, 3, 8], "fc/kernel": [8 * 6, 10]}
    network = {"conv.weight": [8, 3, 3, 3], "fc.weight": [10, 8 * 6]}
    source |= {f"more_{i}/kernel": [10 + i, 11 + i] for i in range(30)}
    network |= {f"more_{i}.weight": [11 + i, 10 + i] for i in range(30)}
    target = {f"{role}.{n}": s for role in ("student", "teacher") for n, s in network.items()}
    warnings = matched(source, target)["warnings"]
    assert any("this network twice" in warning for warning in warnings)
    assert any("flatten" in warning for warning in warnings)
