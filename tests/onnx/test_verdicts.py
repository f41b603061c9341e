"""Yes, no and unknown. Each budget is worked out from the sizes of the model's tensors."""

import json

import pytest
from texts import saved

import metatrace

# 16 bytes for each row of x, and as many for each of `a` and `b`. The rest is unknown.
OPAQUE = "g (float[n, 4] x) => (z) { a = Relu(x)  b = Relu(a)  y = local.Big(b)  z = Relu(y) }"
# The record says that y has 4,000 bytes, but it might be a view of x.
RECORDED = "g (float[n, 4] x) => (float[1000] y) { y = local.Big(x) }"
# 4 bytes for each element of x, and up to 8 for each in y.
BOUNDED = "g (float[n] x) => (y) { y = NonZero(x) }"
UNBOUNDED = "g (float[n] x, int64[1] size) => (y) { y = ConstantOfShape(size) }"
PLAIN = "g (float[n] x) => (y) { y = Relu(x) }"


@pytest.mark.parametrize(
    ("text", "sizes", "budget", "fits"),
    [
        (PLAIN, "10", 80, True),
        (PLAIN, "10", 79, False),
        (OPAQUE, "10,4", 1 << 30, None),
        (OPAQUE, "10,4", 480, None),
        (OPAQUE, "10,4", 479, False),
        (OPAQUE, "n,4", 480, None),
        (RECORDED, "10,4", 1 << 30, None),
        (RECORDED, "10,4", 160, None),
        (RECORDED, "10,4", 159, False),
        (BOUNDED, "10", 120, True),
        (BOUNDED, "10", 119, None),
        (BOUNDED, "10", 40, None),
        (BOUNDED, "10", 39, False),
        (BOUNDED, "n", 120, True),
        (UNBOUNDED, "10", 1 << 30, None),
        (UNBOUNDED, "10", 47, False),
    ],
)
def test_fit_says_yes_or_no_only_when_it_is_certain(cli, tmp_path, text, sizes, budget, fits):
    path = saved(tmp_path, text)
    words = "fit", path, f"--input=x={sizes}", f"--budget={budget}"
    status = {True: 0, False: 1, None: 3}[fits]
    answer = json.loads(cli.run(*words, "--format=json", status=status).stdout)
    assert answer["fits"] is fits and ("why_unknown" in answer) == (fits is None)
    assert answer["certain_bytes"] == (budget + 1 if fits is False and text != PLAIN else None)
    printed = cli.run(*words, status=status).stdout
    assert printed.startswith("Whether") == (fits is None)

    report = metatrace.load(path, {"x": sizes}).fit(budget)
    assert report.fits is fits and f"{report}\n" == printed
    if fits is None:
        with pytest.raises(metatrace.Unsupported, match="whether it fits is unknown, because"):
            bool(report)
    else:
        assert bool(report) is fits


def test_check_and_sweep_do_not_pass_what_they_cannot_infer(cli, tmp_path):
    path = saved(tmp_path, OPAQUE)
    answer = json.loads(cli.run("check", path, "--format=json", status=3).stdout)
    assert answer["holds"] is None and "local.Big" in answer["why_unknown"]
    assert cli.run("check", path, status=3).stdout.startswith("Whether the shapes hold is unknown, because")
    (row,) = json.loads(cli.run("sweep", path, "--grid=n=5", "--format=json", status=3).stdout)["rows"]
    assert row["legal"] is None
    with pytest.raises(metatrace.Unsupported, match=r"local\.Big"):
        bool(metatrace.load(path).check())


def test_among_several_models_no_outweighs_unknown(cli, tmp_path):
    texts = {"plain": PLAIN, "opaque": OPAQUE, "wrong": "g (float[n, 3] x) => (float[n, 5] y) { y = Relu(x) }"}
    plain, opaque, wrong = (saved(tmp_path, text).rename(tmp_path / f"{name}.onnx") for name, text in texts.items())
    cli.run("check", plain, opaque, status=3)
    cli.run("check", wrong, opaque, status=1)
    cli.run("check", opaque, tmp_path / "absent.onnx", wrong, status=2)
