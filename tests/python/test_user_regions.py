"""A user's operator that runs a subgraph once."""

import pytest
import torch
from programs import Function

import metatrace


class Precision(torch._ops.HigherOrderOperator):
    def __call__(self, is_low, body, *args):
        with torch.autocast("cpu", enabled=is_low):
            return body(*args)


def program_with(name, flag):
    """An export has a subgraph for `no_grad`. Its operator is replaced by one that takes the same arguments."""

    def function(x):
        with torch.no_grad():
            return x @ x.t()

    program = torch.export.export(Function(function), (torch.ones(3, 4),))
    (node,) = program.graph.find_nodes(op="call_function", target=torch.ops.higher_order.wrap_with_set_grad_enabled)
    node.target = Precision(name)
    node.update_arg(0, flag)
    return program


def define(name, rule, body="fn", operands="*args"):
    schema = f"higher_order::{name}(bool is_low, Any fn, Any[] args) -> Any[]"
    metatrace.register_rule(schema, body=body, operands=operands)(rule)


@pytest.mark.parametrize("is_low", [False, True])
def test_its_body_runs_under_the_modes_that_it_sets(is_low):
    define("precision", lambda is_low: {"cpu_autocast": torch.bfloat16} if is_low else None)
    program = program_with("precision", is_low)
    (real,) = torch.fx.Interpreter(program.graph_module).run(torch.ones(3, 4))
    graph = metatrace.from_torch(program)
    ours = graph.values[graph.outputs[0]]
    assert not graph.missing_operators
    assert (ours.sizes, f"torch.{ours.dtype}") == (real.shape, str(real.dtype))
    assert graph.memory().flops == 2 * 3 * 4 * 3


def test_a_definition_that_does_not_fit_is_refused():
    with pytest.raises(metatrace.InputError, match="no parameter 'graph'"):
        define("misnamed", lambda is_low: None, body="graph")
    with pytest.raises(metatrace.InputError, match="a list for the body's operands"):
        define("misnamed", lambda is_low: None, operands="is_low")
    with pytest.raises(metatrace.InputError, match="both"):
        define("misnamed", lambda is_low: None, operands=None)
    define("misspelt", lambda is_low: {"autocast": "bfloat16"})
    with pytest.raises(metatrace.InputError, match="'autocast' is no mode"):
        metatrace.from_torch(program_with("misspelt", True))
