"""Runs one package in Core ML for apple_runner.cpp, in which this text is embedded.

Arguments: the task, the package, then three counted lists: the inputs' names, the outputs' names,
and the names of each state's input and output. A state that the package holds itself is written
before each run and read after it, so that snugfit carries it like any other.
"""

import platform
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from driver_channel import counted_lists, lack, np, require, serve

if platform.system() != "Darwin":
    lack(f"Core ML exists only on a Mac, and this is {platform.system()}")
coremltools = require("coremltools")
#: The package holds an integer state as digits with these values. formats/coreml/states.h says why.
PLACES = np.int64([1, 2048, 2048**2])


def as_stored(state: Any) -> Any:
    if state.dtype.kind == "f":
        return state.astype("float32")
    return np.float32([np.fmod(np.trunc(state / place), PLACES[1]) for place in PLACES])


def as_given(stored: Any, like: Any) -> Any:
    return stored if like.dtype.kind == "f" else np.int32(np.tensordot(PLACES, np.int64(stored), 1))


def function_for(description: Any, inputs: dict[str, Any]) -> Any:
    """A package may have a function for each size. None stands for its default."""
    for function in description.functions:
        shapes = {port.name: tuple(port.type.multiArrayType.shape) for port in function.input}
        if all(name in inputs and inputs[name].shape == shape for name, shape in shapes.items()):
            return function.name
    return None


def main() -> None:
    task, path, *rest = sys.argv[1:]
    inputs, outputs, states = counted_lists(rest)
    new_values = dict(zip(states[::2], states[1::2]))  # noqa: B905

    @cache
    def model_for(function: Any) -> Any:
        return coremltools.models.MLModel(path, function_name=function)

    def load() -> Callable[[list[Any]], list[Any]]:
        description = model_for(None).get_spec().description
        held = {port.name for each in (description, *description.functions) for port in each.state}

        def run(arrays: list[Any]) -> list[Any]:
            given = dict(zip(inputs, arrays))  # noqa: B905
            model = model_for(function_for(description, given))
            state = model.make_state() if held else None
            own = {name: given.pop(name) for name in new_values if name in held}
            for name, value in own.items():
                state.write_state(name, as_stored(value))
            try:
                results = model.predict(given, state=state)
            except (RuntimeError, ValueError, TypeError) as error:
                print(error, file=sys.stderr)
                return []
            for name, value in own.items():
                results[new_values[name]] = as_given(state.read_state(name), value)
            return [np.asarray(results[name]) for name in outputs]

        return run

    serve(task, f"on macOS {platform.mac_ver()[0]}", load)


main()
