"""Runs under qemu for `support.mnn_arm`: reads a list of jobs, and appends each one's outputs."""

import pickle
import signal
import sys
from pathlib import Path

from support.mnn_runtime import Module

SECONDS_FOR_A_JOB = 120


def main(jobs, results):
    waiting = pickle.loads(jobs.read_bytes())
    with results.open("wb") as stream:
        for path, samples, settings in waiting:
            signal.alarm(SECONDS_FOR_A_JOB)
            try:
                module = Module(path, **settings)
                outputs = [module(sample) for sample in samples]
            except RuntimeError:
                outputs = None
            stream.write(pickle.dumps(outputs))
            stream.flush()


main(*map(Path, sys.argv[1:]))
