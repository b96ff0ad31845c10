"""A pair may be open to several doubts. What settles one leaves the others."""

import pytest

from support.matching import assert_rules_give_the_pairs, match, pairs_in, rules_in, write_spec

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


def dense(name, inputs, outputs):
    return {f"{name}.weight": [outputs, inputs], f"{name}.bias": [outputs]}


BODY = {name: shape for i in range(8) for name, shape in dense(f"body.{i}", 32 + i, 33 + i).items()}


@pytest.mark.parametrize(
    ("old", "new"),
    [("mu", "logvar"), ("qa_outputs", "classifier"), ("heads.like", "heads.share")],
)
def test_a_lone_layer_of_another_name_is_not_given_an_old_one_of_its_shape(old, new):
    report = matched(BODY | dense(old, 40, 16), BODY | dense(new, 40, 16))
    assert report["unmatched"] == [f"{new}.weight", f"{new}.bias"]


def test_numbered_features_do_not_shift():
    def tables(*numbers):
        return BODY | {f"emb.C{number}.weight": [100, 8] for number in numbers}

    pairs = pairs_in(matched(tables(1, 2, 3), tables(1, 3, 4)))
    assert all(sources == [target] for target, (sources, _) in pairs.items())


def test_candidates_of_one_form_may_be_stacks_or_not():
    source = {f"{p}.{i}.w": s for p in ("foo", "baz") for i, s in enumerate(([8, 16], [4, 8, 16]))}
    target = {"bar.0.0.w": [8, 16]} | {f"bar.1.{i}.w": [8, 16] for i in range(4)}
    assert matched(BODY | source, BODY | target)["unmatched"] == list(target)


def test_the_blocks_of_a_teacher_show_that_its_other_layers_are_meant():
    def network(scope, depth):
        shapes = {f"{scope}embed.weight": [100, 16], f"{scope}norm.weight": [16]}
        return shapes | stack(scope + "layers.{}.{}.weight", ["up", "down"], [OBLONGS] * depth)

    report = matched(network("student.", 2) | network("teacher.", 4), network("", 4))
    assert rules_in(report) == ["strip-prefix teacher."]


def convolutions(keras, filters, dense_layers):
    if keras:
        shapes = {f"conv2d_{i}/kernel": [*s[2:], s[1], s[0]] for i, s in enumerate(filters)}
        return shapes | {f"dense_{i}/kernel": s[::-1] for i, s in enumerate(dense_layers)}
    shapes = {f"convs.{i}.weight": shape for i, shape in enumerate(filters)}
    return shapes | {f"mlp.{i}.weight": shape for i, shape in enumerate(dense_layers)}


CHAIN = [[16, 3, 3, 3], [32, 16, 3, 3]]


@pytest.mark.parametrize(
    ("filters", "dense_layers", "is_sure"),
    [
        (CHAIN, [[64, 32 * 25], [10, 64]], True),
        (CHAIN, [[64, 512], [512, 64]], False),
        (CHAIN, [[96, 12], [10, 128]], False),
        ([[100, 1, size, 50] for size in (2, 3, 4, 5)], [[7, 400]], False),
    ],
    ids=["a chain", "as many outputs", "a side input", "filters side by side"],
)
def test_a_flatten_is_decided_only_in_a_plain_chain(filters, dense_layers, is_sure):
    report = matched(*(convolutions(keras, filters, dense_layers) for keras in (True, False)))
    assert any(rule.endswith("0,2,1,3") for rule in rules_in(report)) == is_sure
    assert any("flatten" in warning for warning in report["warnings"]) != is_sure


@pytest.mark.parametrize(("old", "new"), [("like", "share"), ("task_a", "task_c")])
def test_a_new_member_of_a_family_is_not_given_the_one_that_left(old, new):
    def heads(*names):
        layers = [dense(f"heads.{name}.{i}", 40 - i, 39 - i) for name in names for i in range(3)]
        return BODY | {name: shape for layer in layers for name, shape in layer.items()}

    unmatched = matched(heads("click", old), heads("click", new))["unmatched"]
    assert unmatched == [name for name in heads(new) if new in name]
