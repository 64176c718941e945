"""Seeded random ONNX graphs.

A graph grows by steps from `random_steps`. ONNX Runtime runs each new node on every sample, and a
step is dropped unless it runs and is well conditioned. So the steps need no shape rules, and a
correct conversion cannot differ from the source by rounding alone.
"""

import contextlib
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .onnx_node_cases import load_onnx
from .random_steps import STEPS, UnsuitableError, require

#: The size of each open axis in each sample. First the batch grows, and then the other axes.
OPEN_AXES = {"batch": (1, 2, 3, 1), "length": (5, 5, 12, 9), "width": (6, 6, 7, 10)}
LAYOUTS = [
    ("batch", "length"),
    ("batch", "length", 8),
    ("batch", 4, "length"),
    ("batch", 6, "length", "width"),
    ("batch", 3, "length", 4),
    ("batch", "length", "length"),
]
#: The relative noise that stands for rounding, and how far it may move a later value.
NOISE, MOST_DRIFT = 2e-6, 5e-5
MOST_ELEMENTS = 20_000
LEAST_DIVISOR = 1e-2


@dataclass(eq=False)
class Value:
    """`arrays` has the value in each sample, and `noisy` has it with noise added at each node."""

    name: str
    arrays: list
    noisy: list

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def dtype(self):
        return self.arrays[0].dtype

    def least_size(self, axis):
        return min(array.shape[axis] for array in self.arrays)

    def is_fixed(self, axis):
        return len({array.shape[axis] for array in self.arrays}) == 1

    def port(self, axes):
        return helper.make_tensor_value_info(
            self.name, helper.np_dtype_to_tensor_dtype(self.dtype), axes
        )


def _is_usable(array, noisy):
    if array.shape != noisy.shape or not 0 < array.size <= MOST_ELEMENTS or array.ndim > 5:
        return False
    if array.dtype.kind != "f":
        return np.array_equal(array, noisy)
    largest = np.abs(array).max()
    return largest < 1e3 and np.abs(array - noisy).max() <= MOST_DRIFT * largest


@contextlib.contextmanager
def _unsuitable_if_it_fails():
    try:
        yield
    except Exception as error:  # ONNX Runtime has no common type for what it cannot run
        raise UnsuitableError from error


class RandomGraph:
    """Three seeds in four give open sizes."""

    def __init__(self, seed, step_count=7):
        self.random = np.random.default_rng(seed)
        self.opset = self.choose([13, 17, 18, 21])
        self.nodes, self.constants, self.inputs, self.values = [], [], [], []
        self.open_sizes = seed % 4 != 0
        self.sample_count = len(OPEN_AXES["batch"]) if self.open_sizes else 2
        layout = self.choose(LAYOUTS)
        self._add_input("x", layout)
        self._add_input(
            "y", [self.choose([axis, axis, 1]) for axis in layout][self.integer(0, 1) :]
        )
        while len(self.values) < len(self.inputs) + step_count:
            self._try_step()

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def integer(self, low, high):
        """Both ends are included."""
        return int(self.random.integers(low, high + 1))

    def normal(self, *shape, deviation=1.0):
        return np.asarray(self.random.normal(0, deviation, shape), np.float32)

    def add(self, op, *operands, output_count=1, **attributes):
        """Adds a node. An operand is a Value, None, or a constant, whose floats become fp32."""
        operands = [x if x is None or isinstance(x, Value) else self._constant(x) for x in operands]
        names = [f"{op.lower()}_{len(self.nodes)}_{i}" for i in range(output_count)]
        node = helper.make_node(op, [x.name if x else "" for x in operands], names, **attributes)
        if op == "Div":
            # A result near zero has lost digits inside its op, which the relative noise misses.
            require(all(np.abs(array).min() > LEAST_DIVISOR for array in operands[1].arrays))
        given = {x.name: x for x in operands if x}
        ports = [x.port(None) for x in given.values()]
        model = self._model([node], ports, [helper.make_empty_tensor_value_info(n) for n in names])
        samples = range(self.sample_count)
        with _unsuitable_if_it_fails():
            run = load_onnx(model.SerializeToString(), optimize=False)
            exact = [run({name: x.arrays[i] for name, x in given.items()}) for i in samples]
            noisy = [run({name: x.noisy[i] for name, x in given.items()}) for i in samples]
        results = [
            Value(name, [e[name] for e in exact], [self._with_noise(n[name]) for n in noisy])
            for name in names
        ]
        require(all(all(map(_is_usable, x.arrays, x.noisy)) for x in results))
        self.nodes.append(node)
        return results if output_count > 1 else results[0]

    def model(self):
        """Its outputs are the results that nothing reads, and one from the middle of the graph."""
        read = {name for node in self.nodes for name in node.input}
        results = self.values[len(self.inputs) :]
        outputs = [x for x in results if x.name not in read or x is results[len(results) // 2]]
        ports = [x.port([None] * x.rank) for x in outputs]
        return self._model(self.nodes, self.inputs, ports, self.constants)

    def samples(self):
        inputs = self.values[: len(self.inputs)]
        return [{x.name: x.arrays[i] for x in inputs} for i in range(self.sample_count)]

    def _model(self, nodes, inputs, outputs, constants=()):
        graph = helper.make_graph(nodes, "random", inputs, outputs, constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _add_input(self, name, axes):
        if not self.open_sizes:
            axes = [OPEN_AXES[axis][2] if axis in OPEN_AXES else axis for axis in axes]
        arrays = [
            self.normal(*(OPEN_AXES[axis][i] if axis in OPEN_AXES else axis for axis in axes))
            for i in range(self.sample_count)
        ]
        self.values.append(Value(name, arrays, arrays))
        self.inputs.append(self.values[-1].port(axes))

    def _constant(self, content):
        array = np.asarray(content)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return Value(name, [array] * self.sample_count, [array] * self.sample_count)

    def _with_noise(self, array):
        if array.dtype.kind != "f":
            return array
        return np.asarray(array * (1 + self.normal(*array.shape, deviation=NOISE)))

    def _try_step(self):
        node_count, constant_count = len(self.nodes), len(self.constants)
        operand = self.choose([self.values[-1], self.choose(self.values)])
        try:
            result = self.choose(STEPS)(self, operand)
            require(result.rank > 0)
            # With the ranks and sizes of a whole graph, loading is stricter than for one node.
            model = self._model(self.nodes, self.inputs, [result.port(None)], self.constants)
            with _unsuitable_if_it_fails():
                load_onnx(model.SerializeToString(), optimize=False)
            self.values.append(result)
        except UnsuitableError:
            del self.nodes[node_count:], self.constants[constant_count:]


def save(seed, path="random.onnx"):
    """The path of the graph, and its samples."""
    graph = RandomGraph(seed)
    onnx.save(graph.model(), path)
    return path, graph.samples()
