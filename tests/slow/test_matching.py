"""Installs timm, and downloads two ResNet-50s and distilgpt2 from huggingface.co."""

import importlib
import shutil
import subprocess
import sys
import types
from pathlib import Path

import huggingface_hub
import pytest
import torch

import tensorgraft as tg
from support.command import run, run_json
from support.matching import match


def import_timm():
    """Without its dependencies, which would bring another torch."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "packages"]
    subprocess.run([*pip, "timm==1.0.32", "torchvision==0.28.0", "pillow"], check=True)
    sys.path.append(str(Path("packages").resolve()))
    # PyPI's torchvision has its operators for the CUDA build of torch. timm's models need none.
    operators = "torchvision._meta_registrations"
    sys.modules[operators] = types.ModuleType(operators)
    return importlib.import_module("timm")


def test_rules_from_shapes_alone_carry_timm_s_resnet_into_transformers():
    files = ["config.json", "model.safetensors"]
    source, target = (
        huggingface_hub.snapshot_download(name, allow_patterns=files)
        for name in ("timm/resnet50.a1_in1k", "microsoft/resnet-50")
    )
    for name, folder in (("source.json", source), ("target.json", target)):
        Path(name).write_text(run("ls", folder, "--json").stdout)
    run("match", "source.json", "target.json", "-o", "port.rules")
    assert not match("source.json", "target.json")["unmatched"]
    # Into the spec, so that none of the target's own values can be in the result.
    flags = ["--rules", "port.rules", "-o", "out/model.safetensors"]
    assert run_json("graft", source, "--into", "target.json", *flags)["coverage"] == 1
    shutil.copy(Path(target, "config.json"), "out")

    timm, transformers = import_timm(), importlib.import_module("transformers")
    original = timm.create_model("resnet50", checkpoint_path=f"{source}/model.safetensors").eval()
    grafted = transformers.ResNetForImageClassification.from_pretrained("out").eval()
    images = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(grafted(images).logits, original(images))


@pytest.mark.parametrize("groups", [1, 12])
def test_the_rows_of_a_trained_gpt2_show_whether_it_goes_head_by_head(groups):
    transformers = importlib.import_module("transformers")
    old = transformers.GPT2Model.from_pretrained("distilbert/distilgpt2").eval()
    weights = old.state_dict()
    for name in [name for name in weights if "c_attn" in name]:
        weights[name] = weights[name].unflatten(-1, (3, groups, -1)).transpose(-3, -2).flatten(-3)
    # GPT-Neo with global attention is GPT-2 with separate, unscaled projections.
    config = transformers.GPTNeoConfig(
        hidden_size=768,
        num_layers=6,
        num_heads=12,
        attention_types=[[["global"], 6]],
        max_position_embeddings=1024,
    )
    new = transformers.GPTNeoModel(config).eval()
    for block in new.h:
        for role in "qkv":
            setattr(block.attn.attention, f"{role}_proj", torch.nn.Linear(768, 768))
        block.attn.attention.q_proj.register_forward_hook(lambda _, __, queries: queries / 8)
    tg.restore(new, weights, auto=True)
    ids = torch.arange(100, 120)[None]
    with torch.no_grad():
        torch.testing.assert_close(new(ids)[0], old(ids)[0], atol=1e-3, rtol=1e-3)
