"""The tables of torch, TorchRec and Keras models, which are found without --table."""

import keras
import numpy as np
import peft
import pytest
import tensorflow as tf
import torch
import transformers
from safetensors.torch import save_file
from torch import nn

import tensorgraft as tg
from support import distributed
from support.exports import checks_of, export_by_choice, exported, failure_of, tables_in

FREE = torch.iinfo(torch.int64).max


def names_in(source, **options):
    return [table.name for table in tg.embeddings.tables(source, **options)]


def test_a_live_torch_model_shows_its_tables_by_their_class():
    layers = {"fc": nn.Embedding(5, 2), "head": nn.EmbeddingBag(7, 2)}
    model = nn.ModuleDict(layers | {"item_emb": nn.Linear(2, 9, bias=False)})
    assert names_in(model) == names_in(tg.open(model).cast("bf16")) == ["fc.weight", "head.weight"]
    assert names_in(nn.Embedding(3, 2)) == ["weight"]
    tg.embeddings.export(model, "out")
    np.testing.assert_array_equal(np.load("out/0.rows.npy"), model["fc"](torch.arange(5)).detach())


def test_a_file_of_torch_shows_its_tables_by_their_names():
    tables = ["emb_l.0", "emb_l.1", "embedding_dict.city", "mlp_embedding_user", "tables.age"]
    tables += ["sparse.ebc.embedding_bags.project_head", "sparse.ec.embeddings.query", "user_emb"]
    tables += ["ranking_head.shop_emb"]
    others = ["emb_proj", "user_emb_proj", "emb_proj_l.0", "ema.user_emb", "embeddings.projection"]
    others += ["lm_head", "layers.0.mlp.up_proj", "embed_net.0", "optimizer.state.user_emb"]
    state = {f"{name}.weight": torch.rand(6, 2) for name in tables + others}
    for layer in ["time_embed", "embed_net.2"]:
        state |= {f"{layer}.weight": torch.rand(6, 2), f"{layer}.bias": torch.rand(6)}
    state |= {"pos_embedding": torch.rand(6, 2), "rotary_emb.cos_cached": torch.rand(6, 2)}
    torch.save(state, "model.pt"), save_file(state, "model.safetensors")
    distributed.save(state, "dcp")
    for path in ["model.pt", "model.safetensors", "dcp"]:
        found = exported(path)
        assert list(found) == sorted(f"{name}.weight" for name in tables)
        for name, (_, rows) in found.items():
            np.testing.assert_array_equal(rows, state[name])


def test_a_training_checkpoint_has_no_tables_of_its_optimizer():
    model = nn.ModuleDict({"user_emb": nn.Embedding(5, 2)})
    optimizer = torch.optim.Adam(model.named_parameters())
    model["user_emb"].weight.sum().backward(), optimizer.step()
    states = {"model": model, "model_ema": model, "optimizer": optimizer}
    torch.save({name: part.state_dict() for name, part in states.items()}, "last.pt")
    assert list(exported("last.pt")) == ["model.user_emb.weight"]


@pytest.mark.parametrize(
    ("name", "shape"), [("shops", (7, 2)), ("sex", (2, 4)), ("emb_fc", (7, 4))]
)
def test_a_matrix_that_may_be_a_table_is_not_left_out_unseen(name, shape):
    model = nn.ModuleDict({"user_emb": nn.Embedding(5, 4), name: nn.Embedding(*shape)})
    torch.save(model.state_dict(), "model.pt")
    assert checks_of("model.pt", "out") == [("rows", [f"{name}.weight"])]
    assert len(export_by_choice("model.pt", "both")["tables"]) == 2
    assert list(exported("model.pt", "--accept", "rows")) == ["user_emb.weight"]


@pytest.mark.parametrize("kind", ["gpt2", "bert", "llama", "bart"])
def test_a_transformer_has_the_same_tables_in_memory_and_in_its_folder(kind):
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 50}
    extra = {"decoder_attention_heads": 2, "decoder_layers": 1} if kind == "bart" else {}
    config = transformers.AutoConfig.for_model(kind, **sizes, **extra)
    masked = kind in ("bert", "bart")
    auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    model = auto.from_config(config)
    model.save_pretrained("model")
    weights = {id(m.weight): m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
    found = exported("model")
    assert list(found) == names_in(model)
    assert {id(model.get_parameter(name)) for name in found} == weights.keys()
    assert len(found) == len(weights)


def test_an_adapter_of_a_table_is_not_left_behind():
    config = peft.LoraConfig(target_modules=["emb"], init_lora_weights=False)
    model = peft.get_peft_model(nn.ModuleDict({"emb": nn.Embedding(30, 4)}), config)
    torch.save(model.state_dict(), "model.pt")
    assert [kind for kind, _ in checks_of("model.pt", "out")] == ["companion"]
    with pytest.raises(tg.CheckError, match="lora_embedding_A"):
        tg.embeddings.export(model, "out")


def test_quantized_tables_stop_the_export():
    codes = torch.ones(5, 12, dtype=torch.uint8)
    torch.save({"ebc.embedding_bags.user.weight": codes}, "fused.pt")
    assert checks_of("fused.pt", "out") == [("companion", ["ebc.embedding_bags.user.weight"])]
    assert len(exported("fused.pt", "--table", "*")) == 1

    rounded = torch.quantize_per_tensor(torch.rand(5, 4), 0.01, 0, torch.quint8)
    torch.save({"user_emb.weight": rounded}, "alone.pt")
    assert checks_of("alone.pt", "other") == [("rows", ["user_emb.weight"])]
    torch.save({"user_emb.weight": rounded, "item_emb.weight": torch.rand(3, 4)}, "mixed.pt")
    export_by_choice("mixed.pt", "other")
    np.testing.assert_allclose(np.load("other/1.rows.npy"), rounded.dequantize(), rtol=1e-6)


def save_managed(raw, rows):
    """As TorchRec's ManagedCollisionEmbeddingBagCollection has it, beside a plain collection."""
    module = "mc._managed_collision_collection._managed_collision_modules.user"
    state = {f"{module}._mch_sorted_raw_ids": torch.tensor(raw)}
    state |= {f"{module}._mch_remapped_ids_mapping": torch.tensor(rows)}
    state |= {"mc._embedding_module.embedding_bags.user.weight": torch.rand(len(rows), 4)}
    state |= {"ebc.embedding_bags.user.weight": torch.rand(len(rows), 4)}
    torch.save(state, "model.pt")
    return state


@pytest.mark.parametrize("raw", [[-7, 2**40, FREE, 30, FREE, FREE], [FREE] * 6])
def test_a_zero_collision_table_has_its_raw_ids(raw):
    slots = [1, 0, 2, 4, 3, 5]
    state = save_managed(raw, slots)
    plain, (name, (ids, rows)) = exported("model.pt").items()
    assert list(plain[1][0]) == list(range(6))
    expected = {
        key: state[name][slot].tolist() for key, slot in zip(raw, slots, strict=True) if key != FREE
    }
    assert dict(zip(ids, rows.tolist(), strict=True)) == expected


def test_a_collision_module_that_cannot_be_followed_stops_the_export():
    state = save_managed([3, 4, FREE], [0, 9, 2])
    assert "does not give the id 4 a row" in failure_of("ls", "model.pt")
    hashed = {name.replace("_mch_", "_hash_zch_"): value for name, value in state.items()}
    torch.save(hashed, "model.pt")
    assert [kind for kind, _ in checks_of("model.pt", "out")] == ["indices"]


def trained_keras_model():
    ids = keras.Input((), dtype="int32")
    parts = [
        keras.layers.Embedding(n, 3, name=name)(ids) for name, n in {"user": 5, "city": 9}.items()
    ]
    joined = keras.layers.Concatenate()(parts)
    model = keras.Model(ids, keras.layers.Dense(8, use_bias=False, name="emb_out")(joined))
    model.compile(keras.optimizers.Adam(use_ema=True), "mse")
    model.fit(np.arange(5), np.ones((5, 8)), verbose=0)
    return model


def test_keras_tables_have_their_layers_names():
    model = trained_keras_model()
    model.save("m.keras"), model.save_weights("m.weights.h5"), model.save("legacy.h5")
    tf.train.Checkpoint(model=model).write("./ckpt"), model.export("saved", verbose=False)
    assert names_in(model) == ["city/embeddings", "user/embeddings"]
    for path in ["m.keras", "m.weights.h5", "legacy.h5", "ckpt", "saved"]:
        found = exported(path)
        assert list(found) == names_in(model), path
        assert list(tables_in(path, "--table", "user/embeddings")) == ["user/embeddings"]
        for name, (ids, rows) in found.items():
            np.testing.assert_array_equal(rows, model.get_layer(name.split("/")[0])(ids))


def test_verify_finds_a_table_by_its_label(server):
    trained_keras_model().save("m.keras")
    tg.embeddings.export("m.keras", server.url)
    assert tg.embeddings.verify("m.keras", server.url)
