"""Operands that overlap what is written, and tensors that are one object in eager."""

import pytest
import torch
from torch.distributed._functional_collectives import all_gather_tensor
from torch.testing._internal.distributed.fake_pg import FakeStore

import metatrace

ROWS = ({0: "n"},)


def shifted(x):
    return x[1:].add_(x[:-1])


def onto_transpose(x):
    return x.copy_(x.t())


def into_expanded(x):
    return x[:, :1].expand(-1, 3).mul_(2)


@pytest.mark.parametrize("program", [shifted, onto_transpose, into_expanded])
def test_a_write_that_eager_refuses_is_refused(program):
    with pytest.raises(RuntimeError, match="single memory location"):
        program(torch.ones(4, 4))
    with pytest.raises(metatrace.ShapeError, match="memory"):
        metatrace.trace(program, (torch.ones(4, 4),), dynamic_shapes=ROWS if program is not onto_transpose else None)


def test_a_write_to_another_part_of_the_storage_is_legal():
    graph = metatrace.trace(lambda x: x[:2].add_(x[2:4]), (torch.ones(4, 4),))
    assert graph.values[graph.outputs[0]].sizes == (2, 4)


@pytest.mark.parametrize(
    "same",
    [
        lambda x: x.t().t().contiguous(),
        lambda x: x.to(memory_format=torch.contiguous_format),
        lambda x: torch.broadcast_tensors(x, x[:1])[0],
    ],
)
def test_a_change_of_shape_in_place_reaches_a_tensor_that_was_returned_as_it_is(same):
    def program(x):
        y = x + 1
        same(y).unsqueeze_(0)
        return y

    graph = metatrace.trace(program, (torch.ones(3, 4),), dynamic_shapes=ROWS)
    assert len(graph.values[graph.outputs[0]].sizes) == program(torch.ones(3, 4)).dim()


def test_a_collective_makes_one_new_tensor():
    torch.distributed.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    try:
        world = torch.distributed.group.WORLD
        graph = metatrace.trace(lambda x: all_gather_tensor(x, 0, world), (torch.ones(3, 5),), dynamic_shapes=ROWS)
    finally:
        torch.distributed.destroy_process_group()
    assert str(graph.values[graph.outputs[0]].sizes[0]) == "4*n"
    assert len({value.storage for value in graph.values.values()}) == 2
    assert not graph.recorded
