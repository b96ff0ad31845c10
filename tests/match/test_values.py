"""What `match` learns where both sides hold the same values."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.command import run
from support.matching import match, pairs_in, rules_in, write_spec

HEADS, WIDTH = 4, 32


def trained(seed):
    generator = torch.Generator().manual_seed(seed)
    shapes = {"tok_embeddings.weight": [100, WIDTH]}
    for i in range(3):
        for name in ("wq", "wk", "wv", "wo"):
            shapes[f"layers.{i}.attention.{name}.weight"] = [WIDTH, WIDTH]
        shapes[f"layers.{i}.norm.weight"] = [WIDTH]
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def to_opaque(weights):
    """Names that say nothing, with a transpose, a join and a cast."""
    out = {"p": weights["tok_embeddings.weight"]}
    for i in range(3):
        q, k, v, o = (weights[f"layers.{i}.attention.w{role}.weight"] for role in "qkvo")
        out |= {f"u{2 - i}.x": torch.cat([v.T, q.T], dim=1), f"u{2 - i}.y": o.T, f"u{2 - i}.z": k}
        out[f"u{2 - i}.n"] = weights[f"layers.{i}.norm.weight"]
    return {name: tensor.bfloat16() for name, tensor in out.items()}


def to_rotary_halves(weights):
    def regroup(w):
        return w.view(HEADS, WIDTH // HEADS // 2, 2, WIDTH).transpose(1, 2).reshape(WIDTH, WIDTH)

    out = {}
    for name, tensor in weights.items():
        turns = "wq" in name or "wk" in name
        for role in "qkvo":
            name = name.replace(f"attention.w{role}", f"self_attn.{role}_proj")
        out[name] = regroup(tensor) if turns else tensor
    return out


def to_fused_by_head(weights):
    out = {name: w for name, w in weights.items() if "attention" not in name or "wo" in name}
    for i in range(3):
        parts = [weights[f"layers.{i}.attention.w{r}.weight"].view(HEADS, -1, WIDTH) for r in "qkv"]
        fused = torch.stack(parts, dim=1).reshape(-1, WIDTH)
        out[f"layers.{i}.attention.query_key_value.weight"] = fused
    return out


def to_fused_with_rotary_halves(weights):
    out = {name: w for name, w in weights.items() if "attention" not in name or "wo" in name}
    halves = to_rotary_halves(weights)
    for i in range(3):
        parts = [halves[f"layers.{i}.self_attn.{role}_proj.weight"] for role in "qkv"]
        out[f"layers.{i}.attention.qkv.weight"] = torch.cat(parts)
    return out


def to_half_rotated(weights):
    """Only the first half of each head's rows rotate."""
    order = torch.arange(WIDTH).view(HEADS, -1)[:, [0, 2, 1, 3, 4, 5, 6, 7]].flatten()
    return {n: w[order] if "wq" in n or "wk" in n else w for n, w in weights.items()}


def to_heads_first(weights):
    """As TransformerLens has them: [heads, inputs, outputs of a head]."""
    out = {name: w for name, w in weights.items() if "attention" not in name}
    for i in range(3):
        for role in "qkv":
            heads = weights[f"layers.{i}.attention.w{role}.weight"].view(HEADS, -1, WIDTH)
            out[f"layers.{i}.attn.W_{role.upper()}"] = heads.transpose(1, 2)
        out[f"layers.{i}.attn.W_O"] = weights[f"layers.{i}.attention.wo.weight"].T.reshape(
            HEADS, -1, WIDTH
        )
    return out


def to_swapped(weights):
    """The names are the same, and lie."""
    return {
        name.replace("wq", "w_").replace("wk", "wq").replace("w_", "wk"): tensor
        for name, tensor in weights.items()
    }


def save(tensors, path):
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path)
    return path


def assert_equal(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert torch.equal(found[name], tensor.to(found[name].dtype)), name


@pytest.mark.parametrize(
    "convert",
    [
        to_opaque,
        to_rotary_halves,
        to_fused_by_head,
        to_fused_with_rotary_halves,
        to_half_rotated,
        to_heads_first,
        to_swapped,
    ],
)
@pytest.mark.parametrize("backwards", [False, True])
def test_one_converted_pair_teaches_the_rules_for_a_fine_tune(convert, backwards):
    def pair(seed):
        weights = {name: tensor.bfloat16().float() for name, tensor in trained(seed).items()}
        sides = [weights if backwards else trained(seed)]
        sides.append(convert(sides[0]))
        return sides[::-1] if backwards else sides

    source, target = map(save, pair(1), ["source", "target"])
    report = match(source, target)
    assert (report["unmatched"], report["warnings"]) == ([], [])
    Path("rules").write_text(report["rules"])

    tuned, expected = pair(2)
    run("graft", save(tuned, "tuned"), "--into", target, "--rules", "rules", "-o", "out")
    assert_equal(load_file("out"), expected)


def test_values_are_not_read_on_request_and_other_values_change_nothing():
    source, target = save(trained(1), "source"), save(to_swapped(trained(1)), "target")
    assert rules_in(match(source, target, "--no-values")) == []
    assert rules_in(match(source, save(to_swapped(trained(2)), "other"))) == []


def test_fresh_values_are_no_evidence():
    source = save({"a": torch.zeros(8, 4), "b": torch.ones(8, 4)}, "source")
    target = save({"x": torch.ones(8, 4), "y": torch.zeros(8, 4)}, "target")
    assert pairs_in(match(source, target)) == {}


def test_a_tensor_that_alone_differs_is_pointed_out():
    weights = trained(1)
    target = save(weights | {"layers.1.norm.weight": torch.randn(WIDTH)}, "target")
    (warning,) = match(save(weights, "source"), target)["warnings"]
    assert warning.startswith("layers.1.norm.weight: most tensors hold the same values")


def test_a_trained_copy_is_not_replaced_by_the_frozen_one_that_a_fresh_target_starts_from():
    def both(locked, control):
        sides = {"locked": trained(locked), "control": trained(control)}
        return {f"{side}.{n}": w for side, weights in sides.items() for n, w in weights.items()}

    source, target = save(both(1, 2), "source"), save(both(1, 1), "target")
    command = ["graft", source, "--into", target, "--auto", "-o", "out"]
    assert "names were followed" in run(*command, code=1).stdout
    run(*command, "--accept", "match")
    assert_equal(load_file("out"), both(1, 2))


def ported(source, target, tuned):
    """`tuned`, by the rules that the two others teach."""
    report = match(save(source, "source"), save(target, "target"))
    assert (report["unmatched"], report["warnings"]) == ([], [])
    Path("rules").write_text(report["rules"])
    run("graft", save(tuned, "tuned"), "--into", "target", "--rules", "rules", "-o", "out")
    return load_file("out")


@pytest.mark.parametrize(
    "function", [lambda x: x + 1, lambda x: x - 1, lambda x: -x.exp(), lambda x: x * 32**0.5]
)
def test_arithmetic_on_each_value_is_found(function):
    def convert(weights):
        return to_rotary_halves({n: function(w) if "norm" in n else w for n, w in weights.items()})

    found = ported(trained(1), convert(trained(1)), trained(2))
    torch.testing.assert_close(found, convert(trained(2)))


def test_positions_that_start_later_are_cut():
    def sides(seed):
        table = torch.randn(22, WIDTH, generator=torch.Generator().manual_seed(seed))
        return trained(seed) | {"pos.weight": table}, trained(seed) | {"wpe.weight": table[2:]}

    assert_equal(ported(*sides(1), sides(2)[0]), sides(2)[1])


@pytest.mark.parametrize("step", [1, -1])
def test_shared_keys_that_go_head_by_head_are_found_within_a_fused_layer(step):
    def sides(seed):
        q, k, v = torch.randn(48, WIDTH, generator=torch.Generator().manual_seed(seed)).split(
            [32, 8, 8]
        )
        by_head = torch.cat([part.view(2, -1, WIDTH) for part in (q, k, v)], dim=1).flatten(0, 1)
        fused = [{"query_key_value.weight": by_head}, {"attn_qkv.weight": torch.cat([q, k, v])}]
        return [trained(seed) | layer for layer in fused][::step]

    assert_equal(ported(*sides(1), sides(2)[0]), sides(2)[1])


def test_a_bias_of_zeros_is_regrouped_as_its_weight_is():
    def sides(seed, bias):
        source = trained(seed) | {f"layers.{i}.attention.wq.bias": bias.clone() for i in range(3)}
        target = to_rotary_halves(trained(seed))
        halves = bias.view(HEADS, -1, 2).transpose(1, 2).flatten()
        return source, target | {
            f"layers.{i}.self_attn.q_proj.bias": halves.clone() for i in range(3)
        }

    tuned, expected = sides(2, torch.randn(WIDTH))
    assert_equal(ported(*sides(1, torch.zeros(WIDTH)), tuned), expected)


def test_a_bias_of_zeros_takes_the_order_of_parts_that_its_weight_shows():
    def sides(seed, bias):
        generator = torch.Generator().manual_seed(seed)
        fused = {"weight": torch.randn(3 * WIDTH, WIDTH, generator=generator), "bias": bias}
        source = {f"attn.qkv.{leaf}": value for leaf, value in fused.items()}
        target = {
            f"attn.{role}.{leaf}": part.clone()
            for leaf, value in fused.items()
            for role, part in zip("kqv", value.chunk(3), strict=True)
        }
        return trained(seed) | source, trained(seed) | target

    tuned, expected = sides(2, torch.randn(3 * WIDTH))
    assert_equal(ported(*sides(1, torch.zeros(3 * WIDTH)), tuned), expected)


def test_a_block_that_was_trained_further_is_laid_out_as_the_frozen_ones():
    tuned = {n: w + 0.01 * torch.randn_like(w) if ".2." in n else w for n, w in trained(1).items()}
    assert_equal(ported(tuned, to_rotary_halves(trained(1)), tuned), to_rotary_halves(tuned))


def test_rows_in_an_order_that_no_rule_gives_are_not_called_sure():
    order = torch.tensor([0, *torch.randperm(WIDTH - 1, generator=torch.manual_seed(0)) + 1])
    target = {n: w[order] if "wq" in n else w for n, w in trained(1).items()}
    report = match(save(trained(1), "source"), save(target, "target"))
    assert report["unmatched"] == [name for name in target if "wq" in name]


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("gains", [(1, 1, 1), (1, 1.1, 0.6)], ids=["fresh", "trained"])
def test_the_lengths_of_trained_rows_show_whether_a_layer_goes_head_by_head(groups, gains):
    torch.manual_seed(0)
    source = {"wte.weight": torch.randn(50, 64), "wpe.weight": torch.randn(9, 64)}
    expected = dict(source)
    for i in range(3):
        parts = {
            f"h.{i}.attn.{r}.weight": torch.randn(64, 64) * g
            for r, g in zip("qkv", gains, strict=True)
        }
        expected |= parts | {f"h.{i}.attn.out.weight": torch.randn(64, 64)}
        source[f"h.{i}.attn.out.weight"] = expected[f"h.{i}.attn.out.weight"]
        fused = torch.cat([part.view(groups, -1, 64) for part in parts.values()], dim=1)
        source[f"h.{i}.attn.qkv.weight"] = fused.flatten(0, 1)
    write_spec("target", {name: list(value.shape) for name, value in expected.items()})
    is_shown = gains != (1, 1, 1)
    command = ["graft", save(source, "source"), "--into", "target", "--auto", "-o", "out"]
    done = run(*command, code=0 if is_shown else 1)
    if is_shown:
        assert_equal(load_file("out"), expected)
    else:
        assert "head by head" in done.stdout


def test_a_change_that_was_made_to_the_source_is_not_undone():
    halved = {name: w / 2 if "wo" in name else w for name, w in trained(1).items()}
    command = ["graft", save(halved, "source"), "--into", save(trained(1), "target"), "--auto"]
    run(*command, code=1)
    run(*command, "--accept", "match", "-o", "out")
    assert_equal(load_file("out"), halved)


def test_values_do_not_choose_a_frozen_reference_over_its_policy():
    sides = {"policy": trained(2), "ref": trained(1)}
    source = {f"{side}.{n}": w for side, weights in sides.items() for n, w in weights.items()}
    command = ["graft", save(source, "source"), "--into", save(trained(1), "target"), "--auto"]
    assert "these layers twice" in run(*command, code=1).stdout
