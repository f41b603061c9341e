"""Only the definitions and the frontends name operators. Everything else asks a definition for its properties."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

SOURCES = ("include", "lib", "symbolic", "analysis", "tools/meta-trace", "python/src", "python/metatrace")
MAY_NAME = (
    "lib/ops/",
    "lib/internal/metatrace/ops/",
    "lib/frontends/",
    "python/src/trace/",
    "python/metatrace/_trace/",
    "python/metatrace/_fx/",
)

COMMENT_OR_STRING = {
    False: r'//[^\n]*|/\*.*?\*/|R"(\w*)\((?P<raw>.*?)\)\1"|"(?P<double>(?:\\.|[^"\\\n])*)"|\'(?:\\.|[^\'\\])\'',
    True: r'#[^\n]*|""".*?"""|"(?P<double>(?:\\.|[^"\\\n])*)"|\'(?P<single>(?:\\.|[^\'\\\n])*)\'',
}
# `node.op`, `rule->name`, `op.rule().name`, a variable `op` or `stem`, or a function that takes a stem.
OPERATOR_NAME = (
    r"(?:\.|->)op\b|\bop\b(?!\s*(?:\.|->)\s*[a-z]+[A-Z(])"
    r"|\b(?:rule|callee)(?:\(\))?(?:\.|->)name\b|\bstem(?:Of|_of)?\b"
)
COMPARISON = r"==|!=|\bin\b|(?:starts|ends)_?with|contains|find|StringSwitch|consume_"


class Names:
    def __init__(self, operators):
        self.full = set(operators)
        self.unversioned = {name.rpartition(".")[0] for name in operators if name.count(".") > 1}
        # `torch.` and `math.` begin the names of Python's modules too, and `metatrace.` those of files.
        self.spaces = {name.partition(".")[0] for name in operators} - {"torch", "math", "builtins", "com", "metatrace"}
        self.spaces.add("com.microsoft")

    def is_operator(self, text):
        words = text.replace("::", ".").split()
        is_prefix = text.endswith((".", "::")) and text.rstrip(".:") in self.spaces
        is_named = (word in self.full or word in self.unversioned for word in words)
        # Help and messages may show an operator, in a sentence or an example.
        return is_prefix or (bool(words) and all(is_named))

    def is_stem(self, text):
        bare = text.strip("._")
        return len(bare) > 1 and any(bare in name for name in self.full)

    def named_in(self, code, is_python):
        strings = []

        def blank(match):
            groups = [text for text in match.groupdict().values() if text is not None]
            strings.extend(groups)
            return f"@{len(strings) - 1}@" if groups else ""

        bare = re.sub(COMMENT_OR_STRING[is_python], blank, code, flags=re.DOTALL)
        found = [text for text in strings if self.is_operator(text)]
        for clause in re.split(r"\n|\band\b|\bor\b" if is_python else r"[;{}?]|&&|\|\|", bare):
            if re.search(OPERATOR_NAME, clause) and re.search(COMPARISON, clause):
                found += [text for index in re.findall(r"@(\d+)@", clause) if self.is_stem(text := strings[int(index)])]
        return sorted(set(found))


@pytest.fixture
def names(cli):
    return Names([each["name"] for each in json.loads(cli.run("ops", "--format", "json").stdout)["operators"]])


def test_no_other_code_names_a_built_in_operator(names):
    files = [path for folder in SOURCES for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp", ".py")]
    assert len(files) > 100
    found = {
        name: names.named_in(path.read_text(), path.suffix == ".py")
        for path in files
        if not (name := str(path.relative_to(ROOT))).startswith(MAY_NAME)
    }
    assert {name: strings for name, strings in found.items() if strings} == {}


def test_each_way_to_name_one_is_noticed(names):
    cases = [
        ('if (node.op == "aten.embedding.default") return;', ["aten.embedding.default"]),
        ('const char* loops = "higher_order.scan onnx.Loop";', ["higher_order.scan onnx.Loop"]),
        ('find("aten::mm");', ["aten::mm"]),
        ('return name.starts_with("aten.");', ["aten."]),
        ('return stemOf(node.op) == "detach_" || kind == "add";', ["detach_"]),
        ('if (StringRef(node.rule->name).contains("transpose")) flip();', ["transpose"]),
        ('bool isLoop = stem ==\n    "Scan";', ["Scan"]),
        ('// As "aten.mm.default" does.\nthrow Error("give an operator, such as aten.mm.default");', []),
        ('if (kind == "add") { json.raw(R"("op":)").string(node.op); }', []),
    ]
    for code, expected in cases:
        assert names.named_in(code, is_python=False) == expected, code
    assert names.named_in('if node.op.endswith("dropout.default") or "softmax" in node.op: ...', True) == [
        "dropout.default",
        "softmax",
    ]
    assert names.named_in('"""As "aten.mm.default"."""\nkind = "add"  # op == "mm"', True) == []
