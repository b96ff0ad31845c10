"""What `restore` does about tensors on the meta device that it has no values for."""

import warnings

import pytest
import torch
import transformers as hf
from torch import nn

import tensorgraft as tg
from support.tiny_models import llama, logits, saved


@pytest.fixture(autouse=True)
def notes_are_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error", tg.Note)
        yield


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent, self.head = nn.LSTM(2, 2), nn.Linear(2, 2)
        self.register_buffer("inv_freq", torch.rand(2), persistent=False)
        self.mask, self.tables = torch.ones(2), [torch.ones(2)]


def test_what_stays_on_the_meta_device_is_named():
    old = nn.Sequential(Positions())
    with torch.device("meta"):
        new = nn.Sequential(Positions())
    with pytest.warns(tg.Note) as notes:
        tg.restore(new, old, exclude="*head.bias")
    kept, unsaved = (str(note.message) for note in notes)
    assert "device: '0.head.bias'. Before" in kept
    assert "device: '0.inv_freq', '0.mask', '0.tables'. Before" in unsaved
    assert torch.equal(new[0].head.weight, old[0].head.weight)


YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (hf.LlamaForCausalLM, {"rope_parameters": YARN}),
        (hf.BertForMaskedLM, {}),
        (hf.Gemma3ForCausalLM, {"num_key_value_heads": 2, "head_dim": 4}),
        (hf.GPTJForCausalLM, {"rotary_dim": 2}),
        (hf.GPTNeoForCausalLM, {"attention_types": [[["global", "local"], 1]], "window_size": 2}),
    ],
)
def test_transformers_rebuilds_its_own_buffers(kind, settings):
    old = saved("old", kind, **settings)
    with torch.device("meta"):
        new = kind(old.config).eval()
    random_state = torch.get_rng_state()
    tg.restore(new, "old")
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(logits(new), logits(old))


def test_a_buffer_that_transformers_does_not_know_is_named():
    old = llama("old")
    with torch.device("meta"):
        new = hf.LlamaForCausalLM(old.config).eval()
        new.model.norm.register_buffer("own", torch.arange(2), persistent=False)
    with pytest.warns(tg.Note, match="device: 'model.norm.own'. Before"):
        tg.restore(new, "old")
    assert torch.equal(logits(new), logits(old))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_modules_that_need_nothing_get_no_note():
    old = nn.utils.weight_norm(nn.Linear(2, 2))
    with torch.device("meta"):
        new = nn.utils.weight_norm(nn.Linear(2, 2))
    tg.restore(new, old)
    assert torch.equal(new(torch.ones(2)), old(torch.ones(2)))
    tg.restore(torch.jit.script(nn.Linear(2, 2)), torch.jit.script(nn.Linear(2, 2)))
