"""Layouts that no shape shows. Names and settings decide them, or each gets its rules."""

import json
import re
from pathlib import Path

import gguf
import keras
import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from torch import nn

import tensorgraft as tg
from support.command import run
from support.grafting import each_mode, follow_advice, option
from support.matching import match, pairs_in, rules_in, write_spec
from support.tiny_models import load_whole, logits, saved

STEPS = np.random.default_rng(0).normal(size=(2, 5, 6)).astype("float32")


def renamed(weights, names):
    for old, new in names.items():
        weights = {re.sub(old, new, name): value for name, value in weights.items()}
    return weights


def shapes_of(weights):
    return {name: list(value.shape) for name, value in weights.items()}


def fused(weights, parts, whole, groups=1):
    """The weights with the layers `parts` joined."""
    weights = dict(weights)
    for name in [name for name in weights if parts[0] in name]:
        pieces = [weights.pop(name.replace(parts[0], part)) for part in parts]
        shares = [piece.unflatten(0, (groups, -1)) for piece in pieces]
        weights[name.replace(parts[0], whole)] = torch.cat(shares, dim=1).flatten(0, 1)
    return weights


class Tagger(nn.Module):
    def __init__(self, kind, both_ways):
        super().__init__()
        self.rnn = getattr(nn, kind)(6, 8, 2, batch_first=True, bidirectional=both_ways)
        self.out = nn.Linear(16 if both_ways else 8, 3)

    def forward(self, steps):
        return self.out(self.rnn(torch.from_numpy(steps))[0]).detach().numpy()


def keras_tagger(kind, both_ways, **settings):
    keras.backend.clear_session()
    layers = [getattr(keras.layers, kind)(8, return_sequences=True, **settings) for _ in range(2)]
    layers = [keras.layers.Bidirectional(layer) if both_ways else layer for layer in layers]
    model = keras.Sequential([keras.Input((5, 6)), *layers, keras.layers.Dense(3)])
    model.set_weights([np.random.normal(0, 0.4, weight.shape) for weight in model.weights])
    return model


def weights_of(model):
    return {weight.path: weight.numpy() for weight in model.weights}


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("both_ways", [False, True])
def test_recurrent_layers_compute_the_same_in_keras_and_torch(kind, both_ways):
    model, module = keras_tagger(kind, both_ways), Tagger(kind, both_ways)
    tg.restore(module, weights_of(model), auto=True)
    np.testing.assert_allclose(module(STEPS), model(STEPS), atol=1e-5)

    module = Tagger(kind, both_ways)
    ported = tg.graft(module, weights_of(model), auto=True).checkpoint()
    model.set_weights([ported[weight.path].numpy() for weight in model.weights])
    np.testing.assert_allclose(model(STEPS), module(STEPS), atol=1e-5)


def test_a_gru_that_resets_earlier_than_torchs_stops():
    model = keras_tagger("GRU", False, reset_after=False)
    with pytest.raises(tg.GraftError):
        tg.restore(Tagger("GRU", False), weights_of(model), auto=True, partial=True)


@each_mode
def test_gemmas_norms_lose_the_one_that_gguf_has_added(mode):
    sizes = {"head_dim": 4, "num_key_value_heads": 2, "query_pre_attn_scalar": 4}
    old = saved("old", hf.Gemma2ForCausalLM, **sizes)
    saved("new", hf.Gemma2ForCausalLM, **sizes)
    config = json.loads(Path("new/config.json").read_text())
    plain = {key: value for key, value in config.items() if "softcap" not in key}
    Path("new/config.json").write_text(json.dumps(plain))
    writer = gguf.GGUFWriter("old.gguf", "gemma2")
    writer.add_embedding_length(16), writer.add_head_count(4), writer.add_head_count_kv(2)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GEMMA2, 2)
    for name, value in load_file("old/model.safetensors").items():
        stored = value + 1 if "norm" in name else value
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored.numpy())
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    follow_advice("old.gguf", "new", "out/", *mode)
    torch.testing.assert_close(logits(load_whole("out")), logits(old), atol=1e-4, rtol=0)


@each_mode
def test_rows_rotate_within_a_fused_layer(mode):
    sizes = {"num_key_value_heads": 2, "head_dim": 4, "rms_norm_eps": 1e-8, "rope_theta": 1e4}
    old = saved("helium", hf.HeliumForCausalLM, **sizes)
    saved("new", hf.Phi3ForCausalLM, **sizes, eos_token_id=1)
    weights = fused(old.state_dict(), ["q_proj", "k_proj", "v_proj"], "in_proj")
    save_file(weights, "helium/model.safetensors")
    follow_advice("helium", "new", "out/", *mode)
    torch.testing.assert_close(logits(load_whole("out")), logits(old), atol=1e-4, rtol=0)


@pytest.mark.parametrize("inner", [24, 16, 8], ids=["oblong", "square parts", "square whole"])
def test_experts_are_stacked_and_unstacked(inner):
    sizes = {"num_local_experts": 11, "num_key_value_heads": 2, "intermediate_size": inner}
    old = saved("old", hf.MixtralForCausalLM, **sizes)
    new = saved("new", hf.MixtralForCausalLM, **sizes)
    torch.save(new.state_dict(), "stacked.pt")
    report = match("old", "stacked.pt")
    assert pairs_in(report)["model.layers.0.mlp.experts.gate_up_proj"][1] == "stack"
    assert len(rules_in(report)) <= 5
    run("graft", "old", "--into", "stacked.pt", "--auto", "-o", "out.pt")
    new.load_state_dict(torch.load("out.pt"))
    torch.testing.assert_close(logits(new), logits(old))

    run("graft", "out.pt", "--into", "new", "--auto", "-o", "back/")
    torch.testing.assert_close(logits(load_whole("back")), logits(old))


def test_layers_that_are_scanned_over_are_unstacked():
    def model():
        blocks = [nn.ModuleDict({"up": nn.Linear(8, 24), "down": nn.Linear(24, 8)}) for _ in "abc"]
        return nn.ModuleDict({"layers": nn.ModuleList(blocks)}).state_dict()

    weights = model()
    scanned = {}
    for layer in ("up", "down"):
        for leaf, own in (("kernel", "weight"), ("bias", "bias")):
            members = [weights[f"layers.{i}.{layer}.{own}"].t() for i in range(3)]
            scanned[f"layers/{layer}/{leaf}"] = torch.stack(members)
    torch.testing.assert_close(
        tg.graft(scanned, model(), auto=True).checkpoint().load("torch"), dict(weights)
    )


def convolutions(weight_norm=None):
    layers = [nn.Conv1d(2, 4, 3), nn.Conv1d(4, 4, 3), nn.Conv1d(4, 4, 3)]
    model = nn.Sequential(*(map(weight_norm, layers) if weight_norm else layers))
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    return model


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("old", [None, nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
@pytest.mark.parametrize("new", [None, nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_weight_norm_in_any_spelling_on_either_side(old, new):
    old, new = convolutions(old), convolutions(new)
    torch.save(old.state_dict(), "old.pt"), torch.save(new.state_dict(), "new.pt")
    run("match", "old.pt", "new.pt", "-o", "rules")
    run("graft", "old.pt", "--into", "new.pt", "--rules", "rules", "-o", "out.pt")
    new.load_state_dict(torch.load("out.pt"))
    signal = torch.randn(1, 2, 9)
    torch.testing.assert_close(new(signal), old(signal), atol=1e-3, rtol=1e-4)


QKV = ["q_proj", "k_proj", "v_proj"]
WIDE = {"hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
OPEN_LAYOUTS = {
    "a head has 64 rows": lambda weights: fused(weights, QKV, "qkv", groups=2),
    "second half": lambda weights: fused(weights, ["up_proj", "gate_proj"], "fc1"),
    "second is the gate": lambda weights: renamed(
        weights, {"up_proj": "fc_1", "gate_proj": "fc_2"}
    ),
}


@pytest.mark.parametrize("when", OPEN_LAYOUTS)
@pytest.mark.parametrize("step", [1, -1])
def test_each_option_of_an_open_layout_has_its_rules(when, step):
    plain = saved("old", hf.LlamaForCausalLM, **WIDE).state_dict()
    source, target = [OPEN_LAYOUTS[when](plain), plain][::step]
    save_file(source, "source")
    choices = match("source", write_spec("target", shapes_of(target)), "--no-values")["choices"]
    options = [each for choice in choices for each in choice["options"]]
    (rules,) = [
        each["rules"] for each in options if when in each["when"] and "rotates" not in each["when"]
    ]
    Path("rules").write_text(rules)
    run("graft", "source", "--into", "target", "--rules", "rules", "-o", "out")
    torch.testing.assert_close(load_file("out"), dict(target), atol=0, rtol=0)


@each_mode
def test_two_open_layouts_can_be_chosen_together(mode):
    sizes = {"num_key_value_heads": 2, "head_dim": 4, "rms_norm_eps": 1e-8, "rope_theta": 1e4}
    old = saved("helium", hf.HeliumForCausalLM, **sizes)
    saved("new", hf.LlamaForCausalLM, **sizes)
    save_file(fused(old.state_dict(), QKV, "wqkv", groups=2), "old.safetensors")
    follow_advice("old.safetensors", "new", "out/", *mode, choose=option("does; and the old model"))
    torch.testing.assert_close(logits(load_whole("out")), logits(old), atol=1e-4, rtol=0)


def test_torchs_own_attention_needs_no_question():
    apart = {
        f"attn.{role}_proj.{leaf}": shape
        for role in ("q", "k", "v", "out")
        for leaf, shape in (("weight", [8, 8]), ("bias", [8]))
    }
    own = shapes_of(nn.ModuleDict({"attn": nn.MultiheadAttention(8, 2)}).state_dict())
    report = match(write_spec("source", own), write_spec("target", apart))
    assert (report["unmatched"], report["warnings"]) == ([], [])


def test_a_scale_and_a_shift_may_trade_places():
    source = {
        "final.adaLN_modulation.1.weight": torch.randn(32, 16),
        "x.weight": torch.randn(16, 48),
    }
    target = {"norm_out.linear.weight": [32, 16], "x.weight": [16, 48]}
    (choice,) = tg.match(source, write_spec("target", target)).choices
    Path("rules").write_text(*choice.options.values())
    swapped = tg.open(source).rules("rules")["norm_out.linear.weight"].torch()
    assert swapped.equal(source["final.adaLN_modulation.1.weight"].roll(16, 0))


def test_gpt_oss_alternates_the_gate_and_its_values():
    sizes = {"num_local_experts": 4, "num_key_value_heads": 2, "head_dim": 4}
    experts = saved("old", hf.GptOssForCausalLM, **sizes).model.layers[1].mlp.experts
    saved("new", hf.MixtralForCausalLM, **sizes)
    run("match", "old", "new", "-o", "rules")
    found = tg.open("old").rules("rules")["model.layers.1.block_sparse_moe.experts.3.w3.weight"]
    assert found.torch().equal(experts.gate_up_proj[3, :, 1::2].T)
