"""Downloads SmolLM2-135M and MiniLM from huggingface.co."""

import onnxruntime
import pytest
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from port.implementations import FastLlama, MetaLlama, TorchBert
from port.small_models import difference

import tensorgraft as tg
from support.command import run

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINI = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.parametrize("style", [MetaLlama, FastLlama])
def test_smollm2_goes_into_other_llamas(style):
    def tokens(text):
        return hf.AutoTokenizer.from_pretrained(SMOL)(text, return_tensors="pt").input_ids

    reference = hf.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    model = style(reference.config)
    found = tg.port(reference, model, tokens("The capital of France is Paris."))
    assert found.ok and found.trials < 10
    assert difference(reference, model, tokens("Nobody writes a conversion script.")) < 1e-4


def test_minilm_goes_into_torch_s_encoder():
    reference = hf.AutoModel.from_pretrained(MINI)
    model = TorchBert(reference.config)
    texts = ["A short one.", "And a rather longer sentence here."]
    inputs = hf.AutoTokenizer.from_pretrained(MINI)(texts, padding=True, return_tensors="pt")
    assert tg.port(reference, model, inputs)
    assert difference(reference, model.eval(), inputs.input_ids.flip(1)) < 1e-4


@pytest.mark.parametrize("flags", [[], ["--auto"]])
def test_minilm_s_onnx_export_goes_into_transformers_and_back(flags):
    exported = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    inputs = hf.AutoTokenizer.from_pretrained(MINI)(["A short one."], return_tensors="pt")

    def outputs_of(path):
        arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
        return torch.tensor(onnxruntime.InferenceSession(path).run(None, arrays)[0])

    fresh = hf.BertModel(hf.AutoConfig.from_pretrained(MINI), add_pooling_layer=False).eval()
    fresh.save_pretrained("fresh")
    run("graft", exported, "--into", "fresh", "-o", "out/", *flags)
    model = hf.BertModel.from_pretrained("out", add_pooling_layer=False)
    torch.testing.assert_close(model(**inputs)[0], outputs_of(exported), atol=1e-5, rtol=0)
    run("graft", "fresh", "--into", exported, "-o", "out.onnx", *flags)
    torch.testing.assert_close(fresh(**inputs)[0], outputs_of("out.onnx"), atol=1e-5, rtol=0)
