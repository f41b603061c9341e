"""A small Llama and a ResNet, each with a step of inference or of AdamW training."""

from typing import NamedTuple

import torch
import torchvision
import transformers


class Step(NamedTuple):
    run: object
    model: torch.nn.Module
    optimizer: object
    # From a batch and a length to the argument.
    make: object
    dynamic_shapes: tuple


def llama_config(width=64):
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": 3, "vocab_size": 300}
    return transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)


def _step(model, loss_of, forward, mode, make, dims):
    model.train(mode != "inference")
    optimizer = None if mode == "inference" else torch.optim.AdamW(model.parameters())

    def infer(x):
        with torch.no_grad():
            return forward(x)

    def train(x):
        optimizer.zero_grad()
        loss_of(x).backward()
        optimizer.step()

    return Step(train if optimizer else infer, model, optimizer, make, (dims,))


def llama(mode, device="cpu", width=64):
    model = transformers.LlamaForCausalLM(llama_config(width)).to(device)
    if mode == "checkpointing":
        model.gradient_checkpointing_enable({"use_reentrant": False})

    def tokens(batch, length):
        return torch.randint(300, (batch, length), device=device)

    return _step(
        model, lambda x: model(x, labels=x, use_cache=False).loss, model, mode, tokens, {0: "batch", 1: "length"}
    )


def resnet(mode, device="cpu"):
    model = torchvision.models.resnet18(num_classes=10).to(device)

    def images(batch, length):
        return torch.randn(batch, 3, length, 96, device=device)

    return _step(model, lambda x: model(x).square().mean(), model, mode, images, {0: "batch", 2: "length"})


CASES = [
    (llama, "inference"),
    (llama, "training"),
    (llama, "checkpointing"),
    (resnet, "inference"),
    (resnet, "training"),
]
