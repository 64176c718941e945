"""What a module keeps between calls, other than in a buffer, is refused and not frozen."""

from pathlib import Path

import pytest
import torch
from torch import nn

import snugfit


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.inner = step, nn.Module()
        self.inner.register_buffer("cache", torch.zeros(4), persistent=False)
        self.gain = nn.Parameter(torch.ones(4), requires_grad=False)
        self.plain, self.history, self.last = torch.zeros(4), [torch.zeros(4)], torch.zeros(4)

    def forward(self, x):
        return self.step(self, x)


def assigns_data(module, x):
    module.inner.cache.data = module.inner.cache + x
    return module.inner.cache * 2


def assigns_attribute(module, x):
    module.plain = module.plain + x
    return module.plain * 2


def assigns_item(module, x):
    module.history[0] = module.history[0] + x
    return module.history[0] * 2


@pytest.mark.parametrize(
    ("step", "suffix", "named"),
    [
        (assigns_data, "onnx", 'buffer "inner.cache"'),
        (lambda m, x: m.gain.mul_(x) * 2, "mnn", 'parameter "gain"'),
        (lambda m, x: x.mul_(2) + 1, "onnx", 'input "x"'),
        (lambda m, x: m.plain.add_(x) * 2, "onnx", 'tensor "plain"'),
        (assigns_attribute, "onnx", 'attribute "plain"'),
        (assigns_item, "onnx", r'attribute "history\[0\]"'),
    ],
)
def test_what_forward_changes_is_named(step, suffix, named):
    with pytest.raises(snugfit.Error, match=named):
        snugfit.convert(Stateful(step), f"out.{suffix}", example_inputs=torch.ones(4))
    assert list(Path().iterdir()) == []


def test_changes_that_the_next_call_does_not_see_are_no_state():
    def step(module, x):
        module.plain = module.plain.to(x.device, x.dtype)
        module.inner.cache = module.inner.cache.to(x)
        module.last = x.add_(module.plain + module.inner.cache + 1)
        return x

    snugfit.convert(Stateful(step), "out.onnx", example_inputs=torch.ones(4))
    (y,) = snugfit.run("out.onnx", {"x": torch.arange(4.0)}).values()
    assert y.tolist() == [1, 2, 3, 4]


def test_a_weight_that_a_hook_recomputes_is_no_state():
    module, x = nn.utils.spectral_norm(nn.Linear(4, 4)).eval(), torch.ones(1, 4)
    snugfit.convert(module, "out.onnx", example_inputs=x)
    (y,) = snugfit.run("out.onnx", {"input": x}).values()
    torch.testing.assert_close(torch.tensor(y), module(x))
