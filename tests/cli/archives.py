"""Edits of a .pt2 file."""

import json
import zipfile


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def edited(source, target, change, **dump_options):
    """`change` alters the program's JSON in place, or returns another."""
    members = members_of(source)
    name = next(name for name in members if name.endswith("models/model.json"))
    program = json.loads(members[name])
    return write_zip(target, members | {name: json.dumps(change(program) or program, **dump_options)})


def graph_of(program):
    return program["graph_module"]["graph"]


def node_of(program, target):
    return next(node for node in graph_of(program)["nodes"] if node["target"].endswith(target))
