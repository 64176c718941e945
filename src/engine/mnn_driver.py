"""Runs one model in MNN for mnn_runner.cpp, in which this text is embedded.

Arguments: the task, the model, its memory mode, threads, then three counted lists: the inputs'
names, the outputs' names, and the names of each random op's shape and result. A pool of noise for
each random op comes first on the socket.
"""

import sys
from collections.abc import Callable
from typing import Any

from driver_channel import counted_lists, np, receive, require, serve

MNN = require("MNN")
MNN_TYPES = {
    "float32": MNN.expr.float,
    "int32": MNN.expr.int,
    "uint8": MNN.expr.uint8,
    "int8": MNN.expr.int8,
}


def variable(array: Any) -> Any:
    dtype = MNN_TYPES[array.dtype.name]
    return MNN.expr.const(array.reshape(-1), list(array.shape), MNN.expr.NCHW, dtype)


def values(result: Any) -> Any:
    dtype = next(name for name, kind in MNN_TYPES.items() if kind == result.dtype)
    if 0 in result.shape:
        return np.zeros(result.shape, dtype)
    if result.data_format == MNN.expr.NC4HW4:
        result = MNN.expr.convert(result, MNN.expr.NCHW)
    return np.array(result.read(), dtype)


def main() -> None:
    task, path, memory, threads, *rest = sys.argv[1:]
    inputs, outputs, draws = counted_lists(rest)
    shapes, noises = draws[::2], draws[1::2]
    pools = [receive() for _ in noises]

    def load() -> Callable[[list[Any]], list[Any]]:
        settings = {"backend": 0, "memory": int(memory), "numThread": int(threads)}
        runtime = MNN.nn.create_runtime_manager((settings,))

        def module(given: list[str], wanted: list[str]) -> Any:
            return MNN.nn.load_module_from_file(path, given, wanted, runtime_manager=runtime)

        # Noise is fed in place of a random op's result, so its shape must be worked out first.
        sizers = [module(inputs + noises[:i], [shape]) for i, shape in enumerate(shapes)]
        model = module(inputs + noises, outputs)
        kept.append(runtime)

        def run(arrays: list[Any]) -> list[Any]:
            given = [variable(array) for array in arrays]
            for sizer, pool in zip(sizers, pools):  # noqa: B905
                given += [variable(np.resize(pool, values(s))) for s in sizer.onForward(given)]
            results = model.onForward(given) if len(given) == len(inputs + noises) else []
            return [values(result) for result in results] if len(results) == len(outputs) else []

        return run

    kept: list[Any] = []  # the runtime must outlive its modules
    serve(task, MNN.version(), load)


main()
