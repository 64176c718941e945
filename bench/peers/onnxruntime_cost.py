"""MODEL JOB RESULT: measures a file in stock ONNX Runtime, with its default options.

JOB is a pickle of the samples to compare on and of those to time. RESULT gets the first output of
each of the former, the median seconds of each of the latter, and the process's peak memory.
"""

import pickle
import statistics
import sys
import time
from pathlib import Path

import onnxruntime

onnxruntime.set_default_logger_severity(4)
compared, timed = pickle.loads(Path(sys.argv[2]).read_bytes())
session = onnxruntime.InferenceSession(sys.argv[1])
seconds = []
for sample in timed:
    size = session.run(None, sample)[0].size
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.4:
        start = time.perf_counter()
        session.run(None, sample)
        times.append(time.perf_counter() - start)
    # A speech model's durations may round otherwise, and so give more or less audio.
    seconds.append((statistics.median(times), size))
[peak] = (
    line.split()[1]
    for line in Path("/proc/self/status").read_text().splitlines()
    if "VmHWM" in line
)
outputs = [session.run(None, sample)[0] for sample in compared]
Path(sys.argv[3]).write_bytes(pickle.dumps((outputs, seconds, int(peak) / 1024)))
