"""What `match` infers from names and shapes alone."""

from pathlib import Path

import pytest

from support.command import error_of, run, run_json
from support.matching import match, pairs_in, rules_in, score, write_spec


def dense(name, outputs, inputs):
    return {f"{name}.weight": [outputs, inputs], f"{name}.bias": [outputs]}


def norm(name, size):
    return {f"{name}.weight": [size], f"{name}.bias": [size]}


def transformer(layers=3, vocabulary=500, block="blocks.{}"):
    shapes = {"tok_emb.weight": [vocabulary, 64], "pos_emb.weight": [40, 64]}
    for at in map(block.format, range(layers)):
        shapes |= norm(f"{at}.norm1", 64) | dense(f"{at}.attn.qkv", 192, 64)
        shapes |= dense(f"{at}.attn.proj", 64, 64) | norm(f"{at}.norm2", 64)
        shapes |= dense(f"{at}.mlp.fc1", 256, 64) | dense(f"{at}.mlp.fc2", 64, 256)
    return shapes | norm("norm", 64)


def other_transformer(layers=3):
    shapes = {"embed_tokens.weight": [500, 64], "embed_positions.weight": [40, 64]}
    for at in map("layers.{}".format, range(1, layers + 1)):
        for role in "kvq":
            shapes |= dense(f"{at}.self_attn.{role}_proj", 64, 64)
        shapes |= dense(f"{at}.self_attn.out_proj", 64, 64)
        shapes |= dense(f"{at}.up_proj", 256, 64) | dense(f"{at}.down_proj", 64, 256)
        shapes |= norm(f"{at}.post_attention_layernorm", 64) | norm(f"{at}.input_layernorm", 64)
    return shapes | norm("final_layer_norm", 64)


def matched(source, target, *flags):
    return match(write_spec("source", source), write_spec("target", target), *flags)


def assert_copies(source, target, origins):
    truth = {new: ([old], "copy") for new, old in origins.items()}
    result = score(write_spec("source", source), write_spec("target", target), truth)
    assert (result.wrong, result.missed) == ([], [])


@pytest.mark.parametrize(
    ("wrap", "rules"),
    [
        (lambda name: f"module.{name}", ["unwrap"]),
        (lambda name: name.replace(".attn", "._orig_mod.attn"), ["unwrap"]),
        (lambda name: f"state_dict.net.{name}", ["strip-prefix state_dict.net."]),
        (lambda name: name.replace("blocks", "h"), ["rename-prefix h. blocks."]),
    ],
)
def test_wrappers_and_scopes_take_one_rule(wrap, rules):
    target = transformer()
    source = {wrap(name): shape for name, shape in target.items()}
    assert_copies(source, target, {name: wrap(name) for name in target})
    assert rules_in(matched(source, target)) == rules


def test_equal_models_need_no_rule():
    report = matched(transformer(), transformer())
    assert (len(report["pairs"]), rules_in(report)) == (len(transformer()), [])


def test_fused_projections_are_split_and_joined_in_the_order_of_their_roles():
    split = matched(transformer(), other_transformer())
    assert not split["unmatched"]
    assert (
        "split 'blocks.{i}.attn.qkv.weight' 0 "
        "'layers.{i+1}.self_attn.{q_proj,k_proj,v_proj}.weight'" in rules_in(split)
    )
    pairs = pairs_in(split)
    assert pairs["layers.3.self_attn.k_proj.bias"] == (["blocks.2.attn.qkv.bias"], "split")
    assert pairs["layers.1.input_layernorm.bias"] == (["blocks.0.norm1.bias"], "copy")
    assert "interleaved" in split["warnings"][0]

    joined = pairs_in(matched(other_transformer(), transformer()))
    sources = [f"layers.1.self_attn.{role}_proj.weight" for role in "qkv"]
    assert joined["blocks.0.attn.qkv.weight"] == (sources, "concat")


def test_the_number_of_rules_does_not_grow_with_the_layers():
    few, many = (matched(transformer(n), other_transformer(n)) for n in (3, 120))
    assert rules_in(few) == rules_in(many)
    assert len(many["pairs"]) == len(other_transformer(120))


def test_equal_names_do_not_count_where_indices_have_shifted():
    def chain(indices):
        return {name: shape for i in indices for name, shape in dense(i, 32, 32).items()}

    source, target = chain([0, 2, 4, 6]), chain([0, 3, 6, 9])
    assert_copies(source, target, dict(zip(target, source, strict=True)))


def test_a_new_head_is_not_given_an_old_one_of_its_shape():
    source = transformer() | dense("next_sentence.output", 2, 64) | dense("lm.dense", 64, 64)
    report = matched(source, transformer() | dense("classifier", 2, 64))
    assert report["unmatched"] == ["classifier.weight", "classifier.bias"]


def test_what_nothing_decides_is_left_with_candidates_that_work():
    source = transformer() | dense("age", 8, 64) | dense("mood", 8, 64)
    target = transformer() | dense("left", 8, 64) | dense("right", 8, 64)
    report = matched(source, target)
    assert len(report["unmatched"]) == 4
    chosen = ["rename-prefix mood. left.", "rename-prefix age. right."]
    rules = report["rules"]
    for rule in chosen:
        assert f"\n# {rule}" in rules
        rules = rules.replace(f"# {rule}", rule)
    Path("chosen").write_text(rules)
    assert run_json("graft", "source", "--into", "target", "--rules", "chosen")["coverage"] == 1


def test_of_two_equal_towers_neither_is_taken_but_an_average_gives_way():
    def both(first, second):
        return {f"{top}.{n}": s for top in (first, second) for n, s in transformer().items()}

    assert not matched(both("actor", "critic"), transformer())["pairs"]
    report = matched(both("ema", "model"), transformer())
    assert pairs_in(report)["norm.bias"] == (["model.norm.bias"], "copy")
    assert "moving averages" in report["warnings"][0]


def test_renamed_stacks_of_different_depth_are_only_candidates():
    report = matched(transformer(6), other_transformer(3))
    assert not any(name.startswith("layers") for name in pairs_in(report))
    assert "the source has 6 such blocks and the target 3" in report["rules"]


def test_models_that_share_only_their_blocks_shapes_get_nothing():
    target = {n: s for n, s in other_transformer().items() if "embed" not in n}
    report = matched(transformer(), target | {"patch_embed.weight": [64, 3, 8, 8]})
    assert (report["pairs"], rules_in(report)) == ([], [])
    assert "unrelated" in report["warnings"][0]
    run("match", "source", "target", "-o", "rules", code=1)
    assert not Path("rules").exists()


def test_a_vocabulary_may_grow_but_a_head_may_not():
    source = transformer() | {"lm_head.weight": [500, 64]} | dense("classifier", 10, 64)
    target = transformer(vocabulary=508) | {"lm_head.weight": [508, 64]}
    report = matched(source, target | dense("classifier", 12, 64))
    assert pairs_in(report)["tok_emb.weight"] == (["tok_emb.weight"], "resize")
    assert pairs_in(report)["lm_head.weight"] == (["lm_head.weight"], "resize")
    assert report["unmatched"] == ["classifier.weight", "classifier.bias"]


def test_square_matrices_turn_with_their_neighbours():
    target = transformer()
    source = {n: s[::-1] if n.startswith("blocks") else s for n, s in target.items()}
    pairs = pairs_in(matched(source, target))
    assert pairs["blocks.1.attn.proj.weight"][1] == "transpose"
    assert pairs["tok_emb.weight"][1] == "copy"


def test_rotary_models_are_said_to_need_more_than_shapes_show():
    target = {n: s for n, s in other_transformer().items() if "positions" not in n}
    source = {n.replace("q_proj", "wq").replace("k_proj", "wk"): s for n, s in target.items()}
    (warning,) = matched(source, target)["warnings"]
    assert "rotary" in warning
    assert "shapes cannot show" in warning


def test_slots_and_moving_averages_follow_their_variables():
    def model(scope, layer):
        shapes = {}
        for i, size in enumerate([8, 16, 24]):
            for follower in ("", "/Adam", "/ExponentialMovingAverage"):
                shapes[f"{scope}/{layer}_{i}/kernel{follower}"] = [size, size + 8]
        return shapes

    source, target = model("dnn", "dense"), model("tower", "hidden")
    assert_copies(source, target, dict(zip(target, source, strict=True)))


@pytest.mark.parametrize("scope", ["a b", "it's", "{x},*?\\", "#1", "名前", "--force", '"q"'])
def test_any_name_survives_the_rules_file(scope):
    source = transformer(block=scope.replace("{", "{{").replace("}", "}}") + ".{}")
    target = transformer(block="layer_{:03}")
    assert_copies(source, target, dict(zip(target, source, strict=True)))
    assert_copies(target, source, dict(zip(source, target, strict=True)))


def test_given_edits_come_first_and_an_output_is_not_replaced():
    source = {f"ema.{n}": s for n, s in transformer().items()} | transformer()
    write_spec("source", source), write_spec("target", transformer(block="h.{}"))
    run("match", "source", "target", "--root", "ema", "-o", "rules")
    assert rules_in({"rules": Path("rules").read_text()}) == [
        "root ema",
        "rename-prefix blocks. h.",
    ]
    assert "--force" in error_of("match", "source", "target", "-o", "rules")


def test_square_matrices_without_biases_turn_as_the_oblong_ones_do():
    target = {n: s for n, s in other_transformer().items() if not n.endswith("proj.bias")}
    source = {n: s[::-1] if n.startswith("layers") else s for n, s in target.items()}
    assert pairs_in(matched(source, target))["layers.1.self_attn.q_proj.weight"][1] == "transpose"


def test_a_layer_that_only_one_side_has_turns_no_square_matrix():
    target = {f"{name}.{leaf}": s for name in "abc" for leaf, s in (("w", [8, 8]), ("b", [8]))}
    source = target | {"head.w": [8, 3], "head.b": [3]}
    assert_copies(source, target, {name: name for name in target})


def test_a_new_part_with_the_shapes_of_an_old_one_stays_new():
    def part(scope):
        return {name: s for i in range(4) for name, s in dense(f"{scope}.{i}", 8, 8).items()}

    source = part("backbone")
    assert_copies(source, source | part("new_head"), {name: name for name in source})


def test_names_that_differ_only_in_spelling_stay_apart():
    model = transformer() | dense("fc1", 8, 8) | dense("fc_1", 8, 8)
    assert_copies(model, model, {name: name for name in model})


ODD_TEXTS = ["\n", "\t", "\r", "\x1b[2J", "\x00", "\x1a", "\u202e", "é\\n'\x9b"]


@pytest.mark.parametrize("odd", ODD_TEXTS, ids=ascii)
def test_rules_for_names_with_control_characters_are_read_back(odd):
    target = transformer(block=f"new{odd}er.{{}}")
    source = transformer(block=f"old{odd}er.{{}}")
    assert_copies(source, target, dict(zip(target, source, strict=True)))
    assert all(line.isprintable() for line in matched(source, target)["rules"].split("\n"))


@pytest.mark.parametrize("layers", ["dcn dncn dncn dncn", "ccn cn cn cn"], ids=["more", "fewer"])
def test_norms_that_keras_counts_apart_do_not_go_with_the_convolution_of_their_number(layers):
    kinds = {
        "c": ("conv2d", {"kernel": [3, 3, 8, 8]}, {"weight": [8, 8, 3, 3]}),
        "d": ("depthwise_conv2d", {"kernel": [5, 5, 8, 1]}, {"weight": [8, 1, 5, 5]}),
        "n": ("batch_normalization", {"gamma": [8], "beta": [8]}, {"weight": [8], "bias": [8]}),
    }
    layers = layers.replace(" ", "")
    source, target, truth = {}, {}, {}
    for at, kind in enumerate(layers):
        word, old, new = kinds[kind]
        serial = layers[:at].count(kind)
        layer = f"{word}_{serial}" if serial else word
        place = f"stem.{at}" if at < 3 else f"body.{at}"
        for old_leaf, new_leaf in zip(old, new, strict=True):
            source[f"{layer}/{old_leaf}"] = old[old_leaf]
            target[f"{place}.{new_leaf}"] = new[new_leaf]
            op = "copy" if kind == "n" else "transpose"
            truth[f"{place}.{new_leaf}"] = ([f"{layer}/{old_leaf}"], op)
    result = score(write_spec("source", source), write_spec("target", target), truth)
    assert (result.wrong, result.missed) == ([], [])
