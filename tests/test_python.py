"""The Python module's own surface. The other tests cover what it shares with the command line."""

import dataclasses
import os
import re
import runpy
import signal
import threading
import typing
from pathlib import Path

import numpy as np
import pytest
import torch

import snugfit
from snugfit import _option_types
from support import boopit_reference as reference
from support.cli import DIGITS, ROOT, contents, report, run
from support.coreml_weights import relative_error
from support.hard_values import weight

ENCODER = DIGITS / "digits_encoder.mlpackage"


@pytest.mark.parametrize(
    "command", ["inspect", "compress", "convert", "sweep", "run", "verify", "profile"]
)
def test_every_option_of_the_command_line_is_a_keyword(command):
    help_text = run(command, "--help").stdout.partition("Examples:")[0]
    flags = set(re.findall(r"^ +(?:-\w, +)?--([a-z0-9-]+)", help_text, re.MULTILINE))
    function = getattr(snugfit, command)
    options = getattr(
        _option_types, re.search(r"\[(\w+)\]", function.__annotations__["options"])[1]
    )
    keywords = {*function.__annotations__, *typing.get_type_hints(options)}
    assert len(flags) > 3
    printing = {"help", "json", "quiet"} | ({"tensors"} if command == "inspect" else set())
    assert {flag.replace("-", "_") for flag in flags} - keywords == printing


def test_the_generated_files_are_up_to_date():
    generator = runpy.run_path(ROOT / "tools/generate.py")
    for path, content in (generator["result_files"]() | generator["option_files"]()).items():
        assert path.read_text() == content, "run ./dev generate"


def test_results_are_what_the_command_line_gives():
    options = {"set": {"*_5_*": "lut6"}, "max_size": 10**6, "dry_run": True}
    result = snugfit.compress(ENCODER, Path("out.mlpackage"), "int4", **options)
    arguments = "compress", ENCODER, "-o", "out.mlpackage", "--scheme=int4", "--set=*_5_*=lut6"
    fields = dataclasses.asdict(result)
    assert fields.pop("_text") == str(result) == run(*arguments, "--dry-run").stdout
    assert fields == report(*arguments, "--dry-run")
    assert snugfit.inspect(ENCODER).inputs[0].shape == ["1", "1", "8", "8"]


def test_sweep_reports_progress():
    calls = []
    result = snugfit.sweep(DIGITS, "out", ["int8", "lut4"], progress=lambda *c: calls.append(c))
    assert [variant.name for variant in result.variants] == ["int8", "lut4"]
    assert calls[-1][1] == calls[-1][2] > 0


def test_exceptions():
    with pytest.raises(snugfit.Error, match=r"nothing\.pt"):
        snugfit.inspect("nothing.pt")
    with pytest.raises(snugfit.CheckFailed, match="needs"):
        snugfit.compress(ENCODER, "out.mlpackage", max_size="1kB")
    with pytest.raises(TypeError, match="maxsize"):
        snugfit.compress(ENCODER, "out.mlpackage", maxsize=1)
    with pytest.warns(UserWarning, match="empty config"):
        snugfit.save({"w": weight(2, 2)}, "out.boopit", "ternary")


def test_arrays_and_tensors_of_any_stride_are_saved():
    base = weight(6, 8)
    tensors = {
        "reversed": base[::-1],
        "columns": base[:, ::2],
        "swapped": base.astype(">f4"),
        "parameter": torch.nn.Parameter(torch.tensor(base).T),
        "brain": torch.tensor(base).bfloat16(),
        "list": [1, 2],
    }
    snugfit.save(tensors, "out.safetensors")
    for name, array in snugfit.load("out.safetensors").items():
        source = tensors[name]
        np.testing.assert_array_equal(
            array, source.detach().float() if torch.is_tensor(source) else source
        )
    assert snugfit.load("out.safetensors", "torch")["brain"].dtype == torch.bfloat16


def test_loaded_arrays_are_read_only_and_outlive_their_file():
    snugfit.compress({"w": weight(4, 8), "b": weight(4)}, "out.safetensors")
    bias = snugfit.load("out.safetensors")["b"]
    snugfit.save({"other": weight(9)}, "out.safetensors")
    np.testing.assert_array_equal(bias, weight(4))
    assert not bias.flags.writeable


@pytest.mark.parametrize(
    ("scheme", "limit"),
    [("int8", 0.01), ("int4-asym", 0.1), ("lut4-g2-scaled", 0.15), ("ternary", 0.55)],
)
def test_quantize_and_dequantize(scheme, limit):
    for values in (weight(4, 64), weight(64), weight(4, 32, 2)):
        quantized = snugfit.quantize(
            values, scheme if values.ndim > 1 else scheme.replace("-g2", "")
        )
        assert quantized.codes.shape == values.shape
        assert relative_error(snugfit.dequantize(quantized), values) < limit


def test_int8_codes_broadcast_with_their_scales():
    quantized = snugfit.quantize(torch.tensor(weight(4, 64)))
    np.testing.assert_array_equal(quantized.codes * quantized.scales, snugfit.dequantize(quantized))
    for options in ({}, {"scheme": "ternary", "absmean": True}):
        with pytest.raises(snugfit.Error, match="NaN"):
            snugfit.quantize(np.float32([[1, np.nan, 2]]), **options)


@pytest.mark.parametrize("count", [0, 1, 4, 5, 6, 3_000_003])
def test_trits(count):
    trits = np.random.default_rng(count).integers(-1, 2, count)
    packed = snugfit.pack_trits(trits)
    assert bytes(packed) == reference.pack(trits) == snugfit.pack_trits(trits.astype(np.float32))
    np.testing.assert_array_equal(
        snugfit.unpack_trits(packed, count), trits.astype(np.int8), strict=True
    )


def test_absmean_is_bitnets_rule():
    values = torch.randn(300, 700)
    trits, scale = reference.absmean(values)
    quantized = snugfit.quantize(values, "ternary", absmean=True)
    np.testing.assert_array_equal(quantized.codes, trits)
    assert quantized.scales.item() == pytest.approx(scale.item(), rel=2e-7)


def test_what_is_no_trit_is_refused():
    for values in ([2], [0.5], [257], np.uint8([255])):
        with pytest.raises(snugfit.Error):
            snugfit.pack_trits(values)
    for data, count in ((b"\xf3", 5), (b"\0", 6), (b"", -1)):
        with pytest.raises(snugfit.Error):
            snugfit.unpack_trits(data, count)


def test_other_threads_run_and_ctrl_c_stops_the_work():
    slow = {"w": np.tile(weight(64, 512), (256, 1))}
    finished = threading.Event()

    def interrupt_once_writing():  # which only a released GIL lets it see
        while not list(Path().glob(".snugfit-*")):
            if finished.wait(0.005):
                return
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_once_writing).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            snugfit.compress(slow, "out.safetensors", "lut8-g1")
    finally:
        finished.set()
        signal.signal(signal.SIGINT, previous)
    assert contents(Path()) == {}
