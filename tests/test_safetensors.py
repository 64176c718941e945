import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file, save_model

import snugfit
from support.cli import ROOT, by_name, refusal, report, run, size_of
from support.coreml_weights import relative_error
from support.hard_values import must_compress, must_stay_exact, weight

IN, OUT = "in.safetensors", "out.safetensors"


def save(tensors, path=IN, **options):
    save_file({k: torch.as_tensor(v) for k, v in tensors.items()}, path, **options)
    return path


def decode_by_the_docs(path, name):
    """Follows docs/formats.md, with the safetensors package as the reader."""
    with safe_open(path, "np") as file:
        entry = json.loads(file.metadata()["snugfit.tensors"])[name]
        parts = {k[len(name) :]: file.get_tensor(k) for k in file.keys() if k[:-2] == name}  # noqa: SIM118
    shape, kind = entry["shape"], entry["scheme"].split("-")[0]
    count, codes = np.prod(shape), parts[".q"].ravel().astype(np.int64)
    if kind == "ternary":
        codes = (codes[:, None] // 3 ** np.arange(5) % 3 - 1).ravel()[:count]
    elif (bits := int(kind[3:])) < 8:
        stream = np.unpackbits(parts[".q"], bitorder="little")[: count * bits].reshape(-1, bits)
        codes = stream @ 2 ** np.arange(bits)
        if kind.startswith("int"):
            codes -= codes >> (bits - 1) << bits
    if ".p" in parts:
        codes = np.take_along_axis(parts[".p"], codes.reshape(len(parts[".p"]), -1), 1)
    scales = parts.get(".s", np.ones(1)).reshape(-1, 1).astype(np.float32)
    steps = codes.reshape(len(scales), -1) - parts.get(".z", np.zeros(1)).reshape(-1, 1)
    return (
        torch.tensor(steps.astype(np.float32) * scales)
        .reshape(shape)
        .to(getattr(torch, entry["dtype"]))
    )


SCHEMES = ["int8", "int8-asym", "int8-tensor", "int7", "int5-asym", "int4", "int3-channel", "int2"]
SCHEMES += ["lut1", "lut3-g4", "lut5-scaled", "lut8", "ternary", "ternary-channel", "ternary-b16"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_documented_layout_decodes_to_what_convert_gives(scheme, dtype):
    tensors = {"w": torch.tensor(weight(12, 64, 3)).to(dtype), "bias": torch.randn(12)}
    tensors["steps"] = torch.arange(3)
    result = report("compress", save(tensors, metadata={"by": "me"}), "-o", OUT, "--scheme", scheme)
    assert result["bytes_after"] == size_of(OUT)
    run("convert", OUT, "-o", "back.safetensors")
    back = load_file("back.safetensors")
    assert back.keys() == tensors.keys()
    assert torch.equal(back["w"], decode_by_the_docs(OUT, "w"))
    error = relative_error(back["w"].float(), tensors["w"].float())
    assert error == pytest.approx(by_name(result)["w"]["error"], rel=1e-3)
    assert all(torch.equal(back[name], tensors[name]) for name in ("bias", "steps"))
    assert safe_open("back.safetensors", "np").metadata() == {"by": "me", "format": "pt"}


def test_a_file_of_format_version_1_still_opens():
    stored = ROOT / "tests/data/version1.safetensors"
    loaded = snugfit.load(stored, "torch")
    assert loaded.keys() == {"affine", "palette", "ternary", "tied", "bias"}
    for name, limit in (("affine", 0.1), ("palette", 0.2), ("ternary", 0.6)):
        assert torch.equal(loaded[name], decode_by_the_docs(stored, name))
        assert relative_error(loaded[name], weight(4, 32)) < limit


def test_a_later_format_version_is_refused():
    save({"w": weight(2, 2)}, metadata={"snugfit.version": "2", "snugfit.tensors": "{}"})
    assert "version 2" in refusal("inspect", IN)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_special_values_stay_exact_and_lookalikes_do_not(dtype):
    exact, ordinary = must_stay_exact(), must_compress()
    tensors = {k: torch.tensor(v).to(dtype) for k, v in (exact | ordinary).items()}
    result = by_name(report("compress", save(tensors), "-o", OUT, "--scheme", "int4"))
    assert {name for name, t in result.items() if t["changed"]} == set(ordinary)
    written = load_file(OUT)
    for name in exact:
        assert "exact" in result[name]["note"]
        torch.testing.assert_close(written[name], tensors[name], rtol=0, atol=0, equal_nan=True)


def test_a_rule_overrides_protection_with_a_warning():
    save(must_stay_exact())
    assert "filter bank" in run("compress", IN, "-o", OUT, "--set", "c0=int8").stderr
    assert "c0.q" in load_file(OUT)
    assert "nothing would be compressed" in refusal("compress", IN, "-o", OUT, "--set", "*=int8")


def test_rows_that_blocks_do_not_divide_get_a_stated_fallback():
    expected = {1: "channel", 31: "channel", 33: "channel", 172: "b43", 250: "b25"}
    save({str(size): weight(16, size) for size in expected})
    tensors = by_name(report("compress", IN, "-o", OUT, "--scheme", "int4-b32"))
    written = load_file(OUT)
    for size, suffix in expected.items():
        tensor = tensors[str(size)]
        assert tensor["encoding"] == f"int4-{suffix}"
        assert "int4-b32 does not fit" in tensor["note"]
        stored = written[f"{size}.q"].nbytes + written[f"{size}.s"].nbytes
        assert tensor["bits_per_weight"] == pytest.approx(8 * stored / (16 * size))


def test_a_rule_with_a_block_that_does_not_divide_is_refused():
    message = refusal("compress", save({"w": weight(8, 33)}), "-o", OUT, "--set", "w=int4-b32")
    assert 'tensor "w"' in message
    assert "--set w=int4-b32" in message


def test_a_tiny_row_is_not_flattened():
    values = weight(2, 64) * np.float32([[1], [1e-9]])
    run("compress", save({"w": values}), "-o", OUT, "--scheme", "int4")
    assert relative_error(snugfit.load(OUT)["w"][1], values[1]) < 0.15


def test_narrowing_never_makes_an_infinity():
    save({"big": np.float32([[1e5, 1], [2, 3]]), "w": weight(4, 4)})
    tensors = by_name(report("compress", IN, "-o", OUT, "--scheme", "float16"))
    assert "beyond float16" in tensors["big"]["note"]
    assert load_file(OUT)["big"][0, 0] == 1e5
    assert load_file(OUT)["w"].dtype == torch.float16


def test_real_names_that_end_like_parts():
    tensors = {"a.q": torch.ones(2, 2, dtype=torch.int8), "a.s": torch.ones(1), "w": weight(4, 8)}
    run("compress", save(tensors), "-o", OUT)
    assert snugfit.load(OUT).keys() == tensors.keys()
    assert '"w.s"' in refusal("compress", save(tensors | {"w.s": torch.ones(4)}), "-o", OUT)


def test_ties_that_the_safetensors_package_recorded_are_restored():
    model = torch.nn.Sequential(torch.nn.Embedding(8, 4), torch.nn.Linear(4, 8, bias=False))
    model[1].weight = model[0].weight
    save_model(model, IN)
    run("compress", IN, "-o", OUT)
    assert len(load_file(OUT)) == 2  # codes and scales, once
    run("convert", OUT, "-o", "back.safetensors")
    model.load_state_dict(load_file("back.safetensors"))


@pytest.fixture
def shards():
    Path("model").mkdir()
    names = {name: f"model-0000{i}-of-00002.safetensors" for i, name in enumerate("ab", 1)}
    for name, file in names.items():
        save({name: weight(4, 32)}, f"model/{file}")
    Path("model/model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    return Path("model")


def test_shards_with_and_without_an_index(shards):
    assert set(by_name(report("compress", shards, "-o", OUT))) == {"a", "b"}
    (shards / "model.safetensors.index.json").unlink()
    assert set(by_name(report("inspect", shards))) == {"a", "b"}
    (shards / "model-00002-of-00002.safetensors").unlink()
    assert "one of 2 shards" in refusal("inspect", shards)


def test_an_index_cannot_point_outside_or_at_nothing(shards):
    (shards / "model-00002-of-00002.safetensors").rename("b.safetensors")
    assert "model-00002-of-00002.safetensors" in refusal("inspect", shards)
    index = {"weight_map": {"b": "../b.safetensors"}}
    (shards / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "outside" in refusal("inspect", shards)


def test_a_hub_cache_snapshot_with_odd_characters_and_a_trailing_slash(shards):
    snapshot = Path("mon modèle/snapshots/abc")
    snapshot.mkdir(parents=True)
    shutil.move(shards, "mon modèle/blobs")
    for blob in Path("mon modèle/blobs").iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    run("compress", f"{snapshot}/", "-o", "petit modèle.SAFETENSORS")
    assert snugfit.load("petit modèle.SAFETENSORS").keys() == {"a", "b"}


def test_files_that_are_not_whole():
    whole = Path(save({"w": weight(8, 8)})).read_bytes()
    for content, cause in (
        (whole[:-3], f"expected at least {len(whole)} bytes"),
        (whole[:20], "cut short"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (whole.replace(b"[8,8]", b"[8,9]"), 'tensor "w"'),
    ):
        Path(IN).write_bytes(content)
        message = refusal("compress", IN, "-o", OUT)
        assert IN in message
        assert cause in message
