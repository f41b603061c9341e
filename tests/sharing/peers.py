"""What the second process of a test does. It is a module of its own, so that a spawned process imports little."""

import os
import resource
import signal

from metatrace import sharing


def serve(incoming, outgoing):
    """Answers each `(function, *arguments)` with its result, or its exception, until it gets None."""
    while request := sharing.recv(incoming):
        try:
            result = request[0](*request[1:])
        except Exception as error:
            result = error
        sharing.send(outgoing, result)
        del request, result


def echo(value):
    return value


def add_one(value):
    value += 1


def storage_count(tensors):
    return len({tensor.untyped_storage().data_ptr() for tensor in tensors})


def send_array(channel, transport="descriptor"):
    import numpy

    sharing.send(channel, numpy.arange(5), transport=transport)


def hold_many(connection, count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    held = [sharing.recv(connection) for _ in range(count // 2)] + sharing.recv(connection)
    for tensor in held:
        tensor += 1
    sharing.send(connection, held)


def exchange_and_stop(connection):
    import numpy

    mine = sharing.share(numpy.ones(1 << 22))
    sharing.send(connection, mine)
    held = sharing.recv(connection)
    sharing.send(connection, numpy.ones(1 << 22))
    sharing.pack(numpy.ones(1 << 22))
    os.kill(os.getpid(), signal.SIGSTOP)
    return held
