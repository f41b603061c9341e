"""Runs a traced graph on real tensors, and holds each of its values against what eager makes."""

import torch
from torch.utils._pytree import tree_leaves

import metatrace

FORMULAS = (metatrace.SymInt, metatrace.SymFloat, metatrace.SymBool)
CONSTANTS = ("ScalarType", "Layout", "MemoryFormat")


def weights_of(graph, module, optimizer=None):
    """Copies of the real tensors behind the graph's other inputs. Tied ones stay tied."""
    found = {}
    for name, weight in graph.weights.items():
        path, _, key = weight.target.rpartition(".")
        if weight.kind == "optimizer_state":
            found[name] = optimizer.state[module.get_parameter(path)][key]
        else:
            tensor = getattr(module.get_submodule(path), key)
            found[name] = tensor.grad if weight.kind == "gradient" else tensor
    return {name: tensor.detach().clone() for name, tensor in found.items()}


class Replay:
    """`values` has what eager made. Layouts are compared if the layout guards hold, which `has_layout` says."""

    def __init__(self, graph, inputs, weights=None):
        graph._inference.saved_text()  # Saving runs the verifier.
        self.graph, self.sizes, self.storages = graph, {}, set()
        self.values = dict(zip(graph.inputs, inputs, strict=True)) | (weights or {})
        for name, real in self.values.items():
            self.bind(name, real)
        assert self.hold(graph.guards), [guard for guard in graph.guards if not self.hold([guard])]
        self.has_layout = self.hold(graph.layout_guards)
        for name, real in self.values.items():
            self.compare(name, real)
        with torch.no_grad():
            for node in graph.nodes:
                self.run(node)
        assert self.hold(graph.guards)
        assert len(self.storages) == len(dict(self.storages)) == len({real for _, real in self.storages})
        self.outputs = [self.argument(output) for output in graph.returns]

    def bind(self, name, real):
        ours = self.graph.values[name]
        pairs = [(ours, real)]
        if isinstance(real, torch.Tensor):
            pairs = zip(ours.sizes + ours.strides, real.shape + real.stride(), strict=True)
        for formula, size in pairs:
            if isinstance(formula, FORMULAS) and str(formula) in self.graph.symbols:
                self.sizes.setdefault(str(formula), size)
            elif isinstance(formula, metatrace.SymInt | metatrace.SymBool) and (hidden := self.hidden_in(formula)):
                (symbol,) = hidden
                self.sizes[symbol] = next(
                    n for n in range(size + 2) if formula.evaluate(**self.sizes, **{symbol: n}) == size
                )

    def hidden_in(self, formula):
        """The symbols of data that no value has shown yet."""
        symbols = self.graph.symbols
        return {
            name for name in names_in(formula) if name in symbols and symbols[name].depends_on_data
        } - self.sizes.keys()

    def hold(self, guards):
        """Leaves out those on data that is not there yet."""
        missing = self.graph.symbols.keys() - self.sizes.keys()
        return all(self.at(guard) for guard in guards if missing.isdisjoint(names_in(guard)))

    def at(self, formula):
        return formula.evaluate(**self.sizes) if isinstance(formula, FORMULAS) else formula

    def argument(self, arg, kind=""):
        if isinstance(arg, metatrace.Ref):
            return self.values[arg.name]
        if isinstance(arg, tuple):
            return [self.argument(item) for item in arg]
        return getattr(torch, arg) if any(name in kind for name in CONSTANTS) else self.at(arg)

    def run(self, node):
        if node.op == "metatrace.literal.default":
            elements, sizes = (self.argument(arg) for arg in list(node.args.values())[:2])
            results = torch.tensor(elements, dtype=getattr(torch, node.args["dtype"])).reshape(sizes)
        elif node.op == "metatrace.recurrent_reserve.default":
            results = torch.empty(self.at(self.graph.values[node.outputs[0]].numel), dtype=torch.uint8)
        elif node.op == "metatrace.recurrent_backward.default":
            results = recurrent_gradients(*map(self.argument, node.args.values()))
        else:
            space, name, overload = node.op.split(".")
            op = getattr(getattr(getattr(torch.ops, space), name), overload)
            args, kwargs = [], {}
            for parameter, arg in zip(op._schema.arguments, node.args.values(), strict=False):
                value = self.argument(arg, str(parameter.real_type) if isinstance(arg, str) else "")
                if parameter.N and isinstance(value, int):
                    value = [value] * parameter.N
                kwargs.update({parameter.name: value}) if parameter.kwarg_only else args.append(value)
            results = op(*args, **kwargs)
        for ours, real in zip(node.returns, tree_leaves(results) if node.returns else [], strict=True):
            self.values[ours.name] = real
            self.bind(ours.name, real)
            self.compare(ours.name, real, node)

    def compare(self, name, real, node=None):
        ours = self.graph.values[name]
        if not isinstance(ours, metatrace.MetaTensor):
            assert ours is None or self.at(ours) == real, (node, ours, real)
            return
        assert (f"torch.{ours.dtype}", tuple(map(self.at, ours.sizes))) == (str(real.dtype), real.shape), (node, ours)
        if self.has_layout and real.numel() and name not in self.graph.recorded:
            for size, stride, expected in zip(real.shape, ours.strides, real.stride(), strict=True):
                assert size == 1 or self.at(stride) == expected, (node, ours, real.stride())
            assert self.at(ours.offset) == real.storage_offset(), (node, ours)
            self.storages.add((ours.storage, real.untyped_storage()._cdata))


@torch.enable_grad()
def recurrent_gradients(input, hx, params, bidirectional, cell, has_biases, batch_sizes, reserve, grads, output_mask):
    input, *rest = operands = [tensor.detach().requires_grad_() for tensor in (input, *hx, *params)]
    layer = rest[:2] if cell == "lstm" else rest[0], rest[len(hx) :], has_biases, 1, 0.0, True, bidirectional
    results = getattr(torch, cell)(*((input, *layer, False) if batch_sizes is None else (input, batch_sizes, *layer)))
    total = sum((result * grad).sum() for result, grad in zip(results, grads, strict=True) if grad is not None)
    found = torch.autograd.grad(total, operands)
    return [each.contiguous() if is_wanted else None for each, is_wanted in zip(found, output_mask, strict=True)]


def names_in(formula):
    return compile(str(formula), "", "eval").co_names


def check(program, make_inputs, dynamic_shapes=({0: "n"},), module=None, others=(4, 1, 7), tolerance=None):
    """Traces at size 4. At each of the others, the graph must compute what the program does."""
    graph = metatrace.trace(program, make_inputs(4), dynamic_shapes=dynamic_shapes)
    for size in others:
        inputs = make_inputs(size)
        copies = [item.clone() for item in tree_leaves(inputs) if isinstance(item, torch.Tensor)]
        replay = Replay(graph, copies, weights_of(graph, module or program))
        torch.testing.assert_close(replay.outputs, tree_leaves(program(*inputs)), atol=tolerance, rtol=tolerance)
    return graph


def rows(*rest, dtype=torch.float32):
    """Makes one argument, with any number of rows."""
    return lambda size: ((3 * torch.randn(size, *rest)).to(dtype),)


def results(graph):
    """The outputs as text, such as `float32[n, 3]`."""
    values = [graph.values[name] for name in graph.outputs]
    return [f"{v.dtype}{list(v.sizes)}" if isinstance(v, metatrace.MetaTensor) else str(v) for v in values]
