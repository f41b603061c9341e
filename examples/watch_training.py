"""A training process hands its live state to a second one, which reports on it without copying it."""

import multiprocessing
from multiprocessing.connection import Connection

import torch

import metatrace


def watch(connection: Connection) -> None:
    state = metatrace.sharing.recv(connection)
    convert = metatrace.MetaConverter()
    first_names: dict[metatrace.Storage, str] = {}
    for name, tensor in state.items():
        fake = convert(tensor)
        assert isinstance(fake, metatrace.FakeTensor)
        first = first_names.setdefault(fake.storage, name)
        print(name, list(fake.sizes), f"{fake.storage.nbytes} bytes" if first == name else f"aliases {first}")
    connection.send("reported")
    connection.recv()
    print("steps since the start:", int(state["adam.step"]))  # The same memory, so nothing was sent again.


def train(connection: Connection) -> None:
    embed, head = torch.nn.Embedding(100, 16), torch.nn.Linear(16, 100, bias=False)
    head.weight = embed.weight
    model = torch.nn.Sequential(embed, head)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(5):
        optimizer.zero_grad()
        model(torch.arange(8)).square().mean().backward()
        optimizer.step()
        if step == 0:
            adam = {f"adam.{name}": value for name, value in optimizer.state[embed.weight].items()}
            metatrace.sharing.send(connection, model.state_dict() | adam)
            connection.recv()
    connection.send("done")


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    watcher = context.Process(target=watch, args=(theirs,))
    watcher.start()
    train(ours)
    watcher.join()
