"""What users call today for each of snugfit's jobs."""

import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

import _tools
import coremltools as ct
import numpy as np
import onnx
import onnxruntime
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from oracle import mlpackage_oracle as oracle
from support import boopit_reference
from support.mnn_runtime import MODES, Module, converter_arguments

Tensors = dict[str, torch.Tensor]
MNN_FLAGS = {
    "float32": [],
    "float16": ["--fp16"],
    "int8": ["--weightQuantBits", 8],
    "int4": ["--weightQuantBits", 4, "--weightQuantBlock", 32],
}
COREML_VARIANTS = {"int8": "int8_linear", "int4": "int4_linear", "lut4": "4bit_palettize"}


def load(path: str) -> Tensors:
    if path.endswith(".npz"):
        return {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    return torch.load(path) if path.endswith(".pt") else load_file(path)


def rounded(name: str, tensor: torch.Tensor, scheme: str) -> Tensors:
    if tensor.ndim < 2 or scheme == "float32":
        return {name: tensor}
    if scheme == "float16":
        return {name: tensor.half()}
    rows = tensor.flatten(1)
    scales = rows.abs().amax(1, keepdim=True) / 127
    return {f"{name}.q": (rows / scales).round().to(torch.int8), f"{name}.s": scales}


def write_checkpoint(source: str, output: str, scheme: str) -> None:
    if output.endswith(".boopit"):
        Path(output).write_bytes(boopit_reference.dumps(load(source), {}))
        return
    tensors = {k: v for item in load(source).items() for k, v in rounded(*item, scheme).items()}
    if output.endswith(".npz"):
        np.savez(output, **{name: tensor.numpy() for name, tensor in tensors.items()})
    else:
        (torch.save if output.endswith(".pt") else save_file)(tensors, output)


def script(name: str, *arguments: str) -> None:
    sys.argv[1:] = arguments
    runpy.run_path(str(Path(__file__).with_name(f"{name}.py")))


def mnnconvert(source: str, output: str, scheme: str) -> None:
    """It prints as it goes."""
    kept = os.dup(1)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    _tools.mnnconvert(converter_arguments(source, output, *MNN_FLAGS[scheme]))
    os.dup2(kept, 1)


def simplify(source: str, output: str) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = output
    onnxruntime.InferenceSession(source, options)


def outputs(path: str, inputs: str, modes: list[str]) -> object:
    feed = dict(np.load(inputs))
    if path.endswith(".onnx"):
        return onnxruntime.InferenceSession(path).run(None, feed)
    if path.endswith(".mnn"):
        return [Module(path, mode, threads=2)(feed) for mode in modes]
    return oracle.run(Path(path), feed)


def differences(reference: str, candidate: str) -> object:
    expected, actual = load(reference), load(candidate)
    return [(actual[name] - tensor).norm() / tensor.norm() for name, tensor in expected.items()]


def shapes(path: str) -> object:
    if path.endswith(".safetensors"):
        with safe_open(path, "np") as file:
            return [file.get_slice(name).get_shape() for name in file.keys()]  # noqa: SIM118
    return (
        ct.utils.load_spec(path)
        if path.endswith(".mlpackage")
        else onnx.load(path)
        if path.endswith(".onnx")
        else load(path)
    )


def peer_for(
    command: str, source: str, other: str = "", scheme: str = "float32", inputs: str = "", **_: str
) -> tuple[str, Callable[[], object]] | None:
    """The module that it takes, and the call. None if no tool does that job."""
    kind, last = Path(source).suffix, Path(other or source).suffix
    module = {".onnx": "onnxruntime", ".mnn": "MNN", ".mlpackage": "coremltools"}.get(last, "torch")
    theirs = f"their-{other}"
    if command == "inspect" and kind != ".mnn":
        module = {".onnx": "onnx", ".safetensors": "safetensors.numpy"}.get(kind, module)
        return module, lambda: shapes(source)
    if command in ("run", "verify"):
        if not inputs:
            return module, lambda: differences(source, other)
        modes = list(MODES) if other else ["default"]
        return module, lambda: [outputs(path, inputs, modes) for path in (source, other) if path]
    if command in ("inspect", "sweep"):
        return None
    if module == "torch" and (last == ".boopit" or scheme in ("float32", "float16", "int8")):
        return module, lambda: write_checkpoint(source, theirs, scheme)
    if last == ".mnn" and scheme in MNN_FLAGS:
        return "_tools", lambda: mnnconvert(source, theirs, scheme)
    if kind == last == ".onnx" and scheme == "float32":
        return module, lambda: simplify(source, theirs)
    if kind == last == ".onnx" and scheme in ("int8", "int4"):
        return module, lambda: script(
            "onnxruntime_quantize", source, theirs, "int7" if scheme == "int8" else scheme
        )
    if kind == last == ".mlpackage" and scheme in COREML_VARIANTS:
        return module, lambda: script(
            "coremltools_variants", source, "theirs", COREML_VARIANTS[scheme]
        )
    return None
