"""Small ONNX models, written in ONNX's text syntax."""

import numpy as np
import onnx


def save(text, path="in.onnx", opset=17, **constants):
    """`text` is a graph, and then any local functions. Keywords are its large constants."""
    domains = [f', "{name}" : 1' for name in ("local", "com.microsoft") if f"{name}." in text]
    imports = f'["" : {opset}{"".join(domains)}]'
    version = 8 if opset < 19 else 10 if opset < 23 else 12
    model = onnx.parser.parse_model(f"<ir_version: {version}, opset_import: {imports}>\n{text}")
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, path)
    return path


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def ops(path):
    """The op types, nested ones included."""
    return [node.op_type for node in _nodes(onnx.load(path, load_external_data=False).graph)]
