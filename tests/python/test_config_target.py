"""A config.json alone as the target. The judge is `from_pretrained`, and running the model."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import torch
import transformers as hf

import tensorgraft as tg
from support.command import run
from support.tiny_models import IDS, SIZES, llama, load_whole, logits, saved

HEADS = {"num_key_value_heads": 2, "head_dim": 4}
VISION = SIZES | {"image_size": 8, "patch_size": 4}


def config_like(folder, **changes):
    """Writes new/config.json. A change to None deletes a setting."""
    config = json.loads(Path(folder, "config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if changes.get(key, 0) is not None}
    Path("new").mkdir(exist_ok=True)
    Path("new/config.json").write_text(json.dumps(kept))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (hf.LlamaForCausalLM, {"tie_word_embeddings": True, "dtype": torch.bfloat16}),
        (hf.MixtralForCausalLM, HEADS),
        (hf.GPTNeoXForCausalLM, {}),
        (hf.BertForMaskedLM, {}),
        (
            hf.Gemma3ForConditionalGeneration,
            {"text_config": SIZES | HEADS, "vision_config": VISION, "mm_tokens_per_image": 4},
        ),
    ],
)
@pytest.mark.parametrize("is_live", [False, True])
def test_the_output_is_what_save_pretrained_writes(kind, settings, is_live):
    old = saved("old", kind, **settings)
    config_like("old")
    plan = tg.graft(old if is_live else "old", "new")
    assert (plan.coverage, plan.save("warm").notes) == (1, [])
    assert tg.open("warm").shapes() == tg.open("old").shapes()
    new, problems = kind.from_pretrained("warm", output_loading_info=True)
    assert not any(problems.values())
    assert torch.equal(logits(new), logits(kind.from_pretrained("old")))


def test_the_commands_hand_over_to_python():
    old = llama("old")
    config_like("old", vocab_size=15)
    run("match", "old", "new/config.json")
    run("graft", "old", "--into", "new", "--resize", "*", "-o", "warm")
    torch.testing.assert_close(logits(load_whole("warm"))[..., :12], logits(old))


def test_new_cells_start_as_the_library_starts_them():
    old = saved("old", hf.Gemma2ForCausalLM, **HEADS)
    config_like("old", intermediate_size=400, initializer_range=0.5)
    plan = tg.graft("old", "new", resize="*mlp*")
    plan.save("warm")
    new = load_whole("warm")
    torch.testing.assert_close(logits(new), logits(old))
    assert new.model.layers[0].mlp.up_proj.weight[24:].std().item() == pytest.approx(0.5, 0.1)
    # A worker makes the same values.
    pickle.loads(pickle.dumps(plan.checkpoint())).save("again")
    assert (
        Path("again/model.safetensors").read_bytes() == Path("warm/model.safetensors").read_bytes()
    )
    # Gemma's norms multiply by one plus their weight.
    tg.graft("old", "new", resize="*mlp*", exclude="model.norm.*").save("fresh")
    assert not load_whole("fresh").model.norm.weight.any()


def test_a_new_layer_of_experts_gets_initial_values():
    saved("old", hf.MixtralForCausalLM, **HEADS)
    config_like("old", num_hidden_layers=3)
    assert not tg.graft("old", "new").ok
    tg.graft("old", "new", exclude="model.layers.2.*").save("warm")
    experts = load_whole("warm").model.layers[2].mlp.experts
    assert experts.gate_up_proj.std().item() == pytest.approx(0.02, 0.1)


def test_a_new_head_gets_initial_values():
    old = saved("old", hf.BertModel)
    config_like("old", architectures=["BertForSequenceClassification"], num_labels=3)
    tg.graft("old", "new", edits=[("rename-prefix", "", "bert.")], exclude="classifier.*").save(
        "warm"
    )
    kind = hf.AutoModelForSequenceClassification
    new, problems = kind.from_pretrained("warm", output_loading_info=True)
    assert not any(problems.values())
    assert torch.equal(new.bert(IDS).pooler_output, old(IDS).pooler_output)
    assert new(IDS).logits.std() > 0


def test_a_config_without_a_class_takes_that_of_the_source():
    old = llama("old")
    hf.LlamaConfig(**SIZES).save_pretrained("new")
    tg.graft("old", "new/config.json").save("warm")
    assert torch.equal(logits(load_whole("warm")), logits(old))
    with pytest.raises(tg.InvalidArgumentError, match="architectures"):
        tg.match(old.state_dict(), "new")


def test_settings_are_compared_also_with_those_of_a_live_source():
    old = llama("old")
    config_like("old", hidden_act="relu")
    for source in ("old", old):
        assert [check.kind for check in tg.graft(source, "new").checks] == ["setting"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "own"}, "never run"),
        ({"architectures": ["OwnModel"]}, "never run"),
        ({"architectures": ["pipeline"]}, "never run"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantizer"),
        ({"hidden_size": "wide"}, "cannot build"),
    ],
)
def test_what_transformers_cannot_build_by_itself_is_refused(changes, cause):
    llama("old")
    config_like("old", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"}, **changes)
    Path("new/own.py").write_text("open('ran', 'w')")
    with pytest.raises(tg.Error, match=f"(?s)config.json: .*{cause}"):
        tg.graft("old", "new")
    assert not Path("ran").exists()


def test_without_transformers(monkeypatch):
    llama("old")
    config_like("old")
    monkeypatch.setitem(sys.modules, "transformers.core_model_loading", None)
    with pytest.raises(tg.UnimplementedError, match="pip install"):
        tg.graft("old", "new")


def test_damaged_weights_and_specs_are_not_taken_for_a_config():
    llama("old")
    shutil.copytree("old", "new")
    Path("new/model.safetensors").write_bytes(b"")
    with pytest.raises(tg.DataLossError):
        tg.graft("old", "new")
    Path("config.json").write_text(json.dumps(tg.open("old").spec()))
    assert tg.graft("old", "config.json", exclude="lm_head.*").left_out == ["lm_head.weight"]
