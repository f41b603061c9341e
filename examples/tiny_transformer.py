"""A small decoder-only transformer. Running this file writes `tiny_transformer.pt2`, which `tools/demo` dumps."""

import re
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Config:
    vocabulary: int = 64
    width: int = 16
    heads: int = 4
    kv_heads: int = 2
    layers: int = 1


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * angles.cos() + torch.cat((-second, first), dim=-1) * angles.sin()


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.head_width = config.width // config.heads
        self.query = nn.Linear(config.width, config.width, bias=False)
        self.key_value = nn.Linear(config.width, 2 * config.kv_heads * self.head_width, bias=False)
        self.output = nn.Linear(config.width, config.width, bias=False)

    def heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, self.head_width)).transpose(1, 2)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        query = rotate(self.heads(self.query(x)), angles)
        key, value = self.heads(self.key_value(x)).chunk(2, dim=1)
        mixed = functional.scaled_dot_product_attention(
            query, rotate(key, angles), value, is_causal=True, enable_gqa=True
        )
        return self.output(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(config.width)
        self.attention = Attention(config)
        self.mlp_norm = nn.RMSNorm(config.width)
        self.mlp = nn.Sequential(
            nn.Linear(config.width, 4 * config.width), nn.GELU(), nn.Linear(4 * config.width, config.width)
        )

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x), angles)
        return x + self.mlp(self.mlp_norm(x))


class Transformer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.vocabulary, config.width)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)
        self.head.weight = self.embedding.weight
        pairs = config.width // config.heads // 2
        self.register_buffer("frequencies", (1e4 ** -(torch.arange(pairs) / pairs)).repeat(2))

    def forward(self, tokens: Tensor) -> Tensor:
        angles = torch.arange(tokens.shape[1], device=tokens.device)[:, None] * self.frequencies
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, angles)
        return self.head(x[:, -1])


def export(model: nn.Module, path: Path, device: str = "cpu") -> None:
    sizes = {0: torch.export.Dim("batch", min=1, max=1024), 1: torch.export.Dim("seq", min=1, max=4096)}
    tokens = torch.zeros(2, 5, dtype=torch.int64, device=device)
    program = torch.export.export(model, (tokens,), dynamic_shapes=(sizes,))
    for node in program.graph.nodes:  # The file should not say where it was made.
        if trace := node.meta.get("stack_trace"):
            node.meta["stack_trace"] = re.sub(r'File "[^"]*/(torch/|tiny_transformer\.py)', r'File "\1', trace)
        node.meta.pop("from_node", None)
    torch.export.save(program, path)


if __name__ == "__main__":
    torch.manual_seed(0)
    export(Transformer(Config()), Path(__file__).with_suffix(".pt2"))
