"""Turns the buffers that `forward` updates into the states of an exported graph."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

#: The metadata in which the library looks for a graph's states.
_STATES_KEY = "snugfit.states"


class _StateEditor:
    """Adds states to the graph of a `torch.onnx.ONNXProgram`."""

    def __init__(self, program: Any) -> None:
        import onnx_ir  # noqa: PLC0415

        self.ir = onnx_ir
        self.graph = program.model.graph
        self.record: list[dict[str, str]] = []
        self.started: Any = None

    def node(self, op: str, *inputs: Any, **attributes: Any) -> Any:
        node = self.ir.node(op, inputs, attributes)
        self.graph.append(node)
        return node.outputs[0]

    def add_input(self, name: str, dtype: Any, shape: Any) -> Any:
        value = self.ir.val(name, dtype, self.ir.Shape(shape))
        self.graph.inputs.append(value)
        return value

    def add_output(self, state: Any, new_value: Any) -> None:
        output = self.node("Identity", new_value)
        output.name, output.type, output.shape = f"out_{state.name}", state.type, state.shape
        self.graph.outputs.append(output)
        self.record.append({"input": state.name, "output": output.name})

    def initial_or(self, initial: Any, state: Any) -> Any:
        """States start as zeros, so one more state tells whether this is the first call."""
        types = self.ir.DataType
        if self.started is None:
            flag = self.add_input("has_started", types.FLOAT, [])
            self.add_output(flag, self.node("Max", flag, self.node("Constant", value_float=1.0)))
            self.started = self.node("Greater", flag, self.node("Constant", value_float=0.0))
        if state.dtype != types.BOOL:
            return self.node("Where", self.started, state, initial)
        first = self.node("And", self.node("Not", self.started), initial)
        return self.node("Or", self.node("And", self.started, state), first)

    def add_state(self, name: str, buffer: Any, new_value: Any) -> None:
        state = self.add_input(name, new_value.dtype, buffer.shape)
        self.add_output(state, new_value)
        initial = self.graph.initializers.pop(name, None)
        if initial is None:
            return
        uses, old_value = list(initial.uses()), state
        if uses and buffer.any():
            initial.name = f"{name}.initial"
            self.graph.register_initializer(initial)
            old_value = self.initial_or(initial, state)
        for node, index in uses:
            node.replace_input_with(index, old_value)


def _references_to_buffers(module: Any) -> list[tuple[Any, Any, str]]:
    """Each dict or list, other than a module's own, that holds a buffer; its key; and its name."""
    names = {id(buffer): name for name, buffer in module.named_buffers()}
    found, seen = [], {id(part._buffers) for part in module.modules()}

    def visit(holder: Any, depth: int) -> None:
        if not isinstance(holder, dict | list):
            holder = getattr(holder, "__dict__", None)
        if not isinstance(holder, dict | list) or id(holder) in seen or depth > 4:
            return
        seen.add(id(holder))
        for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if id(item) in names:
                found.append((holder, key, names[id(item)]))
            elif not callable(item):
                visit(item, depth + 1)

    for part in module.modules():
        visit(part, 0)
    return found


@contextlib.contextmanager
def sharing_buffers(module: Any) -> Iterator[None]:
    """Lets a cache object that holds a registered buffer update that buffer while it is traced.

    The exporter swaps each buffer for a stand-in, and takes other references for constants.
    """
    references = _references_to_buffers(module)

    def point_at_buffers(*_: object) -> None:
        for holder, key, name in references:
            holder[key] = module.get_buffer(name)

    try:
        with module.register_forward_pre_hook(point_at_buffers):
            yield
    finally:
        point_at_buffers()


def updated_buffers(exported_program: Any) -> list[str]:
    outputs = exported_program.graph_signature.output_specs
    return [spec.target for spec in outputs if spec.kind.name == "BUFFER_MUTATION"]


def returning_buffers(module: Any, names: list[str]) -> Any:
    """A context in which the module returns these buffers after its own outputs.

    The exporter sees that a buffer changes, but drops its new value unless that is returned.
    """
    return module.register_forward_hook(
        lambda _, __, outputs: (outputs, [module.get_buffer(name).clone() for name in names])
    )


def add_states(module: Any, program: Any, names: list[str]) -> None:
    """`program` was exported within `returning_buffers`, and has the old values as constants."""
    editor = _StateEditor(program)
    outputs = editor.graph.outputs
    new_values = reversed([outputs.pop() for _ in names])
    for name, value in zip(names, new_values, strict=True):
        editor.add_state(name, module.get_buffer(name), value)
    editor.graph.sort()
    program.model.metadata_props[_STATES_KEY] = json.dumps(editor.record)
