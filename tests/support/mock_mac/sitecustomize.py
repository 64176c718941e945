"""Makes a Python look like a Mac to apple_driver.py, with `tests/oracle` in place of Core ML."""

import platform

import coremltools

from oracle import mlpackage_oracle as oracle


class State(dict):
    read_state, write_state = dict.__getitem__, dict.__setitem__


class Model:
    make_state = State

    def __init__(self, path, function_name=None):
        self.package, self.function = oracle.Package(path), function_name

    def get_spec(self):
        return self.package.spec

    def predict(self, data, state=None):
        outputs = oracle.run(self.package, data | (state or {}), function=self.function)
        for name in state or ():
            state[name] = outputs.pop(name)
        return outputs


coremltools.models.MLModel = Model
platform.system = lambda: "Darwin"
