"""The weights of a package as coremltools decodes them."""

from dataclasses import dataclass

import numpy as np
from coremltools.converters.mil.mil import types

from oracle import mlpackage_oracle as oracle


@dataclass
class Weight:
    name: str
    var: object

    @property
    def compressed(self):
        return self.var.op.op_type != "const"

    @property
    def values(self):
        return np.asarray(_materialized(self.var), np.float32)

    @property
    def stored_bits(self):
        operands = {k: v for k, v in self.var.op.inputs.items() if k not in ("axis", "shape")}
        return sum(np.size(v.val) * _bits(v.dtype) for v in operands.values())


def _bits(dtype):
    return int("".join(filter(str.isdigit, types.builtin_to_string(dtype))))


def _materialized(var):
    return var.val if var.op.op_type == "const" else var.op.materialized_val_inference()


def _operations(block):
    for op in block.operations:
        yield op
        for inner in op.blocks:
            yield from _operations(inner)


def weights_by_use(path):
    """(function, consuming op, parameter) -> Weight. These keys survive any tool's renaming."""
    package = oracle.Package(path)
    assert package.problems == []
    found = {}
    for name, function in package.program.functions.items():
        for op in _operations(function):
            for parameter, var in op.inputs.items():
                source = getattr(var, "op", None)
                if op.op_type.startswith("const") or source is None:
                    continue
                if (
                    source.op_type.startswith("const")
                    and var.rank > 1
                    and types.is_float(var.dtype)
                ):
                    found[name, op.outputs[0].name, parameter] = Weight(var.name, var)
    return found


def relative_error(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1)


def assert_decodes_as_reported(source, written, tensors):
    """Checks the package with the oracle, and each error of our report against coremltools."""
    assert oracle.check(written) == []
    reported = {name: t for t in tensors for name in (t["name"], *t["aliases"])}
    before, after = weights_by_use(source), weights_by_use(written)
    assert before.keys() == after.keys()
    for use, weight in after.items():
        tensor = reported[weight.name]
        if tensor["changed"]:
            error = relative_error(weight.values, before[use].values)
            assert np.isclose(error, tensor["error"], rtol=2e-3, atol=1e-7), weight.name
        else:
            np.testing.assert_array_equal(weight.values, before[use].values)
