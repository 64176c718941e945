"""Small Core ML packages, written by coremltools from programs in its own builder."""

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from coremltools.proto import Model_pb2

SPEC = "Data/com.apple.CoreML/model.mlmodel"
WEIGHTS = "Data/com.apple.CoreML/weights/weight.bin"


def save(body, specs, path="in.mlpackage", target="iOS17", **options):
    """`specs` may be shapes of fp32 inputs. No pass changes the program."""
    specs = [mb.TensorSpec(i, types.fp32) if isinstance(i, tuple) else i for i in specs]
    program = mb.program(specs, opset_version=ct.target[target])(body)
    ct.convert(
        program,
        minimum_deployment_target=ct.target[target],
        pass_pipeline=ct.PassPipeline.EMPTY,
        compute_precision=ct.precision.FLOAT32,
        skip_model_load=True,
        **options,
    ).save(str(path))
    return path


def save_products(weights, path="in.mlpackage", target="iOS17", dtype=np.float16):
    """A package in which each named matrix is the weight of a `linear`."""
    widest = max(w.shape[1] for w in weights.values())

    def body(x):
        x = mb.cast(x=x, dtype="fp16" if dtype == np.float16 else "fp32")
        return [
            mb.linear(
                x=mb.slice_by_size(x=x, begin=[0, 0], size=[1, values.shape[1]]),
                weight=mb.const(val=values.astype(dtype), name=name),
            )
            for name, values in weights.items()
        ]

    return save(body, [(1, widest)], path, target)


def save_pipeline(stages, path="in.mlpackage"):
    """`stages` are the paths of packages, which pass values on by name."""
    models = [ct.models.MLModel(str(stage), skip_model_load=True) for stage in stages]
    ct.utils.make_pipeline(*models).save(str(path))
    return path


def spec_of(path):
    with open(f"{path}/{SPEC}", "rb") as file:  # noqa: PTH123
        return Model_pb2.Model.FromString(file.read())


def op_types(path):
    functions = spec_of(path).mlProgram.functions.values()
    return [op.type for f in functions for op in f.block_specializations[f.opset].operations]
