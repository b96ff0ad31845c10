"""A merged model computes what PEFT's unmerged one does."""

import copy
import json
import shlex
from pathlib import Path

import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models
from torch import nn

import tensorgraft as tg
from support.command import error_of, open_checks, run, run_json
from support.tiny_models import IDS, SIZES, llama, load_whole, logits, saved

pytestmark = pytest.mark.filterwarnings("ignore:::peft")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def adapted(model, folder="adapter", std=0.1, **settings):
    """As after training."""
    config = peft.LoraConfig(**{"r": 3, "lora_alpha": 5, "target_modules": "all-linear"} | settings)
    wrapped = peft.get_peft_model(copy.deepcopy(model), config)
    with torch.no_grad():
        for weight in wrapped.parameters():
            if weight.requires_grad:
                weight += std * torch.randn_like(weight)
    wrapped.save_pretrained(folder)
    return wrapped.eval()


def assert_merges_to(wrapped, *flags):
    run("convert", "base", "out/", "--lora", "adapter", *flags)
    merged = load_whole("out")
    torch.testing.assert_close(logits(merged), logits(wrapped), atol=2e-5, rtol=1e-4)
    return merged


def change_config(**settings):
    path = Path("adapter/adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


PATTERNS = {"rank_pattern": {"v_proj": 2, "proj": 7}, "alpha_pattern": {r"1\.mlp\..*": 1.5}}


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_rslora": True, **PATTERNS},
        {"use_dora": True, "target_modules": ["embed_tokens", "q_proj", "down_proj"]},
        {"lora_bias": True, "target_modules": ["o_proj"]},
        {"bias": "all"},
        {"target_modules": ["lm_head", "v_proj"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
        {"modules_to_save": ["lm_head", "model.norm"]},
        {"modules_to_save": ["embed_tokens"]},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
        {"target_modules": ["embed_tokens"], "modules_to_save": ["lm_head"]},
        {"target_modules": ["lm_head"], "modules_to_save": ["embed_tokens"]},
    ],
    ids=str,
)
def test_llama(settings, tied):
    base = llama("base", tie_word_embeddings=tied, attention_bias=True)
    merged = assert_merges_to(adapted(base, **settings))
    parts_them = "lm_head" in str(settings) or "embed_tokens" in str(settings)
    stays_tied = tied and (not parts_them or "ensure_weight_tying" in settings)
    assert merged.config.tie_word_embeddings == stays_tied


@pytest.mark.parametrize("targets", [["c_attn", "c_proj"], ["attn.c_proj", "lm_head"]])
@pytest.mark.parametrize("use_dora", [False, True])
def test_gpt2_whose_files_lack_the_prefix(targets, use_dora):
    base = saved("whole", hf.GPT2LMHeadModel)
    run("convert", "whole", "base/", "--strip-prefix", "transformer.")
    assert_merges_to(adapted(base, target_modules=targets, use_dora=use_dora))


EXPERTS = {
    "num_local_experts": 3,
    "num_experts_per_tok": 2,
    "head_dim": 4,
    "num_key_value_heads": 2,
}


@pytest.mark.parametrize("names", [["gate_up_proj", "down_proj"], ["down_proj"], ["gate_up_proj"]])
@pytest.mark.parametrize("hidden", [8, 16, 20])
@pytest.mark.parametrize(
    "kind", [hf.GptOssForCausalLM, hf.Qwen3MoeForCausalLM, hf.MixtralForCausalLM]
)
def test_experts(kind, hidden, names):
    sizes = {"intermediate_size": hidden, "moe_intermediate_size": hidden, "num_hidden_layers": 1}
    base = saved("base", kind, **EXPERTS | sizes)
    parameters = [f"mlp.experts.{name}" for name in names]
    settings = {"target_parameters": parameters, "alpha_pattern": {"experts.down_proj": 2}}
    assert_merges_to(adapted(base, target_modules=["q_proj"], **settings))


@pytest.mark.parametrize("use_dora", [False, True])
def test_convolutions(use_dora):
    base = nn.Sequential(nn.Conv2d(2, 4, (3, 2)), nn.Flatten(2), nn.Conv1d(4, 4, 1))
    wrapped = adapted(base, target_modules=["0", "2"], use_dora=use_dora)
    base.load_state_dict(tg.open(base).lora("adapter").load("torch"))
    x = torch.randn(2, 2, 5, 5)
    torch.testing.assert_close(base(x), wrapped(x))


def test_added_tokens_come_with_the_adapters_tokenizer():
    def save_tokenizer(folder, count):
        words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(count)}, "w0"))
        hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)

    base = llama("base", tie_word_embeddings=True)
    save_tokenizer("base", 12)
    base.name_or_path = base.config._name_or_path = "base"
    base.resize_token_embeddings(15, mean_resizing=False)
    wrapped = adapted(base)
    save_tokenizer("adapter", 15)
    assert assert_merges_to(wrapped).config.tie_word_embeddings
    assert len(hf.AutoTokenizer.from_pretrained("out")) == 15


def test_a_head_for_another_task_is_added():
    llama("base")
    kind = hf.AutoModelForSequenceClassification
    wrapped = adapted(kind.from_pretrained("base", num_labels=3), task_type="SEQ_CLS")
    run("convert", "base", "out/", "--lora", "adapter")
    torch.testing.assert_close(logits(kind.from_pretrained("out")), logits(wrapped))


def test_a_head_of_other_classes_replaces_the_old_one():
    kind = hf.BertForSequenceClassification
    saved("base", kind, num_labels=5)
    model = kind.from_pretrained("base", num_labels=3, ignore_mismatched_sizes=True)
    wrapped = adapted(model, task_type="SEQ_CLS", bias="all")
    run("convert", "base", "out/", "--lora", "adapter")
    assert set(load_file("out/model.safetensors")) == set(load_file("base/model.safetensors"))
    torch.testing.assert_close(logits(kind.from_pretrained("out")), logits(wrapped))


VISION = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}
TEXT = SIZES | {"head_dim": 4, "num_key_value_heads": 4}
PIXELS = {"pixel_values": torch.linspace(-1, 1, 192).view(1, 3, 8, 8)}
BART = {"encoder_layers": 1, "decoder_layers": 1, "decoder_attention_heads": 2}


@pytest.mark.parametrize(
    ("kind", "settings", "targets", "inputs"),
    [
        (hf.ViTForImageClassification, VISION, "all-linear", PIXELS),
        (hf.MixtralForCausalLM, EXPERTS, "all-linear", {"input_ids": IDS}),
        (hf.GPTNeoXForCausalLM, {}, ["dense", "lm_head", "embed_out"], {"input_ids": IDS}),
        (
            hf.LlavaForConditionalGeneration,
            {"text_config": TEXT, "vision_config": VISION, "image_token_index": 5},
            "all-linear",
            {"input_ids": torch.tensor([[1, 5, 5, 5, 5, 2]]), **PIXELS},
        ),
        (
            hf.Gemma3ForConditionalGeneration,
            {"text_config": TEXT, "vision_config": VISION, "mm_tokens_per_image": 4},
            "all-linear",
            {"input_ids": IDS},
        ),
        (hf.BartForConditionalGeneration, BART, ["q_proj", "lm_head"], {"input_ids": IDS}),
        (hf.BertForMaskedLM, {}, ["word_embeddings"], {"input_ids": IDS}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_models_whose_files_have_other_names_or_more_ties(kind, settings, targets, inputs):
    saved("base", kind, **copy.deepcopy(settings))
    wrapped = adapted(kind.from_pretrained("base"), target_modules=targets)
    run("convert", "base", "out/", "--lora", "adapter")
    merged, problems = kind.from_pretrained("out", output_loading_info=True)
    assert not any(problems.values())
    torch.testing.assert_close(merged(**inputs)[0], wrapped(**inputs)[0], atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("is_old", [False, True])
def test_an_untied_t5_keeps_the_scale_of_its_scores(is_old):
    kind = hf.T5ForConditionalGeneration
    wrapped = adapted(saved("base", kind, d_kv=4, d_ff=8), target_modules=["q", "lm_head"])
    command = ["convert", "base", "out/", "--lora", "adapter"]
    if is_old:
        config = json.loads(Path("base/config.json").read_text())
        del config["scale_decoder_outputs"]
        Path("base/config.json").write_text(json.dumps(config))
        [choice] = run_json(*command, code=1)["choices"]
        command += shlex.split(" ".join(choice["options"][0]["flags"]))
    run(*command)
    inputs = {"input_ids": IDS, "decoder_input_ids": IDS}
    torch.testing.assert_close(kind.from_pretrained("out")(**inputs)[0], wrapped(**inputs)[0])


def test_a_saved_head_of_berts_kind_has_a_bias_of_its_own():
    kind = hf.RobertaForMaskedLM
    wrapped = adapted(saved("base", kind), target_modules=["query"], modules_to_save=["lm_head"])
    run("convert", "base", "out/", "--lora", "adapter")
    torch.testing.assert_close(logits(kind.from_pretrained("out")), logits(wrapped))


def test_a_lone_file_hides_its_tie():
    adapted(llama("base", tie_word_embeddings=True), target_modules=["embed_tokens"])
    checks = open_checks("convert", "base/model.safetensors", "out", "--lora", "adapter")
    assert checks == {"adapter": ["model.embed_tokens.weight"]}


def test_an_adapter_in_the_models_folder_is_applied_once():
    wrapped = adapted(llama("both"), "both")
    run("convert", "both", "merged/", "--lora", "both")
    run("convert", "both", "copied/")
    for folder in ("merged", "copied"):
        model = hf.LlamaForCausalLM.from_pretrained(folder)
        torch.testing.assert_close(logits(model), logits(wrapped), atol=2e-5, rtol=1e-4)
    assert list(open_checks("convert", "both", "both/", "--lora", "both", "--force")) == ["adapter"]


def test_rows_that_were_reordered_before_the_merge_stop_it():
    adapted(llama("base"))
    rotary = ["--rotary", "*.0.self_attn.q_proj.weight", "4", "pairs"]
    checks = open_checks("convert", "base", "out.pt", *rotary, "--lora", "adapter")
    assert checks == {"adapter": ["model.layers.0.self_attn.q_proj.weight"]}
    assert (
        open_checks("convert", "base", "out.pt", "--transpose", rotary[1], "--lora", "adapter")
        == checks
    )
    run("convert", "base", "out.pt", "--lora", "adapter", *rotary)


def test_several_adapters_are_rounded_once():
    base = llama("base", torch.bfloat16)
    adapted(base, "one"), adapted(base, "two", use_dora=True)
    exact = base.float()
    for folder in ("one", "two"):
        exact = peft.PeftModel.from_pretrained(exact, folder).merge_and_unload()
    merged = tg.open("base").lora("one").lora(Path("two")).load("torch")
    for name, weight in exact.state_dict().items():
        # Only the order of sums differs.
        assert (merged[name] != weight.bfloat16()).float().mean() < 0.01


def test_the_report_says_how_much_rounding_lost():
    base = llama("base", torch.bfloat16)
    exact = adapted(base.float(), std=0.002).merge_and_unload().state_dict()
    report = run_json("convert", "base", "out/", "--lora", "adapter")
    merged, before = load_file("out/model.safetensors"), base.state_dict()
    error = torch.cat([(merged[name] - exact[name]).flatten() for name in merged]).norm()
    update = torch.cat([(before[name] - exact[name]).flatten() for name in merged]).norm()
    assert report["update_lost"] == pytest.approx((error / update).item(), rel=0.01)
    text = run("convert", "base", "b/", "--lora", "adapter").stdout
    assert f"lost {report['update_lost']:.1%} of the adapter's update; --cast float32" in text
    wide = tg.open("base").cast("float32").lora("adapter")
    assert wide.save("c/").update_lost == 0
    assert wide.cast("bfloat16").save("d/").update_lost == pytest.approx(error / update, rel=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        {"init_lora_weights": "pissa_niter_4"},
        {"init_lora_weights": "loftq"},
        {"peft_type": "IA3"},
        {"layer_replication": [[0, 2], [1, 2]]},
        {"alora_invocation_tokens": [1]},
        {"trainable_token_indices": [1]},
        {"use_qalora": True},
        {"arrow_config": {"top_k": 2}},
    ],
    ids=str,
)
def test_a_variant_that_is_no_plain_sum_is_refused_by_name(settings):
    adapted(llama("base"))
    change_config(**settings)
    assert next(iter(settings)) in error_of("convert", "base", "out/", "--lora", "adapter")


def test_an_adapter_without_its_config_needs_its_alpha():
    wrapped = adapted(llama("base"))
    change_config(r=4)
    assert "another adapter's" in error_of("convert", "base", "out/", "--lora", "adapter")
    Path("adapter/adapter_config.json").unlink()
    assert "--lora-alpha" in error_of("convert", "base", "out/", "--lora", "adapter")
    assert "must come before" in error_of("convert", "base", "out/", "--lora-alpha", "5")
    run("convert", "base", "out/", "--lora-alpha", "5", "--lora", "adapter")
    torch.testing.assert_close(logits(load_whole("out")), logits(wrapped))


def test_an_adapter_of_another_model_is_not_merged():
    adapted(llama("base"))
    llama("wider", intermediate_size=48), llama("shorter", num_hidden_layers=1)
    assert "trained on this model?" in error_of("convert", "wider", "out/", "--lora", "adapter")
    assert list(open_checks("convert", "shorter", "out/", "--lora", "adapter")) == ["adapter"]
    assert "no LoRA adapter" in error_of("convert", "base", "out/", "--lora", "wider")
    save_file({"w": torch.ones(1)}, "other")
    assert "no weight for any module" in error_of("convert", "other", "out", "--lora", "adapter")


def test_kohya():
    up, down = torch.randn(4, 2, 1, 1), torch.randn(2, 3, 3, 3)
    base = {"unet.down_blocks.0.conv_1.weight": torch.randn(4, 3, 3, 3)}
    base |= {f"{name}.text_model.fc.weight": torch.zeros(2, 2) for name in ("text_encoder", "vae")}
    lora = {"lora_up.weight": up, "lora_down.weight": down, "alpha": torch.tensor(3)}
    lora = {f"lora_unet_down_blocks_0_conv_1.{name}": value for name, value in lora.items()}
    lora |= {f"lora_te_text_model_fc.lora_{side}.weight": torch.eye(2) for side in ("up", "down")}
    save_file(lora, "style.safetensors")
    merged = tg.open(base).lora("style.safetensors").load("torch")
    conv, text, vae = base
    torch.testing.assert_close(
        merged[conv], base[conv] + 1.5 * (up.flatten(1) @ down.flatten(1)).view(4, 3, 3, 3)
    )
    assert merged[text].equal(torch.eye(2)) and not merged[vae].any()

    save_file({conv.removeprefix("unet."): base[conv]}, "unet")
    assert list(open_checks("convert", "unet", "out", "--lora", "style.safetensors")) == ["adapter"]
    save_file(lora | {"lora_te_text_model_fc.hada_w1_a": torch.eye(2)}, "loha")
    assert "'hada_w1_a'" in error_of("convert", "unet", "out", "--lora", "loha")


@pytest.mark.parametrize(
    "names",
    [
        ("lora_A", "lora_B"),
        ("lora.down", "lora.up"),
        ("lora_linear_layer.down", "lora_linear_layer.up"),
    ],
)
def test_diffusers_takes_the_rank_for_alpha(names):
    save_file({f"unet.fc.{name}.weight": torch.eye(2) for name in names}, "lora")
    merged = tg.open({"fc.weight": torch.zeros(2, 2)}).lora("lora").load("torch")
    assert merged["fc.weight"].equal(torch.eye(2))


def test_the_config_in_the_metadata_of_diffusers():
    factors = {f"transformer.fc.lora_{side}.weight": torch.eye(2) for side in "AB"}
    config = {"transformer.r": 2, "transformer.lora_alpha": 2}
    config |= {"transformer.alpha_pattern": {"fc": 6}}
    save_file(factors, "lora", {"lora_adapter_metadata": json.dumps(config)})
    merged = tg.open({"fc.weight": torch.zeros(2, 2)}).lora("lora").load("torch")
    assert merged["fc.weight"].equal(3 * torch.eye(2))


def test_fold_merges_the_adapter_in_a_state_dict():
    base = llama("base")
    settings = {"target_modules": ["embed_tokens", "q_proj"], "modules_to_save": ["lm_head"]}
    wrapped = adapted(base, use_dora=True, use_rslora=True, **settings)
    torch.save(wrapped.state_dict(), "adapter/whole.pt")
    run("convert", "adapter/whole.pt", "out.pt", "--fold", "--strip-prefix", "base_model.model.")
    base.load_state_dict(torch.load("out.pt"))
    torch.testing.assert_close(logits(base), logits(wrapped), atol=2e-5, rtol=1e-4)

    assert tg.diff(tg.open(wrapped).fold().strip_prefix("base_model.model."), "out.pt").equal
    with pytest.raises(tg.NotFoundError, match="--lora-alpha"):
        tg.open(wrapped.state_dict()).fold()
    with wrapped.disable_adapter(), pytest.raises(tg.NotFoundError, match="--lora-alpha"):
        tg.open(wrapped).fold()
    assert "--lora" in error_of("convert", "adapter", "out", "--fold")
    wrapped.add_adapter("other", peft.LoraConfig(target_modules=["q_proj"]))
    with pytest.raises(tg.InvalidArgumentError, match="'default' and 'other'"):
        tg.open(wrapped).fold(alpha=5)


def test_each_model_of_a_training_checkpoint_gets_its_own_adapter():
    base = llama("base")
    models = {"net": adapted(base), "ema": adapted(base)}
    state = base.state_dict() | {name: model.state_dict() for name, model in models.items()}
    torch.save(state, "adapter/run.pt")
    folded = tg.open("adapter/run.pt").fold()
    for name, model in models.items():
        plain = folded.root(name).strip_prefix("base_model.model.").load("torch")
        torch.testing.assert_close(plain, model.merge_and_unload().state_dict())
    torch.testing.assert_close(folded.keep("model.*", "lm_head.*").load("torch"), base.state_dict())

    torch.save({"model": base.state_dict()}, "nested.pt")
    merged = tg.open("nested.pt").lora("adapter").root("model").load("torch")
    torch.testing.assert_close(merged, models["ema"].base_model.model.state_dict())


def test_fold_stops_at_an_optimizer_and_at_another_parametrization():
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(2, 3)))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "run.pt")
    assert list(open_checks("convert", "run.pt", "out.pt", "--fold")) == ["optimizer"]
    run("convert", "run.pt", "out.pt", "--fold", "--drop-optimizer")
    nn.utils.parametrizations.spectral_norm(model[0])
    with pytest.raises(tg.UnimplementedError, match="other than weight norm"):
        tg.open(model).fold()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("dim", [0, 1, 2, None])
@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_fold_makes_plain_weights_of_weight_norm_and_pruning(wrap, dim):
    from torch.nn.utils import prune

    def build():
        return nn.Sequential(nn.Conv1d(2, 4, 3), nn.ConvTranspose1d(4, 1, 2), nn.Linear(5, 3))

    model, plain = build(), build()
    wrap(model[0], dim=dim), wrap(model[1], dim=dim)
    prune.random_unstructured(model[2], "weight", 0.5)
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_()
    plain.load_state_dict(tg.open(model).fold().load("torch"))
    x = torch.randn(1, 2, 6)
    torch.testing.assert_close(plain(x), model(x))
    with pytest.raises(tg.NotFoundError, match="no weight is stored with"):
        tg.open(plain).fold()
