"""graft's advice is match's answer: what match leaves undecided is a choice, never a suggestion."""

import random
import shlex

import numpy as np
import pytest

import tensorgraft as tg
from support.command import run_json
from support.grafting import follow_advice, option
from support.matching import match, write_spec

COMMAND = ["graft", "old.npz", "--into", "new.npz"]
SCOPES = ["user", "item", "wide", "deep", "left", "right", "query_side", "gamma_net", "omega"]


def words_of(flags):
    return shlex.split(" ".join(flags))


def shapes_of(towers, rows):
    shapes = {"input/embedding": [rows, 4]}
    for scope, (word, widths) in towers.items():
        for index, width in enumerate(widths):
            shapes[f"{scope}/{word}_{index}/kernel"] = [([4, *widths])[index], width]
            shapes[f"{scope}/{word}_{index}/bias"] = [width]
    return shapes


def random_models(rng):
    """An old model and its successor, whose towers often have the same shapes."""
    scopes = rng.sample(SCOPES, len(SCOPES))
    kinds = [rng.choices([4, 6, 8], k=rng.randint(1, 4)) for _ in range(2)]
    old = {scopes.pop(): ("dense", rng.choice(kinds)) for _ in range(rng.randint(1, 3))}
    new = {}
    for scope, (word, old_widths) in old.items():
        widths = list(old_widths)
        if rng.random() < 0.3:
            widths.insert(rng.randint(0, len(widths)), rng.choice([4, 6, 8]))
        name = scopes.pop() if rng.random() < 0.6 else scope
        new[name] = ("hidden" if rng.random() < 0.2 else word, widths)
    if rng.random() < 0.3:
        new[scopes.pop()] = ("dense", rng.choice(kinds))
    models = shapes_of(old, 50), shapes_of(new, rng.choice([50, 50, 60, 20]))
    return [dict(sorted(model.items())) for model in models] if rng.random() < 0.7 else models


def sources_with(flags, old):
    """The old name of each target's source, which its values show, and the targets kept by flag."""
    command = [*COMMAND, *flags, "--partial", "--accept", "layer", "--accept", "unused"]
    command += ["-o", "out.npz", "--force", "--no-sync"]
    report = run_json(*command, code=(0, 1))
    kept = {tensor["name"] for tensor in report["tensors"] if tensor["status"] == "kept"}
    values = dict(np.load("out.npz")) if report["ok"] else {}
    return {n: list(old)[int(v.flat[0]) - 1] for n, v in values.items() if v.flat[0]}, kept


@pytest.mark.parametrize("mode", [[], ["--auto"]], ids=["by name", "auto"])
def test_graft_never_advises_what_match_leaves_undecided(mode):
    suggested = asked = 0
    for seed in range(100):
        old, new = random_models(random.Random(seed))
        np.savez("old.npz", **{n: np.full(s, i, "f4") for i, (n, s) in enumerate(old.items(), 1)})
        np.savez("new.npz", **{n: np.zeros(s, "f4") for n, s in new.items()})
        report = run_json(*COMMAND, *mode, code=(0, 1))
        if report["ok"] and not mode:
            continue
        # The size of a table is graft's own question, so its matcher sees the new one.
        rows = new["input/embedding"][0]
        found = match("old.npz", "new.npz", "--resize", "input/embedding", rows)
        sure = {pair["target"]: pair["sources"][0] for pair in found["pairs"]}
        undecided = {name for each in found["candidates"] for name in each["targets"]}
        flags = mode + words_of(report["suggestions"])
        assert not {"--partial", "--accept"} & set(flags), seed

        sources, excluded = sources_with(flags, old)
        offered = {name for choice in report["choices"] for name in choice["tensors"]}
        assert not undecided & excluded, seed
        # When match is sure of nothing, it advises nothing, and graft goes by name.
        if "input/embedding" in offered:
            sure.pop("input/embedding", None)
        assert sources == sure if sure else all(a == b for a, b in sources.items()), seed
        assert undecided - sources.keys() <= offered or len(report["choices"]) >= 16, seed
        suggested += bool(report["suggestions"])
        asked += bool(undecided)
    assert min(suggested, asked) >= 15


def two_towers(first, second):
    shapes = {f"shared/dense_{i}/kernel": [9 + i, 10 + i] for i in range(4)}
    towers = {first: ("dense", [8, 6, 4]), second: ("dense", [8, 6, 4])}
    return dict(sorted((shapes | shapes_of(towers, 50)).items()))


def test_equal_towers_are_a_choice_whose_options_work():
    write_spec("old", two_towers("user", "item")), write_spec("new", two_towers("left", "right"))
    command = ["graft", "old", "--into", "new"]
    report = run_json(*command, code=1)
    assert report["suggestions"] == []
    flags = []
    for choice in report["choices"]:
        source = "item" if choice["tensors"][0].startswith("left") else "user"
        (option,) = (each for each in choice["options"] if source in each["when"])
        flags += option["flags"]
    assert run_json(*command, *words_of(flags))["coverage"] == 1


def test_a_rename_whose_values_may_need_more_is_a_choice():
    old = {f"h.{i}.attn.qkv.weight": [24, 8] for i in range(3)}
    new = {f"h.{i}.attn.{role}.weight": [8, 8] for i in range(3) for role in "qkv"}
    shared = {f"h.{i}.mlp.fc{j}.weight": [8, 16 * j] for i in range(3) for j in (1, 2)}
    write_spec("old", old | shared), write_spec("new", new | shared)
    report = run_json("graft", "old", "--into", "new", code=1)
    assert report["suggestions"] == []
    (choice,) = report["choices"]
    assert "interleaved" in choice["question"]
    assert run_json("graft", "old", "--into", "new", *words_of(choice["options"][0]["flags"]))["ok"]


def test_a_map_is_left_alone_by_the_advice():
    body = {f"{i}/kernel": [8 + i, 9 + i] for i in range(3)}
    write_spec("old", {f"dnn/{n}": s for n, s in body.items()} | {"a/w": [3], "b/w": [3]})
    write_spec("new", {f"tower/{n}": s for n, s in body.items()} | {"x/w": [3], "y/w": [3]})
    plan = tg.graft("old", "new", map={"x/w": "b/w", "y/w": "a/w"})
    assert (plan.suggestions, plan.choices) == (["--rename-prefix dnn/ tower/"], [])


def test_auto_keeps_the_evidence_of_each_pair():
    write_spec("old", shapes_of({"dnn": ("dense", [8, 6])}, 50))
    write_spec("new", shapes_of({"tower": ("dense", [8, 6])}, 50))
    report = run_json("graft", "old", "--into", "new", "--auto")
    evidence = {pair["target"]: pair["evidence"] for pair in match("old", "new")["pairs"]}
    assert {tensor["name"]: tensor["evidence"] for tensor in report["tensors"]} == evidence
    assert (report["checks"], report["suggestions"], report["choices"]) == ([], [], [])


def test_the_error_of_an_incomplete_graft_holds_its_advice():
    old = {"a.w": np.ones(2, "f4"), "b.w": np.ones(3, "f4")}
    plan = tg.graft(old, old | {"b.w": np.ones(4, "f4"), "c.w": np.ones(5, "f4")}, accept="piece")
    with pytest.raises(tg.GraftError) as raised:
        plan.save("out.npz")
    assert (raised.value.checks, raised.value.suggestions) == ([], ["--exclude c.w"])
    (choice,) = raised.value.choices
    assert [option.flags for option in choice.options] == [["--resize b.w"], ["--exclude b.w"]]
    with pytest.raises(tg.InvalidArgumentError, match="kind of check"):
        tg.graft(old, old, accept="everything")


def test_the_length_of_a_hash_table_casts_no_doubt_on_other_names():
    def model(rows):
        return {"kernel": [4, 3], "users-keys": [rows], "users-values": [rows, 4]}

    write_spec("old", model(120)), write_spec("new", model(0))
    assert [pair["target"] for pair in match("old", "new")["pairs"]] == ["kernel"]
    assert run_json("graft", "old", "--into", "new")["coverage"] == 1


def test_a_wrapper_is_found_around_layers_that_grew():
    write_spec("old", {"a.weight": [6, 8], "b.weight": [4, 8], "c.weight": [1, 4]})
    write_spec("new", {"net.a.weight": [6, 8], "net.b.weight": [7, 8], "net.c.weight": [4, 4]})
    report = run_json("graft", "old", "--into", "new", code=1)
    assert report["suggestions"] == ["--rename-prefix '' net."]


def test_auto_goes_by_name_when_match_is_sure_of_nothing():
    kept = {"dnn/layer_1/kernel": [6, 4], "dnn/layer_1/bias": [4]}
    write_spec("old", kept | {"dnn/layer_0/kernel": [8, 6], "logits/kernel": [4, 1]})
    write_spec("new", kept | {"dnn/proj/kernel": [8, 6]})
    report = run_json("graft", "old", "--into", "new", "--auto", "--exclude", "dnn/proj/*")
    assert report["counts"]["restored"] == 2


def test_a_layer_is_in_one_choice_with_its_bias():
    def model(scope):
        layers = shapes_of({scope: ("l", [6, 4, 4])}, 50)
        return {name.replace(f"{scope}/l_0", "first"): shape for name, shape in layers.items()}

    write_spec("old", model("dnn")), write_spec("new", model("tower") | {"aux/kernel": [3, 3]})
    report = run_json("graft", "old", "--into", "new", code=1)
    flags = [flag for each in report["choices"] for flag in each["options"][0]["flags"]]
    settled = run_json("graft", "old", "--into", "new", *words_of(report["suggestions"] + flags))
    assert settled["counts"]["restored"] == 7


@pytest.mark.parametrize(
    ("name", "is_new"), [("weekday", True), ("age_group", False), ("years", False), ("f17", False)]
)
def test_a_table_of_an_old_shape_is_new_only_if_named_for_another_feature(name, is_new):
    kept = {
        "user_emb.weight": [9, 4],
        "item_emb.weight": [11, 4],
        "out.weight": [1, 4],
        "out.bias": [1],
    }
    write_spec("old", kept | {"age_emb.weight": [7, 4]})
    write_spec("new", kept | {f"{name}_emb.weight": [7, 4]})
    report = run_json("graft", "old", "--into", "new", code=1)
    assert (report["suggestions"] == [f"--zero {name}_emb.weight"]) == is_new


@pytest.mark.parametrize("scope", ["tables", "tables*", "tables{a,b}"])
def test_the_advice_on_shifted_tables_spells_their_names_as_they_are(scope):
    tables = [np.full((rows, 4), rows, np.float32) for rows in (5, 7, 9)]
    # A star in the scope would select these as well.
    others = {f"tables_other.{i}.embedding": np.full((3, 4), i, np.float32) for i in range(3)}

    def named(tables):
        return {f"{scope}.{i}.embedding": table for i, table in enumerate(tables)} | others

    wanted = named(tables[::-1])
    np.savez("old.npz", **named(tables))
    np.savez("new.npz", **{name: np.zeros_like(table) for name, table in wanted.items()})
    follow_advice("old.npz", "new.npz", "out.npz", choose=option("moved in their list"))
    with np.load("out.npz") as result:
        for name, table in wanted.items():
            np.testing.assert_array_equal(result[name], table)
