"""A torch.nn.Module as a temporary ONNX file, made by PyTorch's own exporter."""

from __future__ import annotations

import contextlib
import inspect
import json
import pathlib
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from ._option_types import Path
from ._torch_buffers import add_states, returning_buffers, sharing_buffers, updated_buffers
from ._torch_state import refuse_lost_state, watching_assignments
from ._views import Array

ExampleInputs: TypeAlias = "Array | Sequence[Array] | Mapping[str, Array]"
_GRAPH_FORMATS = ("coreml", "mlpackage", "mnn", "onnx")


class Module(Protocol):
    """What is used of a torch.nn.Module, which is never imported for its own sake."""

    def state_dict(self) -> Mapping[str, Array]: ...


def is_module(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def _format_of(output: Path, options: str) -> str:
    named: str = json.loads(options).get("format") or pathlib.Path(output).suffix
    return named.lstrip(".").lower()


def needs_graph(output: Path, options: str) -> bool:
    return _format_of(output, options) in _GRAPH_FORMATS


def _named_inputs(module: Any, inputs: ExampleInputs) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    values = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    parameters = inspect.signature(module.forward).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return {names[i] if i < len(names) else f"input_{i}": value for i, value in enumerate(values)}


def _flexible_axes(inputs: Mapping[str, Any], shapes: Sequence[str]) -> Any:
    """The axes to which `shape` gives anything but the example's size."""
    import torch  # noqa: PLC0415

    flexible = torch.export.ShapesCollection()
    for name, _, sizes in (shape.rpartition("=") for shape in shapes):
        if (example := inputs.get(name.strip())) is not None:
            pairs = enumerate(
                zip(sizes.lower().replace(",", "x").split("x"), example.shape, strict=False)
            )
            flexible[example] = {
                i: torch.export.Dim.DYNAMIC
                for i, (text, size) in pairs
                if text.strip() != str(size)
            }
    return flexible


def _name_values(program: Any, keys: object, state_count: int) -> None:
    """The exporter names outputs, and transposed weights, after its own ops.

    `keys` is a list if `forward` returns a dict. The last outputs are the new values of states.
    """
    graph = program.model.graph
    outputs = graph.outputs[: len(graph.outputs) - state_count]
    names = keys if isinstance(keys, list) and len(keys) == len(outputs) else []
    taken = {value.name for value in (*graph.inputs, *graph.initializers.values())}
    taken |= {value.name for node in graph for value in node.outputs}

    def rename(value: Any, name: str) -> None:
        if name not in taken:
            taken.add(name)
            value.name = name

    for node in graph:
        if node.op_type == "Transpose" and node.inputs[0].is_initializer():
            rename(node.outputs[0], f"{node.inputs[0].name}.transposed")
    for i, output in enumerate(outputs):
        if output.producer() is not None:
            rename(
                output,
                str(names[i]) if names else "output" if len(outputs) == 1 else f"output_{i}",
            )


def _with_runnable_precision(program: Any, output: Path, options: str) -> str:
    """An ONNX file keeps its graph's types, and ONNX Runtime's CPU does not compute in bfloat16."""
    given = json.loads(options)
    values = (value for node in program.model.graph for value in node.outputs)
    has_bfloat16 = any(
        value.dtype is not None and value.dtype.name == "BFLOAT16" for value in values
    )
    if has_bfloat16 and _format_of(output, options) == "onnx" and not given.get("precision"):
        return json.dumps(given | {"precision": "float32"})
    return options


@contextlib.contextmanager
def exported(
    module: Any, example_inputs: ExampleInputs, output: Path, options: str
) -> Iterator[tuple[Path, str]]:
    """The module as it computes in eval mode, and the options with which to convert that file.

    The module is left as it was.
    """
    import torch  # noqa: PLC0415

    inputs = _named_inputs(module, example_inputs)
    # Copies, because the exporter takes one tensor that is given twice for one input.
    inputs = {
        k: torch.as_tensor(v).detach().clone() if hasattr(v, "shape") else v
        for k, v in inputs.items()
    }
    by_name = isinstance(example_inputs, Mapping)
    arguments, keywords = ((), inputs) if by_name else (tuple(inputs.values()), {})
    shapes = json.loads(options).get("shape")
    flexible = (
        _flexible_axes(inputs, shapes).dynamic_shapes(module, arguments, keywords)
        if shapes
        else None
    )
    all_are_tensors = all(map(torch.is_tensor, arguments))
    modes = {part: part.training for part in module.modules()}

    def export() -> Any:
        return torch.onnx.export(
            module.eval(),
            arguments,
            kwargs=keywords,
            input_names=list(inputs) if all_are_tensors and not by_name else None,
            dynamic_shapes=flexible,
            dynamo=True,
            optimize=False,
            verbose=False,
        )

    try:
        with sharing_buffers(module), watching_assignments(module) as assigned, torch.no_grad():
            program = export()
        refuse_lost_state(module, program.exported_program, assigned)
        keys = program.exported_program.call_spec.out_spec.context
        if states := updated_buffers(program.exported_program):
            with sharing_buffers(module), returning_buffers(module, states), torch.no_grad():
                program = export()
    finally:
        for part, training in modes.items():
            part.training = training
    _name_values(program, keys, len(states))
    if states:
        add_states(module, program, states)
    program.optimize()
    with tempfile.TemporaryDirectory(prefix="snugfit-") as folder:
        path = pathlib.Path(folder, f"{type(module).__name__}.onnx")
        program.save(path, external_data=True)
        yield path, _with_runnable_precision(program, output, options)
