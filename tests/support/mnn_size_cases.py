"""Small models with open sizes, and runs of inputs whose sizes grow and shrink through 1 and 0."""

import re
from dataclasses import dataclass, field

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from .onnx_graphs import save
from .onnx_node_cases import run_onnx

RANDOM = np.random.default_rng(0)
SIZES = [0, 1, 1, 2, 3, 5, 17]
REFUSALS = (ort_errors.Fail, ort_errors.InvalidArgument, ort_errors.RuntimeException)


def normal(*shape):
    return (RANDOM.standard_normal(shape) / np.sqrt(shape[-1])).astype(np.float32)


def ints(*values):
    return np.int64(values)


def scale_of(values):
    """What errors in these values are measured against. Integers must be exact."""
    if values.dtype.kind != "f":
        return 0
    return np.abs(values[np.isfinite(values)]).max(initial=0.1)


@dataclass
class SizeCase:
    """In `inputs`, a size with a capital letter broadcasts: each is that symbol's size, or 1.

    Every value whose name starts with `y` is an output. An integer input holds -1 and 0, which
    index any axis that is not empty; a scalar one counts up to 3.
    """

    inputs: str
    nodes: str
    constants: dict = field(default_factory=dict)
    opset: int = 17
    never_empty: str = ""  #: the symbols at whose size 0 ONNX Runtime crashes or gives garbage

    def save(self, path):
        outputs = dict.fromkeys(re.findall(r"\by\w*", self.nodes))
        inputs = re.sub(r"\b[A-Z]\b", "?", self.inputs)
        text = f"g ({inputs}) => ({', '.join(outputs)}) {{ {self.nodes} }}"
        return save(text, path, self.opset, **self.constants)

    def _sample(self, random, sizes):
        def size(word):
            if word.isupper() and random.random() < 0.4:
                return 1
            return int(word) if word.isdigit() else sizes[word.lower()]

        sample = {}
        for kind, dims, name in re.findall(r"(\w+)(?:\[(.*?)\])? (\w+)", self.inputs):
            shape = [size(word) for word in dims.split(",") if word]
            if kind == "float":  # with many ties, and exact in fp16
                values = random.integers(-8, 9, shape) / 4
            elif kind == "bool":
                values = random.integers(0, 2, shape)
            else:
                values = random.integers(-1, 1, shape) if shape else random.integers(0, 4)
            sample[name] = np.asarray(values, "float32" if kind == "float" else kind)
        return sample

    def runs(self, path, count, seed=0):
        """Pairs of inputs and ONNX Runtime's outputs. It starts with every size 1."""
        random = np.random.default_rng(seed)
        symbols = sorted(set(re.findall(r"[\[,]([a-z])(?=[,\]])", self.inputs.lower())))
        sizes, found = dict.fromkeys(symbols, 1), []
        for _ in range(20 * count):
            sample = self._sample(random, sizes)
            try:
                found.append((sample, run_onnx(path, sample, optimize=False)))
            except REFUSALS:
                sizes = dict.fromkeys(symbols, 5)
            if len(found) == count:
                return found
            for symbol in symbols:
                if random.random() < 0.6:
                    sizes[symbol] = max(random.choice(SIZES), int(symbol in self.never_empty))
        raise AssertionError("ONNX Runtime refuses nearly all of the sizes")


def _recurrent(op, gates, outputs, attributes=""):
    weights = {"w": normal(2, gates * 8, 8), "r": normal(2, gates * 8, 8)}
    nodes = f'{outputs} = {op}<hidden_size=8, direction="bidirectional"{attributes}>(x, w, r, b)'
    return SizeCase(
        "float[t,n,8] x", nodes, weights | {"b": normal(2, gates * 16)}, never_empty="tn"
    )


def _each(ops, call):
    return " ".join(f"y{i} = {op}{call}" for i, op in enumerate(ops.split()))


AXES = {"zero": ints(0), "one": ints(1), "two": ints(2), "last": ints(-1), "end": ints(2**62)}
IMAGE = "float[n,4,h,w] x"

SIZE_CASES = {
    "matmul by a shared stack": SizeCase(
        "float[n,4,t,8] x", "y = MatMul(x, p)", {"p": normal(1, 4, 8, 6)}
    ),
    "matmul of two batches": SizeCase(
        "float[A,B,m,k] a, float[A,B,k,n] b", "y = MatMul(a, b)", never_empty="k"
    ),
    "matmul of unequal ranks": SizeCase(
        "float[A,B,m,k] a, float[B,k,n] b", "y = MatMul(a, b)", never_empty="k"
    ),
    "matmul of one batch": SizeCase(
        "float[A,m,k] a, float[A,k,n] b", "y = MatMul(a, b)", never_empty="k"
    ),
    "matmul of crossed batches": SizeCase("float[3,1,m,4] a, float[1,3,4,n] b", "y = MatMul(a, b)"),
    "matmul of unknown ranks": SizeCase(
        "float[A,B,m,4] a, float[A,B,4,n] b",
        "p = Squeeze(a)  q = Squeeze(b)  y = MatMul(p, q)",
    ),
    "matmul of matrices": SizeCase(
        "float[m,k] a, float[k,n] b", "y = MatMul(a, b)  y1 = Gemm(a, b)"
    ),
    "matmul with vectors": SizeCase(
        "float[m,k] a, float[k,n] b, float[k] v",
        "y = MatMul(a, v)  y1 = MatMul(v, b)",
        never_empty="k",
    ),
    "attention": SizeCase(
        "float[n,2,t,4] q, float[n,2,s,4] k, float[N,1,T,s] mask",
        """kt = Transpose<perm=[0,1,3,2]>(k)  p = MatMul(q, kt)  m = Add(p, mask)
        a = Softmax(m)  y = MatMul(a, k)""",
    ),
    "linear layers": SizeCase(
        "float[a,b,16] x",
        "p = MatMul(x, w)  q = Add(p, c)  r = Sigmoid(q)  s = Mul(r, p)  y = MatMul(s, w)",
        {"w": normal(16, 16), "c": normal(16)},
    ),
    "stacks of weights": SizeCase(
        "float[n,3,t,16] x, float[t,16] m, float[n,1,16,t] c",
        "y = MatMul(x, w)  y1 = MatMul(m, w)  y2 = MatMul(w, c)  y3 = MatMul(x, v)",
        {"w": normal(3, 16, 16), "v": normal(2, 1, 3, 16, 24)},
    ),
    "float arithmetic": SizeCase(
        "float[A,B,C] a, float[A,B,C] b", _each("Add Sub Mul Min Max Less Equal Mean", "(a, b)")
    ),
    "arithmetic of unequal ranks": SizeCase(
        "float[A,B,C,D] a, float[C,D] b", "y = Sub(a, b)  y1 = Sub(b, a)  y2 = Greater(b, a)"
    ),
    "integer arithmetic": SizeCase(
        "int32[A,B,C] a, int32[B,C] b", _each("Add Sub Mul Min Max Less Equal", "(a, b)")
    ),
    "logic": SizeCase("bool[A,B] a, bool[A,B] b", _each("And Or Xor", "(a, b)")),
    "where": SizeCase("bool[A,B,C] c, float[B,C] a, float[A,B,C] b", "y = Where(c, a, b)"),
    "prelu": SizeCase("float[a,b,c] x, float[B,C] s", "y = PRelu(x, s)"),
    "expand": SizeCase("float[A,B,C] x, float[d,A,B,C] like", "s = Shape(like)  y = Expand(x, s)"),
    "activations": SizeCase(
        "float[a,b] x",
        _each("Relu Elu Softplus Softsign Round HardSwish Erf Shrink ThresholdedRelu", "(x)"),
    ),
    "gather": SizeCase(
        "float[a,b,c] x, int64[d,e] i",
        "y = Gather(x, i)  y1 = Gather<axis=1>(x, i)  y2 = Gather<axis=-1>(x, last)",
        AXES,
    ),
    "tables": SizeCase(
        "int64[a,b] i",
        "y = Gather(m, i)  y1 = Gather(t, i)  y2 = Gather<axis=1>(t, i)  y3 = Gather<axis=1>(m, i)",
        {"m": normal(5, 8), "t": normal(3, 4, 6)},
    ),
    "gather elements": SizeCase(
        "float[a,b,c] x, int64[A,d,C] i, int64[A,B,d] j",
        "y = GatherElements<axis=1>(x, i)  y1 = GatherElements<axis=2>(x, j)",
    ),
    "gather nd": SizeCase(
        "float[a,b,c] x, int64[d,2] i, int64[a,d,1] j",
        "y = GatherND(x, i)  y1 = GatherND<batch_dims=1>(x, j)",
        never_empty="ab",
    ),
    "scatter elements": SizeCase(
        "float[a,b,c] x, int64[a,d,c] i, float[a,d,c] u",
        'y = ScatterElements<axis=1, reduction="add">(x, i, u)',
    ),
    "scatter nd": SizeCase(
        "float[a,b,c] x, int64[d,2] i, float[d,c] u", 'y = ScatterND<reduction="add">(x, i, u)'
    ),
    "slices": SizeCase(
        "float[a,b,c] x",
        """y = Slice(x, one, end, one)  y1 = Slice(x, last, end, two)  y2 = Slice(x, zero, last)
        y3 = Slice(x, zero, end, one, two)  y4 = Slice(x, last, zero, two, last)
        y5 = Add(y, y)""",
        AXES,
    ),
    "unknown ranks": SizeCase(
        "float[2,a,B] x",
        """s = Squeeze(x)  y = Slice(s, last, zero, last, last)  y1 = Gather<axis=-1>(s, zero)
        y2 = ArgMax<axis=-1, select_last_index=1>(s)  y3, y4 = TopK(s, one)  y5 = Softmax(s)
        y6, y7 = TopK<axis=0>(s, two)  j = Cast<to=7>(s)  k = Sub(j, j)
        y8 = GatherElements<axis=-1>(s, k)  y9 = GatherElements(s, k)  y10 = Hardmax(s)""",
        AXES,
        never_empty="ab",
    ),
    "split": SizeCase(
        "float[a,b] x", "c = Concat<axis=1>(x, x)  y, y1 = Split<axis=1>(c)  y2 = Sub(y, y1)"
    ),
    "concat": SizeCase(
        "float[a,b,c] p, float[a,d,c] q",
        "y = Concat<axis=1>(p, q, p)  t = Transpose<perm=[2,1,0]>(y)  y1 = Neg(t)",
    ),
    "shapes": SizeCase(
        "float[a,b,c] x",
        """y = Flatten<axis=2>(x)  u = Unsqueeze(x, one)  y1 = Squeeze(u, one)  y2 = Transpose(x)
        y3 = Reshape(x, last)  y4 = Tile(x, repeats)  y5 = Size(x)  s = Shape(x)
        y6 = ConstantOfShape(s)  y7 = Reshape<allowzero=1>(y3, s)""",
        AXES | {"repeats": ints(2, 1, 3)},
    ),
    "constant pad": SizeCase(
        "float[a,b] x",
        "y = Pad(x, pads)  y1 = Pad(x, pads, value)",
        {"pads": ints(1, 0, 2, 3), "value": np.float32(2)},
    ),
    "other pads": SizeCase(
        "float[a,b] x",
        """c = Concat<axis=1>(x, x, x)  y = Pad<mode="edge">(c, pads)
        y1 = Pad<mode="reflect">(c, pads)  y2 = Pad<mode="wrap">(c, pads)""",
        {"pads": ints(0, 2, 0, 1)},
        opset=19,
    ),
    "sums": SizeCase(
        "float[a,b,c] x",
        """y = ReduceSum(x, one)  y1 = ReduceSum<keepdims=0>(x, outer)  y2 = ReduceSum(x)
        y3 = ReduceL2<axes=[2]>(x)  y4 = ReduceProd<axes=[0]>(x)""",
        AXES | {"outer": ints(0, 2)},
    ),
    "extremes": SizeCase(
        "float[a,b,c] x",
        "y = ReduceMax<axes=[1]>(x)  y1 = ReduceMin<axes=[0,2]>(x)  y2 = ReduceMax(x)",
    ),
    "means": SizeCase(
        "float[a,b,c] x",
        "y = ReduceMean<axes=[1]>(x)  y1 = ReduceLogSumExp<axes=[2]>(x)",
        never_empty="bc",
    ),
    "arg extremes": SizeCase(
        "float[a,b,c] x, int64[a,b] i",
        """y = ArgMax<axis=1>(x)  y1 = ArgMin<axis=1, select_last_index=1>(x)
        y2 = ArgMax<axis=1>(i)  y3 = ArgMin<axis=1>(i)""",
    ),
    "cumsum": SizeCase(
        "float[a,b,c] x",
        "y = CumSum(x, axis)  y1 = CumSum<exclusive=1, reverse=1>(x, axis)",
        {"axis": np.int64(1)},
    ),
    "softmax": SizeCase(
        "float[a,b,c] x",
        "y = Softmax(x)  y1 = Softmax<axis=1>(x)  y2 = LogSoftmax<axis=0>(x)  y3 = Hardmax(x)",
    ),
    "top k": SizeCase(
        "float[a,b,c] x, float[k] like",
        "k = Shape(like)  y, y1 = TopK<axis=1>(x, k)  y2, y3 = TopK<axis=1, largest=0>(x, k)",
        never_empty="ac",
    ),
    "norms": SizeCase(
        "float[n,4,t] x, float[n,t,4] r",
        """y = InstanceNormalization(x, s, b)  y1 = LayerNormalization(r, s, b)
        y2 = BatchNormalization(x, s, b, b, v)  y3 = LpNormalization(r)""",
        {"s": normal(4), "b": normal(4), "v": normal(4) ** 2 + 1},
    ),
    "masks": SizeCase(
        "float[a,b] x, int64[a] i",
        """y = Trilu(x)  y1 = Trilu<upper=0>(x)  y2 = EyeLike(x)  y3 = OneHot(i, depth, values)
        n = Size(x)  y4 = Range(start, n, depth)""",
        {"depth": np.int64(3), "start": np.int64(1), "values": np.float32([0, 1])},
        never_empty="a",
    ),
    "non zero": SizeCase(
        "float[a,b] x, bool[a] keep",
        "r = Relu(x)  y = NonZero(r)  c = Compress<axis=0>(x, keep)  y1 = Add(c, c)",
    ),
    "convolutions": SizeCase(
        IMAGE,
        """a = Conv<pads=[1,1,1,1]>(x, k)  p = GlobalAveragePool(a)  m = Mul(a, p)
        d = Conv<group=16, strides=[2,2], pads=[1,1,1,1]>(m, depthwise)  y = Sub(p, d)
        y1 = ConvTranspose<strides=[2,2]>(a, k)  y2 = Conv<group=4>(a, grouped)""",
        {"k": normal(16, 4, 3, 3), "depthwise": normal(16, 1, 3, 3), "grouped": normal(8, 4, 1, 1)},
    ),
    "packed arithmetic": SizeCase(
        "float[N,4,H,W] a, float[N,4,H,W] b",
        "p = Conv(a, k)  q = Conv(b, k)  d = Sub(p, q)  y = Concat<axis=1>(d, d)",
        {"k": normal(5, 4, 1, 1)},
        never_empty="nhw",
    ),
    "convolutions in time": SizeCase(
        "float[n,4,t] x",
        "a = Conv<pads=[2,0]>(x, k)  y = ConvTranspose<strides=[2]>(a, up)",
        {"k": normal(8, 4, 3), "up": normal(8, 3, 4)},
    ),
    "pools": SizeCase(
        IMAGE,
        """y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(x)
        y1 = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)  y2 = GlobalMaxPool(x)
        y3 = MaxPool<kernel_shape=[2,2], strides=[2,2], auto_pad="SAME_UPPER">(x)
        y4 = LRN<size=3>(x)""",
        never_empty="hw",
    ),
    "resize": SizeCase(
        IMAGE,
        """y = Resize<mode="linear">(x, "", whole)  y1 = Resize<mode="linear">(x, "", parts)
        y2 = Resize(x, "", whole)  y3 = DepthToSpace<blocksize=2>(x)""",
        {"whole": np.float32([1, 1, 2, 2]), "parts": np.float32([1, 1, 2.5, 2.25])},
    ),
    "grid sample": SizeCase(
        "float[n,c,h,w] x, float[n,a,b,2] grid",
        """y = GridSample(x, grid)  y1 = GridSample<align_corners=1>(x, grid)
        y2 = GridSample<padding_mode="border">(x, grid)""",
        never_empty="hw",
    ),
    "lstm": _recurrent("LSTM", 4, "y, y1, y2"),
    "gru": _recurrent("GRU", 3, "y, y1"),
    "gru that resets last": _recurrent("GRU", 3, "y, y1", ", linear_before_reset=1"),
    "rnn": _recurrent("RNN", 1, "y, y1"),
    "scan": SizeCase(
        "float[n] first, float[t,n] x",
        """y, y1, y2 = Scan<num_scan_inputs=1, body = b (float[n] old, float[n] item) =>
            (float[n] new, float[n] each, bool[n] sign) {
            new = Add(old, item)  each = Mul(new, item)  sign = Less(old, item) }>(first, x)""",
    ),
    "loop": SizeCase(
        "int64 steps, bool go, float[2] x, float[n,2] past",
        """y, y1, y2 = Loop<body = b (int64 i, bool on, float[?,2] old) =>
            (bool more, float[?,2] new, float[2] each, int64 step) {
            more = Identity(on)  f = Cast<to=1>(i)  each = Mul(x, f)  row = Unsqueeze(each, zero)
            new = Concat<axis=0>(old, row)  step = Identity(i) }>(steps, go, past)""",
        AXES,
    ),
    "nested loops": SizeCase(
        "int64 outer, int64 inner, float[n] x",
        """y = Loop<body = a (int64 i, bool on, float[n] old) => (bool more, float[n] new) {
            more = Identity(on)
            new = Loop<body = b (int64 j, bool go, float[n] sum) => (bool again, float[n] next) {
                again = Identity(go)  k = Sub(i, j)  f = Cast<to=1>(k)  term = Mul(x, f)
                next = Add(sum, term) }>(inner, "", old) }>(outer, "", x)""",
    ),
    "branches in a loop": SizeCase(
        "int64 steps, float[4,n] x",
        """start = Gather(x, first)
        y, y1 = Loop<body = a (int64 i, bool on, float[n] old) =>
            (bool more, float[n] new, float[n] each) {
            more = Identity(on)  f = Cast<to=1>(i)  s = ReduceSum(old)  late = Greater(i, first)
            new, k = If<then_branch = t () => (float[n] p, int64 j) {
                    row = Gather(x, i)  p = Add(row, f)  j = Neg(i) },
                else_branch = e () => (float[n] q, int64 l) { q = Sub(old, s)  l = Identity(i) }
            >(late)
            each = Gather(x, k) }>(steps, "", start)""",
        {"first": np.int64(0)},
        never_empty="n",
    ),
    "if": SizeCase(
        "bool c, float[A,B] a, float[A,B] b",
        """y = If<then_branch = t () => (float[?,?] p) { p = Add(a, b) },
            else_branch = e () => (float[?,?] q) { q = Transpose(a) }>(c)""",
    ),
}
