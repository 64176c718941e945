"""Finds what `forward` changes for its next call and no state holds. A graph would freeze it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from ._core import Error
from ._torch_buffers import updated_buffers

_MUTATIONS = {
    "PARAMETER_MUTATION": "parameter",
    "USER_INPUT_MUTATION": "input",
}


def _refusal(module: Any, changed: list[str]) -> Error:
    return Error(
        f"{type(module).__name__}: forward changes {', '.join(changed)}, and the exported model "
        "would lose that change. To make it a state, register it as a buffer and update that in "
        "place; if the change is not needed, work on a clone"
    )


def _held_tensors(module: Any) -> dict[str, Any]:
    """Its parameters and buffers, and the tensors that its attributes hold, also in containers.

    Each key names one for a message.
    """
    import torch  # noqa: PLC0415

    found = {f'the parameter "{k}"': v for k, v in module.named_parameters(remove_duplicate=False)}
    found |= {f'the buffer "{k}"': v for k, v in module.named_buffers(remove_duplicate=False)}

    def visit(name: str, value: object, depth: int) -> None:
        if torch.is_tensor(value):
            found[f'the attribute "{name}"'] = value
        elif isinstance(value, dict | list | tuple) and depth < 3:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                visit(f"{name}[{key!r}]", item, depth + 1)

    for prefix, part in module.named_modules():
        for name, value in vars(part).items():
            if name not in ("_buffers", "_parameters", "_flat_weights"):
                visit(f"{prefix}.{name}".lstrip("."), value, 0)
    return {name: tensor for name, tensor in found.items() if tensor.layout == torch.strided}


def _storages(module: Any) -> dict[str, Any]:
    return {name: tensor.untyped_storage() for name, tensor in _held_tensors(module).items()}


@contextlib.contextmanager
def watching_assignments(module: Any) -> Iterator[dict[str, Any]]:
    """Gives the old value of each tensor that `forward` replaces while it is traced.

    The exporter undoes such assignments and reports only some, so hooks note them.
    """
    held = _held_tensors(module)
    at_start: dict[str, Any] = {}
    assigned: dict[str, Any] = {}

    def note(*_: object) -> None:
        at_end = _storages(module)
        assigned.update({k: v for k, v in held.items() if at_end.get(k) is not at_start.get(k)})

    hooks = (
        module.register_forward_pre_hook(lambda *_: at_start.update(_storages(module))),
        module.register_forward_hook(note),
    )
    try:
        yield assigned
    except Exception as error:
        # The exporter itself objects to an unregistered tensor that is changed in place.
        if found := re.search(r"Constant (\S+) is mutated", str(error.__cause__)):
            raise _refusal(module, [f'the tensor "{found[1]}"']) from error
        raise
    finally:
        for hook in hooks:
            hook.remove()


def refuse_lost_state(module: Any, program: Any, assigned: dict[str, Any]) -> None:
    """`program` is the `torch.export.ExportedProgram`, in which every change is an output."""
    outputs = program.graph_signature.output_specs
    returned = {spec.arg.name for spec in outputs if spec.kind.name == "USER_OUTPUT"}
    changed = [
        f'the {kind} "{spec.target}"'
        for spec in outputs
        if (kind := _MUTATIONS.get(spec.kind.name))
        and not (kind == "input" and spec.arg.name in returned)
    ]
    # A tensor that is only written, such as a weight that a hook recomputes, is no state.
    used = {node.name for node in program.graph.nodes if node.users}
    read = [spec for spec in program.graph_signature.input_specs if spec.arg.name in used]
    registered = {f'the {spec.kind.name.lower()} "{spec.target}"' for spec in read}
    plain = {
        program.constants[s.target].data_ptr() for s in read if s.kind.name == "CONSTANT_TENSOR"
    }
    states = [f'the buffer "{name}"' for name in updated_buffers(program)]
    changed += [
        name
        for name, old in assigned.items()
        if name not in changed + states and (name in registered or old.data_ptr() in plain)
    ]
    if changed:
        raise _refusal(module, changed)
