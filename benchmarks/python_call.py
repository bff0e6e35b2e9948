"""Prints what a call from Python adds to a compiled model's own time: `python_call.py [MODEL]`."""

import json
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np

import planish

path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1] / "crates/planish/demo/digits.tflite"
model = planish.load(path)
run = planish.compile(model, raw=True)
inputs = [np.ones([size or 1 for size in port.shape], port.dtype) for port in model.inputs]
call_us = min(timeit.repeat(lambda: run(*inputs), number=200, repeat=500)) / 200 * 1e6
bench = subprocess.run([sys.executable, "-m", "planish", "bench", path, "--json"], check=True, capture_output=True)
own_us = json.loads(bench.stdout)["latency_us"]
print(f"{call_us:.2f} µs from Python, {own_us:.2f} µs alone: a call adds {call_us - own_us:.2f} µs")
