"""Runs one model in MNN for mnn_runner.cpp, in which this text is embedded.

Arguments: the task, the model, its memory mode, threads, then three counted lists: the inputs'
names, the outputs' names, and the names of each random op's shape and result.

Standard input is a socket, which carries integers and arrays as child_process.h describes. A pool of
noise for each random op comes first, and is answered with MNN's version. In the task "run", each
count and list of inputs is then answered with the count of outputs, which is 0 on failure, and the
outputs. profiler.h describes the task "time".
"""

import sys

sys.path[:] = [entry for entry in sys.path if entry]  # nothing is imported from the current folder

import socket  # noqa: E402
import time  # noqa: E402
from typing import Any  # noqa: E402

NO_MNN = 3
try:
    import MNN
    import numpy as np
except ImportError as error:
    print(error, file=sys.stderr)
    sys.exit(NO_MNN)

# By ONNX's codes.
TYPES = {1: "float32", 6: "int32", 2: "uint8", 3: "int8"}
MNN_TYPES = {1: MNN.expr.float, 6: MNN.expr.int, 2: MNN.expr.uint8, 3: MNN.expr.int8}
CODES = {name: code for code, name in TYPES.items()}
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
    channel.write(np.array([CODES[array.dtype.name], array.ndim, *array.shape], "int64").data)
    channel.write(array.tobytes())


def send_integer(value: int) -> None:
    channel.write(np.int64(value).tobytes())


def variable(array: Any) -> Any:
    dtype = MNN_TYPES[CODES[array.dtype.name]]
    return MNN.expr.const(array.reshape(-1), list(array.shape), MNN.expr.NCHW, dtype)


def values(result: Any) -> Any:
    dtype = next(TYPES[code] for code, kind in MNN_TYPES.items() if kind == result.dtype)
    if 0 in result.shape:
        return np.zeros(result.shape, dtype)
    if result.data_format == MNN.expr.NC4HW4:
        result = MNN.expr.convert(result, MNN.expr.NCHW)
    return np.array(result.read(), dtype)


def main() -> None:
    task, path, memory, threads, *rest = sys.argv[1:]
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
    if task == "time":
        read("int64", 1)
    start = time.perf_counter_ns()
    settings = {"backend": 0, "memory": int(memory), "numThread": int(threads)}
    runtime = MNN.nn.create_runtime_manager((settings,))

    def load(given: list[str], wanted: list[str]) -> Any:
        return MNN.nn.load_module_from_file(path, given, wanted, runtime_manager=runtime)

    # Noise is fed in place of a random op's result, so its shape must be worked out first.
    sizers = [load(inputs + noises[:i], [shape]) for i, shape in enumerate(shapes)]
    model = load(inputs + noises, outputs)
    if task == "time":
        send_integer(time.perf_counter_ns() - start)
    while True:
        channel.flush()
        read("int64", 1)
        given = [variable(receive()) for _ in inputs]
        for sizer, pool in zip(sizers, pools):  # noqa: B905
            given += [variable(np.resize(pool, values(s))) for s in sizer.onForward(given)]
        start = time.perf_counter_ns()
        results = model.onForward(given) if len(given) == len(inputs + noises) else []
        arrays = [values(result) for result in results]
        if task == "time":
            send_integer(time.perf_counter_ns() - start if len(arrays) == len(outputs) else -1)
            continue
        send_integer(len(arrays))
        for array in arrays:
            send(array)


main()
