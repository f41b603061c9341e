"""Several models at once, and sweeps."""

import csv
import io
import json
import shutil

import pytest

NAMED = "--input", "tokens=batch,seq"


@pytest.mark.parametrize("command", ["check", "memory"])
def test_each_model_is_answered_as_if_alone_and_in_order(cli, tiny, tmp_path, command):
    paths = [shutil.copy(tiny, tmp_path / f"{9 - number}.pt2") for number in range(6)]
    paths[2].write_text("<html>")
    alone = [cli.run(command, path, "--format", "json", status=None) for path in paths]
    done = cli.run(command, *paths, "--format", "json", "--jobs", "3", status=2)
    assert json.loads(done.stdout)["files"] == [
        {
            "path": str(path),
            "status": one.returncode,
            "messages": one.stderr,
            "result": json.loads(one.stdout),
        }
        for path, one in zip(paths, alone, strict=True)
    ]
    text = "\n".join(f"==> {path} <==\n{cli.run(command, path, status=None).stdout}" for path in paths)
    done = cli.run(command, *paths, status=2)
    assert (done.stdout, done.stderr) == (text, f"==> {paths[2]} <==\n{alone[2].stderr}")


def test_the_worst_status_counts(cli, tiny):
    cli.run("check", tiny, tiny)
    cli.run("check", tiny, "--input", "tokens=1,100000", tiny, status=1)


def test_a_sweep_gives_what_memory_gives_at_each_point(cli, tiny):
    grid = "--grid", "batch=1,3", "--grid", "seq=2..200000:x100"
    rows = list(csv.DictReader(io.StringIO(cli.run("sweep", tiny, *NAMED, *grid, "--format", "csv").stdout)))
    points = json.loads(cli.run("sweep", tiny, *NAMED, *grid, "--format", "json", "-j", "1").stdout)["rows"]
    assert [point["sizes"] for point in points] == [{"batch": b, "seq": s} for b in (1, 3) for s in (2, 200, 20000)]
    assert {point["legal"] for point in points} == {True, False}
    for row, point in zip(rows, points, strict=True):
        alone = cli.run("memory", tiny, f"--input=tokens={row['batch']},{row['seq']}", "--format=json", status=None)
        assert point["legal"] == (alone.returncode == 0) == (row["legal"] == "yes")
        expected = json.loads(alone.stdout)
        for field in "peak_bytes", "flops":
            assert point[field] == expected.get(field) and row[field] == str(expected.get(field, ""))
        assert row["note"] == point["note"] and point["note"] in alone.stderr
    assert cli.run("sweep", tiny, *NAMED, *grid).stdout.split()[:6] == [
        "batch",
        "seq",
        "legal",
        "peak",
        "flops",
        "note",
    ]


def test_a_file_of_sizes_is_crossed_with_the_grid(cli, tiny, tmp_path):
    (tmp_path / "sizes").write_bytes(b"seq\r\n\r\n5\r\n3\r\n")
    sweep = "sweep", tiny, *NAMED, "--grid", "batch=1..2", "--format", "json", "--sizes"
    found = json.loads(cli.run(*sweep, tmp_path / "sizes").stdout)
    assert list(found["symbols"]) == ["seq", "batch"]
    assert [point["sizes"] for point in found["rows"]] == [{"seq": s, "batch": b} for s in (5, 3) for b in (1, 2)]
    assert json.loads(cli.run(*sweep, "-", input="seq\n5\n3").stdout) == found


@pytest.mark.parametrize(
    "flags, message",
    [
        ([], "needs --grid or --sizes"),
        (["--grid", "batch=1"], "the size seq is given no values"),
        (["--grid", "rows=1"], "rows is no free size of the inputs, which have batch, seq"),
        (["--grid", "batch=1..2000", "--grid", "seq=1..2000"], "at most 1,000,000 points"),
        (["--sizes", "absent.csv"], "absent.csv: it cannot be read"),
    ],
)
def test_a_sweep_that_is_asked_wrongly(cli, tiny, flags, message):
    assert message in cli.run("sweep", tiny, *NAMED, *flags, status=2).stderr
