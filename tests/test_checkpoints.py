"""PyTorch, NumPy and NeMo files, judged by torch and NumPy."""

import argparse
import io
import json
import os
import tarfile
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

import snugfit
from support.cli import by_name, refusal, report, run, size_of
from support.coreml_weights import relative_error
from support.real_inputs import sentences

DTYPES = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool complex64 complex128"
NEWER_DTYPES = "uint16 uint32 uint64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made-by-the-pickle",)


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        raw = (
            t.detach().reshape(-1).contiguous().view(torch.uint8) for t in (actual[name], tensor)
        )
        assert torch.equal(*raw), name


def views(dtypes):
    base = torch.randn(6, 8)
    tensors = OrderedDict(
        base=base,
        transposed=base.T,
        sliced=base[2:5, 1::3],
        row=base[3],
        channels_last=torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        expanded=torch.randn(3, 1).expand(3, 4),
        scalar=torch.tensor(7),
        empty=torch.zeros(0, 3),
        parameter=nn.Parameter(torch.randn(2, 2)),
    )
    return tensors | {n: (base.abs() * 9).to(getattr(torch, n)) for n in dtypes.split()}


def unit(inputs=17, outputs=9):
    layers = nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()
    return nn.ModuleDict({"net": nn.Sequential(*layers, nn.Linear(256, outputs))})


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("zipped", [True, False])
def test_views_and_types_survive_reading_and_writing(zipped, protocol):
    tensors = views(f"{DTYPES} {NEWER_DTYPES}" if zipped else DTYPES)
    torch.save(tensors, "in.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    result = report("convert", "in.pt", "-o", "out.pt")
    assert result["bytes_after"] == size_of("out.pt")
    assert zipfile.ZipFile("out.pt").testzip() is None
    for options in ({}, {"mmap": True}):
        assert_same(torch.load("out.pt", weights_only=True, **options), tensors)


def test_zip64_and_deflated_archives(monkeypatch):
    tensors = views("float16")
    torch.save(tensors, "plain.pt")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    with (
        zipfile.ZipFile("plain.pt") as plain,
        zipfile.ZipFile("in.pt", "w", zipfile.ZIP_DEFLATED) as out,
    ):
        for name in plain.namelist():
            with out.open(name, "w", force_zip64=True) as member:
                member.write(plain.read(name))
    assert_same(snugfit.load("in.pt", "torch"), tensors)


def test_more_members_than_a_plain_zip_holds():
    snugfit.save({f"t{i}": np.int32([i]) for i in range(66_000)}, "many.npz")
    assert np.load("many.npz")["t65999"] == 65_999


@pytest.mark.full
def test_an_archive_beyond_4_gib():
    tensors = {"big": torch.ones(1, dtype=torch.uint8).expand(2**16).repeat(2**16 + 1)}
    snugfit.save(tensors | {"last": torch.arange(3)}, "big.pt")
    loaded = torch.load("big.pt", weights_only=True, mmap=True)
    assert (loaded["big"][-1], loaded["last"].tolist()) == (1, [0, 1, 2])
    assert snugfit.load("big.pt")["last"].tolist() == [0, 1, 2]
    Path("big.pt").unlink()


def test_a_training_checkpoint_gives_its_model():
    model = unit()
    optimizer = torch.optim.Adam(model.parameters())
    model["net"](torch.randn(17)).sum().backward()
    optimizer.step()
    rest = {"opt": optimizer.state_dict(), "args": argparse.Namespace(rate=0.1), "epoch": 3}
    rest["rng"] = torch.get_rng_state()
    for key in ("model", "state_dict", "weights"):
        torch.save({key: model.state_dict(), **rest}, "in.pt")
        assert_same(snugfit.load("in.pt", "torch"), model.state_dict())
    torch.save(model, "in.pt")
    assert_same(snugfit.load("in.pt", "torch"), model.state_dict())


@pytest.mark.parametrize(
    "around",
    [
        lambda state, other: {
            "state_dict": state,
            "callbacks": {"Best": {"score": torch.tensor(0.25)}, "EMA": {"weights": other}},
            "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(4, 4)}}}],
            "lr_schedulers": [{"best": torch.tensor(1.0)}],
        },
        lambda state, other: {"state_dict": state, "state_dict_ema": other},
        lambda state, other: {"model": state, "model_ema": other, "epoch": 3},
        lambda state, other: {"model": state, "fixed": {"noise": torch.ones(4, 4)}},
        lambda state, other: {"net": state, "best": torch.tensor(0.5), "log": [torch.tensor(1)]},
        lambda state, other: {"net": state, "metrics": {"confusion": torch.ones(4, 4)}},
        lambda state, other: {"model": state, "state_dict": state},
        lambda state, other: {"model": None, "ema": state, "epoch": -1},
        lambda state, other: {"state": {"model": state, "scaler": {"scale": torch.ones(())}}},
    ],
)
def test_the_evident_state_dict_is_taken(around):
    state = nn.Linear(8, 8).state_dict()
    torch.save(around(state, nn.Linear(8, 8).state_dict()), "in.ckpt")
    assert_same(snugfit.load("in.ckpt", "torch"), state)


def test_other_weights_in_a_training_checkpoint_are_named():
    state, other = nn.Linear(8, 8).state_dict(), nn.Linear(8, 8).state_dict()
    torch.save({"model": state, "model_ema": other, "epoch": 3}, "in.pt")
    assert "--key model_ema" in run("inspect", "in.pt").stderr
    assert 'did you mean "model_ema"' in refusal("inspect", "in.pt", "--key", "model-ema")
    torch.save({"generator": state, "critic": other, "epoch": 3}, "in.pt")
    assert "--key generator or --key critic" in refusal("inspect", "in.pt")


def test_several_sets_of_weights_need_a_key():
    sets = {"model": unit().state_dict(), "ema": unit().state_dict()}
    torch.save(sets, "in.pt")
    assert "--key model or --key ema" in refusal("inspect", "in.pt")
    assert "it has model, ema" in refusal("inspect", "in.pt", "--key", "best")
    assert_same(snugfit.load("in.pt", "torch", key="ema"), sets["ema"])
    assert "ema.net.0.bias" in snugfit.load("in.pt", key=".")


def test_a_pickle_that_calls_a_function_is_not_run():
    torch.save({"w": torch.ones(2, 2), "hook": MakesAFolder()}, "in.pt")
    assert "mkdir, which was not run" in run("inspect", "in.pt").stderr
    torch.save(MakesAFolder(), "in.pt")
    assert "holds no tensors" in refusal("inspect", "in.pt")
    assert not Path("made-by-the-pickle").exists()


def test_quantized_and_sparse_tensors():
    values = torch.randn(3, 4)
    quantized = {
        "whole": torch.quantize_per_tensor(values, 0.1, 3, torch.quint8),
        "rows": torch.quantize_per_channel(values, torch.rand(3), torch.arange(3), 0, torch.qint8),
    }
    torch.save(quantized, "in.pt")
    for name, tensor in snugfit.load("in.pt", "torch").items():
        torch.testing.assert_close(tensor, quantized[name].dequantize())
    torch.save({"w": values.to_sparse()}, "in.pt")
    assert 'tensor "w": is a sparse' in refusal("inspect", "in.pt")


def test_a_short_checkpoint():
    for zipped in (True, False):
        torch.save(unit().state_dict(), "in.pt", _use_new_zipfile_serialization=zipped)
        Path("in.pt").write_bytes(Path("in.pt").read_bytes()[:-4000])
        assert "in.pt: is cut short" in refusal("inspect", "in.pt")


def test_int8_is_written_as_codes_and_scales_that_broadcast():
    state = unit().state_dict()
    torch.save(state, "in.pt")
    run("compress", "in.pt", "-o", "out.pt", "--scheme", "int8")
    stored, decoded = torch.load("out.pt", weights_only=True), snugfit.load("out.pt", "torch")
    assert size_of("out.pt") < 0.3 * size_of("in.pt")
    assert stored["net.0.bias"].dtype == torch.float16
    for name in ("net.0.weight", "net.2.weight", "net.4.weight"):
        codes, scales = stored[f"{name}.q"], stored[f"{name}.s"]
        assert (codes.dtype, scales.shape) == (torch.int8, (len(codes), 1))
        assert torch.equal(decoded[name], codes.float() * scales.float())
        assert relative_error(decoded[name], state[name]) < 0.006
    assert "cannot store int4" in refusal("compress", "in.pt", "-o", "out.pt", "--scheme", "int4")


@pytest.mark.parametrize("shape", [(), (256, 1), (256,), (1, 256)])
def test_scales_broadcast_as_in_torch(shape):
    codes, scales = torch.randint(-128, 128, (256, 256)).to(torch.int8), torch.rand(shape).half()
    torch.save({"w.q": codes, "w.s": scales}, "in.pt")
    warning = run("convert", "in.pt", "-o", "out.pt").stderr
    assert ("scales columns" in warning) == (shape == (256,))
    assert torch.equal(torch.load("out.pt")["w"], codes.float() * scales.float())


def test_real_names_that_end_like_parts():
    tensors = {"attention.q": torch.randn(4, 4), "gate.s": torch.randn(4), "steps": torch.arange(2)}
    torch.save(tensors, "in.pt")
    assert_same(snugfit.load("in.pt", "torch"), tensors)
    assert '"gate.s"' in refusal("compress", "in.pt", "-o", "out.pt")
    run("compress", "in.pt", "-o", "out.pt", "--drop", "gate.*")
    assert list(snugfit.load("out.pt")) == ["attention.q", "steps"]


def test_tied_weights_stay_tied():
    table = torch.randn(64, 64)
    torch.save({"embed": table, "head": table, "copy": table.clone()}, "in.pt")
    assert by_name(report("compress", "in.pt", "-o", "out.pt"))["embed"]["aliases"] == ["head"]
    run("convert", "out.pt", "-o", "back.pt")
    back = torch.load("back.pt")
    assert back["embed"].data_ptr() == back["head"].data_ptr() != back["copy"].data_ptr()


def test_bin_shards():
    Path("model").mkdir()
    shards = {"a": "pytorch_model-00001-of-00002.bin", "b": "pytorch_model-00002-of-00002.bin"}
    for name, file in shards.items():
        torch.save({name: torch.randn(2, 2)}, f"model/{file}")
    Path("model/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    assert list(snugfit.load("model")) == ["a", "b"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save):
    cube = np.random.default_rng(0).normal(size=(3, 4, 5))
    arrays = {
        t: (cube * 9).astype(t) for t in ("f2", "f4", "f8", "i1", "i8", "?", "c8", ">f4", ">i2")
    }
    arrays |= {
        "fortran": np.asfortranarray(cube),
        "a/scalar": np.float32(2),
        "empty": np.zeros((0, 2)),
    }
    save("in.npz", **arrays)
    run("convert", "in.npz", "-o", "out.npz")
    written = np.load("out.npz")
    assert list(written) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(written[name], array)
        assert written[name].dtype.name == array.dtype.name


def test_npy_and_what_numpy_cannot_say():
    np.save("w.npy", np.asfortranarray(np.eye(3, 4)))
    np.testing.assert_array_equal(snugfit.load("w.npy")["w"], np.eye(3, 4))
    np.save("names.npy", np.array(["a", "b"], object))
    assert "only arrays of numbers" in refusal("inspect", "names.npy")
    snugfit.save({"w": torch.tensor([1.5], dtype=torch.bfloat16)}, "out.npz")
    assert np.load("out.npz")["w"] == np.float32(1.5)


NOT_NUMBERS = {
    "text": np.array("a transcript"),
    "raw": np.array([b"ab"]),
    "records": np.zeros(2, [(f"field{i}", "f4") for i in range(300)]),
    "day": np.array(["2020-01-01"], "datetime64[D]"),
    "objects": np.array([MakesAFolder()]),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_that_are_not_numbers_are_kept_or_named(save):
    save("in.npz", **NOT_NUMBERS, w=torch.randn(8, 8).numpy())
    before = zipfile.ZipFile(io.BytesIO(Path("in.npz").read_bytes()))
    assert ", ".join(NOT_NUMBERS) in run("compress", "in.npz", "-o", "out.safetensors").stderr
    run("compress", "in.npz", "-o", "in.npz", "--in-place")
    after = zipfile.ZipFile("in.npz")
    assert all(after.read(f"{name}.npy") == before.read(f"{name}.npy") for name in NOT_NUMBERS)
    assert np.load("in.npz")["w.q"].dtype == np.int8
    assert not Path("made-by-the-pickle").exists()


def test_a_sample_may_hold_arrays_that_are_not_numbers():
    layer, x = nn.Linear(4, 4), torch.randn(1, 4)
    torch.save(layer.state_dict(), "in.pt")
    command = ["run", "in.pt", "--mlp", "relu", "--inputs", "x.npz", "-o", "y.npz"]
    np.savez("x.npz", **NOT_NUMBERS, input=x.numpy())
    run(*command)
    np.testing.assert_allclose(np.load("y.npz")["logits"], layer(x).detach(), atol=1e-6)
    np.savez("x.npz", input="text", other=x.numpy())
    assert 'array "input" holds text' in refusal(*command)
    assert not Path("made-by-the-pickle").exists()


def test_a_damaged_npz_is_noticed():
    np.savez("in.npz", w=np.ones((20, 20)))
    content = bytearray(Path("in.npz").read_bytes())
    content[1000] ^= 1
    Path("in.npz").write_bytes(content)
    assert "checksum" in refusal("convert", "in.npz", "-o", "out.pt")


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_nemo(mode):
    state = nn.Linear(8, 4).state_dict()
    torch.save(state, "model_weights.ckpt")
    config = (
        b"encoder:\n  d_model: 512\n  xscaling: false\n  eps: 1.0e-05\n  name: '7'\n  n: null\n"
    )
    with tarfile.open("in.nemo", mode) as archive:
        archive.add("model_weights.ckpt", "./model_weights.ckpt")
        member = tarfile.TarInfo("./model_config.yaml")
        member.size = len(config)
        archive.addfile(member, io.BytesIO(config))
    run("convert", "in.nemo", "-o", "out.safetensors")
    assert all(torch.equal(t, state[name]) for name, t in load_file("out.safetensors").items())
    assert json.loads(safe_open("out.safetensors", "np").metadata()["config"]) == {
        "encoder": {"d_model": 512, "xscaling": False, "eps": 1e-5, "name": "7", "n": None}
    }


@pytest.mark.full
@pytest.mark.parametrize("saved_by", ["safetensors", "torch"])
def test_gpt2_through_each_format_and_back(saved_by):
    folder = Path(snapshot_download("openai-community/gpt2"))
    model = hf.GPT2LMHeadModel.from_pretrained(folder)
    ids = hf.AutoTokenizer.from_pretrained(folder)(" ".join(sentences(4)), return_tensors="pt")
    expected = model(**ids).logits.detach()
    source = folder if saved_by == "safetensors" else "gpt2.pt"
    torch.save(model.state_dict(), "gpt2.pt")
    model.config.save_pretrained("back")
    for suffix in ("safetensors", "pt", "npz", "boopit"):
        ternary = ["--scheme", "ternary", "--max-size", "100MB"] if suffix == "boopit" else []
        run("compress", source, "-o", f"small.{suffix}", *ternary)
        run("convert", f"small.{suffix}", "-o", "back/model.safetensors", "--precision", "float32")
        back, info = hf.GPT2LMHeadModel.from_pretrained("back", output_loading_info=True)
        logits = back(**ids).logits.detach()
        assert not info["missing_keys"]
        assert logits.isfinite().all()
        if not ternary:  # which ruins a model that was not trained for it
            divergence = nn.functional.kl_div(
                logits[0].log_softmax(1), expected[0].softmax(1), reduction="batchmean"
            )
            assert divergence < 0.1
