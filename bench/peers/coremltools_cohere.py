"""CHECKPOINT OUTPUT: the Cohere encoder to Core ML, by tracing it and calling coremltools."""

import sys
from pathlib import Path

import torch

from support import fastconformer as fc
from support.coreml_models import export

model = fc.load_cohere(Path(sys.argv[1]))
inputs = {name: torch.from_numpy(value) for name, value in fc.cohere_sample(3001).items()}
export(fc.traced_cohere(model, 3001, uses_length=False), inputs, ["hidden_states"], sys.argv[2])
