"""A tiny Llama, and what a test may ask of any model."""

import copy

import torch
import transformers as hf

TOKENS = torch.tensor([[5, 17, 3, 40, 22, 9, 31], [8, 2, 44, 13, 29, 6, 19]])


def trained(model):
    """Gives every parameter values of its own, at a scale at which each matters."""
    with torch.no_grad():
        for parameter in model.parameters():
            noise = torch.randn_like(parameter)
            is_matrix = parameter.dim() > 1
            parameter.copy_(noise / parameter[0].numel() ** 0.5 if is_matrix else 1 + noise / 4)
    return model.eval()


def causal_model(kind="llama", **settings):
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
    sizes |= {"bos_token_id": 1, "eos_token_id": 2, "rms_norm_eps": 1e-5}
    sizes["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4}
    config = hf.AutoConfig.for_model(kind, **sizes | settings)
    return trained(hf.AutoModelForCausalLM.from_config(config))


@torch.no_grad()
def difference(reference, model, inputs=TOKENS):
    """The largest between the models' first outputs."""
    outputs = [one(inputs) for one in (reference, model)]
    wanted, got = (one if torch.is_tensor(one) else one[0] for one in outputs)
    return float((wanted.float() - got.float()).abs().max())


def weights_of(model):
    return copy.deepcopy(model.state_dict())


def assert_holds(model, weights):
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0, equal_nan=True)
