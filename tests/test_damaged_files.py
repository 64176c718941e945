"""Each kind of fault that fuzzing or reading has found in a parser. `./dev sanitize` runs them too."""

import struct
from pathlib import Path

import pytest

import snugfit
from support.cli import refusal, run
from support.hard_values import weight
from support.onnx_graphs import save


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[=]", "line 1"),
        ("[[ ]]", "line 1"),
        ('schéma = "int4"', "line 1"),
        ("version = 1é", "line 1"),
        ("scheme = 四", "line 1"),
        ("scheme = “int4”", "line 1"),
        ("a." * 100_000 + "a = 1", "dotted parts"),
        ("a = " + "[" * 100_000, "nested"),
    ],
    ids=lambda text: text[:16],
)
def test_a_mistyped_recipe(text, cause):
    snugfit.save({"w": weight(4, 4)}, "in.safetensors")
    Path("recipe.toml").write_text(text, "utf-8")
    message = refusal("compress", "in.safetensors", "-o", "out.pt", "--recipe", "recipe.toml")
    assert message.startswith("error: recipe.toml: ")
    assert cause in message


def test_a_message_that_quotes_bytes_is_still_text():
    header = b'{"\xff\x9b\xc2\x9b'
    Path("in.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    assert "\ufffd" in refusal("inspect", "in.safetensors")
    with pytest.raises(snugfit.Error, match="malformed"):
        snugfit.inspect("in.safetensors")
    snugfit.save({"\x9b2J": weight(4, 4)}, "in.safetensors")
    assert "\\x9b2J" in run("inspect", "in.safetensors", "--tensors").stdout


def test_mnn_ops_that_all_share_one_long_vector():
    count = 100_000
    net = struct.pack("<10H", 20, 12, 0, 0, 0, 4, 0, 0, 0, 8)  # ops and tensor names
    op = struct.pack("<4H", 6, 8, 4, 0)  # inputs
    root = 4 + len(net) + len(op)
    ops = root + 12
    shared = ops + 4 + 4 * count
    names = shared + 8 + 4 + 4 * count
    parts = [
        struct.pack("<I", root) + net + op,
        struct.pack("<iII", root - 4, ops - (root + 4), names - (root + 8)),
        struct.pack(f"<I{count}I", count, *(shared - (ops + 4 + 4 * i) for i in range(count))),
        struct.pack("<iII", shared - 4 - len(net), 4, count) + bytes(4 * count),
        struct.pack("<III2s", 1, 4, 1, b"x"),
    ]
    Path("in.mnn").write_bytes(b"".join(parts))
    assert "repeat one another" in refusal("inspect", "in.mnn")


@pytest.mark.parametrize("suffix", ["mlpackage", "mnn"])
@pytest.mark.parametrize(
    "attribute", ["strides = [0]", f"dilations = [{2**62}]", f"pads = [0, {2**63 - 1}]"]
)
def test_a_window_that_no_arithmetic_holds(attribute, suffix):
    graph = f"g (float[1, 2, 9] x) => (float[1, 2, n] y) {{ y = Conv<{attribute}>(x, w) }}"
    save(graph, w=weight(2, 2, 3))
    message = refusal("convert", "in.onnx", "-o", f"out.{suffix}")
    assert f'"{attribute.split()[0]}", which must be from' in message


@pytest.mark.parametrize("command", [["run"], ["convert", "-o", "out.onnx"]])
def test_a_convolution_whose_weight_has_no_kernel(command):
    graph = "g (float[1, 2, 9] x) => (float[] y) { c = ConvTranspose(v, w)  y = Add(x, c) }"
    save(graph, v=weight(1, 2, 9), w=weight(2))
    assert "a weight of rank 1" in refusal(*command, "in.onnx")


@pytest.mark.parametrize(
    ("length", "nodes"),
    [
        (2**36, "y = Add(x, x)"),
        (2**36, "y = ConstantOfShape<value = int64[1] {0}>(x)"),
        (2**36, "y = Expand(x, x)"),
        (
            "1, 1",
            "h0 = Neg(x) "
            + " ".join(f"h{i + 1} = Gather(h{i}, h{i})" for i in range(40))
            + " y = Neg(h40)",
        ),
    ],
    ids=["values", "rank", "broadcast", "doubling"],
)
def test_a_declared_size_does_not_become_that_many_objects(length, nodes):
    save(f"g (int64[{length}] x) => (int64[] y) {{ {nodes} }}")
    run("convert", "in.onnx", "-o", "out.onnx")
    assert Path("out.onnx").stat().st_size < 10_000


@pytest.mark.parametrize("suffix", ["safetensors", "pt", "npz", "boopit", "onnx", "mnn"])
def test_a_file_cut_anywhere(suffix):
    save("g (float[1, 32] x) => (float[1, 4] y) { y = MatMul(x, w) }", w=weight(32, 4))
    snugfit.compress("in.onnx", f"whole.{suffix}", "ternary" if suffix == "boopit" else "int8")
    whole = Path(f"whole.{suffix}").read_bytes()
    for size in range(0, len(whole) - 1, len(whole) // 12):
        Path(f"cut.{suffix}").write_bytes(whole[:size])
        assert f"cut.{suffix}: " in refusal("inspect", f"cut.{suffix}")
