"""[SECONDS [PARSER..]]: fuzzes each parser, starting from the files that the quick tests write."""

import hashlib
import os
import re
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from safetensors.numpy import save_file

from support.cli import ROOT

BUILD = ROOT / "build/sanitized"
LONGEST_SEED = 24_000
PATTERNS = {
    "safetensors": ["*.safetensors"],
    "pickle": ["*.pt", "*.bin"],
    "npy": ["*.npz", "*.npy"],
    "boopit": ["*.boopit"],
    "nemo": ["*.nemo"],
    "onnx": ["*.onnx"],
    "coreml": ["*.mlpackage"],
    "mnn": ["*.mnn"],
    "recipe": ["*.toml"],
    "onnx-export": ["*.onnx"],
    "coreml-lift": ["*.mlpackage"],
    "vocabulary": ["tokenizer.json", "tokens.txt", "*vocab.json"],
    "bundle": ["*decoder.onnx", "*joint.onnx"],
    "transcript": ["[0-9]*.txt"],
}


def seed_of(path):
    """A package is one input, as fuzz.cpp takes it apart."""
    if not path.is_dir():
        return path.read_bytes() if path.is_file() else b""
    files = (
        path / "Data/com.apple.CoreML" / name for name in ("model.mlmodel", "weights/weight.bin")
    )
    spec, weights = map(seed_of, files)
    return struct.pack("<I", len(spec)) + spec + weights


def bundle_in(path):
    try:
        entries = onnx.load(path, load_external_data=False).metadata_props
    except DecodeError:  # some tests damage their files
        return b""
    return "".join(entry.value for entry in entries if entry.key == "snugfit.bundle").encode()


def gather_seeds():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "pytest", f"--basetemp={folder}/tests"], check=True)
        for parser, patterns in PATTERNS.items():
            corpus = BUILD / "corpus" / parser
            corpus.mkdir(parents=True, exist_ok=True)
            for path in (path for pattern in patterns for path in Path(folder).rglob(pattern)):
                seed = bundle_in(path) if parser == "bundle" else seed_of(path)
                if len(seed) <= LONGEST_SEED:
                    (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


def fuzz(parser, seconds):
    finds = BUILD / "finds"
    finds.mkdir(exist_ok=True)
    command = [BUILD / "bin/snugfit_fuzz", f"--parser={parser}", BUILD / "corpus" / parser]
    command += [f"-max_total_time={seconds}", f"-max_len={LONGEST_SEED}", "-timeout=20"]
    command += ["-rss_limit_mb=3000", f"-artifact_prefix={finds}/{parser}-", "-print_final_stats=1"]
    in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None  # each output is synced
    log = BUILD / f"{parser}.log"
    with tempfile.TemporaryDirectory(dir=in_memory) as folder, log.open("w") as stream:
        weights = {name: np.float32(np.arange(64).reshape(2, 32)) for name in ("embed", "layer.0")}
        save_file(weights, f"{folder}/weights.safetensors")
        done = subprocess.run(command, cwd=folder, stderr=stream, check=False)
    if done.returncode:
        print(f"{parser}: FAILED, see {log}", flush=True)
    else:
        runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", log.read_text(errors="replace"))[0]
        print(f"{parser}: no fault in {runs} inputs, which reached {edges} edges", flush=True)
    return done.returncode == 0


def main(seconds="300", *parsers):
    if not (BUILD / "corpus").exists():
        gather_seeds()
    with ThreadPoolExecutor(int(os.environ.get("FUZZ_JOBS", os.cpu_count()))) as pool:
        return (
            0 if all(list(pool.map(lambda name: fuzz(name, seconds), parsers or PATTERNS))) else 1
        )


sys.exit(main(*sys.argv[1:]))
