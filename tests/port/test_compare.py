import copy
import random
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from port.implementations import FastLlama, MetaLlama
from port.small_models import TOKENS, assert_holds, causal_model, weights_of
from torch import nn

import tensorgraft as tg


def ported(style):
    reference = causal_model()
    model = style(reference.config)
    assert tg.port(reference, model, TOKENS)
    return reference, model


def test_a_fused_layer_in_another_rotary_layout_is_no_fault():
    found = tg.compare(*ported(FastLlama), TOKENS)
    assert found.ok and found.first is None and found.error < found.tolerance < 1e-4
    layers = {layer.port: layer for layer in found.layers}
    assert layers["layers.1.attention.wqkv"].status == "other layout"
    assert layers["layers.1.attention.wo"].reference == "model.layers.1.self_attn.o_proj"
    assert str(found).startswith("The outputs agree")


@pytest.mark.parametrize(
    ("name", "change", "other", "cause"),
    [
        ("attention.wo", lambda w: w.T.clone(), "self_attn.o_proj", "its weight is transposed"),
        ("feed_forward.w2", lambda w: 2 * w, "mlp.down_proj", "the reference's times 2"),
        ("ffn_norm", lambda w: w + 1, "post_attention_layernorm", "the reference's plus 1"),
        ("attention.wv", torch.randn_like, "self_attn.v_proj", "never loaded"),
        ("feed_forward.w2", lambda w: w * torch.nan, "mlp.down_proj", "has NaN"),
    ],
)
def test_a_wrong_weight_is_named_with_its_cause(name, change, other, cause):
    reference, model = ported(MetaLlama)
    weight = model.layers[1].get_submodule(name).weight
    weight.data = change(weight.data)
    found = tg.compare(reference, model, TOKENS)
    assert not found.ok and cause in found.first.cause
    assert found.first[:2] == (f"layers.1.{name}", f"model.layers.1.{other}")
    assert f"First wrong: layers.1.{name}." in str(found)


def test_the_wrong_rotary_layout_shows_in_the_attention():
    reference, model = ported(MetaLlama)
    own, other = model.layers[2].attention, reference.model.layers[2].self_attn
    own.wq.weight.data, own.wk.weight.data = other.q_proj.weight.data, other.k_proj.weight.data
    first = tg.compare(reference, model, TOKENS).first
    assert first.port == "layers.2.attention" and "rotary layout" in first.cause


def test_a_lost_residual_connection_is_blamed_on_its_block():
    class Block(nn.Sequential):
        kept = 1

        def forward(self, x):
            return self.kept * x + super().forward(x)

    reference = nn.Sequential(*(Block(nn.LayerNorm(8), nn.Linear(8, 8)) for _ in range(3)))
    model = copy.deepcopy(reference)
    model[1].kept = 0
    first = tg.compare(reference, model, torch.randn(5, 8)).first
    assert first[:2] == ("1", "1") and "residual" in first.cause


def test_the_tolerance_follows_the_dtype_unless_it_is_given():
    reference = causal_model()
    narrow = copy.deepcopy(reference).bfloat16()
    assert tg.compare(reference, narrow, TOKENS)
    assert not tg.compare(reference, narrow, TOKENS, tolerance=1e-4)
    assert not tg.compare(reference, copy.deepcopy(narrow).float(), TOKENS)
    narrow.model.layers[1].mlp.down_proj.weight.data *= 2
    assert tg.compare(reference, narrow, TOKENS).first.port == "model.layers.1.mlp.down_proj"


class Noisy(nn.Module):
    def forward(self, x):
        return x.mul_(2) + 0 * (torch.rand(()) + random.random() + np.random.rand())


@pytest.mark.parametrize("call", [tg.compare, tg.port])
def test_the_models_the_input_and_the_random_states_stay_as_they_were(call):
    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:][1:]

    reference = nn.Sequential(Noisy(), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    reference[1].eval().register_forward_hook(lambda *_: None)
    model, inputs = copy.deepcopy(reference), torch.randn(5, 4)
    before = weights_of(reference), inputs.clone(), states()
    assert call(reference, model, inputs)
    for one in (reference, model):
        assert_holds(one, before[0])
        assert [module.training for module in one] == [True, False, True, True]
        assert [len(module._forward_hooks) for module in one] == [0, 1, 0, 0]
        assert not any(module._forward_pre_hooks for module in one.modules())
    assert inputs.equal(before[1]) and states() == before[2] and torch.is_grad_enabled()


def test_outputs_of_other_sizes_are_described():
    first = tg.compare(nn.Linear(4, 3), nn.Linear(4, 5), torch.ones(2, 4)).first
    assert first.cause == "the reference returns [2, 3], and the port [2, 5]"


def test_the_page_has_a_point_for_each_layer_and_keeps_names_as_text():
    reference = nn.Sequential(OrderedDict({"<b>\x1b[2J": nn.Linear(4, 4), "next": nn.Linear(4, 4)}))
    model = copy.deepcopy(reference)
    model[0].bias.data += 1
    found = tg.compare(reference, model, torch.randn(2, 4))
    found.report("page.html")
    page = Path("page.html").read_text()
    assert page.count("<circle") == len(found.layers) == 3
    assert "&#60;b&#62;" in page and "<b>" not in page and "\x1b" not in page + str(found)
    with pytest.raises(FileExistsError):
        found.report("page.html")
