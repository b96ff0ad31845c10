"""`tg.port` on a Llama of 135M parameters, against forward passes of the same input."""

import time
from collections.abc import Callable
from runpy import run_path
from typing import Any

from bench.harness import Contender, Contest, Workspace, script

MY_LLAMA = "examples/python/my_llama.py"
TOKENS = 32


def models() -> tuple[Any, Any, Any]:
    """With the sizes of SmolLM2-135M. Both have run once."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536}
    sizes |= {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = AutoConfig.for_model("llama", tie_word_embeddings=True, **sizes)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    auto: Any = AutoModelForCausalLM
    reference, model = auto.from_config(config).eval(), run_path(MY_LLAMA)["MyLlama"](config)
    tokens = torch.randint(config.vocab_size, (1, TOKENS))
    for one in (reference, model):
        one(tokens)
    return reference, model, tokens


def print_time(call: Callable[[], object], times: int = 1) -> None:
    start = time.perf_counter()
    for _ in range(times):
        assert call()
    print((time.perf_counter() - start) / times)


def port() -> None:
    import tensorgraft as tg

    arguments = models()
    print_time(lambda: tg.port(*arguments))


def forward() -> None:
    reference, _, tokens = models()
    print_time(lambda: reference(tokens), times=5)


def port_llama(_: Workspace) -> Contest:
    return Contest(
        Contender("tensorgraft", script("porting.port"), times_itself=True),
        [Contender("a forward pass", script("porting.forward"), within=30, times_itself=True)],
    )


JOBS = [port_llama]
