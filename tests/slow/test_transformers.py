"""Downloads distilgpt2 from huggingface.co."""

from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers

from support.command import run


def logits_of(folder):
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not loading["missing_keys"]
    words = transformers.AutoTokenizer.from_pretrained(folder)("Graft the", return_tensors="pt")
    with torch.no_grad():
        return model(**words).logits


@pytest.mark.parametrize("to", ["safetensors", "torch"])
def test_a_resharded_model_gives_the_same_logits(to):
    files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
    original = huggingface_hub.snapshot_download("distilbert/distilgpt2", allow_patterns=files)
    run("convert", original, "out", "--to", to, "--shard-size", "60MB")
    assert len(list(Path("out").glob("*-of-*"))) > 3
    assert torch.equal(logits_of("out"), logits_of(original))
