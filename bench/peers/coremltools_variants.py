"""SOURCE OUTPUT VARIANT...: compresses a package, or each in a folder, with coremltools."""

import sys
from pathlib import Path

import coremltools as ct
import coremltools.optimize.coreml as cto

LINEAR, PALETTE = cto.OpLinearQuantizerConfig, cto.OpPalettizerConfig
SETTINGS = {
    "int8_linear": LINEAR(mode="linear", granularity="per_channel"),
    "int4_linear": LINEAR(dtype="int4", granularity="per_block", block_size=32),
    "6bit_palettize": PALETTE(mode="kmeans", nbits=6),
    "4bit_palettize": PALETTE(mode="kmeans", nbits=4),
}

source, output = map(Path, sys.argv[1:3])
for variant in sys.argv[3:]:
    compress = cto.linear_quantize_weights if "linear" in variant else cto.palettize_weights
    for package in sorted(source.glob("*.mlpackage")) or [source]:
        model = ct.models.MLModel(str(package), skip_model_load=True)
        (output / variant).mkdir(parents=True, exist_ok=True)
        small = compress(model, cto.OptimizationConfig(SETTINGS[variant]))
        small.save(str(output / variant / package.name))
