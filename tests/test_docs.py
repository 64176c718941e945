"""The commands and the Python in the manual run as they are written."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import snugfit
from support import fastconformer as fc
from support import seeded_recognizers as seeded
from support import toy_recognizers as toy
from support.cli import DIGITS, ROOT
from support.hard_values import weight
from support.onnx_graphs import save
from support.pocket_tts import pocket_tts
from test_speech import write_recognizer

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def users_files():
    Path("examples").symlink_to(ROOT / "examples")
    shutil.copytree(
        DIGITS / "digits_encoder.mlpackage", "parakeet/parakeet_ctc_mel_encoder.mlpackage"
    )
    shutil.copytree(
        DIGITS / "digits_classifier.mlpackage", "parakeet/parakeet_ctc_decoder.mlpackage"
    )
    for name in ("model.pt", "model.safetensors"):
        snugfit.save({"embed.weight": weight(8, 32), "layer.weight": weight(32, 32)}, name)
    save(
        "g (float[N, 64] x) => (float[N, 32] y) { y = MatMul(x, w) }",
        "model.onnx",
        w=weight(64, 32),
    )
    write_recognizer("recognizer", np.eye(4))
    for folder in ("samples", "speech"):
        Path(folder).mkdir()
    for i in range(8):
        np.savez(f"samples/{i}.npz", x=weight(20, 64, seed=i))
        soundfile.write(f"speech/{i}.wav", weight(32, seed=i), 16000)


def write_checkpoints(cohere, parakeet):
    torch.manual_seed(0)
    fc.Cohere(24, **fc.TINY).save(Path(cohere))
    fc.tiny_parakeet().save_pretrained(parakeet)


def files_for_the_readme():
    write_checkpoints("cohere-transcribe", "unused")
    seeded.save_whisper(seeded.whisper(), "whisper-base")
    shutil.copy("model.onnx", "flow.onnx")
    shutil.copy(ROOT / "examples/datapath/int8/ADC8.pt", "adder.pt")
    runpy.run_path(ROOT / "examples/datapath/tables.py")["write_tables"](Path("tables"))
    shutil.copy("tables/ADC8.npz", "table.npz")


def files_for_exporting():
    shutil.rmtree("parakeet")
    write_checkpoints("cohere-transcribe", "parakeet-ctc-0.6b")
    text = "g (int64[1, T] input_ids) => (float[1, T, 32] y) { y = Gather(w, input_ids) }"
    save(text, "model.onnx", w=weight(128, 32))
    for i in range(8):
        np.savez(f"samples/{i}.npz", input_ids=np.arange(128)[None])


def files_for_layouts():
    fc.save_parakeet(seeded.transducer(), Path("parakeet-tdt-0.6b-v3"))
    seeded.save_whisper(seeded.whisper(), "whisper-base")


def files_for_recognizers():
    for folder in ("recognizer", "speech"):
        shutil.rmtree(folder)
    seeded.save_whisper(seeded.whisper(), "whisper-base")
    toy.write_ctc("recognizer")
    toy.write_speech("speech", clips=12)


OWN_FILES = {
    "recognizers": files_for_recognizers,
    "layouts": files_for_layouts,
    "README": files_for_the_readme,
    "coreml-export": files_for_exporting,
    "mnn": lambda: shutil.copytree(pocket_tts("tiny"), "models"),
}


def commands(page):
    """`./dev` is what runs this test, and test_install.py has the rest of the README's first block."""
    scripts = [script for script in blocks(page, "sh") if not script.startswith("./dev")]
    return [["bash", "-ec", script] for script in scripts] + [
        [sys.executable, "-c", program] for program in blocks(page, "python")
    ]


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.stem)
def test_a_page(page, users_files):
    if page.stem in OWN_FILES:
        OWN_FILES[page.stem]()
    for recipe in blocks(page, "toml"):
        Path("recipe.toml").write_text(recipe)
    for command in commands(page):
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr


def test_each_benchmark_has_its_section():
    names = {p.stem for p in (ROOT / "bench").glob("*.py") if "\ndef main(" in p.read_text()}
    headings = re.findall(r"^## .*", (ROOT / "docs/benchmarks.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", "".join(headings))) == names


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
