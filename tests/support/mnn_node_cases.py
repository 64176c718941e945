"""ONNX's node cases, converted and then run in MNN. Each has a process of its own, since MNN and
its converter may crash."""

import os
import pickle
import signal
from pathlib import Path

import snugfit

from .mnn_runtime import Module
from .onnx_node_cases import is_close, with_constant_inputs

RIGHT, REFUSED, FAILS, WRONG = "right", "refused", "does not run", "wrong"
#: MNN's exp, and what is built on it, is good to about 1e-7 of 1 and not of its result.
LEAST_ATOL = 1e-5


def ours(source, output):
    snugfit.convert(source, output, threads=1)


def isolated(work):
    """What `work` returns; None if it raises, crashes or hangs."""
    if (child := os.fork()) == 0:
        try:
            signal.alarm(30)
            for stream in (1, 2):
                os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stream)
            Path("result").write_bytes(pickle.dumps(work()))
            os._exit(0)
        finally:
            os._exit(1)
    return pickle.loads(Path("result").read_bytes()) if os.waitpid(child, 0)[1] == 0 else None


def outcome(case, convert=ours, constant_inputs=False):
    """One of the four words above, and any message. It works in the current folder."""
    model, inputs = with_constant_inputs(case) if constant_inputs else (case.model, case.inputs)
    Path("case.onnx").write_bytes(model)
    output = Path("case.mnn")
    output.unlink(missing_ok=True)
    if convert is ours:
        try:
            convert("case.onnx", output)
        except snugfit.Error as error:
            return REFUSED, str(error)
    else:
        isolated(lambda: convert("case.onnx", output))
    if not output.exists():
        return REFUSED, ""

    def judge():
        results = Module(output)(inputs)
        atol = max(case.atol, LEAST_ATOL)
        wrong = [k for k, v in case.outputs.items() if not is_close(results[k], v, case.rtol, atol)]
        return (
            (WRONG, f"{results[wrong[0]]} for {case.outputs[wrong[0]]}") if wrong else (RIGHT, "")
        )

    return isolated(judge) or (FAILS, Path("log").read_text(errors="replace"))
