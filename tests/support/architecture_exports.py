"""Each architecture as ONNX files from both of PyTorch's exporters, made once and cached."""

import ast
import functools
import hashlib
import inspect
from dataclasses import dataclass
from importlib.metadata import version

import torch

from .architectures import ARCHITECTURES
from .cache import cached


@dataclass(frozen=True)
class Export:
    name: str
    dynamo: bool
    open_sizes: bool

    def __str__(self):
        exporter = "dynamo" if self.dynamo else "torchscript"
        return f"{self.name}-{exporter}-{'open' if self.open_sizes else 'fixed'}"

    @property
    def architecture(self):
        return ARCHITECTURES[self.name]

    def path(self):
        recipe = f"{self.architecture} {_exporter_digest()}"
        return _exported(self, hashlib.sha256(recipe.encode()).hexdigest()[:10])

    def example_sizes(self):
        """An exporter fixes an axis whose size is 1, so only a fixed export has a batch of 1."""
        sizes = {axis: values[1] for axis, values in self.architecture.open_axes().items()}
        return sizes if self.open_sizes else sizes | {"batch": 1}

    def samples(self):
        """Inputs for one loaded model, in order. First the batch grows, and then the other axes."""
        axes = self.architecture.open_axes()
        small, large = ({axis: values[i] for axis, values in axes.items()} for i in (0, 2))
        growing = [small, small | {"batch": 2}, large, large | {"batch": 1}]
        sizes = growing if self.open_sizes else [self.example_sizes()] * 2
        return [self.architecture.sample(size, seed) for seed, size in enumerate(sizes, 1)]


EXPORTS = [
    Export(name, dynamo, open_sizes)
    for name in ARCHITECTURES
    for dynamo in (False, True)
    for open_sizes in (False, True)
]


def _randomize(model):
    """A new model has zero biases and norms that do nothing, which would hide their loss."""
    statistics = [(k, v) for k, v in model.named_buffers() if k.endswith(("_mean", "_var"))]
    for name, tensor in (*model.named_parameters(), *statistics):
        if name.endswith(("bias", "_mean")):
            tensor.data.normal_(0, 0.2)
        elif tensor.squeeze().ndim < 2:
            tensor.data.uniform_(0.5, 1.5)
        else:
            tensor.data.normal_(0, tensor[0].numel() ** -0.5)


class _Positional(torch.nn.Module):
    """Takes and returns plain tensors, as the exporters need."""

    def __init__(self, architecture):
        import transformers  # noqa: PLC0415

        super().__init__()
        model_class = getattr(transformers, architecture.model_class)
        self.model = model_class(model_class.config_class(**architecture.config))
        self.architecture, self.new_cache = architecture, transformers.DynamicCache

    def forward(self, *values):
        inputs = dict(zip(self.architecture.inputs, values, strict=True))
        if "past_keys" in inputs:
            cache = self.new_cache()
            cache.update(inputs.pop("past_keys"), inputs.pop("past_values"), 0)
            logits = self.model(**inputs, past_key_values=cache).logits
            return logits, cache.layers[0].keys, cache.layers[0].values
        result = self.model(**inputs, **self.architecture.call_options)
        results = [result] if torch.is_tensor(result) else result.values()
        return tuple(value for value in results if torch.is_tensor(value))


def _write(path, export):
    architecture = export.architecture
    torch.manual_seed(0)
    module = _Positional(architecture).eval()
    _randomize(module)
    example = tuple(map(torch.from_numpy, architecture.sample(export.example_sizes()).values()))
    axes = {
        name: {i: size for i, size in enumerate(sizes) if isinstance(size, str)}
        for name, sizes in architecture.inputs.items()
    }
    options = (
        {"dynamic_shapes": (tuple(axes.values()),)} if export.dynamo else {"dynamic_axes": axes}
    )
    with torch.no_grad():
        torch.onnx.export(
            module,
            example,
            str(path),
            input_names=list(architecture.inputs),
            output_names=[f"output_{i}" for i in range(len(module(*example)))],
            opset_version=architecture.opsets[export.dynamo],
            dynamo=export.dynamo,
            external_data=False,
            verbose=False,
            **(options if export.open_sizes else {}),
        )


@functools.cache
def _exporter_digest():
    """Covers the packages and the code that an export depends on, but not the code's layout."""
    packages = [version(name) for name in ("torch", "transformers", "onnx", "onnxscript")]
    code = [ast.dump(ast.parse(inspect.getsource(f))) for f in (_randomize, _Positional, _write)]
    return hashlib.sha256(" ".join(packages + code).encode()).hexdigest()


@cached("architectures/{}-{}.onnx")
def _exported(path, export, _digest):
    _write(path, export)
