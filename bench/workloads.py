"""Writes the benchmark's data with the real frameworks. Each function fills one folder."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.float32]]

LLAMA = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}


def decoder_weights(separator: str) -> Arrays:
    """291 float32 tensors, 2 GiB in all, shaped as in a decoder of 32 layers."""
    width, hidden, vocabulary = 1024, 3456, 30_720
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (vocabulary, width)}
    for layer in range(32):
        in_layer = {
            **{f"self_attn.{part}_proj": (width, width) for part in "qkvo"},
            "mlp.gate_proj": (hidden, width),
            "mlp.up_proj": (hidden, width),
            "mlp.down_proj": (width, hidden),
            "input_layernorm": (width,),
            "post_attention_layernorm": (width,),
        }
        shapes |= {f"model.layers.{layer}.{name}.weight": s for name, s in in_layer.items()}
    shapes |= {"model.norm.weight": (width,), "lm_head.weight": (vocabulary, width)}
    random = np.random.default_rng(0)
    return {
        name.replace(".", separator): random.random(shape, np.float32)
        for name, shape in shapes.items()
    }


def tiny_names(count: int, separator: str) -> Iterator[str]:
    for i in range(count):
        yield separator.join(["model", "layers", str(i // 100), "experts", str(i % 100), "w"])


def tiny_weights(count: str, separator: str) -> Arrays:
    values = np.random.default_rng(0).random((int(count), 2, 4), np.float32)
    return dict(zip(tiny_names(int(count), separator), values, strict=True))


def save_tensorflow(prefix: str, arrays: Mapping[str, object]) -> None:
    import tensorflow as tf

    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(arrays),
        shape_and_slices=[""] * len(arrays),
        tensors=list(arrays.values()),
    )


def tensorflow_decoder(folder: str) -> None:
    save_tensorflow(f"{folder}/model", decoder_weights("/"))


def tensorflow_decoders(folder: str, times: str) -> None:
    """So many decoders in one checkpoint."""
    import tensorflow as tf

    weights = {name: tf.constant(array) for name, array in decoder_weights("/").items()}
    copies = {f"{name}/{i}": w for name, w in weights.items() for i in range(int(times))}
    save_tensorflow(f"{folder}/model", copies)


def tensorflow_tiny(folder: str, count: str) -> None:
    """In shards, because one op with a million inputs takes TensorFlow many minutes."""
    import tensorflow as tf

    items = list(tiny_weights(count, "/").items())
    parts = {f"{folder}/parts/{i}": items[i : i + 10_000] for i in range(0, len(items), 10_000)}
    for prefix, part in parts.items():
        save_tensorflow(prefix, dict(part))
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=list(parts), destination_prefix=f"{folder}/model"
    )


def torch_tiny(folder: str, count: str) -> None:
    import torch

    weights = tiny_weights(count, ".")
    torch.save({name: torch.from_numpy(w) for name, w in weights.items()}, f"{folder}/model.pt")


def safetensors_tiny(folder: str, count: str) -> None:
    from safetensors.numpy import save_file

    save_file(tiny_weights(count, "."), f"{folder}/model.safetensors")


def torch_decoder(folder: str) -> None:
    import torch

    weights = decoder_weights(".")
    torch.save({name: torch.from_numpy(w) for name, w in weights.items()}, f"{folder}/model.pt")


def torch_transposed(folder: str) -> None:
    """Every matrix is a transposed view of its storage."""
    import torch

    weights = decoder_weights(".")
    torch.save({name: torch.from_numpy(w.T) for name, w in weights.items()}, f"{folder}/model.pt")


def safetensors_decoder(folder: str) -> None:
    from safetensors.numpy import save_file

    save_file(decoder_weights("."), f"{folder}/model.safetensors")


safetensors_twin = safetensors_decoder


def tensorflow_one_tensor(folder: str) -> None:
    table = np.random.default_rng(0).random((1 << 23, 64), np.float32)
    save_tensorflow(f"{folder}/model", {"model/table": table})


def tensorflow_embeddings(folder: str) -> None:
    """A table of 1M by 64 in 8 parts, and the same as MSET commands for `redis-cli --pipe`."""
    import tensorflow as tf

    table = np.random.default_rng(0).random((1_000_000, 64), np.float32)
    tf.raw_ops.SaveV2(
        prefix=f"{folder}/model",
        tensor_names=["input_layer/user_id_embedding/embedding_weights"] * 8,
        shape_and_slices=[f"1000000 64 {part * 125_000},125000:-" for part in range(8)],
        tensors=np.split(table, 8),
    )
    with open(f"{folder}/mset.resp", "wb") as commands:
        for first in range(0, len(table), 250):
            words = [b"MSET"]
            for number in range(first, first + 250):
                words += [b"tg:1:0:%d" % number, table[number].tobytes()]
            commands.write(b"*%d\r\n" % len(words))
            commands.writelines(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


def llama(folder: str) -> None:
    """2 GiB in bfloat16, the same in FP8 blocks, and an adapter of rank 16 on each linear layer."""
    import peft
    import torch
    from safetensors.torch import save_file
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig.from_dict(LLAMA | {"num_hidden_layers": 21})
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(f"{folder}/base")

    weights = model.state_dict()
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        blocks = weights[name].float().unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
        scales = blocks.abs().amax((1, 3), keepdim=True) / 448
        weights[name] = (blocks / scales).to(torch.float8_e4m3fn).view(weights[name].shape)
        weights[f"{name}_scale_inv"] = scales[:, 0, :, 0]
    quantized = config.to_dict()
    quantized["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    Path(folder, "fp8").mkdir()
    Path(folder, "fp8/config.json").write_text(json.dumps(quantized))
    save_file(weights, f"{folder}/fp8/model.safetensors", {"format": "pt"})

    lora = peft.LoraConfig(
        r=16, lora_alpha=32, target_modules="all-linear", init_lora_weights=False
    )
    peft.get_peft_model(model, lora).save_pretrained(f"{folder}/adapter")


def llama_pair(folder: str, dtype: str) -> None:
    """A Llama of 2 GiB in `first`, and in `second` the same after a little training."""
    import torch
    from safetensors.torch import save_file
    from transformers import AutoModelForCausalLM, LlamaConfig

    kind = getattr(torch, dtype)
    layers = {"bfloat16": 21, "float32": 9}[dtype]
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(
            LlamaConfig.from_dict(LLAMA | {"num_hidden_layers": layers})
        )
    torch.manual_seed(0)
    weights = {name: torch.zeros(w.shape, dtype=kind) for name, w in model.state_dict().items()}
    for name, deviation in [("first", 0.02), ("second", 0.002)]:
        for weight in weights.values():
            weight += torch.randn(weight.shape).mul_(deviation)
        Path(folder, name).mkdir()
        save_file(weights, f"{folder}/{name}/model.safetensors", {"format": "pt"})


def matrix(folder: str, rows: str, columns: str) -> None:
    from safetensors.numpy import save_file

    values = np.random.default_rng(0).random((int(rows), int(columns)), np.float32)
    save_file({"w": values}, f"{folder}/model.safetensors")


def floats(folder: str, dtype: str) -> None:
    """One tensor of 64M values. TensorFlow's format holds all floating dtypes."""
    import ml_dtypes

    values = np.random.default_rng(0).standard_normal((8, 2048)).clip(-8, 8)
    table = np.tile(values.astype(getattr(ml_dtypes, dtype, dtype)), (4096, 1))
    save_tensorflow(f"{folder}/model", {"w": table})


def zero3(folder: str) -> None:
    import torch

    from bench.ranks import RANKS, save_as_rank

    torch.multiprocessing.spawn(save_as_rank, (folder,), RANKS)


def orbax_decoder(folder: str) -> None:
    from bench.orbax import save

    save(folder)


def keras_decoder(folder: str) -> None:
    import keras

    layers = []
    for array in decoder_weights("/").values():
        layers.append(keras.layers.Layer())
        layers[-1].add_weight(shape=array.shape, initializer="zeros").assign(array)
    model = keras.Sequential(layers)
    model.built = True
    model.save_weights(f"{folder}/model.weights.h5")


def onnx_decoder(folder: str) -> None:
    """The values are external, as they must be past 2 GiB."""
    import onnx

    model = onnx.helper.make_model(onnx.helper.make_graph([], "decoder", [], []))
    for name, array in decoder_weights(".").items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, f"{folder}/model.onnx", save_as_external_data=True, location="model.onnx.data")
