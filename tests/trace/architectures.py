"""Small instances of real architectures, each with a maker of its inputs at any batch and length."""

from typing import NamedTuple

import timm
import torch
import transformers as hf

TOKENS = {0: "batch", 1: "seq"}
DECODER = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


class Case(NamedTuple):
    module: torch.nn.Module
    # From the batch and the length to the keyword arguments.
    inputs: object
    dynamic_shapes: dict


def tokens(batch, seq):
    return torch.randint(1, 50, (batch, seq))


def text(module):
    return Case(module, lambda batch, seq: {"input_ids": tokens(batch, seq)}, {"input_ids": TOKENS})


def masked_text(module):
    def inputs(batch, seq):
        return {"input_ids": tokens(batch, seq), "attention_mask": torch.ones(batch, seq, dtype=torch.long)}

    return Case(module, inputs, {"input_ids": TOKENS, "attention_mask": TOKENS})


def llama(**options):
    return text(hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER, num_key_value_heads=2, **options)))


def gpt2():
    config = hf.GPT2Config(
        vocab_size=50, n_embd=32, n_layer=2, n_head=4, n_positions=64, bos_token_id=0, eos_token_id=0
    )
    return masked_text(hf.GPT2LMHeadModel(config))


def bert():
    return masked_text(hf.BertModel(hf.BertConfig(**DECODER)))


def t5():
    def inputs(batch, seq):
        return {"input_ids": tokens(batch, seq), "decoder_input_ids": tokens(batch, seq // 2 + 1)}

    config = hf.T5Config(vocab_size=50, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4)
    shapes = {"input_ids": TOKENS, "decoder_input_ids": {0: "batch", 1: "target"}}
    return Case(hf.T5ForConditionalGeneration(config), inputs, shapes)


def mixtral(**options):
    config = hf.MixtralConfig(**DECODER, num_key_value_heads=2, num_local_experts=4, num_experts_per_tok=2, **options)
    return text(hf.MixtralForCausalLM(config))


def vit():
    options = {
        "img_size": 16,
        "patch_size": 4,
        "embed_dim": 32,
        "depth": 2,
        "num_heads": 4,
        "num_classes": 5,
        "dynamic_img_size": True,
    }
    module = timm.create_model("vit_tiny_patch16_224", **options)
    return Case(module, lambda batch, seq: {"x": torch.randn(batch, 3, 16, 4 * seq)}, {"x": {0: "batch", 3: "width"}})


def hf_vit():
    module = hf.ViTForImageClassification(hf.ViTConfig(**DECODER, image_size=16, patch_size=4))
    return Case(
        module, lambda batch, _: {"pixel_values": torch.randn(batch, 3, 16, 16)}, {"pixel_values": {0: "batch"}}
    )


def resnet():
    module = timm.create_model("resnet10t", channels=(8, 8, 16, 16), num_classes=5)
    shapes = {"x": {0: "batch", 2: "height", 3: "width"}}
    return Case(module, lambda batch, seq: {"x": torch.randn(batch, 3, 30 + 5 * seq, 33 + seq)}, shapes)


def lstm():
    module = torch.nn.LSTM(6, 8, num_layers=2, batch_first=True, bidirectional=True)
    return Case(module, lambda batch, seq: {"input": torch.randn(batch, seq, 6)}, {"input": TOKENS})


def torch_transformer():
    layer = torch.nn.TransformerEncoderLayer(16, 4, 32, batch_first=True)
    module = torch.nn.TransformerEncoder(layer, 2)
    return Case(module, lambda batch, seq: {"src": torch.randn(batch, seq, 16)}, {"src": TOKENS})


ALL = [llama, gpt2, bert, t5, mixtral, vit, hf_vit, resnet, lstm, torch_transformer]
