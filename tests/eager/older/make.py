"""Writes VERSION.pt2 beside itself, with the PyTorch that runs it. The tests' own PyTorch cannot write these."""

import re
from pathlib import Path

import torch
from torch import nn


class Model(nn.Module):
    """Tied weights, two buffers in one storage, a subgraph, offsets, infinities, a size that data decides, and
    attention whose layout changed in 2.9.
    """

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8), nn.Linear(8, 20, bias=False)
        self.head.weight = self.embedding.weight
        self.conv = nn.Conv1d(8, 8, 3, stride=2)
        flat = torch.ones(24)
        self.register_buffer("scale", flat[:8])
        self.register_buffer("shift", flat[12:20])
        self.register_buffer("transient", torch.ones(8), persistent=False)

    def forward(self, tokens, least):
        x = self.conv((self.embedding(tokens) * self.scale + self.shift).transpose(1, 2)).transpose(1, 2)
        x = x + torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (self.transient,))
        heads = self.embedding(tokens).unflatten(2, (4, 2)).transpose(1, 2)
        attended = nn.functional.scaled_dot_product_attention(heads, heads[:, :2], heads[:, :2], enable_gqa=True)
        return self.head(x)[:, 1:], x.clamp(min=least).half(), (tokens > 1).nonzero(), self.shift[2:], attended


if __name__ == "__main__":
    auto = torch.export.Dim.AUTO
    tokens = torch.ones(3, 9, dtype=torch.long)
    program = torch.export.export(
        Model(), (tokens, -torch.inf), dynamic_shapes=({0: auto, 1: auto}, None), strict=False
    )
    for module in program.graph_module.modules():  # The file should not say where it was made.
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta["stack_trace"] = re.sub(r'File "[^"]*/', 'File "', node.meta.get("stack_trace") or "")
            node.meta.pop("from_node", None)
    torch.export.save(program, Path(__file__).with_name(re.match(r"\d+\.\d+", torch.__version__)[0] + ".pt2"))
