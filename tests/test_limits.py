"""Past a limit, the refusal is clear and takes little memory and time."""

import gzip
import io
import json
import resource
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.cli import run
from support.onnx_graphs import save


def safetensors(header, size=None):
    """`size` makes the header that long, without filling the disk."""
    with Path("in").open("wb") as file:
        file.write(struct.pack("<Q", size or len(header)) + header)
        file.truncate(8 + (size or len(header)))


def one_tensor(shape):
    safetensors(
        json.dumps({"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}}).encode()
    )


def checkpoint(pickle):
    with zipfile.ZipFile("in", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a/data.pkl", pickle)


def archive_that_claims_too_much():
    with zipfile.ZipFile("in", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("w.npy", bytes(100))
        archive.getinfo("w.npy").file_size = 2**31


def nemo(config):
    weights = io.BytesIO()
    with zipfile.ZipFile(weights, "w") as archive:
        archive.writestr("a/data.pkl", b"\x80\2}.")
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as archive:
        for name, data in (
            ("model_weights.ckpt", weights.getvalue()),
            ("model_config.yaml", config.encode()),
        ):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    Path("in").write_bytes(gzip.compress(plain.getvalue()))


def field(number, content):
    length, size = bytearray(), len(content)
    while size >= 128:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + content


def onnx_graph(graph):
    Path("in").write_bytes(b"\x08\x08" + field(7, graph))


def nested_branches():
    graph = field(2, bytes(2000))
    for _ in range(200):
        graph = field(1, field(5, field(6, graph)))
    onnx_graph(graph)


def functions(count, body):
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    text = "".join(f"{header} f{i} (x) => (y) {{ {body.format(i + 1)} }}\n" for i in range(count))
    last = f"{header} f{count} (x) => (y) {{ y = Relu(x) }}"
    save(f"g (float[1] x) => (float[1] y) {{ y = local.f0(x) }}\n{text}{last}", "in.onnx")
    Path("in.onnx").rename("in")


def aliases(levels):
    return "a0: &a0 [0, 0]\n" + "".join(
        f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(levels)
    )


def keys(count):
    return "{" + ",".join(f'"{i}":0' for i in range(count)) + "}"


CASES = {
    "header size": (lambda: safetensors(b"{", 300 << 20), "268435456 bytes of JSON"),
    "JSON nesting": (lambda: safetensors(b'{"a":' + b"[" * 10**6), "deeper than the limit of 100"),
    "JSON values": (
        lambda: safetensors(b'{"a":[' + b"0," * 17_000_000 + b"0]}"),
        "16000000 JSON values",
    ),
    "safetensors count": (lambda: safetensors(keys(2_000_001).encode()), "2000000 tensors"),
    "config keys": (
        lambda: safetensors(
            f'{{"format":"boopit-1.58","tensors":{{}},"config":{keys(100_001)}}}'.encode()
        ),
        "100000 JSON keys",
    ),
    "rank": (lambda: one_tensor([0] * 33), "33 dimensions; the limit is 32"),
    "elements": (lambda: one_tensor([2**31, 2**31, 4]), "too large"),
    "pickle size": (lambda: checkpoint(bytes(257 << 20)), "exceeds the limit of 268435456"),
    "pickle objects": (lambda: checkpoint(b"N" + b"2" * 17_000_000), "16000000 objects"),
    "pickle nesting": (lambda: checkpoint(b"N" + b"\x85" * 100_000 + b"."), "nest too deeply"),
    "pickle repeats": (lambda: checkpoint(b"N" + b"2\x86" * 60 + b"."), "repeat too often"),
    "decompressed size": (archive_that_claims_too_much, "cannot hold"),
    "YAML size": (lambda: nemo("#" * (5 << 20)), "4194304 bytes of YAML"),
    "YAML nesting": (lambda: nemo("[" * 200 + "]" * 200), "nests too deeply"),
    "YAML repeats": (lambda: nemo(aliases(60)), "repeats too often"),
    "ONNX nodes": (lambda: onnx_graph(field(1, b"") * 2_000_001), "2000000 nodes and tensors"),
    "ONNX nesting": (nested_branches, "deeper than the limit of 33"),
    "functions that double": (
        lambda: functions(30, "h = local.f{0}(x)  y = local.f{0}(h)"),
        "inlined",
    ),
    "functions that recur": (lambda: functions(1, "y = local.f0(x)"), "call themselves"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.linux
def test_past_a_limit(case):
    write, cause = CASES[case]
    write()
    message = run("inspect", "in", status=2, preexec_fn=cap).stderr
    assert message.startswith("error: in: ")
    assert cause in message


@pytest.mark.linux
def test_a_constant_that_would_fill_the_memory_is_not_folded():
    text = "g (float[1] x) => (float[] y) { c = ConstantOfShape(s)  r = Range(a, b, d) y = Sum(x, c, r) }"
    save(text, s=np.int64([2**36]), a=np.float32(0), b=np.float32(2**36), d=np.float32(1))
    run("convert", "in.onnx", "-o", "out.onnx", preexec_fn=cap)
    assert [node.op_type for node in onnx.load("out.onnx").graph.node] == [
        "ConstantOfShape",
        "Range",
        "Sum",
    ]
