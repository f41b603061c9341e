"""Every line of `tables`, against ONNX Runtime."""

from pathlib import Path

import onnx
import pytest
from cases import faults_in, lines_of
from graphs import build

import metatrace

TABLES = sorted(path.name for path in (Path(__file__).parent / "tables").iterdir())


@pytest.mark.parametrize("line", [line for table in TABLES for line in lines_of(table)])
def test_a_case_matches_the_runtime(line, tmp_path):
    assert faults_in(line, tmp_path) == []


@pytest.mark.parametrize("table", TABLES)
def test_the_program_and_a_saved_graph_give_what_the_package_gives(cli, table, tmp_path):
    for line in lines_of(table):
        onnx.save(build(line.partition("#")[0]), tmp_path / "case.onnx")
        graph = metatrace.load(tmp_path / "case.onnx")
        graph.save(tmp_path / "saved.json")
        assert metatrace.load(tmp_path / "saved.json").to_json() == graph.to_json(), line
        assert cli.run("dump", tmp_path / "case.onnx", "--format", "json").stdout.strip() == graph.to_json().strip()
