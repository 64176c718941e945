"""llama.cpp from conda-forge, on a Llama checkpoint with tied embeddings."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from support.cache import CACHE, cached

GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "post_attention_layernorm": "ffn_norm",
    "input_layernorm": "attn_norm",
    "self_attn.o_proj": "attn_output",
    r"self_attn.(\w)_proj": r"attn_\1",
    r"mlp.(\w+)_proj": r"ffn_\1",
}


def program(name: str) -> Path:
    folder = CACHE / "llama.cpp"  # a conda environment cannot be moved, so it is not staged
    if not (folder / "bin/llama-quantize").exists():
        create = ["micromamba", "create", "-yq", "-p", str(folder), "-c", "conda-forge"]
        subprocess.run([*create, "llama.cpp=9222=cpu*"], check=True)
    return folder / "bin" / f"llama-{name}"


@cached("gguf-package")
def gguf_package(path: Path) -> None:
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", str(path)]
    subprocess.run([*install, "gguf==0.17.1"], check=True)


@cached("{}.gguf")
def float_model(path: Path, name: str) -> None:
    """conda-forge's package lacks llama.cpp's own conversion script."""
    sys.path.append(str(gguf_package()))
    gguf = importlib.import_module("gguf")

    folder = Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))
    config = json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())["model"]
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["merges"]])
    writer.add_add_bos_token(False)
    for key, tensor in load_file(folder / "model.safetensors").items():
        own, values = key, tensor.float().numpy()
        for pattern, replacement in GGUF_NAMES.items():
            own = re.sub(pattern, replacement, own)
        if count := heads.get(own.split(".")[-2]):  # its rotations pair neighbouring channels
            halves = values.reshape(count, 2, -1, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(own, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def window_options(text: Path, length: int, count: int) -> list[object]:
    return ["-f", text, "-c", length, "--chunks", count, "-t", os.cpu_count(), "--no-escape"]


def perplexity(*options: object) -> str:
    command = [str(word) for word in (program("perplexity"), *options)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def divergence(model: Path, base_logits: Path, windows: list[object]) -> tuple[float, float]:
    """The mean over the second half of each window, and its standard error."""
    said = perplexity("-m", model, *windows, "--kl-divergence-base", base_logits, "--kl-divergence")
    [(mean, error)] = re.findall(r"Mean\s+KLD:\s+([\d.]+) ±\s+([\d.]+)", said)
    return float(mean), float(error)
