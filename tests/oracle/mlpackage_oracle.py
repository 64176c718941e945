"""Check and execute Core ML ML Program packages without Apple's runtime.

    mlpackage_oracle.py check PACKAGE
    mlpackage_oracle.py run PACKAGE INPUTS.npz OUTPUTS.npz [--no-round] [--function NAME]

Every op is judged by coremltools' loader and op definitions. The rules added here hold a package
to the form coremltools writes, since that is the form Apple tests its runtime with, and report the
forms that are documented to fail on a device. Each ML Program of a pipeline is judged on its own.
"""

from __future__ import annotations

import argparse
import copy
import json
import math
import os
import re
import struct
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from coremltools.converters.mil.frontend.milproto import load as loader
from coremltools.converters.mil.frontend.milproto.helper import proto_to_types
from coremltools.converters.mil.mil import Block, Operation, Program, Var, types
from coremltools.converters.mil.mil.ops.defs.iOS15.reduction import ReductionAxes
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry
from coremltools.proto import FeatureTypes_pb2, MIL_pb2, Model_pb2
from google.protobuf.message import DecodeError

Array = np.ndarray
Problems = Iterator[str]
Shape = tuple[int | None, ...]  # None is a dimension known only at run time

OPSETS = {"CoreML5": 6, "CoreML6": 7, "CoreML7": 8, "CoreML8": 9, "CoreML9": 10}
IOS18, IOS26 = 9, 10
# Element type -> (code in a blob record, bits, first specification version that uses it in blobs)
BLOB_TYPES = {
    "FLOAT16": (1, 16, 6), "FLOAT32": (2, 32, 6), "UINT8": (3, 8, 6), "INT8": (4, 8, 6),
    "INT16": (6, 16, 9), "UINT16": (7, 16, 9), "INT4": (8, 4, 9), "UINT1": (9, 1, 9),
    "UINT2": (10, 2, 9), "UINT4": (11, 4, 9), "UINT3": (12, 3, 9), "UINT6": (13, 6, 9),
    "INT32": (14, 32, 9), "UINT32": (15, 32, 9),
}  # fmt: skip
# Element type -> TensorValue field of an immediate value; all other types use "bytes"
IMMEDIATE_FIELDS = {
    "FLOAT32": "floats", "FLOAT64": "doubles", "BOOL": "bools", "STRING": "strings",
    "INT16": "ints", "UINT16": "ints", "INT32": "ints", "INT64": "longInts", "UINT64": "longInts",
}  # fmt: skip
IO_TYPES_SINCE = {"FLOAT32": 6, "INT32": 6, "FLOAT16": 7, "INT8": 10}
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_@]*")
KEYWORD = re.compile(
    r"any|bool|dict|false|func|list|program|state|string|tensor|true|tuple"
    r"|bf16|fp(16|32|64)|u?int(8|16|32|64)"
)


class OracleError(Exception):
    """The package is invalid, or cannot be executed on the given inputs."""


def _tensor(value_type: Any) -> tuple[str, Shape]:
    """Element type and shape of a ValueType message, looking through a state wrapper."""
    t = value_type.stateType.wrappedType if value_type.HasField("stateType") else value_type
    dims = (d.constant.size if d.HasField("constant") else None for d in t.tensorType.dimensions)
    return MIL_pb2.DataType.Name(t.tensorType.dataType), tuple(dims)


def _shape(var: Var) -> Shape:
    return tuple(int(d) if isinstance(d, (int, np.integer)) else None for d in var.shape)


def _fits(a: Sequence[int | None], b: Sequence[int | None]) -> bool:
    return len(a) == len(b) and all(
        x is None or y is None or x == y for x, y in zip(a, b, strict=False)
    )


def _is_constexpr(op: Operation | None) -> bool:
    return op is not None and op.op_type.startswith("constexpr_")


def _allowed(array: Any, shape: Sequence[int]) -> bool:
    """Whether an ArrayFeatureType message admits this shape."""
    if array.HasField("enumeratedShapes"):
        return list(shape) in [list(s.shape) for s in array.enumeratedShapes.shapes]
    if not array.HasField("shapeRange"):
        return list(shape) == list(array.shape)
    ranges = array.shapeRange.sizeRanges
    return len(shape) == len(ranges) and all(
        r.lowerBound <= d and (r.upperBound < 0 or d <= r.upperBound)
        for r, d in zip(ranges, shape, strict=False)
    )


def _interfaces(spec: Any) -> dict[str, Any]:
    """Function name -> the message that describes its inputs, outputs and states."""
    return {f.name: f for f in spec.description.functions} or {"main": spec.description}


def _stages(spec: Any) -> Iterator[Any]:
    """The models that a pipeline runs, in order and at any depth; any other model is its own."""
    kind = spec.WhichOneof("Type") or ""
    if not kind.startswith("pipeline"):
        yield spec
        return
    for model in (spec.pipeline if kind == "pipeline" else getattr(spec, kind).pipeline).models:
        if model.specificationVersion > spec.specificationVersion:
            raise OracleError("a pipeline's specificationVersion is below that of a stage")
        yield from _stages(model)


class Package:
    """A package read from disk. `problems` says what is wrong, and `stages` has its ML Programs."""

    def __init__(self, path: str | Path) -> None:
        self.problems: list[str] = []
        self.stages: list[Stage] = []
        self.has_other_stages = False
        try:
            self._open(Path(path))
            models = list(_stages(self.spec))
            self.stages = [Stage(m, self.weights) for m in models if m.HasField("mlProgram")]
            self.has_other_stages = len(self.stages) < len(models)
            if not self.stages:
                raise OracleError("not an ML Program, nor a pipeline that has one")
        except (OracleError, OSError, DecodeError) as error:
            self.problems.append(f"package: {error}")
        self.problems += (problem for stage in self.stages for problem in stage.problems)

    @property
    def program(self) -> Program | None:
        """The pymil form of its first ML Program."""
        return self.stages[0].program if self.stages else None

    def _open(self, path: Path) -> None:
        try:
            manifest = json.loads((path / "Manifest.json").read_bytes())
            version, items = manifest["fileFormatVersion"], manifest["itemInfoEntries"]
            fields = [
                [i[k] for k in ("path", "name", "author", "description")] for i in items.values()
            ]
            model = path / "Data" / items[manifest["rootModelIdentifier"]]["path"]
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise OracleError(f"Manifest.json is unreadable or incomplete: {error!r}") from error
        if version != "1.0.0":
            self.problems.append(f"Manifest.json: fileFormatVersion {version!r} is not '1.0.0'")
        for item, *_ in fields:
            if (
                Path(item).is_absolute()
                or ".." in Path(item).parts
                or not (path / "Data" / item).exists()
            ):
                raise OracleError(f"Manifest.json lists {item!r}, which is not under Data/")
        self.weights = model.parent / "weights"
        listed = [path / "Data" / f[0] for f in fields if f[1:3] == ["weights", "com.apple.CoreML"]]
        if self.weights.exists() and listed != [self.weights]:
            self.problems.append("Manifest.json: needs one item for the weights directory")
        self.spec = Model_pb2.Model.FromString(model.read_bytes())


class Stage:
    """One ML Program. `problems` says what is wrong, and `program` is its pymil form."""

    def __init__(self, spec: Any, weights: Path) -> None:
        self.spec, self._weights = spec, weights
        self.problems: list[str] = []
        self.program: Program | None = None
        self.declared: dict[Var, Shape] = {}
        self._blobs: dict[str, dict[int, tuple[int, int, int]]] = {}
        self._stand_ins: set[str] = set()  # outputs of ops that failed to load
        self._load_op = loader._load_operation
        try:
            self._load()
        except Exception as error:  # the loader has no exception type of its own
            if isinstance(error, OracleError) or not self.problems:
                self.problems.append(f"package: {error}")
        self.problems = list(dict.fromkeys(" ".join(p.split()) for p in self.problems))

    def at_shapes(self, function: str, shapes: Mapping[str, Sequence[int]]) -> Stage:
        """The program with these inputs fixed, as Core ML compiles it for one shape."""
        spec = copy.deepcopy(self.spec)
        for value in spec.mlProgram.functions[function].inputs:
            dimensions = value.type.tensorType.dimensions
            for dimension, size in zip(dimensions, shapes.get(value.name, ()), strict=False):
                dimension.constant.size = size
        for f in _interfaces(spec)[function].input:
            if f.name in shapes:
                f.type.multiArrayType.ClearField("ShapeFlexibility")
                f.type.multiArrayType.shape[:] = shapes[f.name]
        return Stage(spec, self._weights)

    def _load(self) -> None:
        functions, version = self.spec.mlProgram.functions, self.spec.specificationVersion
        opsets = sorted({f.opset for f in functions.values()})
        if len(opsets) != 1 or opsets[0] not in OPSETS:
            raise OracleError(f"not an ML Program in one known opset (found {opsets})")
        self.version = OPSETS[opsets[0]]
        if version != self.version:
            self.problems.append(
                f"specificationVersion is {version}, {opsets[0]} goes with {self.version}"
            )
        for name, function in functions.items():
            if list(function.block_specializations) != opsets:
                raise OracleError(f"function {name} needs exactly one block, keyed {opsets[0]}")
            block = function.block_specializations[function.opset]
            self.problems += _name_problems(block, function.inputs, set())
        self.problems += self._description_problems()
        # Hooking the per-op step lets one pass report every bad op, nested ones included.
        with (
            mock.patch.object(loader, "_load_operation", self._audit),
            # Folding a reduction fails on recent numpy, as in `_infer`, so it is left for the run.
            mock.patch.object(ReductionAxes, "value_inference", lambda _: None),
            np.errstate(all="ignore"),
        ):
            self.program = loader.load(
                self.spec, self.version, str(self._weights), force_spec_version=True
            )

    def _description_problems(self) -> Problems:
        top, functions = self.spec.description, self.spec.mlProgram.functions
        if top.functions or top.defaultFunctionName:
            if self.version < IOS18 or top.input or top.output or top.state:
                yield "description: multifunction needs version 9 and no top-level features"
            if top.defaultFunctionName not in [f.name for f in top.functions]:
                yield f"description: default function {top.defaultFunctionName!r} is not listed"
        for name, face in _interfaces(self.spec).items():
            if name not in functions or not NAME.fullmatch(name):
                yield f"description: {name!r} is not the valid name of a function of the program"
                continue
            block = functions[name].block_specializations[functions[name].opset]
            inputs = {v.name: v.type for v in functions[name].inputs}
            typed = inputs | {v.name: v.type for op in block.operations for v in op.outputs}
            if not face.output or (self.version < IOS18 and (face.state or not face.input)):
                yield f"description of {name}: needs an output, and before version 9 an input and no state"
            counts = [
                n for f in face.input if (n := len(f.type.multiArrayType.enumeratedShapes.shapes))
            ]
            if (
                len(set(counts)) > 1
                or max(counts, default=0) > 128
                or (counts[1:] and self.version < IOS18)
            ):
                yield f"description of {name}: enumerated shape counts {counts} are not allowed"
            for role, features, names in (
                ("input", [*face.input, *face.state], inputs), ("output", face.output, block.outputs)
            ):  # fmt: skip
                if (described := sorted(f.name for f in features)) != sorted(set(names)):
                    yield f"description of {name}: {role}s {described}, function has {sorted(names)}"
                for f in (f for f in features if f.name in typed):
                    found = self._feature_problems(f.type, typed[f.name], role == "input")
                    yield from (f"description of {role} {f.name}: {p}" for p in found)

    def _feature_problems(self, feature: Any, value_type: Any, is_input: bool) -> Problems:
        kind, (dtype, shape) = feature.WhichOneof("Type"), _tensor(value_type)
        if len(shape) > 5:
            yield f"rank {len(shape)} exceeds 5"
        if (kind == "stateType") != value_type.HasField("stateType"):
            yield "only one of description and function calls it a state"
        elif kind == "stateType" and (dtype != "FLOAT16" or None in shape):
            yield "a state must be FLOAT16 and of fixed shape"
        elif kind == "imageType":
            if not _fits(shape, (1, None, feature.imageType.height, feature.imageType.width)):
                yield f"image size does not match {shape}"
        elif kind in ("multiArrayType", "stateType"):
            array = feature.stateType.arrayType if kind == "stateType" else feature.multiArrayType
            described = FeatureTypes_pb2.ArrayFeatureType.ArrayDataType.Name(array.dataType)
            if described != dtype:
                yield f"{described}, function has {dtype}"
            elif IO_TYPES_SINCE.get(dtype, math.inf) > self.version:
                yield f"{dtype} cannot cross the interface in version {self.version}"
            shapes = [list(s.shape) for s in array.enumeratedShapes.shapes]
            if ranges := array.shapeRange.sizeRanges:  # -1 matches no fixed dimension
                shapes.append(
                    [r.lowerBound if r.lowerBound == r.upperBound else -1 for r in ranges]
                )
            if is_input and None in shape and not shapes:
                yield f"fixed shape, function has {shape}"
            if array.shape and not _allowed(array, array.shape):
                yield f"default shape {list(array.shape)} is not among the flexible shapes"
            if array.shape or (is_input and not shapes):
                shapes.append(list(array.shape))
            yield from (
                f"shape {s}, function has {shape}" for s in shapes if not _fits(s, shape or (1,))
            )
        elif kind is None or is_input or shape:  # classifier labels and dictionaries pass
            yield f"{kind} cannot describe {dtype}{list(shape)}"

    def _blob_records(self, name: str) -> dict[int, tuple[int, int, int]]:
        """Record offset -> (type code, data bytes, padding bits), by walking the whole file."""
        if name not in self._blobs:
            records = self._blobs[name] = {}
            try:
                data = np.memmap(self._weights / name, mode="r")
                (count, version), at = struct.unpack_from("<II56x", data), 64
                if version != 2:
                    raise ValueError(f"header version is {version}, not 2")
                for _ in range(count):
                    sentinel, code, size, start, padding = struct.unpack_from("<IIQQQ32x", data, at)
                    if sentinel != 0xDEADBEEF:
                        raise ValueError(f"bad sentinel at offset {at}")
                    if start % 64 or start < at + 64 or start + size > len(data):
                        raise ValueError(
                            f"data of the record at {at} is misaligned or out of bounds"
                        )
                    records[at], at = (code, size, padding), -(-(start + size) // 64) * 64
            except (OSError, ValueError, struct.error) as error:
                self.problems.append(f"blob file {name}: {error}")
        return self._blobs[name]

    def _value_problems(self, value: Any) -> Problems:
        if not value.type.HasField("tensorType"):
            return
        dtype, shape = _tensor(value.type)
        code, bits, since = BLOB_TYPES.get(dtype, (0, 0, math.inf))
        count = math.prod(d or 0 for d in shape)
        size = -(-count * bits // 8)
        if None in shape:
            yield "a constant cannot have unknown dimensions"
        elif not value.HasField("blobFileValue"):
            field, tensor = IMMEDIATE_FIELDS.get(dtype, "bytes"), value.immediateValue.tensor
            length = size if field == "bytes" else count
            if tensor.WhichOneof("value") != field or len(getattr(tensor, field).values) != length:
                yield f"immediate {dtype}{list(shape)} needs {length} entries in `{field}`"
        else:
            folder, _, name = value.blobFileValue.fileName.rpartition("/")
            if folder != "@model_path/weights":
                yield f"blob file {value.blobFileValue.fileName!r} is not in @model_path/weights"
            elif since > self.version:
                yield f"{dtype} is not stored in blobs in version {self.version}"
            elif (record := self._blob_records(name).get(value.blobFileValue.offset)) is None:
                yield f"no valid blob record at offset {value.blobFileValue.offset}"
            # Old writers left the padding field uninitialized; only sub-byte types read it.
            elif record != (
                wanted := (code, size, 8 * size - count * bits if bits < 8 else record[2])
            ):
                yield f"blob (type, bytes, padding) is {record}, {dtype}{list(shape)} needs {wanted}"

    def _audit(self, context: Any, message: Any) -> None:
        """Load one Operation message; if that fails, carry on with its declared types."""
        bindings = [b for argument in message.inputs.values() for b in argument.arguments]
        values = [*message.attributes.values(), *(b.value for b in bindings if b.HasField("value"))]
        found = [p for value in values for p in self._value_problems(value)]
        variants = SSAOpRegistry.core_ops.get(
            "read_state" if message.type == "write_state" else message.type
        )
        if not variants or min(variants) > self.version:
            found = [f"no such op in the opset of version {self.version}"]
        names, op = [out.name for out in message.outputs], None
        if not found:
            earlier = [context.name_to_var.get(name) for name in names]
            try:
                self._load_op(context, message)
            except Exception as error:
                found.append(f"{type(error).__name__}: {error}")
            if names and (var := context.name_to_var.get(names[0])) is not earlier[0]:
                op = var.op  # it was built, so the loader objected at most to the declared types
                found = list(self._op_problems(op, message)) or found
            if any(b.name in self._stand_ins for b in bindings):
                found = []  # may only echo an earlier problem
        if op is None:
            for out in message.outputs:
                context.register_var_with_name(out.name, Var(out.name, proto_to_types(out.type)))
            self._stand_ins.update(names)
        self.problems += (f"{message.type} {','.join(names)}: {p}" for p in found)

    def _op_problems(self, op: Operation, message: Any) -> Problems:
        for out, var in zip(message.outputs, op.outputs, strict=False):
            if out.type.HasField("tensorType") or op.op_type.startswith("const"):
                (dtype, shape), wanted = _tensor(out.type), types.BUILTIN_TO_PROTO_TYPES[var.dtype]
                self.declared[var] = shape
                if out.type.tensorType.dataType != wanted or not _fits(shape, _shape(var)):
                    inferred = f"{MIL_pb2.DataType.Name(wanted)}{list(_shape(var))}"
                    yield f"declared {dtype}{list(shape)}, inferred {inferred}"
                if out.type.tensorType.rank != len(shape) or len(shape) > 5:
                    yield f"rank {out.type.tensorType.rank} exceeds 5 or is not the dimension count"
        if op.op_type == "const":
            return
        attributes = set(message.attributes) - {"name"}
        if _is_constexpr(op) and op.opset_version < IOS18:
            if message.inputs:
                yield f"operands {sorted(message.inputs)} must be attributes in this opset"
        elif attributes:
            yield f"operands {sorted(attributes)} must be inputs in this opset"
        for key, operand in op.inputs.items():
            source, kind = getattr(operand, "op", None), op.input_spec.input_types[key]
            if key not in message.inputs and key not in attributes:
                yield f"parameter {key!r} is missing (the runtime does not fill in defaults)"
            elif kind.const and not (
                _is_constexpr(source) or getattr(source, "op_type", "") == "const"
            ):
                yield f"parameter {key!r} must come straight from a const or constexpr op"
            elif _is_constexpr(op) and key in message.inputs and not _is_constexpr(source):
                if message.inputs[key].arguments[0].name:
                    yield f"operand {key!r} must be an inline value, not the name of a const"


def _name_problems(block: Any, inputs: Sequence[Any], outer: set[str]) -> Problems:
    visible = set(outer)

    def define(values: Sequence[Any]) -> Problems:
        for name in (v.name for v in values):
            if not NAME.fullmatch(name) or KEYWORD.fullmatch(name):
                yield f"name {name!r} is not a valid identifier"
            if name in visible:
                yield f"name {name!r} is defined twice"
            visible.add(name)

    yield from define([*inputs, *block.inputs])
    for op in block.operations:
        used = {b.name for a in op.inputs.values() for b in a.arguments if b.HasField("name")}
        yield from (
            f"name {name!r} is used before it is defined" for name in sorted(used - visible)
        )
        for inner in op.blocks:
            yield from _name_problems(inner, [], visible)
        yield from define(op.outputs)
    yield from (
        f"output {name!r} is never defined" for name in block.outputs if name not in visible
    )


def _operations(block: Block) -> Iterator[Operation]:
    for op in block.operations:
        yield op
        for inner in op.blocks:
            yield from _operations(inner)


def _is_shifted_by_maximum(x: Var, axes: Var | None) -> bool:
    """Whether x is `y - reduce_max(y)` over these axes. The maximum may be clipped to be finite."""

    def listed(given: Var | None) -> set[int]:
        return set(range(x.rank)) if given is None else {a % x.rank for a in given.val}

    if x.op is None or x.op.op_type != "sub":
        return False
    peak = x.op.y.op
    if peak is not None and peak.op_type == "clip":
        peak = peak.x.op
    return (
        peak is not None
        and peak.op_type == "reduce_max"
        and peak.x is x.op.x
        and listed(peak.axes) == listed(axes)
    )


def _device_fault(op: Operation, declared: Mapping[Var, Shape]) -> str | None:
    """What goes wrong with this op on some compute unit, by Apple's tests or by public reports."""
    kind = op.op_type
    if kind == "softplus":  # coremltools issue 2687
        return "the Neural Engine gives 0 above 10.4"
    if kind == "reduce_log_sum_exp" and not _is_shifted_by_maximum(op.x, op.axes):  # issue 2690
        return "the Neural Engine overflows unless the maximum is subtracted first"
    if kind == "gru" and declared.get(op.x, _shape(op.x))[1] != 1:  # iOS14/test_recurrent.py
        return "the runtime gives zeros after the first item of a batch"
    if kind.endswith("_pool") and op.x.rank == 3 and op.pad_type.val == "same_lower":
        return "the runtime is wrong with same_lower in one dimension"  # iOS14/test_pool.py
    if kind == "batch_norm" and op.x.rank == 5:  # Chromium bug 391566721
        return "rank 5 crashes on every compute unit but the CPU"
    if kind == "round":  # WebNN issue 817
        return "where a tie goes depends on the compute unit"
    return None


def _input_hazards(function: Block, face: Any) -> Problems:
    for f in face.input:
        var = function.inputs[f.name]
        if not var.child_ops and not var.consuming_blocks:
            yield f"input {f.name}: no op reads it, and prediction needs one to"
        ranges = f.type.multiArrayType.shapeRange.sizeRanges
        if not any(r.lowerBound == 0 and r.upperBound != 0 for r in ranges):
            continue
        reached = {var}  # the flexible values that are computed from it
        for op in _operations(function):
            if op.op_type.startswith("slice") and op.x in reached:  # coremltools issue 2516
                yield f"{op.op_type} {op.name}: fails on the range of {f.name}, which starts at 0"
            if reached.intersection(op.get_flattened_inputs()):
                results = [*op.outputs, *(v for block in op.blocks for v in block.inputs)]
                reached.update(v for v in results if None in _shape(v))


def _shape_hazards(stage: Stage, function: str, face: Any) -> Problems:
    """Core ML compiles every listed shape and loads the default, so each of them must be valid."""
    arrays = {f.name: f.type.multiArrayType for f in face.input}
    default = {k: list(a.shape) for k, a in arrays.items() if a.WhichOneof("ShapeFlexibility")}
    lists = {k: listed for k, a in arrays.items() if (listed := a.enumeratedShapes.shapes)}
    paired = [
        default | {k: list(s.shape) for k, s in zip(lists, shapes, strict=True)}
        for shapes in zip(*lists.values(), strict=True)
    ]
    for shapes in [default, *(p for p in paired if p != default)] if default else []:
        which = "default" if shapes is default else "listed"
        for problem in stage.at_shapes(function, shapes).problems[:1]:
            yield f"at the {which} shapes {shapes}: {problem}"


def _op_hazards(function: Block, stage: Stage) -> Problems:
    """Well-typed forms that coremltools avoids, or that are known to fail in the runtime."""
    for op in _operations(function):
        if fault := _device_fault(op, stage.declared):
            yield f"{op.op_type} {op.name}: {fault}"
        if (
            "validate_indices" in op.inputs
            and op.indices.val is not None
            and np.any(op.indices.val < 0)
        ):
            yield f"{op.op_type} {op.name}: negative indices are undefined from CoreML7 on"
        if op.op_type == "pow" and types.is_float(op.x.dtype) and np.all(op.x.val == 2):
            yield f"pow {op.name}: the runtime miscomputes a constant base of 2"
        if op.op_type == "constexpr_blockwise_shift_scale" and stage.version < IOS26:
            if op.data.op.op_type == "constexpr_lut_to_dense":
                yield f"{op.op_type} {op.name}: before CoreML9, scale the table and not its expansion"
        for var in op.outputs if _is_constexpr(op) else ():
            if var.consuming_blocks:
                yield f"{op.op_type} {var.name}: a compressed constant must not be a block output"
            if (
                var.rank < 2
                and op.op_type != "constexpr_cast"
                and not all(map(_is_constexpr, var.child_ops))
            ):
                yield f"{op.op_type} {var.name}: a constant of rank {var.rank} must not be compressed"


# Kernels for the ops that coremltools cannot evaluate, or evaluates wrongly or too slowly.
# Parameters carry their MIL names. Returning NotImplemented hands the op back to coremltools.


def _torch(function: Callable[..., torch.Tensor], *arrays: Array, **options: Any) -> Array:
    return function(*(torch.from_numpy(np.array(a)) for a in arrays), **options).numpy()


def _along(vector: Any, rank: int, axis: int | None = 1) -> Array:
    """A scalar or per-channel vector, shaped to broadcast along `axis`."""
    return np.reshape(vector, [-1 if i == (axis or 0) % rank else 1 for i in range(rank)])


def _padding(sizes, spans, strides, pad_type, pad) -> list[tuple[int, int]]:
    if pad_type in ("custom", "valid"):
        return [(a, b) if pad_type == "custom" else (0, 0) for a, b in np.reshape(pad, (-1, 2))]
    totals = [
        max(0, (-(-n // s) - 1) * s + k - n) for n, k, s in zip(sizes, spans, strides, strict=False)
    ]
    return [(t // 2, t - t // 2)[:: {"same": 1, "same_lower": -1}[pad_type]] for t in totals]


def _conv(x, weight, strides, pad_type, pad, dilations, groups, bias=0) -> Array:
    spans = (np.array(weight.shape[2:]) - 1) * dilations + 1
    x = np.pad(x, [(0, 0)] * 2 + _padding(x.shape[2:], spans, strides, pad_type, pad))
    options = {"stride": strides.tolist(), "dilation": dilations.tolist(), "groups": int(groups)}
    return _torch(getattr(F, f"conv{x.ndim - 2}d"), x, weight, **options) + _along(bias, x.ndim)


def _conv_transpose(
    x, weight, strides, pad_type, pad, dilations, groups, bias=0, output_shape=None
) -> Array:
    options = {"stride": strides.tolist(), "dilation": dilations.tolist(), "groups": int(groups)}
    y = _torch(getattr(F, f"conv_transpose{x.ndim - 2}d"), x, weight, **options)
    full, crop = np.array(y.shape[2:]), pad.reshape(-1, 2) * (pad_type == "custom")
    natural = x.shape[2:] * strides if pad_type == "same" else full - crop.sum(1)
    sizes = natural if output_shape is None else output_shape[2:]
    if np.any(abs(sizes - natural) >= strides):
        raise ValueError(f"output_shape {sizes} is not reachable from {natural}")
    starts = np.maximum(full - sizes, 0) // 2 if pad_type == "same" else crop[:, 0]
    y = np.pad(y, [(0, 0)] * 2 + [(0, max(0, extra)) for extra in starts + sizes - full])
    return y[(..., *map(slice, starts, starts + sizes))] + _along(bias, x.ndim)


def _pool(
    kind, x, kernel_sizes, strides, pad_type, pad, ceil_mode, exclude_padding_from_average=False
) -> Array:
    pads, overhang = _padding(x.shape[2:], kernel_sizes, strides, pad_type, pad), []
    for n, k, s, (a, b) in zip(x.shape[2:], kernel_sizes, strides, pads, strict=False):
        last = -(-(n + a + b - k) // s) * s  # where the last window starts when rounding up
        overhang.append(
            (0, last + k - (n + a + b) if ceil_mode and (last < n + a or a + b == 0) else 0)
        )

    def pooled(reduce: Callable[..., Array], a: Array, padded: float, beyond: float) -> Array:
        a = np.pad(a, [(0, 0)] * 2 + pads, constant_values=padded)
        a = np.pad(a, [(0, 0)] * 2 + overhang, constant_values=beyond)
        windows = np.lib.stride_tricks.sliding_window_view(a, kernel_sizes, tuple(range(2, a.ndim)))
        return reduce(
            windows[tuple(slice(None, None, s) for s in (1, 1, *strides))],
            tuple(range(2 - a.ndim, 0)),
        )

    if kind == "max":
        return pooled(np.max, x, -np.inf, -np.inf)
    if kind == "l2":
        return np.sqrt(pooled(np.sum, x * x, 0, 0))
    return pooled(np.sum, x, 0, 0) / pooled(
        np.sum, np.ones_like(x[:1, :1]), not exclude_padding_from_average, 0
    )


def _batch_norm(x, mean, variance, epsilon, gamma=1, beta=0) -> Array:
    mean, variance, gamma, beta = (_along(v, x.ndim) for v in (mean, variance, gamma, beta))
    return (x - mean) / np.sqrt(variance + epsilon) * gamma + beta


def _instance_norm(x, epsilon, gamma=1, beta=0) -> Array:
    over = {"axis": tuple(range(2, x.ndim)), "keepdims": True}
    return (x - x.mean(**over)) / np.sqrt(x.var(**over) + epsilon) * _along(gamma, x.ndim) + _along(
        beta, x.ndim
    )


def _resample(x: Array, sizes: Sequence[float], mode: str) -> Array:
    """Resize the trailing axes: to the nearest sample, or linearly on one of MIL's sampling grids."""
    for axis, m in enumerate(map(int, sizes), x.ndim - len(sizes)):
        n, i = x.shape[axis], np.arange(m)
        corners = i * (n - 1) / max(m - 1, 1)
        at = {
            "NEAREST": i * n // m, "DEFAULT": i * n / m, "UNALIGN_CORNERS": (i + 0.5) * n / m - 0.5,
            "STRICT_ALIGN_CORNERS": corners, "ALIGN_CORNERS": corners + (m == 1) * (n - 1) / 2,
            "OFFSET_CORNERS": (i + 0.5) * max(n - 1, 1) / m, "NEAREST_CENTRE": (2 * i + 1) * n // (2 * m),
        }[mode].clip(0, n - 1)  # fmt: skip
        low, high = (x.take(f(at).astype(int), axis) for f in (np.floor, np.ceil))
        x = low if "NEAREST" in mode else low + (high - low) * _along(at % 1, x.ndim, axis)
    return x


def _upsample(
    x, scale_factor_height, scale_factor_width, align_corners=None, half_pixel_centers=True
) -> Array:
    linear = (
        "STRICT_ALIGN_CORNERS"
        if align_corners
        else "UNALIGN_CORNERS"
        if half_pixel_centers
        else "DEFAULT"
    )
    sizes = x.shape[-2] * scale_factor_height, x.shape[-1] * scale_factor_width
    return _resample(x, sizes, "NEAREST" if align_corners is None else linear)


def _resize(x, shape, resized_dims, interpolation_mode, sampling_mode) -> Array:
    sizes = [
        m or n
        for m, n in zip(shape[-int(resized_dims) :], x.shape[-int(resized_dims) :], strict=False)
    ]
    # By Apple's own tests, this op takes the sample under each pixel's centre, unlike the older ones.
    mode = sampling_mode if interpolation_mode == "LINEAR" else "NEAREST_CENTRE"
    return _resample(x, sizes, mode)


def _resize_to(x, target_size_height, target_size_width, sampling_mode="NEAREST") -> Array:
    return _resample(x, (target_size_height, target_size_width), sampling_mode)


GATES = {"sigmoid": partial(_torch, torch.sigmoid), "tanh": np.tanh, "relu": partial(np.maximum, 0)}


def _lstm(x, initial_h, initial_c, direction, output_sequence, recurrent_activation, cell_activation, activation,
          weight_ih, weight_hh, bias=0, weight_ih_back=None, weight_hh_back=None, bias_back=0):  # fmt: skip
    passes = [(weight_ih, weight_hh, bias, -1 if direction == "reverse" else 1)]
    passes += [(weight_ih_back, weight_hh_back, bias_back, -1)] * (direction == "bidirectional")
    gate, results = GATES[recurrent_activation], []
    for (w, u, b, step), h, c in zip(
        passes, *(np.split(s, len(passes), 1) for s in (initial_h, initial_c)), strict=False
    ):
        history = []
        for frame in x[::step]:
            i, f, o, z = np.split(frame @ w.T + h @ u.T + b, 4, 1)
            c = gate(f) * c + gate(i) * GATES[cell_activation](z)
            history.append(h := gate(o) * GATES[activation](c))
        # Only the backward half of a bidirectional op is put back in time order; "reverse" is not.
        results.append(
            (np.stack(history[:: -1 if results else 1]) if output_sequence else h[None], h, c)
        )
    return [np.concatenate(part, -1) for part in zip(*results, strict=False)]


def _gru(
    x,
    initial_h,
    weight_ih,
    weight_hh,
    direction,
    output_sequence,
    recurrent_activation,
    activation,
    bias=0,
):
    gate, (ur, uo, uz), h, history = (
        GATES[recurrent_activation],
        np.split(weight_hh, 3),
        initial_h,
        [],
    )
    for frame in x[:: -1 if direction == "reverse" else 1]:
        r, o, z = np.split(frame @ weight_ih.T + bias, 3, 1)
        reset, keep = (
            gate(r + h @ ur.T),
            gate(z + h @ uz.T),
        )  # unlike torch, resets before the product
        history.append(h := keep * h + (1 - keep) * GATES[activation](o + (reset * h) @ uo.T))
    return [np.stack(history) if output_sequence else h[None], h]


def _attention(query, key, value, attn_mask=np.float32(0)) -> Array:
    """Plain softmax attention: a fully masked row is NaN, where recent torch gives zeros."""
    bias = np.where(attn_mask, *np.float32([0, -np.inf])) if attn_mask.dtype == bool else attn_mask
    scores = query @ key.swapaxes(-1, -2) / math.sqrt(query.shape[-1]) + bias
    return _torch(torch.softmax, scores, dim=-1) @ value


def _locate(
    kind: str, shape: Shape, indices: Array, axis=0, batch_dims=0, validate_indices=None
) -> tuple:
    """The numpy index that a gather or scatter op of this kind addresses."""
    if validate_indices is not None and np.any(
        indices < 0
    ):  # the parameter marks CoreML7 and later
        raise IndexError("negative indices are undefined from CoreML7 on")
    axis, grid = (
        axis % len(shape),
        list(np.indices(indices.shape[: -1 if kind == "nd" else None], sparse=True)),
    )
    if kind == "nd":
        return (*grid[:batch_dims], *np.moveaxis(indices, -1, 0))
    return (
        (*grid[:axis], indices, *grid[axis + 1 :])
        if kind == "along"
        else (*[slice(None)] * axis, indices)
    )


def _gather(kind: str, x: Array, **where: Any) -> Array:
    index = _locate(kind, x.shape, **where)
    return NotImplemented if kind == "axis" and where.get("batch_dims") else x[index]


def _scatter(kind: str, data: Array, updates: Array, mode: str, **where: Any) -> Array:
    index, data = _locate(kind, data.shape, **where), data.astype(np.float64)
    if mode == "update":
        data[index] = updates
    else:
        ufunc = {
            "add": "add",
            "sub": "subtract",
            "mul": "multiply",
            "div": "divide",
            "max": "maximum",
            "min": "minimum",
        }
        getattr(np, ufunc[mode]).at(data, index, updates)
    return data


def _slice(x, begin, end, stride=None, begin_mask=None, end_mask=None, squeeze_mask=None) -> Array:
    extras = (
        [None] * x.ndim if v is None else v for v in (stride, begin_mask, end_mask, squeeze_mask)
    )
    return x[tuple(
        (0 if from_start else b) if drop else slice(None if from_start else b, None if to_end else e, step)
        for b, e, step, from_start, to_end, drop in zip(begin, end, *extras, strict=True)
    )]  # fmt: skip


def _concat(values, axis, interleave) -> Array:
    joined = np.concatenate([np.atleast_1d(v) for v in values], axis)
    return np.stack(values, axis % joined.ndim + 1).reshape(joined.shape) if interleave else joined


def _cumsum(x, axis, exclusive, reverse) -> Array:
    flip = partial(np.flip, axis=axis if reverse else ())
    sums = np.cumsum(flip(x), axis)
    return flip(np.delete(np.insert(sums, 0, 0, axis), -1, axis) if exclusive else sums)


def _depth_to_space(x, block_size) -> Array:
    (n, _, h, w), b = x.shape, block_size
    return x.reshape(n, b, b, -1, h, w).transpose(0, 3, 4, 1, 5, 2).reshape(n, -1, h * b, w * b)


def _space_to_depth(x, block_size) -> Array:
    (n, c, h, w), b = x.shape, block_size
    blocks = x.reshape(n, c, h // b, b, w // b, b)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(n, -1, h // b, w // b)


def _lut_to_dense(indices, lut, **rest) -> Array:
    """Scalar CoreML8 palettes only: coremltools would copy the table once for each weight."""
    if "shape" in rest or lut.shape[-1] > 1:
        return NotImplemented
    blocks = (
        i // (n // m)
        for i, n, m in zip(
            np.indices(indices.shape, sparse=True), indices.shape, lut.shape, strict=False
        )
    )
    return lut[(*blocks, indices, 0)]


KERNELS: dict[str, Callable[..., Any]] = {
    "conv": _conv, "conv_transpose": _conv_transpose, "batch_norm": _batch_norm, "instance_norm": _instance_norm,
    "upsample_bilinear": _upsample, "upsample_nearest_neighbor": _upsample, "resize": _resize,
    "resize_bilinear": _resize_to, "resize_nearest_neighbor": _resize_to, "lstm": _lstm, "gru": _gru,
    "scaled_dot_product_attention": _attention, "slice_by_index": _slice, "concat": _concat, "cumsum": _cumsum,
    "constexpr_lut_to_dense": _lut_to_dense,
    "random_normal": lambda shape, mean, stddev, seed: np.random.default_rng(None if seed < 0 else seed).normal(mean, stddev, shape),
    "random_uniform": lambda shape, low, high, seed: np.random.default_rng(None if seed < 0 else seed).uniform(low, high, shape),
    **{f"{kind}_pool": partial(_pool, kind) for kind in ("avg", "max", "l2")},
    **{name + suffix: partial(kernel, kind) for name, kernel in (("gather", _gather), ("scatter", _scatter))
       for suffix, kind in (("", "axis"), ("_nd", "nd"), ("_along_axis", "along"))},
    "cast": lambda x, dtype: x,  # every result is converted to its op's output type
    "erf": lambda x: _torch(torch.erf, x),
    "gelu": lambda x, mode: _torch(F.gelu, x) if mode == "EXACT" else NotImplemented,
    "silu": lambda x: _torch(F.silu, x),
    "thresholded_relu": lambda x, alpha: np.where(x >= alpha, x, 0),
    "range_1d": lambda start, end, step: np.arange(start, end, step),
    "squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "slice_by_size": lambda x, begin, size: x[tuple(slice(b, None) for b in begin)][
        tuple(slice(None if n == -1 else n) for n in size)],
    "sliding_windows": lambda x, axis, size, stride: np.moveaxis(
        _torch(torch.Tensor.unfold, x, dimension=int(axis), size=int(size), step=int(stride)), -1, axis % x.ndim + 1),
    "one_hot": lambda indices, one_hot_vector_size, axis, on_value, off_value: np.moveaxis(
        np.where(indices[..., None] == np.arange(one_hot_vector_size), on_value, off_value), -1, axis),
    "pixel_shuffle": lambda x, upscale_factor: _torch(F.pixel_shuffle, x, upscale_factor=int(upscale_factor)),
    "pixel_unshuffle": lambda x, downscale_factor: _torch(F.pixel_unshuffle, x, downscale_factor=int(downscale_factor)),
    "dequantize": lambda input, scale, zero_point=0, axis=0: (
        np.float32(input) - _along(zero_point, input.ndim, axis)) * _along(scale, input.ndim, axis),
    "reduce_log_sum_exp": lambda x, keep_dims, axes=None: _torch(
        torch.logsumexp, x, dim=list(range(x.ndim)) if axes is None else axes.tolist(), keepdim=bool(keep_dims)),
    "depth_to_space": _depth_to_space, "space_to_depth": _space_to_depth,
    "read_state": lambda input: input,
    "coreml_update_state": lambda state, value: value,
}  # fmt: skip


def _infer(op: Operation, operands: Mapping[str, Any]) -> Any:
    """Evaluate with coremltools' own code, on a copy of the op whose inputs all have values."""

    def constant(value: Any) -> Any:
        if isinstance(value, list):
            return [constant(v) for v in value]
        # Recent numpy refuses its own bool as a `keepdims` argument.
        holder, kind = types.numpy_val_to_builtin_val(
            bool(value) if isinstance(value, np.bool_) else value
        )
        return Var("operand", kind, holder)

    twin = copy.copy(op)
    known = {key: constant(value) for key, value in operands.items() if not isinstance(value, str)}
    vars(twin).update(known, _input_vars=op._input_vars | known)
    result = twin.materialized_val_inference() if _is_constexpr(op) else twin.value_inference()
    if result is None:
        raise NotImplementedError
    return result


class _Machine:
    """Interprets pymil blocks. Floats are held as fp32; weights are expanded only when used."""

    def __init__(self, declared: Mapping[Var, Shape], round_fp16: bool) -> None:
        self.declared, self.round_fp16 = declared, round_fp16
        self.values: dict[Var, Any] = {}

    def convert(self, var: Var, value: Any) -> Any:
        if types.is_list(var.sym_type) or var.dtype == types.str:
            return value
        value = np.asarray(value)
        if not _fits(value.shape, declared := self.declared.get(var, _shape(var))):
            raise OracleError(
                f"{var.name} is declared {list(declared)} but has shape {list(value.shape)}"
            )
        if var.dtype == types.fp16 and self.round_fp16:
            value = value.astype(np.float16, copy=False)
        dtype = np.float32 if types.is_float(var.dtype) else types.nptype_from_builtin(var.dtype)
        return value.astype(dtype, copy=False)[()]

    def get(self, var: Var | Sequence[Var]) -> Any:
        if not isinstance(var, Var):
            return [self.get(v) for v in var]
        if var in self.values:
            return self.values[var]
        return (
            self.convert(var, var.val)
            if var.op.op_type == "const"
            else self.evaluate(var.op)[var.op_output_idx]
        )

    def evaluate(self, op: Operation) -> list[Any]:
        operands = {key: self.get(var) for key, var in op.inputs.items()}
        try:
            if op.op_type == "cond":
                result = self.execute(op.blocks[0 if operands["pred"] else 1])
            elif op.op_type == "while_loop":
                result = operands["loop_vars"]
                while self.execute(op.blocks[0], result)[0]:
                    result = self.execute(op.blocks[1], result)
            elif (
                op.op_type not in KERNELS
                or (result := KERNELS[op.op_type](**operands)) is NotImplemented
            ):
                result = _infer(op, operands)
        except NotImplementedError as error:
            raise OracleError(f"op type {op.op_type!r} ({op.name}) is not implemented") from error
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise OracleError(f"{op.op_type} {op.name}: {type(error).__name__}: {error}") from error
        results = result if isinstance(result, (list, tuple)) else [result]
        return [self.convert(var, value) for var, value in zip(op.outputs, results, strict=True)]

    def execute(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        self.values.update(zip(block.inputs, arguments, strict=False))
        done: set[Operation] = set()
        for op in block.operations:
            if op.op_type == "const" or _is_constexpr(op):
                continue
            self.values.update(zip(op.outputs, self.evaluate(op), strict=False))
            if op.op_type == "coreml_update_state":
                self.values[op.state] = self.values[op.outputs[0]]
            done.add(op)
            for var in op.get_flattened_inputs():  # free this block's values after their last use
                if var.op in done and not var.consuming_blocks and done.issuperset(var.child_ops):
                    self.values.pop(var, None)
        return self.get(block.outputs)


def _opened(package: str | Path | Package) -> Package:
    return Package(package) if isinstance(package, (str, os.PathLike)) else package


def check(path: str | Path | Package) -> list[str]:
    """One line for each problem in the package; empty if none was found."""
    package = _opened(path)
    if package.problems:
        return package.problems
    found = []
    if not package.weights.is_dir():
        found.append("package: lacks its weights folder, which coremltools expects")
    for stage in package.stages:
        for function in stage.program.functions.values():
            found += _op_hazards(function, stage)
        for name, face in _interfaces(stage.spec).items():
            found += _input_hazards(stage.program.functions[name], face)
            found += _shape_hazards(stage, name, face)
    return found


def run(
    path: str | Path | Package,
    inputs: Mapping[str, Array],
    *,
    round_fp16: bool = True,
    function: str | None = None,
) -> dict[str, Array]:
    """Execute a valid package (runtime hazards are left to `check`). Float results are returned as fp32.

    A state starts from the input of its name, or from zeros, and is returned with the outputs.
    """
    package = _opened(path)
    if package.problems:
        raise OracleError("\n".join(package.problems))
    if package.spec.HasField("mlProgram"):
        return _run_stage(package.stages[0], inputs, round_fp16, function)
    if package.has_other_stages:
        raise OracleError("a stage of the pipeline is no ML Program")
    values = dict(inputs)
    for stage in package.stages:
        names = [f.name for f in stage.spec.description.input]
        values |= _run_stage(stage, {k: values[k] for k in names if k in values}, round_fp16, None)
    return {f.name: values[f.name] for f in package.spec.description.output}


def _run_stage(
    stage: Stage, inputs: Mapping[str, Array], round_fp16: bool, function: str | None
) -> dict[str, Array]:
    name, faces = (
        function or stage.spec.description.defaultFunctionName or "main",
        _interfaces(stage.spec),
    )
    if name not in faces:
        raise OracleError(f"no function {name!r}; the package has {sorted(faces)}")
    block, face = stage.program.functions[name], faces[name]
    states = {key: var for key, var in block.inputs.items() if types.is_state(var.sym_type)}
    feed = {key: np.zeros(var.shape) for key, var in states.items()} | dict(inputs)
    if feed.keys() != block.inputs.keys():
        raise OracleError(f"expected inputs {sorted(block.inputs)}, got {sorted(inputs)}")
    for f in face.input:
        if f.type.HasField("multiArrayType") and not _allowed(
            f.type.multiArrayType, np.shape(feed[f.name])
        ):
            raise OracleError(
                f"the description does not allow shape {np.shape(feed[f.name])} for {f.name}"
            )
    machine = _Machine(stage.declared, round_fp16)
    with np.errstate(all="ignore"):  # overflow and NaN are results to be seen, not errors
        machine.values.update(
            {var: machine.convert(var, feed[key]) for key, var in block.inputs.items()}
        )
        results = dict(
            zip((var.name for var in block.outputs), machine.execute(block), strict=False)
        )
    return {
        key: np.asarray(v)
        for key, v in (results | {k: machine.get(s) for k, s in states.items()}).items()
    }


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", help="print one line for each problem").add_argument("package")
    runner = commands.add_parser("run", help="execute the program")
    for argument in ("package", "inputs", "outputs"):
        runner.add_argument(argument)
    runner.add_argument("--no-round", action="store_true", help="keep fp16 results in fp32")
    runner.add_argument("--function", help="function of a multifunction package")
    args = parser.parse_args(argv)
    if args.command == "check":
        problems = check(args.package)
        sys.stdout.writelines(f"{p}\n" for p in problems)
        return int(bool(problems))
    try:
        outputs = run(
            args.package, np.load(args.inputs), round_fp16=not args.no_round, function=args.function
        )
        np.savez(args.outputs, **outputs)
    except (OracleError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
