"""The steps from which random graphs grow. Each takes the graph and a float tensor of rank 1 or
more, adds a few nodes, and returns a float tensor."""

import numpy as np
from onnx import TensorProto

STEPS = []
INT64_MAX = np.iinfo(np.int64).max


class UnsuitableError(Exception):
    """The step does not apply to its operand."""


def step(function):
    STEPS.append(function)
    return function


def require(condition):
    if not condition:
        raise UnsuitableError


def any_axis(graph, x):
    return graph.integer(-x.rank, x.rank - 1)


def fixed_size(x, axis):
    require(x.is_fixed(axis))
    return x.least_size(axis)


def size_of(graph, x, axis):
    """A scalar that is computed at run time."""
    return graph.add("Gather", graph.add("Shape", x), axis)


def size_list(graph, sizes):
    """Joins numbers and computed scalars into a shape."""
    parts = [[s] if isinstance(s, int) else graph.add("Unsqueeze", s, [0]) for s in sizes]
    return graph.add("Concat", *parts, axis=0)


def to_float(graph, x):
    return graph.add("Cast", x, to=TensorProto.FLOAT)


def partner(graph, x):
    """An earlier value, or a constant that broadcasts to `x`."""
    if graph.integer(0, 2):
        return graph.choose(graph.values)
    sizes = [graph.choose([1, x.least_size(i)]) if x.is_fixed(i) else 1 for i in range(x.rank)]
    return graph.normal(*sizes[graph.integer(0, x.rank) :])


# Elementwise ops and broadcasting.


@step
def activation(graph, x):
    plain = ["Abs", "Cos", "Erf", "Exp", "Floor", "Neg", "Relu", "Round", "Sigmoid", "Sign", "Tanh"]
    op = graph.choose([*plain, "Softplus", "HardSwish", "Gelu", "Elu", "HardSigmoid", "LeakyRelu"])
    has_alpha = op in ("Elu", "HardSigmoid", "LeakyRelu")
    return graph.add(op, x, **({"alpha": graph.choose([0.1, 1.5])} if has_alpha else {}))


@step
def clip(graph, x):
    return graph.add("Clip", x, *graph.choose([(0.0, 6.0), (-0.5,), (None, 0.5), (-1.0, 0.25)]))


@step
def arithmetic(graph, x):
    operands = [x, partner(graph, x)][:: graph.choose([1, -1])]
    return graph.add(graph.choose(["Add", "Sub", "Mul", "Max", "Min"]), *operands)


@step
def parametric_relu(graph, x):
    result = graph.add("PRelu", x, partner(graph, x))
    # ONNX Runtime lets the slope enlarge the result, which the standard forbids.
    require(all(a.shape == b.shape for a, b in zip(result.arrays, x.arrays, strict=True)))
    return result


@step
def scale_and_shift(graph, x):
    scaled = graph.add(graph.choose(["Mul", "Div"]), x, partner(graph, x))
    return graph.add(graph.choose(["Add", "Sub"]), scaled, partner(graph, x))


@step
def power(graph, x):
    exponent = graph.choose([2.0, 3.0, 0.5, -0.5, -1.0])
    base = x if exponent > 1 else graph.add("Add", graph.add("Abs", x), 0.5)
    return graph.add("Pow", base, exponent)


@step
def select(graph, x):
    mask = graph.add(graph.choose(["Less", "GreaterOrEqual"]), x, partner(graph, x))
    if graph.integer(0, 1):
        other = graph.add("Not", graph.add("Greater", partner(graph, x), 0.25))
        mask = graph.add(graph.choose(["And", "Or", "Xor"]), mask, other)
    return graph.add("Where", mask, partner(graph, x), partner(graph, x))


@step
def integer_arithmetic(graph, x):
    whole = graph.add("Cast", graph.add("Mul", x, 4.0), to=TensorProto.INT64)
    op = graph.choose(["Div", "Mod", "Mul", "Max", "Sub"])
    return to_float(graph, graph.add(op, whole, graph.choose([-3, 2, 5])))


@step
def spelt_out_gelu(graph, x):
    """The constants are sometimes not those of GELU, and must then not be taken for it."""
    error_function = graph.add("Erf", graph.add("Div", x, graph.choose([2**0.5, 2**0.5, 1.5])))
    gated = graph.add("Mul", x, graph.add("Add", error_function, graph.choose([1.0, 1.0, 0.5])))
    return graph.add("Mul", gated, graph.choose([0.5, 0.5, 0.25]))


@step
def gate(graph, x):
    return graph.add("Mul", x, graph.add("Sigmoid", graph.choose([x, partner(graph, x)])))


# Reductions.


@step
def reduce(graph, x):
    op = "Reduce" + graph.choose(["Sum", "Mean", "Max", "Min", "L1", "L2", "LogSumExp"])
    axes = {any_axis(graph, x) % x.rank for _ in range(graph.integer(1, 2))}
    axes = [axis - graph.choose([0, x.rank]) for axis in sorted(axes)]
    keepdims = graph.integer(0, 1)
    if graph.opset >= 18 or op == "ReduceSum":
        return graph.add(op, x, axes, keepdims=keepdims)
    return graph.add(op, x, axes=axes, keepdims=keepdims)


@step
def softmax(graph, x):
    return graph.add(graph.choose(["Softmax", "LogSoftmax"]), x, axis=any_axis(graph, x))


@step
def running_sum(graph, x):
    options = {"exclusive": graph.integer(0, 1), "reverse": graph.integer(0, 1)}
    return graph.add("CumSum", x, any_axis(graph, x), **options)


@step
def layer_norm(graph, x):
    axis = -graph.integer(1, min(2, x.rank))
    sizes = [fixed_size(x, i) for i in range(axis, 0)]
    parameters = [graph.normal(*sizes) for _ in range(graph.integer(1, 2))]
    return graph.add("LayerNormalization", x, *parameters, axis=axis, epsilon=1e-2)


@step
def spelt_out_norm(graph, x):
    axis = any_axis(graph, x)

    def mean(value):
        if graph.opset >= 18:
            return graph.add("ReduceMean", value, [axis])
        return graph.add("ReduceMean", value, axes=[axis])

    centered = graph.add("Sub", x, mean(x)) if graph.integer(0, 1) else x
    variance = graph.add("Add", mean(graph.add("Pow", centered, 2.0)), 1e-2)
    normalized = graph.add("Div", centered, graph.add("Sqrt", variance))
    return graph.add("Add", graph.add("Mul", normalized, partner(graph, x)), partner(graph, x))


@step
def channel_norm(graph, x):
    require(x.rank >= 2)
    scale, bias, mean, spread = graph.normal(4, fixed_size(x, 1))
    if graph.integer(0, 1):
        return graph.add("InstanceNormalization", x, scale, bias, epsilon=1e-2)
    return graph.add("BatchNormalization", x, scale, bias, mean, spread**2 + 0.5)


# Shapes, and arithmetic on them.


@step
def transpose(graph, x):
    return graph.add("Transpose", x, perm=graph.random.permutation(x.rank).tolist())


@step
def merge_axes(graph, x):
    require(x.rank >= 2)
    axis = graph.integer(0, x.rank - 2)
    sizes = [size_of(graph, x, i) for i in range(x.rank)]
    merged = graph.add("Mul", *sizes[axis : axis + 2]) if graph.integer(0, 1) else -1
    leading = graph.choose([sizes[:axis], [0] * axis])
    return graph.add("Reshape", x, size_list(graph, [*leading, merged, *sizes[axis + 2 :]]))


@step
def split_axis(graph, x):
    axis = any_axis(graph, x) % x.rank
    sizes = [size_of(graph, x, i) for i in range(x.rank)]
    half = graph.add("Div", sizes[axis], 2) if graph.integer(0, 1) else -1
    sizes[axis : axis + 1] = graph.choose([[2, half], [half, 2]])
    return graph.add("Reshape", x, size_list(graph, sizes))


@step
def change_rank(graph, x):
    op, axis = graph.choose(["Flatten", "Squeeze", "Unsqueeze"]), any_axis(graph, x)
    return graph.add(op, x, axis=axis) if op == "Flatten" else graph.add(op, x, [axis])


@step
def expand(graph, x):
    return graph.add("Expand", x, graph.add("Shape", graph.choose(graph.values)))


@step
def tile(graph, x):
    return graph.add("Tile", x, [graph.choose([1, 1, 2]) for _ in range(x.rank)])


@step
def use_size_as_number(graph, x):
    size = size_of(graph, x, any_axis(graph, x))
    size = graph.add(graph.choose(["Add", "Sub", "Div", "Mod", "Min"]), size, graph.integer(2, 7))
    return graph.add(graph.choose(["Mul", "Add"]), x, to_float(graph, size))


@step
def add_positions(graph, x):
    size = size_of(graph, x, -1)
    positions = graph.add("Range", *graph.choose([(0, size, 1), (size, 0, -1)]))
    return graph.add("Add", x, graph.add("Sin", to_float(graph, positions)))


@step
def causal_mask(graph, x):
    ones = graph.add("Add", graph.add("ConstantOfShape", graph.add("Shape", x)), 1.0)
    mask = graph.add("Trilu", ones, graph.integer(-1, 2), upper=graph.integer(0, 1))
    return graph.add("Mul", x, mask)


@step
def move_blocks(graph, x):
    if graph.integer(0, 1):
        return graph.add("DepthToSpace", x, blocksize=2, mode=graph.choose(["DCR", "CRD"]))
    return graph.add("SpaceToDepth", x, blocksize=2)


# Indexing.


@step
def constant_slice(graph, x):
    forward = [
        (1, INT64_MAX, 1),
        (0, -1, 1),
        (-3, 100, 1),
        (0, 7, 1),
        (1, INT64_MAX, 2),
        (-7, -1, 3),
    ]
    backward = [(-1, -INT64_MAX, -1), (100, 0, -2), (-2, -100, -1)]
    start, end, stride = graph.choose(forward + backward)
    return graph.add("Slice", x, [start], [end], [any_axis(graph, x)], [stride])


@step
def computed_slice(graph, x):
    other = graph.choose(graph.values)
    size = size_of(graph, other, any_axis(graph, other))
    bound = graph.add(*graph.choose([("Div", size, 2), ("Sub", size, 1), ("Neg", size)]))
    bound = size_list(graph, [bound])
    bounds = graph.choose([([0], bound), (bound, [INT64_MAX])])
    return graph.add("Slice", x, *bounds, [any_axis(graph, x)])


@step
def gather(graph, x):
    axis = any_axis(graph, x)
    size = x.least_size(axis)
    indices = graph.random.integers(-size, size, graph.choose([(), (1,), (3,), (2, 2)]))
    return graph.add("Gather", x, indices, axis=axis)


@step
def gather_extreme(graph, x):
    axis = any_axis(graph, x)
    indices = graph.add(graph.choose(["ArgMax", "ArgMin"]), x, axis=axis)
    if graph.integer(0, 1):
        return graph.add("GatherElements", graph.choose(graph.values), indices, axis=axis)
    return graph.add("ScatterElements", x, indices, to_float(graph, indices), axis=axis)


@step
def gather_every_other(graph, x):
    axis = any_axis(graph, x)
    return graph.add("Gather", x, graph.add("Range", 0, size_of(graph, x, axis), 2), axis=axis)


@step
def copy_row(graph, x):
    source, target = (graph.integer(-x.least_size(0), x.least_size(0) - 1) for _ in range(2))
    row = graph.add("Neg", graph.add("GatherND", x, [[source]]))
    return graph.add("ScatterND", x, [[target]], row)


@step
def top_k(graph, x):
    options = {"axis": any_axis(graph, x), "largest": graph.integer(0, 1)}
    values, indices = graph.add("TopK", x, [graph.integer(1, 3)], output_count=2, **options)
    return graph.add("Add", values, to_float(graph, indices))


@step
def concatenate(graph, x):
    parts = [graph.choose([x, graph.choose(graph.values)]) for _ in range(graph.integer(1, 2))]
    return graph.add("Concat", x, *parts, axis=any_axis(graph, x))


@step
def split(graph, x):
    axis = any_axis(graph, x)
    if graph.opset >= 18 and graph.integer(0, 1):
        return graph.choose(graph.add("Split", x, axis=axis, num_outputs=2, output_count=2))
    sizes = size_list(graph, [1, graph.add("Sub", size_of(graph, x, axis), 1)])
    return graph.choose(graph.add("Split", x, sizes, axis=axis, output_count=2))


@step
def pad(graph, x):
    mode = graph.choose(["constant", "reflect", "edge"])
    pads = [graph.choose([0, 0, 1, 2]) for _ in range(2 * x.rank)]
    if mode == "reflect":
        pads = [min(amount, x.least_size(i % x.rank) - 1) for i, amount in enumerate(pads)]
    return graph.add("Pad", x, pads, *([0.5] if mode == "constant" else []), mode=mode)


@step
def pad_to_multiple(graph, x):
    axis, multiple = any_axis(graph, x) % x.rank, graph.integer(2, 4)
    pads = [0] * (2 * x.rank)
    missing = graph.add("Mod", graph.add("Neg", size_of(graph, x, axis)), multiple)
    pads[axis + graph.choose([0, x.rank])] = missing
    return graph.add("Pad", x, size_list(graph, pads))


@step
def crop(graph, x):
    return graph.add("Pad", x, [graph.choose([0, 0, 1, -1]) for _ in range(2 * x.rank)])


# Products and windows.


@step
def linear(graph, x):
    inputs, outputs = fixed_size(x, -1), graph.choose([1, 5, 8])
    weight, bias = graph.normal(inputs, outputs, deviation=inputs**-0.5), graph.normal(outputs)
    if x.rank == 2 and graph.integer(0, 1):
        return graph.add("Gemm", x, weight.T, bias, transB=1, alpha=0.5, beta=2.0)
    return graph.add("Add", graph.add("MatMul", x, weight), bias)


@step
def product(graph, x):
    other = graph.choose(graph.values)
    require(min(x.rank, other.rank) >= 2)
    if x.rank == other.rank and graph.integer(0, 1):
        return graph.add("Einsum", x, other, equation="...ij,...kj->...ik")
    order = [*range(other.rank - 2), other.rank - 1, other.rank - 2]
    return graph.add("MatMul", x, graph.add("Transpose", other, perm=order))


@step
def attention(graph, x):
    require(x.rank >= 2)
    keys = graph.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = graph.add("Mul", graph.add("MatMul", x, keys), 0.25)
    if graph.integer(0, 1):
        scores = graph.add("Add", scores, partner(graph, scores))
    return graph.add("MatMul", graph.add("Softmax", scores, axis=graph.choose([-1, -1, -2])), x)


@step
def recurrence(graph, x):
    require(x.rank == 3)
    op, gate_count = graph.choose([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
    direction, count = graph.choose([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    hidden, rows = 3, 3 * gate_count
    shapes = (count, rows, fixed_size(x, 2)), (count, rows, hidden), (count, 2 * rows)
    weights = [graph.normal(*shape, deviation=0.4) for shape in shapes]
    options = {"direction": direction, "hidden_size": hidden}
    if op == "GRU":
        options["linear_before_reset"] = graph.integer(0, 1)
    return graph.choose(graph.add(op, x, *weights, output_count=2, **options))


def window(graph, x):
    """The attributes of a convolution or a pool. Each window fits, and covers some of `x`."""
    require(x.rank in (3, 4))
    kernel = [graph.integer(1, min(4, x.least_size(axis))) for axis in range(2, x.rank)]
    attributes = {
        "kernel_shape": kernel,
        "strides": [graph.integer(1, min(3, k + 1)) for k in kernel],
    }
    if graph.integer(0, 3) == 0 and all(map(int.__le__, attributes["strides"], kernel)):
        return attributes | {"auto_pad": graph.choose(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return attributes | {"pads": [graph.integer(0, size - 1) for size in kernel * 2]}


def convolution_with(graph, x, op, attributes):
    channels, kernel = fixed_size(x, 1), attributes["kernel_shape"]
    groups = graph.choose([n for n in (1, 1, 2, channels) if channels % n == 0])
    outputs = groups * graph.integer(1, 3)
    sizes = (outputs, channels // groups) if op == "Conv" else (channels, outputs // groups)
    weight = graph.normal(*sizes, *kernel, deviation=0.4)
    if "pads" in attributes:
        attributes["dilations"] = [graph.choose([1, 1, 2]) for _ in kernel]
    return graph.add(op, x, weight, graph.normal(outputs), group=groups, **attributes)


@step
def convolution(graph, x):
    return convolution_with(graph, x, "Conv", window(graph, x))


@step
def transposed_convolution(graph, x):
    attributes = window(graph, x)
    if "pads" in attributes:
        attributes["output_padding"] = [graph.integer(0, s - 1) for s in attributes["strides"]]
    return convolution_with(graph, x, "ConvTranspose", attributes)


@step
def pool(graph, x):
    attributes = window(graph, x)
    if "pads" in attributes:
        attributes["ceil_mode"] = graph.integer(0, 1)
    if graph.integer(0, 1):
        return graph.add("MaxPool", x, **attributes)
    # Before opset 19, ONNX Runtime also counts what ceil_mode adds, against the standard.
    if graph.opset >= 19 or not attributes.get("ceil_mode"):
        attributes["count_include_pad"] = graph.integer(0, 1)
    # From opset 19, it miscounts the padding of an image unless all sides have the same.
    if graph.opset >= 19 and x.rank == 4 and len(set(attributes.get("pads", ()))) != 1:
        attributes["count_include_pad"] = 0
    return graph.add("AveragePool", x, **attributes)


@step
def global_pool(graph, x):
    return graph.add(graph.choose(["GlobalAveragePool", "GlobalMaxPool"]), x)


@step
def resize(graph, x):
    require(x.rank in (3, 4))
    scales = [1.0, 1.0, *(graph.choose([0.5, 1.5, 2.0, 2.0, 3.0]) for _ in range(x.rank - 2))]
    mode, coordinates = graph.choose(
        [("nearest", "asymmetric"), ("linear", "half_pixel"), ("linear", "align_corners")]
    )
    options = {"coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    if graph.integer(0, 2):
        return graph.add("Resize", x, None, scales, mode=mode, **options)
    sizes = [size_of(graph, x, axis) for axis in range(x.rank)]
    sizes[2:] = [graph.choose([7, graph.add("Add", size, 3)]) for size in sizes[2:]]
    return graph.add("Resize", x, None, None, size_list(graph, sizes), mode=mode, **options)
