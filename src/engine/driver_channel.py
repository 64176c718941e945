"""The socket to snugfit, for the drivers. The build puts this text before each driver's own.

Standard input is the socket. It carries integers and arrays as child_process.h describes.
"""

import sys

sys.path[:] = [entry for entry in sys.path if entry]  # nothing is imported from the current folder

import importlib  # noqa: E402
import socket  # noqa: E402
import time  # noqa: E402
from collections.abc import Callable  # noqa: E402
from typing import Any, NoReturn  # noqa: E402

LACKS_RUNTIME = 3


def lack(reason: object) -> NoReturn:
    print(reason, file=sys.stderr)
    sys.exit(LACKS_RUNTIME)


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        lack(error)


np = require("numpy")
# By ONNX's codes.
TYPES = {1: "float32", 2: "uint8", 3: "int8", 6: "int32", 10: "float16", 11: "float64"}
CODES = {name: code for code, name in TYPES.items()}
channel = socket.socket(fileno=0).makefile("rwb")


def read(dtype: str, count: int) -> Any:
    channel.flush()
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


def counted_lists(words: list[str]) -> list[list[str]]:
    lists = []
    while words:
        end = 1 + int(words[0])
        lists.append(words[1:end])
        words = words[end:]
    return lists


def serve(task: str, version: str, load: Callable[[], Callable[[list[Any]], list[Any]]]) -> None:
    """`load` gives the model as a function from its inputs to its outputs, or to none on failure.

    In the task "run", each count and list of inputs is answered with a count and a list of outputs.
    profiler.h describes the task "time".
    """
    # Before the model loads, so that the caller can get on with its other work meanwhile.
    send(np.frombuffer(version.encode(), "uint8"))
    channel.flush()
    if task == "time":
        read("int64", 1)
    start = time.perf_counter_ns()
    run = load()
    if task == "time":
        send_integer(time.perf_counter_ns() - start)
    while True:
        inputs = [receive() for _ in range(read("int64", 1)[0])]
        start = time.perf_counter_ns()
        outputs = run(inputs)
        if task == "time":
            send_integer(time.perf_counter_ns() - start if outputs else -1)
            continue
        send_integer(len(outputs))
        for array in outputs:
            send(array)
