"""Dtypes, sizes and text files, as people type and save them."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import metatrace

SAVED = Path(__file__).resolve().parents[1] / "serialize/version-1.json"
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be"]


def marked(text, encoding):
    return ("\ufeff" + text).encode(encoding)


@pytest.fixture
def sweep(cli, tiny, tmp_path):
    def run(content, *flags, sizes="batch,seq", status=0):
        (tmp_path / "sizes.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        flags = f"--input=tokens={sizes}", "--sizes", tmp_path / "sizes.csv", "--format=json", *flags
        done = cli.run("sweep", tiny, *flags, status=status)
        return [point["sizes"] for point in json.loads(done.stdout)["rows"]] if status == 0 else done.stderr

    return run


@pytest.mark.parametrize(
    "content",
    [
        "Batch,SEQ\n1,128\n8,2048\n",
        ",batch,seq\n0,1.0,128.0\n1,8.0,2048.0\n",
        "Unnamed: 0,seq,batch,batch_time,weight\n0,128,1,300,1\n1,2048,8,900,2\n",
        'note,batch,seq,more\n"a, ""b"" # c\nd",1,128\n,8,2048,ok\n',
        "\tbatch\tseq\tmy notes\n0\t1\t128\ttwo words\n1\t8\t2048\t\n",
        "sep=;\nRequests in May;;\n;;\nbatch;seq;ms, median\n1;128,0;1,5\n8;2048,0;2,5\n",
        "| batch | seq |\n|---|--:|\n| 1 | 128 |\n| 8 | 2048 |\n",
        "batch seq\n1.000000e+00 1.280000e+02\n8.000000e+00 2.048000e+03\n",
        *(marked("batch,seq\r\n1,128\r\n8,2048\r\n", encoding) for encoding in ENCODINGS),
    ],
)
def test_lists_of_sizes(sweep, content):
    assert sweep(content) == [{"batch": 1, "seq": 128}, {"batch": 8, "seq": 2048}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("batch,seq\n1,2,048\n", "line 2: '2,048' is ambiguous"),
        ("batch,seq\n1,024\n", "'1,024' is ambiguous"),
        ("batch,seq,note\n1,2,048\n", "'2,048' is ambiguous"),
        ("batch,seq,note\n1,8,192,\n", "'8,192' is ambiguous"),
        ('batch,seq\n1,"8,192"\n', "such as 8192"),
        ("batch;seq\n1;1.000\n", "such as 1000"),
        ("batch,seq\n1,8,192\n", "it has 3 cells, but the header has 2"),
        ("batch seq note\n1 128\n", "it has 2 cells"),
        ('batch,seq,note\n1,128,"open\n2,256,\n', "a quote is not closed"),
        ("batch,Batch,seq\n1,2,128\n", "batch is given twice"),
        ("batch,sqe\n1,128\n", "'sqe' may be meant for the size seq"),
        ("batch size,seq len\n1,128\n", "which are batch, seq"),
    ],
)
def test_lists_with_two_readings_are_refused(sweep, content, message):
    assert message in sweep(content, status=2)


@pytest.mark.parametrize("heading", ["bacth", "bach", "Batch Size"])
def test_a_column_that_is_meant_for_a_size_is_never_left_aside(sweep, heading):
    content = f"{heading},seq\n8,128\n"
    assert heading in sweep(content, "--grid=batch=1", status=2)
    assert heading in sweep(content, sizes="1,seq", status=2)
    assert sweep("id,seq\n8,128\n", "--grid=batch=1") == [{"batch": 1, "seq": 128}]


def test_sizes_that_differ_only_in_case(sweep):
    assert sweep("N,n\n128,2\n", sizes="n,N") == [{"n": 2, "N": 128}]


def test_thousands_on_the_command_line(cli, tiny):
    flags = "--input=tokens=1,seq", "--format=json"
    for values in "4,096", "512..4,096:512", "[1, 4,096]":
        assert "write 4096" in cli.run("sweep", tiny, *flags, f"--grid=seq={values}", status=2).stderr
    points = json.loads(cli.run("sweep", tiny, *flags, "--grid=seq=[1,128]").stdout)["rows"]
    assert [point["sizes"]["seq"] for point in points] == [1, 128]
    assert "write 1024" in cli.run("check", tiny, "--input=tokens=1,024", status=2).stderr
    assert "write 1536" in cli.run("sweep", tiny, "--input=tokens=1,n", "--grid=n=1,536", status=2).stderr
    assert "with commas" in cli.run("check", tiny, "--input=tokens=batchx8", status=2).stderr
    assert cli.dump(tiny, "--input=tokens=2x8")["values"]["tokens"]["tensor"]["sizes"] == [2, 8]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_byte_order_mark_on_json(cli, tmp_path, encoding):
    (tmp_path / "graph.json").write_bytes(marked(SAVED.read_text(), encoding))
    assert cli.dump(tmp_path / "graph.json") == cli.dump(SAVED)

    save_file({"wé": torch.ones(3)}, tmp_path / "a.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_bytes(marked('{"weight_map": {"wé": "a.safetensors"}}', encoding))
    assert json.loads(cli.run("checkpoint", "list", index, "--format=json").stdout)["tensors"]["wé"]["sizes"] == [3]

    tensor = {"dtype": "torch.bfloat16", "sizes": [2.0, 3], "device": "CPU"}
    call = json.dumps({"op": "aten.to.dtype", "args": [{"tensor": tensor}, {"dtype": "half"}]})
    lines = marked(f"\r\n{call}\r\n", encoding) + marked(call, encoding)
    answers = subprocess.run([cli.path, "call"], input=lines, capture_output=True, check=True).stdout.splitlines()
    results = [json.loads(answer)["out"][0]["tensor"] for answer in answers]
    assert [(result["dtype"], result["sizes"]) for result in results] == [("float16", [2, 3])] * 2


def test_python_takes_the_same_spellings(tiny):
    for sizes in "2x8", "[2, 8]", ("2", 8.0), "\ufeff2x8\r\n", "2,\xa08":
        assert metatrace.load(tiny, {"tokens": sizes}).values["tokens"].sizes == (2, 8)
    with pytest.raises(metatrace.InputError, match="ambiguous"):
        metatrace.load(tiny, {"tokens": "1,024"})
    assert metatrace.load(tiny).fit("\ufeff1GiB").budget == 1 << 30
    tensor = metatrace.MetaTensor((2,), "\ufeffBF16", device="CUDA:1")
    assert (tensor.dtype, tensor.device, tensor.new_empty((1,), "half").dtype) == ("bfloat16", "cuda:1", "float16")
