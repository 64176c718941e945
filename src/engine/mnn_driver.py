"""Runs one model in MNN for mnn_runner.cpp, in which this text is embedded.

Arguments: the model, its memory mode, threads, then three counted lists: the inputs' names, the
outputs' names, and the names of each random op's shape and result.

Standard input is a socket. Each way, a message is a run of arrays: int64 for the index of the type,
the rank and each size, then the bytes. A pool of noise for each random op comes first, and is
answered with MNN's version. Then each count and list of inputs is answered with the count of outputs, which
is 0 on failure, and the outputs.
"""

import sys

sys.path[:] = [entry for entry in sys.path if entry]  # nothing is imported from the current folder

import socket  # noqa: E402
from typing import Any  # noqa: E402

NO_MNN = 3
try:
    import MNN
    import numpy as np
except ImportError as error:
    print(error, file=sys.stderr)
    sys.exit(NO_MNN)

TYPES = ["float32", "int32", "uint8", "int8"]
MNN_TYPES = [MNN.expr.float, MNN.expr.int, MNN.expr.uint8, MNN.expr.int8]
channel = socket.socket(fileno=0).makefile("rwb")


def read(dtype: str, count: int) -> Any:
    size = count * np.dtype(dtype).itemsize
    data = channel.read(size)
    if len(data) < size:
        sys.exit()
    return np.frombuffer(data, dtype)


def receive() -> Any:
    kind, rank = read("int64", 2)
    shape = read("int64", rank)
    return read(TYPES[kind], shape.prod()).reshape(shape)


def send(array: Any) -> None:
    channel.write(np.array([TYPES.index(array.dtype.name), array.ndim, *array.shape], "int64").data)
    channel.write(array.tobytes())


def variable(array: Any) -> Any:
    dtype = MNN_TYPES[TYPES.index(array.dtype.name)]
    return MNN.expr.const(array.reshape(-1), list(array.shape), MNN.expr.NCHW, dtype)


def values(result: Any) -> Any:
    dtype = TYPES[MNN_TYPES.index(result.dtype)]
    if 0 in result.shape:
        return np.zeros(result.shape, dtype)
    if result.data_format == MNN.expr.NC4HW4:
        result = MNN.expr.convert(result, MNN.expr.NCHW)
    return np.array(result.read(), dtype)


def main() -> None:
    path, memory, threads, *rest = sys.argv[1:]
    lists = []
    while rest:
        end = 1 + int(rest[0])
        lists.append(rest[1:end])
        rest = rest[end:]
    inputs, outputs, draws = lists
    shapes, noises = draws[::2], draws[1::2]
    pools = [receive() for _ in noises]
    # Before the model loads, so that the caller can get on with its other work meanwhile.
    send(np.frombuffer(MNN.version().encode(), "uint8"))
    channel.flush()
    settings = {"backend": 0, "memory": int(memory), "numThread": int(threads)}
    runtime = MNN.nn.create_runtime_manager((settings,))

    def load(given: list[str], wanted: list[str]) -> Any:
        return MNN.nn.load_module_from_file(path, given, wanted, runtime_manager=runtime)

    # Noise is fed in place of a random op's result, so its shape must be worked out first.
    sizers = [load(inputs + noises[:i], [shape]) for i, shape in enumerate(shapes)]
    model = load(inputs + noises, outputs)
    while True:
        channel.flush()
        read("int64", 1)
        given = [variable(receive()) for _ in inputs]
        for sizer, pool in zip(sizers, pools):  # noqa: B905
            given += [variable(np.resize(pool, values(s))) for s in sizer.onForward(given)]
        results = model.onForward(given) if len(given) == len(inputs + noises) else []
        arrays = [values(result) for result in results]
        channel.write(np.int64(len(arrays)).tobytes())
        for array in arrays:
            send(array)


main()
