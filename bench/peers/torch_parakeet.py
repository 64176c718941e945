"""CHECKPOINT OUTPUT: exports the encoder of Parakeet TDT to ONNX with torch, at open sizes."""

import sys

import numpy as np
import torch
import transformers as hf

from support.coreml_models import Call
from support.onnx_models import export

model = hf.ParakeetForTDT.from_pretrained(sys.argv[1], dtype=torch.float32)
sample = {"features": np.zeros((1, 100, 128), np.float32), "mask": np.ones((1, 100), np.int64)}
axes = {name: {0: "batch", 1: f"{name}_frames"} for name in (*sample, "encoded")}
encoder = Call(lambda m, x, mask: m(x, attention_mask=mask)[0], model.encoder)
export(encoder, sample, "encoded", sys.argv[2], axes)
