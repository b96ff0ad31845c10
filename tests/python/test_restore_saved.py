"""`restore` with no option loads what a library saved for the same model."""

import copy

import peft
import pytest
import torch
import transformers as hf

import tensorgraft as tg
from support.tiny_models import IDS, SIZES, llama, logits

TEXT = SIZES | {"num_key_value_heads": 2, "head_dim": 4}
VISION = SIZES | {"image_size": 8, "patch_size": 4}
IMAGES = {"pixel_values": torch.randn(1, 3, 8, 8)}
MODELS = {
    "vit": (hf.ViTForImageClassification, VISION, IMAGES),
    "gemma3": (
        hf.Gemma3ForConditionalGeneration,
        {"text_config": TEXT, "vision_config": VISION, "mm_tokens_per_image": 4},
        {"input_ids": IDS},
    ),
    "mixtral": (hf.MixtralForCausalLM, TEXT, {"input_ids": IDS}),
    "qwen2_moe": (
        hf.Qwen2MoeForCausalLM,
        TEXT | {"num_experts": 4, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8},
        {"input_ids": IDS},
    ),
    "gpt_neox": (hf.GPTNeoXForCausalLM, SIZES, {"input_ids": IDS}),
}


def trained(model):
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.4)
    return model.eval()


@pytest.mark.parametrize(("kind", "settings", "inputs"), MODELS.values(), ids=MODELS)
def test_a_folder_goes_into_a_model_that_has_other_names_in_memory(kind, settings, inputs):
    old, new = (trained(kind(kind.config_class(**settings))) for _ in range(2))
    old.save_pretrained("old")
    assert tg.restore(new, "old").coverage == 1
    torch.testing.assert_close(new.state_dict(), old.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(new(**inputs).logits, old(**inputs).logits)


def adapted(base, name="default", **settings):
    settings = {"r": 2, "target_modules": ["q_proj", "v_proj"]} | settings
    return trained(peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(**settings), name))


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_dora": True},
        {"modules_to_save": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["default", "french"])
def test_a_saved_adapter_goes_into_a_live_peft_model_and_leaves_its_base(settings, name):
    base = llama("base")
    old, new = adapted(base, **settings), adapted(base, name, **settings)
    old.save_pretrained("adapter")
    tg.restore(new, "adapter")
    torch.testing.assert_close(logits(new), logits(old))
    with new.disable_adapter():
        torch.testing.assert_close(logits(new), logits(base))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"lora_alpha": 32}, "lora_alpha"),
        ({"use_rslora": True}, "use_rslora"),
        ({"alpha_pattern": {"q_proj": 64}}, "alpha_pattern"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"target_modules": ["q_proj"]}, "no place in the target"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, "4 missing"),
    ],
)
def test_an_adapter_of_other_settings_stops(other, cause):
    base = llama("base")
    adapted(base).save_pretrained("adapter")
    with pytest.raises(tg.GraftError, match=cause):
        tg.restore(adapted(base, **other), "adapter")


@pytest.mark.parametrize("config", [peft.IA3Config, peft.LoHaConfig])
def test_adapters_of_other_methods_load_too(config):
    base = llama("base")
    settings = {"feedforward_modules": []} if config is peft.IA3Config else {}
    old, new = (
        trained(
            peft.get_peft_model(copy.deepcopy(base), config(target_modules=["v_proj"], **settings))
        )
        for _ in range(2)
    )
    old.save_pretrained("adapter")
    tg.restore(new, "adapter")
    torch.testing.assert_close(logits(new), logits(old))


def test_the_head_of_another_class_is_not_taken():
    hf.BertForQuestionAnswering(hf.BertConfig(**SIZES)).save_pretrained("old")
    new = hf.BertForTokenClassification(hf.BertConfig(**SIZES))
    with pytest.raises(tg.GraftError, match="2 missing"):
        tg.restore(new, "old")
