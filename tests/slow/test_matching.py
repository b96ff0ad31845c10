"""Installs timm, and downloads two ResNet-50s from huggingface.co."""

import importlib
import shutil
import subprocess
import sys
import types
from pathlib import Path

import huggingface_hub
import torch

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
