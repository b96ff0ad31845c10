"""Builds the model of a transformers config on the meta device. See src/formats/config_target.h."""

from __future__ import annotations

import contextlib
import json
import pathlib
import re
import tempfile
from collections.abc import Iterator
from typing import Any

from tensorgraft import _core
from tensorgraft._saved_tensors import SAVE_IT_HINT, SavedTensors
from tensorgraft.errors import Error, InvalidArgumentError, UnimplementedError


def build(config: bytes, architecture: str) -> tuple[str, list[tuple[_core.Entry, bool]]]:
    """The model's class and its entries, each with whether it is a tied name that is not saved."""
    try:
        import torch  # noqa: F401
        import transformers.core_model_loading  # noqa: F401
    except ImportError as error:
        raise UnimplementedError(
            f"a config without weights needs torch and transformers 5 or later ({error}). Run: "
            "pip install --upgrade torch transformers"
        ) from None
    try:
        with _offline():
            model = _meta_model(config, architecture)
        return type(model).__name__, SavedTensors(model).entries()
    except Error:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".rstrip(". \n")
        raise InvalidArgumentError(
            f"transformers cannot build it: {cause}. {SAVE_IT_HINT}"
        ) from error


@contextlib.contextmanager
def _offline() -> Iterator[None]:
    """A config may name a backbone or a kernel, which transformers would fetch from the Hub."""
    from huggingface_hub import constants

    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def _without_implementations(members: dict[str, Any]) -> dict[str, Any]:
    """Such a setting may name code to load, and changes no tensor."""
    return {key: value for key, value in members.items() if "_implementation" not in key}


def _unknown_model(what: str) -> Error:
    import transformers

    return UnimplementedError(
        f"transformers {transformers.__version__} has no model of the {what}, and a model's own "
        f"code is never run. {SAVE_IT_HINT}"
    )


def _meta_model(text: bytes, architecture: str) -> Any:
    import torch
    import transformers

    settings = json.loads(text, object_hook=_without_implementations)
    if (kind := settings.get("model_type")) not in transformers.CONFIG_MAPPING:
        raise _unknown_model(f"type {kind!r}")
    if settings.get("quantization_config") or settings.get("compression_config"):
        raise UnimplementedError(
            "the tensors of a quantized model depend on its quantizer. For plain weights, delete "
            "quantization_config"
        )
    name = (settings.get("architectures") or [architecture])[0]
    if not name:
        raise InvalidArgumentError(
            'it does not say which head the model has. Add its class, as in "architectures": '
            '["LlamaForCausalLM"]'
        )
    model_class = getattr(transformers, name, None)
    if not (isinstance(model_class, type) and hasattr(model_class, "_from_config")):
        raise _unknown_model(f"class {name!r}")
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "config.json").write_text(json.dumps(settings))
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    with torch.device("meta"):
        model = model_class._from_config(config, attn_implementation="eager")
    # from_pretrained keeps some tensors of a half-precision model in float32.
    for pattern, dtype in model._get_dtype_plan(model.dtype).items():
        for key, tensor in model.state_dict(keep_vars=True).items():
            if tensor.is_floating_point() and re.search(pattern.replace("*", ".*"), key):
                tensor.data = tensor.data.to(dtype)
    return model
