"""Ctrl-C stops a long call from inside. No test reads a clock."""

import _thread
import contextlib
import os
import signal
import threading

import onnx
import pytest
import torch
import torch.distributed.checkpoint as dcp

import metatrace

HEAD = 'opset_import: ["": 21, "local": 1]'


@contextlib.contextmanager
def stopped_inside(*functions):
    """Python handles a signal once when a call returns, so a third handler at one instruction runs inside the call."""
    places = []

    def handle(_, frame):
        places.append((frame.f_code.co_name, frame.f_lasti))
        if frame.f_code.co_name in functions and places[-3:] == places[-1:] * 3:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its functions expand to 262,144 nodes, each of which broadcasts many symbolic sizes."""
    functions = [f'<domain: "local", {HEAD}> f0 (x) => (y) {{ y = Sum({", ".join("x" * 24)}) }}']
    for n in range(18):
        functions.append(f'<domain: "local", {HEAD}> f{n + 1} (x) => (y) {{ a = local.f{n}(x) y = local.f{n}(a) }}')
    text = f"<ir_version: 10, {HEAD}> g (float[n, m, n, m, n, m] x) => (z) {{ z = local.f18(x) }}"
    path = tmp_path_factory.mktemp("large") / "model.onnx"
    onnx.save(onnx.parser.parse_model("\n".join([text, *functions])), path)
    return path


@pytest.fixture(scope="module")
def graph(model):
    return metatrace.load(model)


def test_loading(model, tiny):
    with stopped_inside("load"):
        metatrace.load(model)
    assert not metatrace.load(tiny).missing_operators


@pytest.mark.parametrize("method", ["with_inputs", "diagnose"])
def test_propagating(graph, method):
    with stopped_inside(method):
        getattr(graph, method)({"x": ("a", "b") * 3})


@pytest.mark.parametrize("method", ["buffers", "to_json", "to_dot", "to_mlir", "to_html", "__str__"])
def test_reports_and_dumps(graph, method):
    with stopped_inside(method):
        getattr(graph, method)()
    n, m = graph.symbols["n"].value, graph.symbols["m"].value
    assert graph.env.prove(n * m >= 0) and not graph.guards


def test_a_long_text_is_whole_where_its_parts_meet(tmp_path):
    model = onnx.parser.parse_model(f"<ir_version: 10, {HEAD}> g (float[2] x) => (z) {{ z = Relu(x) }}")
    model.graph.input[0].name = model.graph.node[0].input[0] = name = "\N{EURO SIGN}" * (1 << 20)
    onnx.save(model, tmp_path / "long.onnx")
    assert str(metatrace.load(tmp_path / "long.onnx")).count(name) == 2


def test_a_page_is_ascii_so_that_its_string_is_never_widened(tiny):
    assert metatrace.load(tiny).to_html(title="\N{EURO SIGN}").isascii()


def test_a_plan_that_would_take_hours_stops_for_another_thread(tmp_path):
    names = [f"y{n}" for n in range(300_000)]
    nodes = [onnx.helper.make_node("Relu", ["x"], [name]) for name in names]
    nodes.append(onnx.helper.make_node("Sum", names, ["z"]))
    ends = [onnx.helper.make_tensor_value_info("x", 1, [2])], [onnx.helper.make_empty_tensor_value_info("z")]
    wide = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "g", *ends), opset_imports=[onnx.helper.make_opsetid("", 21)], ir_version=10
    )
    onnx.save(wide, tmp_path / "wide.onnx")
    graph = metatrace.load(tmp_path / "wide.onnx")
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, _thread.interrupt_main).start()
        graph.buffers()
    assert graph.memory().peak_bytes == 8 * (len(names) + 2)


def test_an_output_stays_as_it_was(model, graph, tmp_path):
    (out := tmp_path / "out").write_text("old")
    with stopped_inside("save"):
        graph.save(out)
    with stopped_inside("_annotate"):
        metatrace.onnx.infer_shapes_path(model, out)
    assert os.listdir(tmp_path) == ["out"] and out.read_text() == "old"


@pytest.mark.parametrize("threads", [1, 2])
def test_saving_a_checkpoint_of_terabytes(tmp_path, threads):
    class Zstd:
        def get_descriptor(self):
            return "stream.zstd/1"

    def save(tensor):
        writer = metatrace.checkpoint.FileSystemWriter(tmp_path, thread_count=threads, _extensions=[Zstd()])
        dcp.save({"a": tensor, "b": tensor}, storage_writer=writer, no_dist=True)

    save(torch.ones(2))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with stopped_inside("write_data"), unwrapped():
        save(torch.zeros(1).expand(1 << 40))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_loading_a_checkpoint(tmp_path):
    """The file is a hole, and every tensor is read into the same memory."""
    count, length = 4096, 1 << 26
    entry = '"{}":{{"dtype":"U8","shape":[{}],"data_offsets":[{},{}]}}'
    header = ",".join(entry.format(n, length, n * length, (n + 1) * length) for n in range(count)).join("{}").encode()
    with open(tmp_path / "hole.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + count * length)
    state = dict.fromkeys(map(str, range(count)), torch.empty(length, dtype=torch.uint8))
    with stopped_inside("read_tensors"), unwrapped():
        dcp.load(state, storage_reader=metatrace.checkpoint.FileSystemReader(file.name), no_dist=True)


@contextlib.contextmanager
def unwrapped():
    try:
        yield
    except dcp.CheckpointException as error:
        raise error.failures[0][0] from None


def test_replicas_that_never_end():
    all_began, never, stopped = threading.Barrier(3), threading.Event(), threading.Event()

    def spin(_):
        try:
            all_began.wait()
            while True:
                pass
        except KeyboardInterrupt:
            stopped.set()

    def block(_):
        all_began.wait()
        never.wait()

    def interrupt(_):
        all_began.wait()
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        metatrace.parallel_apply([spin, block, interrupt], [torch.ones(1)] * 3)
    assert stopped.wait(60)
    assert metatrace.parallel_apply([torch.sum] * 4, [torch.ones(2)] * 4) == [2] * 4
    never.set()
