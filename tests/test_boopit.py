import json
from pathlib import Path

import pytest
import torch

import snugfit
from support import boopit_reference as reference
from support.cli import by_name, refusal, report, run, size_of

CONFIG = {"width": 24, "name": "bööp", "dropout": 1e-05, "depth": 1}
TIED = ["tok_emb.weight", "lm_head.weight"]
TERNARY = "--scheme", "ternary"


def parameters():
    """Multiples of 1/64, whose mean is the same in any order of summation."""
    shapes = {
        "tok_emb.weight": (32, 16),
        "norm.weight": (16,),
        "conv.weight": (2, 3, 3),
        "mlp.weight": (8, 8),
    }
    return {name: (torch.randn(shape) * 16).round() / 64 for name, shape in shapes.items()}


def test_the_same_bytes_as_the_reference():
    tensors = parameters()
    state = {"lm_head.weight": tensors["tok_emb.weight"]} | tensors
    torch.save({"model": state, "config": CONFIG, "extra": {"step": 9}}, "in.pt")
    dry = report("compress", "in.pt", "-o", "out.boopit", *TERNARY, "--dry-run")
    run("compress", "in.pt", "-o", "out.boopit", *TERNARY)
    assert Path("out.boopit").read_bytes() == reference.dumps(tensors, CONFIG, TIED, {"step": 9})
    assert dry["bytes_after"] == size_of("out.boopit")


def test_reading_restores_the_tie_and_repacking_changes_nothing():
    content = reference.dumps(parameters(), CONFIG, TIED, {"step": 9})
    Path("in.boopit").write_bytes(content)
    loaded, (_, expected) = snugfit.load("in.boopit", "torch"), reference.loads(content)
    assert loaded["lm_head.weight"] is loaded["tok_emb.weight"]
    assert all(torch.equal(loaded[name].float(), tensor) for name, tensor in expected.items())
    run("convert", "in.boopit", "-o", "decoded.safetensors")
    for source in ("in.boopit", "decoded.safetensors"):
        run("convert", source, "-o", "again.boopit")
        header, tensors = reference.loads(Path("again.boopit").read_bytes())
        assert (header["config"], header["tied"], header["extra"]) == (CONFIG, TIED, {"step": 9})
        assert tensors.keys() == expected.keys()
        assert all(torch.equal(tensors[name], tensor) for name, tensor in expected.items())


def test_untied_weights_are_not_declared_tied():
    tensors = parameters()
    snugfit.save(tensors | {"lm_head.weight": torch.randn(32, 16)}, "out.boopit", "ternary")
    header, stored = reference.loads(Path("out.boopit").read_bytes())
    assert header["tied"] == []
    assert "lm_head.weight" in stored


def test_config_from_beside_the_model_or_from_options():
    torch.save(parameters(), "in.pt")
    Path("config.json").write_text(json.dumps(CONFIG, indent=1), "utf-8-sig", newline="\r\n")
    for options, config in (([], CONFIG), (["--config", '{"width": 1}'], {"width": 1})):
        run("compress", "in.pt", "-o", "out.boopit", *TERNARY, "--extra", "config.json", *options)
        header, _ = reference.split(Path("out.boopit").read_bytes())
        assert (header["config"], header["extra"]) == (config, CONFIG)


def test_ternarizing_must_be_asked_for_unless_it_is_exact():
    torch.save(parameters(), "in.pt")
    for command in ("compress", "convert"):
        assert "--scheme ternary" in refusal(command, "in.pt", "-o", "out.boopit")
    weight = torch.tensor([[-1, 0, 1, 1, 0], [0, 0, -1, 0, 1]]) * 0.25
    torch.save({"w": weight}, "in.pt")
    run("compress", "in.pt", "-o", "once.boopit")
    run("compress", "once.boopit", "-o", "twice.boopit", *TERNARY)
    for name in ("once.boopit", "twice.boopit"):
        assert torch.equal(reference.loads(Path(name).read_bytes())[1]["w"], weight)


def test_buffers_that_the_format_cannot_say_must_be_dropped():
    torch.save(
        parameters() | {"norm.batches": torch.tensor(3), "huge": torch.tensor([1e5])}, "in.pt"
    )
    command = "compress", "in.pt", "-o", "out.boopit", *TERNARY
    assert '"norm.batches"' in refusal(*command)
    assert 'tensor "huge"' in refusal(*command, "--drop", "*.batches")
    assert "matches no tensor" in refusal(*command, "--drop", "nothing")
    assert (
        by_name(report(*command, "--drop", "*.batches", "--drop", "huge")).keys()
        == parameters().keys()
    )


def test_the_size_limit_is_7_mib_by_default():
    torch.save({"w": torch.randn(4, 4), "table": torch.zeros(3_700_000)}, "in.pt")
    message = refusal("compress", "in.pt", "-o", "out.boopit", *TERNARY, status=1)
    assert "needs 7400" in message
    assert "table: 7.06 MiB" in message
    run("compress", "in.pt", "-o", "out.boopit", *TERNARY, "--max-size", "8MiB")


def test_infinity_in_the_header_as_python_writes_it():
    Path("in.boopit").write_bytes(
        reference.dumps(parameters(), CONFIG, extra={"loss": float("inf")})
    )
    assert "read as null" in run("inspect", "in.boopit").stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda header, data: (header, b"\xf3" + data[1:]), 'tensor "tok_emb.weight": byte 0'),
        (lambda header, data: (header, data[:-1]), 'tensor "mlp.weight"'),
        (lambda header, data: (header | {"format": "boopit-2"}, data), "boopit-2"),
        (
            lambda header, data: (json.loads(json.dumps(header).replace("fp16", "fp8")), data),
            'tensor "conv.weight"',
        ),
    ],
)
def test_damage_is_refused(damage, cause):
    whole = reference.split(reference.dumps(parameters(), CONFIG))
    Path("in.boopit").write_bytes(reference.join(*damage(*whole)))
    assert cause in refusal("convert", "in.boopit", "-o", "out.pt")
