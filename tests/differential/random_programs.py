"""Seeded random programs of views, layouts, in-place updates and mixed dtypes, as lines of Python."""

import dataclasses
import random
import re

import torch

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float32", "float64", "complex64"]
SYMBOLS = ("a", "b", "c")
MOST_ELEMENTS = 5_000
HIGHEST_RANK = 5
# Refusals that hang on tensor data or on the kernels in this build.
NOT_ABOUT_METADATA = re.compile(
    "not implemented for|not supported (for|on)|ZeroDivision|without overflow|out of bounds"
)

# In a template, x and y are earlier values, and d and e dimensions of x. `Blanks` has the rest.
VIEWS = [
    "{x}.transpose({d}, {e})",
    "{x}.permute({order})",
    "{x}.movedim({d}, {e})",
    "{x}.mT",
    "{x}.mH",
    "{x}.unsqueeze({d})",
    "{x}[..., None]",
    "{x}.squeeze({d})",
    "{x}.squeeze()",
    "{x}.select({d}, {index})",
    "{x}[{slices}]",
    "{x}[{slices}]",
    "{x}.narrow({d}, {small}, {x}.size({d}) // 2)",
    "{x}.expand({grown})",
    "{x}.expand_as({y})",
    "{x}.diagonal({index}, {d}, {e})",
    "{x}.unfold({d}, {positive}, {positive})",
    "{x}.chunk({positive}, {d})[-1]",
    "{x}.split({positive}, {d})[0]",
    "{x}.tensor_split({positive}, {d})[-1]",
    "{x}.unbind({d})[-1]",
    "{x}.view({regrouped})",
    "{x}.reshape({regrouped})",
    "{x}.reshape({regrouped})",
    "{x}.reshape({positive}, -1)",
    "{x}.flatten({d}, {e})",
    "{x}.unflatten({d}, (-1, {positive}))",
    "{x}.ravel()",
    "{x}.view({dtype})",
    "{x}.as_strided({x}.shape[1:], {x}.stride()[1:])",
    "{x}.detach()",
    "{x}.conj()",
    "{x}.real",
    "{x}.imag",
    "torch.view_as_real({x})",
    "torch.view_as_complex({x})",
    "torch.broadcast_tensors({x}, {y})[0]",
]
LAYOUTS = [
    "{x}.contiguous()",
    "{x}.contiguous(memory_format={format})",
    "{x}.clone()",
    "{x}.clone(memory_format={format})",
    "{x}.to(memory_format={format})",
    "{x}.to({dtype})",
    "{x}.to({dtype}, copy=True)",
    "{x}.type_as({y})",
    "{x}.resolve_conj()",
    "torch.zeros_like({x}, dtype={dtype})",
    "{x}.new_ones({x}.shape)",
    "torch.cat([{x}, {y}], {d})",
    "torch.stack([{x}, {y}], {d})",
    "{x}.flip({d})",
    "{x}.roll({index}, {d})",
    "{x}.repeat({repeats})",
    "{x}.repeat_interleave({positive}, {d})",
    "{x}.tril()",
    "{x}.index_select({d}, torch.zeros({positive}, dtype=torch.int64))",
    "{x}[{picks}]",
    "{x}.gather({d}, torch.zeros_like({x}, dtype=torch.int64))",
    "{x}.slice_scatter({x}.narrow({d}, 0, 1), {d}, 0, 1)",
    "torch.nn.functional.pad({x}, ({index}, {small}))",
    "torch.nn.functional.max_pool2d({x}, 1)",
    "torch.nn.functional.interpolate({x}, scale_factor=2.0)",
    "torch.nn.functional.batch_norm({x}, None, None, training=True)",
    "torch.nn.functional.layer_norm({x}, {x}.shape[-1:])",
]
ARITHMETIC = [
    *(f"{{x}} {sign} {{y}}" for sign in ("+", "-", "*", "/", "<", "==", "&")),
    *(f"{{x}} {sign} {{number}}" for sign in ("+", "*", "/", ">", "**")),
    "{number} - {x}",
    "{x} * {x}.size({d})",
    "torch.where({x} != 0, {y}, {number})",
    "torch.maximum({x}, {y})",
    "torch.addcmul({x}, {y}, {x})",
    "{x}.masked_fill({y} != 0, 1)",
    "{x}.clamp(min={number})",
    "{x}.{unary}()",
    "{x}.{reduction}({d}, keepdim={flag})",
    "{x}.max({d}, keepdim={flag})[{small} % 2]",
    "{x}.sort({d})[{small} % 2]",
    "{x}.cumsum({d})",
    "{x}.softmax({d})",
    "{x} @ {y}.mT",
]
UPDATES = [
    *(f"{{x}}.{name}_({{y}})" for name in ("add", "mul", "div", "copy", "copy", "lt")),
    "{x}.add_({number})",
    "{x}.fill_({number})",
    "{x}.zero_()",
    "{x}.{unary}_()",
    "{x}.masked_fill_({y} != 0, 1)",
    "{x}.cumsum_({d})",
    "{x}.transpose_({d}, {e})",
    "{x}.unsqueeze_({d})",
    "{x}.squeeze_({d})",
    "{x}.clone().resize_({regrouped})",
    "assign({x}, index[{slices}], {number})",
    "assign({x}, index[{slices}], {y}[{slices}])",
    "assign({x}, index[{picks}], 1)",
    "torch.add({x}, {y}, out={x}.new_empty(0))",
    "torch.mul({x}, {number}, out={y})",
]
TEMPLATES = VIEWS * 2 + LAYOUTS + ARITHMETIC + UPDATES


def assign(tensor, key, value):
    tensor[key] = value
    return tensor


class Index:
    def __getitem__(self, key):
        return key


NAMES = {"torch": torch, "assign": assign, "index": Index()}


class Blanks(dict):
    """Fills each blank of one template, the same way each time it occurs."""

    def __init__(self, rng, values):
        names = list(values)
        x = rng.choice(names[-2:] if rng.random() < 0.6 else names)
        alike = [name for name in names if values[name].shape == values[x].shape]
        super().__init__(x=x, y=rng.choice(alike if rng.random() < 0.6 else names))
        self.rng, self.x, self.dims = rng, x, list(range(values[x].dim()))

    def __missing__(self, blank):
        self[blank] = self.choose(blank)
        return self[blank]

    def choose(self, blank):
        rng, rank = self.rng, len(self.dims)
        choices = {
            "d": range(-max(rank, 1), max(rank, 1)),
            "e": range(max(rank, 1)),
            "index": [0, 0, 1, -1, 2, -2],
            "small": [0, 1, 2],
            "positive": [1, 2, 2, 3],
            "flag": [False, True],
            "number": [2, 1, 0.5, True, 1j],
            "dtype": [f"torch.{name}" for name in DTYPES],
            "format": [f"torch.{'channels_last_3d' if rank == 5 else 'channels_last'}", "torch.contiguous_format"],
            "unary": ["abs", "neg", "sin", "sigmoid", "relu", "round", "logical_not", "square"],
            "reduction": ["sum", "mean", "amax", "argmax", "any", "prod", "logsumexp"],
        }
        return rng.choice(choices[blank]) if blank in choices else getattr(self, blank)()

    def order(self):
        return self.rng.sample(self.dims, len(self.dims))

    def repeats(self):
        return [self.rng.choice([1, 1, 2]) for _ in range(len(self.dims) + self.rng.choice([0, 1]))]

    def slices(self):
        forms = [":", ":", "1:", ":-1", "::2", "1::2", ":1", "-2:", "1:3", "None, :", "0"]
        return ", ".join(self.rng.choice(forms) for _ in self.dims) or "..."

    def picks(self):
        forms = [":", ":", "0", "torch.zeros(2, dtype=torch.int64)", "torch.zeros(3, 1, dtype=torch.int64)"]
        return ", ".join(self.rng.choice(forms) for _ in self.dims) or "None"

    def grown(self):
        return [self.rng.choice([1, 2])] * self.rng.choice([0, 1]) + [self.rng.choice([-1, -1, 3]) for _ in self.dims]

    def regrouped(self):
        """The same sizes, with neighbours merged and ones put between."""
        text = "1"
        for dim in self.dims if self.rng.random() < 0.8 else self.order():
            text += self.rng.choice([" * ", " * ", ", ", ", ", ", 1, "]) + f"{self.x}.size({dim})"
        return f"[{text}]"


@dataclasses.dataclass
class Input:
    dtype: str
    sizes: list  # Numbers and symbols.
    order: list  # The dimensions, from the outermost in memory.

    def make(self, point):
        sizes = [point.get(size, size) for size in self.sizes]
        return torch.empty_permuted(sizes, self.order, dtype=getattr(torch, self.dtype)).fill_(1)


@dataclasses.dataclass
class Program:
    inputs: list
    example: dict
    lines: list = dataclasses.field(default_factory=list)
    refusal: str = ""  # Why eager refuses its last line, if it does.

    def arguments(self, point):
        return tuple(entry.make(point) for entry in self.inputs)

    def __call__(self, *arguments):
        """Every value, as it is at the end."""
        values = {f"v{number}": argument for number, argument in enumerate(arguments)}
        for line in self.lines:
            values[f"v{len(values)}"] = eval(line, NAMES, values)
        return list(values.values())

    def __str__(self):
        lines = [*map(str, self.inputs), *self.lines]
        return "\n".join(f"  v{number} = {line}" for number, line in enumerate(lines))


def _input(rng, first):
    if first and rng.random() < 0.7:
        sizes = [size if rng.random() < 0.8 else 1 for size in first.sizes[rng.choice([0, 0, 1]) :]]
    else:
        sizes = [rng.choice([*SYMBOLS, *SYMBOLS, 1, 2, 4]) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4, 4, 4, 5]))]
    dims = list(range(len(sizes)))
    order = rng.choice([dims, dims, dims[:1] + dims[2:] + dims[1:2], rng.sample(dims, len(dims))])
    return Input(first.dtype if first and rng.random() < 0.5 else rng.choice(DTYPES + ["float32"] * 6), sizes, order)


def _values(program):
    return {f"v{number}": value for number, value in enumerate(program(*program.arguments(program.example)))}


def generate(seed):
    rng = random.Random(seed)
    first = _input(rng, None)
    inputs = [first, *(_input(rng, first) for _ in range(rng.choice([0, 1, 2])))]
    program = Program(inputs, {name: rng.choice([1, 2, 2, 3, 3, 4, 6]) for name in SYMBOLS})
    values = _values(program)
    length = rng.randint(3, 12)
    while len(program.lines) < length:
        line = rng.choice(TEMPLATES).format_map(Blanks(rng, values))
        try:
            result = eval(line, NAMES, values)
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            if rng.random() < 0.03 and not NOT_ABOUT_METADATA.search(str(error)):
                return dataclasses.replace(program, lines=[*program.lines, line], refusal=repr(error))
        else:
            if result.dim() <= HIGHEST_RANK and result.numel() <= MOST_ELEMENTS:
                program.lines.append(line)
                values[f"v{len(values)}"] = result
                continue
        values = _values(program)  # The line that is dropped may have changed one.
    return program
