"""The commands and the Python in the manual run as they are written."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import snugfit
from support.cli import DIGITS, ROOT
from support.hard_values import weight
from support.onnx_graphs import save
from test_speech import write_recognizer

PAGES = ["calibration", "checkpoints", "coreml", "onnx", "python", "schemes", "verify"]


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


@pytest.mark.parametrize("name", PAGES)
def test_a_page(name, users_files):
    page = ROOT / f"docs/{name}.md"
    for recipe in blocks(page, "toml"):
        Path("recipe.toml").write_text(recipe)
    commands = [["bash", "-ec", script] for script in blocks(page, "sh")]
    commands += [[sys.executable, "-c", program] for program in blocks(page, "python")]
    assert commands
    for command in commands:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
