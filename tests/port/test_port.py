import copy
import shlex
from pathlib import Path

import peft
import pytest
import torch
import transformers as hf
from port.implementations import FastLlama, MetaLlama, TorchBert
from port.small_models import TOKENS, assert_holds, causal_model, difference, trained, weights_of
from port.twins import make_twins
from safetensors.torch import load_file
from torch import nn

import tensorgraft as tg
from support.command import run

each_style = pytest.mark.parametrize("style", [MetaLlama, FastLlama])


def flags_of(found):
    return shlex.split(str(found).partition("give graft:")[2])


class Wrapped(nn.Module):
    def __init__(self, inner, call):
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, *inputs):
        return self.call(self.inner, *inputs)


@each_style
@pytest.mark.parametrize("is_tied", [False, True])
def test_the_rules_of_a_port_serve_a_fine_tune_on_the_command_line(style, is_tied):
    reference = causal_model(tie_word_embeddings=is_tied)
    model = style(reference.config)
    torch.save(model.state_dict(), "new.pt")
    found = tg.port(reference, model, TOKENS)
    assert found.ok and len(found.errors) == 2 and not found.unused
    assert difference(reference, model, TOKENS.flip(1)) < 1e-4

    found.save("port.rules")
    assert Path("port.rules").read_text() == found.rules
    trained(reference).save_pretrained("tuned")
    flags = ["--rules", "port.rules", *flags_of(found)]
    run("graft", "tuned", "--into", "new.pt", *flags, "-o", "out.safetensors")
    model.load_state_dict(load_file("out.safetensors"))
    assert difference(reference, model) < 1e-4


@pytest.mark.parametrize("kind", ["gpt_neox", "mixtral"])
def test_the_rules_serve_a_folder_that_has_other_names_than_the_live_model(kind):
    reference, model = causal_model(kind), Wrapped(causal_model(kind), lambda inner, x: inner(x))
    torch.save(model.state_dict(), "new.pt")
    found = tg.port(reference, model, TOKENS)
    found.save("port.rules")
    trained(reference).save_pretrained("tuned")
    flags = ["--rules", "port.rules", *flags_of(found)]
    run("graft", "tuned", "--into", "new.pt", *flags, "-o", "out.safetensors")
    model.load_state_dict(load_file("out.safetensors"))
    assert difference(reference, model) < 1e-4


@each_style
def test_a_port_goes_into_transformers_too(style):
    model = causal_model()
    reference = trained(style(model.config))
    assert tg.port(reference, model, TOKENS)
    assert difference(reference, model) < 1e-4


def test_later_blocks_take_no_more_trials():
    def trials(depth):
        reference = causal_model(num_hidden_layers=depth)
        return tg.port(reference, MetaLlama(reference.config), TOKENS).trials

    assert trials(12) == trials(2) < 5


def test_bert_goes_into_torch_s_encoder_from_keywords_with_padding():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    reference = trained(hf.BertModel(hf.BertConfig(vocab_size=50, num_hidden_layers=2, **sizes)))
    model = TorchBert(reference.config)
    mask = (torch.arange(7) < torch.tensor([[7], [4]])).long()
    found = tg.port(reference, model, {"input_ids": TOKENS, "attention_mask": mask})
    assert found.ok and found.unused == ["pooler.dense.weight", "pooler.dense.bias"]
    assert model.training and difference(reference, model.eval()) < 1e-4


def test_the_port_may_take_other_inputs():
    reference = causal_model()
    model = Wrapped(MetaLlama(reference.config), lambda inner, x, start: inner(x[:, start:]))
    assert tg.port(reference, model, TOKENS, port_inputs=lambda tokens: (tokens, 0))
    assert difference(reference, model.inner) < 1e-4


@pytest.mark.parametrize("last", [-1, [-1]])
def test_the_port_may_return_only_the_last_position(last):
    reference = causal_model()
    model = Wrapped(MetaLlama(reference.config), lambda inner, x: inner(x)[:, last])
    assert tg.port(reference, model, TOKENS)
    assert difference(reference, model.inner) < 1e-4


@pytest.mark.parametrize("start", [0.0, float("nan")])
def test_the_model_may_start_from_any_values(start):
    reference = causal_model()
    model = MetaLlama(reference.config)
    for parameter in model.parameters():
        nn.init.constant_(parameter, start)
    assert tg.port(reference, model, TOKENS)
    assert difference(reference, model) < 1e-4


@pytest.mark.parametrize("tokens", [TOKENS[:, :1], TOKENS * 0, TOKENS * 0 + 7, TOKENS[:1, :2]])
def test_a_weak_input_proves_no_wrong_port(tokens):
    reference = causal_model()
    model = MetaLlama(reference.config)
    found = tg.port(reference, model, tokens)
    assert difference(reference, model) < 1e-4 if found else "several different" in str(found)


def test_an_input_of_zeros_is_enough_for_floats():
    reference, model = (trained(nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6))) for _ in "ab")
    assert tg.port(reference, model, torch.zeros(1, 6))
    assert difference(reference, model, torch.randn(3, 6)) < 1e-5


@pytest.mark.parametrize("dtypes", ["bfloat16 bfloat16", "bfloat16 float32", "float32 float16"])
def test_rounding_hides_no_layout(dtypes):
    source, target = (getattr(torch, name) for name in dtypes.split())
    reference = causal_model().to(source)
    model = MetaLlama(reference.config).to(target)
    found = tg.port(reference, model, TOKENS)
    assert found.ok and {parameter.dtype for parameter in model.parameters()} == {target}
    found.save("port.rules")
    reference = causal_model()
    tg.restore(model.float(), reference, rules="port.rules")
    assert difference(reference, model) < 1e-4


@pytest.mark.parametrize("seed", [35, 40, 83])
def test_twins_in_16_bits_get_the_right_rules(seed):
    """A deep LSTM; layers of which only some have biases; and norms that are stored less one."""
    twins = make_twins(seed)
    found = tg.port(twins.reference.bfloat16(), twins.twin.bfloat16(), twins.inputs)
    found.save("port.rules")
    twins.reference.float().load_state_dict(twins.fine_tune()[0])
    tg.restore(twins.twin.float(), twins.reference, rules="port.rules")
    assert twins.error() < 1e-4


def assert_rules_serve_a_fine_tune(reference, model, inputs):
    before = weights_of(reference)
    found = tg.port(reference, model, inputs)
    assert_holds(reference, before)
    assert difference(reference, model, inputs) < 1e-5
    found.save("port.rules")
    tg.restore(model, trained(reference), rules="port.rules", **found.options)
    assert difference(reference, model, inputs) < 1e-4


def test_the_fresh_norms_of_parallel_branches_do_not_trade_places():
    def block(first):
        parts = {name: nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 6)) for name in "ab"}
        if first == "a":
            return Wrapped(nn.ModuleDict(parts), lambda m, x: m.a(x).tanh() + m.b(x))
        return Wrapped(nn.ModuleDict(parts), lambda m, x: m.a(x) + m.b(x).tanh())

    assert_rules_serve_a_fine_tune(block("a"), block("b"), torch.randn(3, 6))


@pytest.mark.parametrize("scale", [0, 1e-6])
def test_a_branch_that_starts_closed_gets_the_right_layout(scale):
    def block(gate):
        def call(m, x):
            halves = m[0](x).chunk(2, -1)
            return x + m[1](halves[gate].sigmoid() * halves[1 - gate])

        return Wrapped(nn.Sequential(nn.Linear(6, 8), nn.Linear(4, 6, bias=False)), call)

    reference = block(0)
    reference.inner[1].weight.data *= scale
    assert_rules_serve_a_fine_tune(reference, block(1), torch.randn(3, 6))


def test_a_bias_of_zeros_that_the_port_lacks_is_not_waved_through_for_a_fine_tune():
    reference, model = nn.Sequential(nn.Linear(4, 3)), nn.Sequential(nn.Linear(4, 3, bias=False))
    nn.init.zeros_(reference[0].bias)
    found = tg.port(reference, model, torch.randn(2, 4))
    assert found.ok and found.unused == ["0.bias"]
    found.save("port.rules")
    with pytest.raises(tg.CheckError):
        tg.restore(model, trained(reference), rules="port.rules", **found.options)


def test_models_that_agree_only_while_a_weight_is_zero_get_no_rules():
    def block(activation):
        layers = nn.Sequential(nn.Linear(4, 5), activation, nn.Linear(5, 4))
        return Wrapped(layers, lambda m, x: x + m(x))

    reference, model = block(nn.ReLU()), block(nn.Tanh())
    nn.init.zeros_(reference.inner[2].weight)
    found = tg.port(reference, model, torch.randn(2, 4))
    assert found.ok and "found no rules" in str(found)
    with pytest.raises(tg.InvalidArgumentError, match="only these very weights"):
        found.save("port.rules")


class Experts(nn.Module):
    """Three of them, in a list with the gate first or in two stacks with the gate last."""

    def __init__(self, is_stacked):
        super().__init__()
        self.router, self.is_stacked = nn.Linear(6, 3), is_stacked
        if is_stacked:
            self.a, self.b = nn.Parameter(torch.randn(3, 6, 10)), nn.Parameter(torch.randn(3, 5, 6))
        else:
            sizes = (6, 5), (6, 5), (5, 6)
            self.all = nn.ModuleList(
                nn.ModuleDict(
                    {k: nn.Linear(*s, bias=False) for k, s in zip("xyz", sizes, strict=True)}
                )
                for _ in range(3)
            )

    def expert(self, number, x):
        if self.is_stacked:
            values, gate = (x @ self.a[number]).chunk(2, -1)
            return (gate.relu() * values) @ self.b[number]
        own = self.all[number]
        return own.z(own.x(x).relu() * own.y(x))

    def forward(self, x):
        shares = self.router(x).softmax(-1)
        return sum(shares[:, [number]] * self.expert(number, x) for number in range(3))


@pytest.mark.parametrize("is_stacked", [False, True])
def test_experts_are_stacked_whatever_their_names(is_stacked):
    assert_rules_serve_a_fine_tune(Experts(is_stacked), Experts(not is_stacked), torch.randn(4, 6))


def test_the_parts_of_a_fused_layer_may_be_stored_either_way_round():
    fused = Wrapped(nn.Linear(6, 10, bias=False), lambda m, x: nn.functional.glu(m(x)))
    parts = nn.ParameterDict({"p": torch.randn(5, 6), "q": torch.randn(6, 5)})
    apart = Wrapped(parts, lambda m, x: (x @ m["p"].T) * (x @ m["q"]).sigmoid())
    assert_rules_serve_a_fine_tune(fused, apart, torch.randn(4, 6))
    Path("port.rules").unlink()
    assert_rules_serve_a_fine_tune(apart, fused, torch.randn(4, 6))


def test_a_cell_with_one_bias_gets_the_sum_of_torch_s_two():
    def cell(m, steps):
        h = c = torch.zeros(2, 4)
        for x in steps:
            i, o, f, g = (m[0](x) + m[1](h)).chunk(4, -1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return h

    reference = Wrapped(nn.LSTM(3, 4), lambda m, steps: m(steps)[0][-1])
    model = Wrapped(nn.ModuleList([nn.Linear(3, 16), nn.Linear(4, 16, bias=False)]), cell)
    assert_rules_serve_a_fine_tune(reference, model, torch.randn(5, 2, 3))


def test_a_model_of_other_code_is_not_ported_and_keeps_its_weights():
    reference, model = (
        trained(nn.Sequential(nn.Linear(3, 5), nn.LayerNorm(5, eps), nn.Linear(5, 3)))
        for eps in (1e-5, 1.0)
    )
    before = weights_of(model)
    found = tg.port(reference, model, torch.randn(4, 3))
    assert not found.ok and found.comparison.first.port == "1"
    assert "2 of the model's 3 layers got" in str(found) and "epsilon" in str(found)
    assert all(line.startswith("#") for line in found.rules.splitlines())
    assert_holds(model, before)
    with pytest.raises(tg.InvalidArgumentError, match="no rules to save"):
        found.save("port.rules")


def test_a_head_of_another_size_is_no_port_though_the_features_agree():
    def headed(classes):
        layers = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, classes))
        return trained(Wrapped(layers, lambda inner, x: (inner[0](x), inner(x))))

    found = tg.port(headed(3), headed(5), torch.randn(2, 4))
    assert not found.ok and "returns [2, 8] and [2, 3], and the port [2, 8] and [2, 5]" in str(
        found
    )


def test_an_error_in_the_model_leaves_its_weights():
    def fail_later(inner, x):
        calls.append(x)
        return inner(x) if len(calls) < 2 else 1 / 0

    reference, calls = causal_model(), []
    model = Wrapped(MetaLlama(reference.config), fail_later)
    before = weights_of(model)
    with pytest.raises(ZeroDivisionError):
        tg.port(reference, model, TOKENS)
    assert_holds(model, before)


def test_the_model_keeps_its_parameters_and_shares_no_memory_with_the_reference():
    reference = causal_model()
    model, before = causal_model(), weights_of(reference)
    places = [(id(parameter), parameter.data_ptr()) for parameter in model.parameters()]
    assert tg.port(reference, model, TOKENS)
    assert places == [(id(parameter), parameter.data_ptr()) for parameter in model.parameters()]
    assert_holds(model, before)
    assert_holds(reference, before)


def test_an_adapter_of_the_reference_is_merged():
    config = peft.LoraConfig(r=2, lora_alpha=6, target_modules=["q_proj", "down_proj"])
    reference = trained(peft.get_peft_model(causal_model(), config))
    model = MetaLlama(reference.config)
    assert tg.port(reference, model, TOKENS)
    assert difference(reference, model) < 1e-4


@pytest.mark.parametrize("sides", [[0], [1], [0, 1]])
def test_weight_norm_may_be_on_either_side(sides):
    models = [nn.Sequential(nn.Conv1d(3, 5, 3), nn.ReLU(), nn.Conv1d(5, 2, 3)) for _ in "ab"]
    for side in sides:
        nn.utils.parametrizations.weight_norm(models[side][0])
    inputs = torch.randn(2, 3, 9)
    assert tg.port(*map(trained, models), inputs)
    assert difference(*models, inputs) < 1e-5


def test_what_cannot_run_is_refused_with_the_reason():
    reference, inputs = nn.Linear(2, 2), torch.ones(1, 2)
    with pytest.raises(tg.InvalidArgumentError, match="meta device"):
        tg.port(reference, copy.deepcopy(reference).to("meta"), inputs)
    with pytest.raises(TypeError, match="not a str"):
        tg.port("model.pt", reference, inputs)
    with pytest.raises(tg.InvalidArgumentError, match="NaN"):
        tg.port(reference, nn.Linear(2, 2), inputs * torch.nan)
    with pytest.raises(tg.InvalidArgumentError, match="tolerance"):
        tg.port(reference, nn.Linear(2, 2), inputs, tolerance=float("nan"))
