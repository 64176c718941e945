"""SmolLM2 at 4.5 bits beside llama.cpp with an importance matrix, on text of two domains.

Both tools fit to the same tokens and compress the same 210 linear layers. Each file runs in its own
runtime, against that runtime's float model.
"""

from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
import torch
import transformers as hf

import snugfit
from support.cache import cached, debian_package
from support.coreml_models import Call
from support.onnx_models import export

from .measure import ours, run, table
from .peers import llama_cpp

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH, FITTED, UNSEEN = 256, 32, 8  # tokens in a window, and counts of windows
OUR_SCHEMES = ["int4", "lut4-b32"]
PEER_SCHEMES = ["IQ4_NL", "Q4_0"]


@cached("smollm2.onnx")
def source(path: Path) -> None:
    model = hf.AutoModelForCausalLM.from_pretrained(
        NAME, attn_implementation="eager", dtype=torch.float32
    )

    def logits(m: torch.nn.Module, ids: torch.Tensor) -> torch.Tensor:
        places = torch.arange(ids.shape[1])
        bias = (places[None] > places[:, None]).float()[None, None] * torch.finfo(torch.float32).min
        return m(ids, attention_mask=bias, position_ids=places[None], use_cache=False)[0]

    axes = {"input_ids": {1: "tokens"}, "logits": {1: "tokens"}}
    export(Call(logits, model), {"input_ids": np.array([[1, 2, 3]])}, "logits", path, axes)


def texts() -> dict[str, str]:
    folder = debian_package("fortunes") / "usr/share/games/fortunes"
    files = (folder / name for name in ("wisdom", "science", "people"))
    sayings = [saying for file in files for saying in file.read_text().split("\n%\n")]
    np.random.default_rng(0).shuffle(sayings)
    manual = [topics[name] for name in ("assignment", "calls", "import", "try", "typesseq")]
    parts = {"fitted": sayings[::2], "same": sayings[1::2], "other": manual}
    return {
        key: "\n".join(" ".join(p.split()) for p in part)[:60_000] for key, part in parts.items()
    }


def windows(text: str, count: int) -> np.ndarray:
    ids = hf.AutoTokenizer.from_pretrained(NAME)(text, verbose=False).input_ids
    return np.array(ids[: count * LENGTH], np.int64).reshape(count, LENGTH)


def log_probabilities(model: Path, ids: np.ndarray) -> torch.Tensor:
    """For the tokens that llama.cpp scores: the second half of each window, less the last."""
    session = onnxruntime.InferenceSession(model)
    rows = [session.run(None, {"input_ids": w[None]})[0][0, LENGTH // 2 : -1] for w in ids]
    return torch.tensor(np.concatenate(rows)).log_softmax(1)


def interval(mean: float, error: float) -> str:
    return f"{mean:.3f} ± {2 * error:.3f}"


def our_rows(work: Path) -> Iterator[list[object]]:
    np.savez(work / "fitted.npz", input_ids=windows(texts()["fitted"], FITTED))
    unseen = np.concatenate([windows(texts()[domain], UNSEEN) for domain in ("same", "other")])
    expected = log_probabilities(source(), unseen)
    tables = [t.name for t in snugfit.inspect(source()).tensors if expected.shape[1] in t.shape]
    options = [f"--set={name}=float32" for name in tables] + ["--calibrate", work / "fitted.npz"]
    for scheme in OUR_SCHEMES:
        output = work / f"{scheme}.onnx"
        cost = ours("compress", source(), "-o", output, "--scheme", scheme, *options, repeats=1)
        layers = [
            t for t in snugfit.inspect(output).tensors if t.is_weight and t.name not in tables
        ]
        bits = 8 * sum(t.bytes for t in layers) / sum(np.prod(t.shape) for t in layers)
        terms = expected.exp() * (expected - log_probabilities(output, unseen))
        domains = terms.sum(1).reshape(2, -1)
        cells = [interval(d.mean().item(), d.std().item() / len(d) ** 0.5) for d in domains]
        yield [f"snugfit `{scheme}`", bits, *cells, cost]


def peer_rows(work: Path) -> Iterator[list[object]]:
    model, matrix, options = llama_cpp.float_model(NAME), work / "matrix.gguf", {}
    for key, text in texts().items():
        (work / key).write_text(text)
        options[key] = llama_cpp.window_options(
            work / key, LENGTH, FITTED if key == "fitted" else UNSEEN
        )
    observing = run(
        llama_cpp.program("imatrix"), "-m", model, *options.pop("fitted"), "--no-ppl", "-o", matrix
    )
    for key, own in options.items():
        llama_cpp.perplexity("-m", model, *own, "--kl-divergence-base", work / f"{key}.logits")
    quantize = [llama_cpp.program("quantize"), "--pure", "--token-embedding-type", "f32"]
    for scheme in PEER_SCHEMES:
        output = work / f"{scheme}.gguf"
        cost = run(*quantize, "--imatrix", matrix, model, output, scheme)
        cost.seconds += observing.seconds
        cost.mebibytes = max(cost.mebibytes, observing.mebibytes)
        found = (
            llama_cpp.divergence(output, work / f"{k}.logits", own) for k, own in options.items()
        )
        yield [f"llama.cpp {scheme}", 4.5, *(interval(*pair) for pair in found), cost]


def main(work: Path) -> None:
    header = ["Tool", "Bits a weight", "KL, same domain", "KL, another", "Cost"]
    table(header, (row for rows in (peer_rows, our_rows) for row in rows(work)))
