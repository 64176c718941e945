"""SOURCE OUTPUT int7|uint8|int4|gptq [DATA]: compresses with ONNX Runtime's own quantizers."""

import logging
import sys
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import (
    GPTQWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
)

logging.disable(logging.WARNING)
source, output, scheme = sys.argv[1:4]
if scheme in ("int7", "uint8"):
    # Its convolutions of integers are slower than floats, so it is best without them.
    quantize_dynamic(
        source,
        output,
        op_types_to_quantize=["MatMul", "Gather", "LSTM"],
        per_channel=True,
        reduce_range=scheme == "int7",
        weight_type=QuantType.QInt8 if scheme == "int7" else QuantType.QUInt8,
    )
else:
    method = None
    if scheme == "gptq":
        samples = [dict(np.load(file)) for file in sorted(Path(sys.argv[4]).iterdir())]
        method = GPTQWeightOnlyQuantConfig(samples, block_size=32, actorder=False)
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, algo_config=method
    )
    quantizer.process()
    quantizer.model.save_model_to_file(output)
