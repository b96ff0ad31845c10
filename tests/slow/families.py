"""Pairs of real architectures, with model-labelled mappings.

A mapping is either a list of substitutions from each target name to its source, or the order in
which two implementations define their layers. Sources are then sorted, as safetensors has them.
"""

import re
from dataclasses import dataclass

import keras
import peft
import timm
import torch
import torchvision
import transformers as hf
from torch import nn

from support.matching import renamed

FAMILIES = {}


@dataclass
class Pair:
    source: dict
    target: dict
    truth: dict

    def reversed(self):
        """Only for pairs in which no source serves twice."""
        truth, parts = {}, {}
        for target, (sources, op) in self.truth.items():
            if op == "split":
                parts.setdefault(sources[0], []).append(target)
            for source in sources:
                truth[source] = ([target], {"concat": "split"}.get(op, op))
        truth |= {source: (targets, "concat") for source, targets in parts.items()}
        return Pair(dict(sorted(self.target.items())), self.source, truth)


def family(level):
    def register(make):
        FAMILIES[make.__name__] = (level, make)
        return make

    return register


def shapes(make):
    with torch.device("meta"):
        return {name: list(tensor.shape) for name, tensor in make().state_dict().items()}


def of_timm(name, **options):
    return shapes(lambda: timm.create_model(name, **options))


def of_torchvision(name, **options):
    return shapes(lambda: torchvision.models.get_model(name, **options))


def of_hf(model, **config):
    model = getattr(hf, model)
    return shapes(lambda: model(model.config_class(**config)))


def of_keras(name):
    model = getattr(keras.applications, name)(weights=None)
    return {
        f"{layer.name}/{w.name}": list(w.shape) for layer in model.layers for w in layer.weights
    }


def by_rules(target, rules, source=None, transposed="$^", other="$^"):
    """Without `source`, makes one. Targets with one source split it; `!` marks a new one."""
    origin = {name: renamed(name, rules) for name in target}
    origin = {name: old for name, old in origin.items() if "!" not in old}
    made, truth = {}, {}
    for name, old in origin.items():
        shape, op = list(target[name]), "copy"
        if list(origin.values()).count(old) > 1 and re.search("qk|in_proj|c_attn|gate_up", old):
            shape[0] += made.get(old, [0])[0]
            op = "split"
        elif re.search(transposed, old) and len(shape) > 1:
            shape, op = [*shape[2:], shape[1], shape[0]], "transpose"
        made[old] = shape
        truth[name] = ([old], "other" if re.search(other, name) else op)
    for name, ((old,), op) in truth.items():
        assert source is None or op == "other" or source.get(old) == made[old], (name, old)
    return Pair(dict(sorted((source or made).items())), target, truth)


def by_order(source, target):
    assert list(source.values()) == list(target.values())
    truth = {new: ([old], "copy") for old, new in zip(source, target, strict=True)}
    return Pair(dict(sorted(source.items())), target, truth)


def by_keras_order(source, target, other="$^"):
    """Each target takes the first free source of its kind and size."""
    leaves = {"running_mean": "moving_mean", "running_var": "moving_variance"}
    free, truth = dict(source), {}
    for name, shape in target.items():
        layer, leaf = name.rsplit(".", 1)
        if leaf == "num_batches_tracked":
            continue
        if f"{layer}.running_mean" in target:
            leaf = leaves.get(leaf, {"weight": "gamma", "bias": "beta"}.get(leaf))
        else:
            leaf = {"weight": "kernel"}.get(leaf, leaf)
        turned = [[*shape[2:], *shape[1::-1]], [*shape[2:], *shape[:2]]]
        old = next(n for n, s in free.items() if n.endswith(leaf) and s in turned)
        del free[old]
        op = "transpose" if len(shape) > 1 else "copy"
        truth[name] = ([old], "other" if re.search(other, name) else op)
    return Pair(dict(sorted(source.items())), target, truth)


def unrelated(source, target):
    return Pair(dict(sorted(source.items())), target, {})


SMALL_LLAMA = {"num_hidden_layers": 4, "num_key_value_heads": 8}
TF_LEAVES = r"""
    LayerNorm.weight LayerNorm.gamma
    LayerNorm.bias LayerNorm.beta
    _embeddings.weight _embeddings
    \.weight .kernel
    \. /"""


@family("rename")
def whisper_original_to_hf():
    return by_rules(
        of_hf("WhisperModel"),
        r"""layers blocks
        fc1 mlp.0
        fc2 mlp.2
        final_layer_norm mlp_ln
        self_attn_layer_norm attn_ln
        encoder_attn_layer_norm cross_attn_ln
        self_attn attn
        encoder_attn cross_attn
        q_proj query
        k_proj key
        v_proj value
        out_proj out
        embed_positions.weight positional_embedding
        embed_tokens token_embedding
        encoder.layer_norm encoder.ln_post
        decoder.layer_norm decoder.ln""",
    )


@family("rename")
def clip_original_to_hf():
    pair = by_rules(
        of_hf("CLIPModel"),
        r"""text_model.embeddings.token_embedding token_embedding
        text_model.embeddings.position_embedding.weight positional_embedding
        text_model.final_layer_norm ln_final
        text_model.encoder.layers transformer.resblocks
        vision_model.encoder.layers visual.transformer.resblocks
        vision_model.embeddings.patch_embedding visual.conv1
        vision_model.embeddings.position_embedding.weight visual.positional_embedding
        vision_model.embeddings visual
        vision_model.pre_layrnorm visual.ln_pre
        vision_model.post_layernorm visual.ln_post
        visual_projection.weight visual.proj
        text_projection.weight text_projection
        self_attn.[qkv]_proj. attn.in_proj_
        self_attn attn
        layer_norm ln_
        fc1 c_fc
        fc2 c_proj""",
        transposed="visual.proj|text_projection",
    )
    return pair


@family("port")
def t5_tensorflow_to_hf():
    return by_rules(
        of_hf("T5Model"),
        r"""(en|de)coder.embed_tokens shared
        shared.weight shared.embedding
        block.(\d).layer.(\d) block_00\1.layer_00\2
        layer_norm.weight layer_norm.scale
        (\.[qkvo]|bias).weight \1
        \.weight .kernel
        \. /""",
        transposed="Attention|kernel",
    )


@family("rename")
def roberta_fairseq_to_hf():
    return by_rules(
        of_hf("RobertaModel", num_hidden_layers=4),
        r"""pooler|token_type !
        ^ encoder.sentence_encoder.
        embeddings.word_embeddings embed_tokens
        embeddings.position_embeddings embed_positions
        embeddings.LayerNorm layernorm_embedding
        \.encoder.layer .layers
        attention.self.(.)\w+ self_attn.\1_proj
        attention.output.dense self_attn.out_proj
        attention.output.LayerNorm self_attn_layer_norm
        intermediate.dense fc1
        output.dense fc2
        output.LayerNorm final_layer_norm""",
    )


@family("port")
def gpt2_linear_to_conv1d():
    return by_rules(of_hf("GPT2LMHeadModel", n_layer=3), "^ _orig_mod.", transposed=r"\.c_")


@family("rename")
def llama_to_fused():
    rules = r"""[qkv]_proj qkv_proj
        (gate|up)_proj gate_up_proj"""
    return by_rules(of_hf("LlamaForCausalLM", **SMALL_LLAMA), rules).reversed()


@family("rename")
def mobilenet_v2_torchvision_to_timm():
    return by_order(of_torchvision("mobilenet_v2"), of_timm("mobilenetv2_100"))


@family("port")
def mobilenet_v2_keras_to_torchvision():
    return by_keras_order(of_keras("MobileNetV2"), of_torchvision("mobilenet_v2"))


@family("port")
def vgg16_keras_to_torchvision():
    return by_keras_order(of_keras("VGG16"), of_torchvision("vgg16"), other="classifier.0.weight")


@family("port")
def resnet50_keras_to_torchvision():
    source = of_keras("ResNet50")
    # Keras runs the shortcut before the last convolution; torchvision defines it after.
    order = sorted(source, key=lambda name: (name[0] != "c", name.replace("_0_", "_4_")))
    return by_keras_order({name: source[name] for name in order}, of_torchvision("resnet50"))


@family("rename")
def convnext_timm_to_hf():
    return by_order(
        of_timm("convnext_tiny"), of_hf("ConvNextForImageClassification", num_labels=1000)
    )


@family("rename")
def vit_torchvision_to_timm():
    return by_rules(
        of_timm("vit_base_patch16_224"),
        r"""cls_token class_token
        pos_embed encoder.pos_embedding
        patch_embed.proj conv_proj
        blocks\. encoder.layers.encoder_layer_
        norm(\d) ln_\1
        attn.qkv. self_attention.in_proj_
        attn.proj self_attention.out_proj
        fc1 0
        fc2 3
        ^norm encoder.ln
        ^head heads.head""",
        of_torchvision("vit_b_16"),
    )


@family("wrapper")
def bert_to_peft_classifier():
    def wrap():
        model = hf.BertForSequenceClassification(hf.BertConfig(num_hidden_layers=3))
        return peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS"))

    return by_rules(
        shapes(wrap),
        r"""lora|classifier !
        base_model.model.|base_layer.""",
        of_hf("BertForPreTraining", num_hidden_layers=3),
    )


@family("wrapper")
def resnet_with_a_new_head():
    target = of_torchvision("resnet34", num_classes=10)
    source = {f"state_dict.module.{n}": s for n, s in of_torchvision("resnet34").items()}
    return by_rules(target, "^fc !\n ^ state_dict.module.", source)


@family("rename")
def vgg_with_norms_inserted():
    source, target = of_torchvision("vgg11"), of_torchvision("vgg11_bn")
    kept = [n for n in target if n.rsplit(".", 1)[0] + ".running_mean" not in target]
    return Pair(source, target, by_order(source, {n: target[n] for n in kept}).truth)


@family("unrelated")
def bert_and_gpt2():
    return unrelated(of_hf("BertModel"), of_hf("GPT2Model"))


@family("unrelated")
def bert_and_vit():
    return unrelated(of_hf("BertModel"), of_hf("ViTModel"))


@family("unrelated")
def resnet18_and_resnet50():
    return unrelated(of_torchvision("resnet18"), of_torchvision("resnet50"))


@family("rename")
def efficientnet_torchvision_to_timm():
    return by_order(of_torchvision("efficientnet_b0"), of_timm("efficientnet_b0"))


@family("rename")
def mobilenet_v3_timm_to_torchvision():
    source, target = of_timm("mobilenetv3_large_100"), of_torchvision("mobilenet_v3_large")
    source["conv_head.weight"] = target["classifier.0.weight"]
    pair = by_order(source, target)
    pair.source["conv_head.weight"] = [*target["classifier.0.weight"], 1, 1]
    return pair


@family("port")
def densenet_keras_to_torchvision():
    return by_keras_order(of_keras("DenseNet121"), of_torchvision("densenet121"))


@family("port")
def efficientnet_keras_to_timm():
    source = {n: s for n, s in of_keras("EfficientNetB0").items() if "normalization" not in n}
    return by_keras_order(source, of_timm("tf_efficientnet_b0"))


@family("rename")
def regnet_torchvision_to_timm():
    return by_rules(
        of_timm("regnety_008_tv"),
        r"""^s(\d).b(\d+) trunk_output.block\1.block\1-\2
        conv1 f.a
        conv2 f.b
        conv3 f.c
        \.se\. .f.se.
        downsample proj
        \.conv\. .0.
        \.bn\. .1.
        head.fc fc""",
    )


@family("rename")
def swin_torchvision_to_timm():
    source = of_torchvision("swin_t")
    source = {name: shape for name, shape in source.items() if "index" not in name}
    return by_rules(
        of_timm("swin_tiny_patch4_window7_224"),
        r"""patch_embed.proj features.0.0
        patch_embed.norm features.0.2
        layers.0.blocks features.1
        layers.1.blocks features.3
        layers.2.blocks features.5
        layers.3.blocks features.7
        layers.1.downsample features.2
        layers.2.downsample features.4
        layers.3.downsample features.6
        mlp.fc1 mlp.0
        mlp.fc2 mlp.3
        head.fc head""",
        source,
    )


@family("rename")
def bart_fairseq_style_to_torch_transformer():
    target = {n: s for n, s in of_hf("BartModel").items() if "coder.layers." in n}
    return by_rules(
        target,
        r"""encoder_attn_layer_norm norm2
        self_attn_layer_norm norm1
        (encoder.*)final_layer_norm \1norm2
        final_layer_norm norm3
        encoder_attn multihead_attn
        [qkv]_proj. in_proj_
        fc linear""",
        shapes(lambda: nn.Transformer(1024, 16, 12, 12, 4096)),
    )


@family("rename")
def distilbert_from_bert_names():
    return by_rules(
        of_hf("DistilBertModel"),
        r"""transformer.layer encoder.layer
        q_lin self.query
        k_lin self.key
        v_lin self.value
        out_lin output.dense
        sa_layer_norm attention.output.LayerNorm
        ffn.lin1 intermediate.dense
        ffn.lin2 output.dense
        output_layer_norm output.LayerNorm""",
        of_hf("BertModel", num_hidden_layers=6),
    )


@family("port")
def albert_tensorflow_to_hf():
    return by_rules(
        of_hf("AlbertModel", hidden_size=768, intermediate_size=3072, num_attention_heads=12),
        r"""albert_layer_groups.0.albert_layers.0 transformer.group_0.inner_group_0
        attention.(query|key|value) attention_1.self.\1
        attention.dense attention_1.output.dense
        attention.LayerNorm LayerNorm
        full_layer_layer_norm.weight LayerNorm_1.gamma
        full_layer_layer_norm.bias LayerNorm_1.beta
        ffn_output ffn_1.intermediate.output.dense
        ffn\. ffn_1.intermediate.dense.
        pooler pooler.dense
        ^ bert."""
        + TF_LEAVES,
        transposed="kernel",
    )


@family("rename")
def wav2vec2_fairseq_to_hf():
    return by_rules(
        of_hf("Wav2Vec2Model"),
        r"""masked_spec_embed mask_emb
        conv_layers.(\d).conv conv_layers.\1.0
        conv_layers.0.layer_norm conv_layers.0.2
        feature_projection.layer_norm layer_norm
        feature_projection.projection post_extract_proj
        pos_conv_embed.conv pos_conv.0
        parametrizations.weight.original0 weight_g
        parametrizations.weight.original1 weight_v
        attention self_attn
        (layers.\d+).layer_norm \1.self_attn_layer_norm
        feed_forward.intermediate_dense fc1
        feed_forward.output_dense fc2""",
    )


@family("port")
def gemma2_flax_style_to_hf():
    return by_rules(
        of_hf("Gemma2Model", num_hidden_layers=4),
        r"""embed_tokens.weight embedder.input_embedding
        layers\. layer_
        self_attn.o_proj attn.out
        self_attn.(.)_proj attn.\1
        input_layernorm pre_attention_norm
        post_attention_layernorm post_attention_norm
        feedforward_layernorm ffw_norm
        ^norm final_norm
        norm.weight norm.scale
        \.weight .kernel
        \. /""",
        transposed="kernel",
    )


@family("rename")
def gptj_to_mesh_style():
    return by_rules(
        of_hf("GPTJForCausalLM", n_layer=4),
        r"""transformer.wte tok_emb
        transformer.h trf_blocks
        attn.q_proj att.W_query
        attn.k_proj att.W_key
        attn.v_proj att.W_value
        attn\. att.
        mlp.fc_in ff.layers.0
        mlp.fc_out ff.layers.2
        ln_1.weight norm1.scale
        ln_1.bias norm1.shift
        transformer.ln_f.weight final_norm.scale
        transformer.ln_f.bias final_norm.shift
        lm_head out_head""",
    )


@family("wrapper")
def resnet_to_deeplab():
    target = of_torchvision("deeplabv3_resnet50", weights_backbone=None)
    source = {f"module.encoder_q.{n}": s for n, s in of_torchvision("resnet50").items()}
    return by_rules(target, "^classifier !\n backbone module.encoder_q", source)


@family("wrapper")
def t5_from_fsdp_to_encoder():
    def wrap(name):
        return "model." + re.sub(r"(block\.\d+)", r"\1._fsdp_wrapped_module", name)

    source = {wrap(n): s for n, s in of_hf("T5ForConditionalGeneration").items()}
    rules = r"""(block\.\d+) \1._fsdp_wrapped_module
        ^ model."""
    return by_rules(of_hf("T5EncoderModel"), rules, source)


@family("wrapper")
def clip_to_its_vision_tower():
    tower = of_hf("CLIPVisionModel")
    target = {f"model.vision_tower.{name}": shape for name, shape in tower.items()}
    target |= {
        f"model.language_model.{n}": s for n, s in of_hf("LlamaModel", **SMALL_LLAMA).items()
    }
    rules = "language_model !\n model.vision_tower.(vision_model.)? vision_model."
    return by_rules(target, rules, of_hf("CLIPModel"))


@family("wrapper")
def resnet_as_a_sequential():
    def cut():
        return nn.Sequential(*list(torchvision.models.resnet50().children())[:-1])

    source = of_torchvision("resnet50")
    body = {name: shape for name, shape in source.items() if not name.startswith("fc")}
    return Pair(source, shapes(cut), by_order(body, shapes(cut)).truth)


@family("unrelated")
def mobilenet_and_efficientnet():
    return unrelated(of_torchvision("mobilenet_v2"), of_timm("efficientnet_b0"))


@family("unrelated")
def opt_and_wav2vec2():
    return unrelated(of_hf("OPTModel"), of_hf("Wav2Vec2Model"))


@family("unrelated")
def densenet_and_inception():
    return unrelated(of_torchvision("densenet121"), of_timm("inception_v3"))


@family("unrelated")
def swin_and_convnext():
    return unrelated(of_timm("swin_tiny_patch4_window7_224"), of_timm("convnext_tiny"))
