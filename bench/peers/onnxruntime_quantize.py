"""SOURCE OUTPUT int8|int4: compresses with ONNX Runtime's own quantizers."""

import logging
import sys

import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

logging.disable(logging.WARNING)
source, output, scheme = sys.argv[1:]
if scheme == "int8":
    quantize_dynamic(source, output, per_channel=True, weight_type=QuantType.QInt8)
else:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(output)
