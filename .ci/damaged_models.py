#!/usr/bin/env python3
"""Gives truncated and bit-flipped copies of models to `convert`, `compile` and `run`.

Each command must end with status 0 or 1, within 10 s of CPU time and 2 GB. $PLANISH is the binary.
"""

import argparse
import collections
import json
import math
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

PLANISH = os.environ.get("PLANISH", "planish")
MOST_SECONDS = 10
MOST_BYTES = 2_000_000_000
BLOCK = 256


@dataclass
class Subject:
    model: Path
    """What planish is given."""
    file: Path
    """The model, or a part of it, that gets damaged."""
    flags: list[str]
    samples: Path
    structure: list[int]
    """Where the blocks start that hold no weights."""


def write_zeros(path: Path, inputs: list[dict[str, list[int]]]) -> None:
    """One sample. planish converts floats to the type of any input."""
    with zipfile.ZipFile(path, "w") as archive:
        for index, port in enumerate(inputs):
            shape = (1, *(size or 1 for size in port["shape"]))
            header = f"{{'descr':'<f4','fortran_order':False,'shape':{shape},}}\n".encode()
            start = b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little")
            archive.writestr(f"arr_{index}.npy", start + header + bytes(4 * math.prod(shape)))


def structure_of(data: bytes) -> list[int]:
    """Weights hardly compress, unless they are zeros, and everything else does."""
    starts = range(0, len(data), BLOCK)
    return [at for at in starts if 0.15 * BLOCK < len(zlib.compress(data[at : at + BLOCK])) < 0.8 * BLOCK] or [0]


def subjects_of(source: Path, shapes: list[str], folder: Path) -> list[Subject]:
    """A copy of the model, and the model in the other formats that can hold it."""
    folder.mkdir()
    copy, samples = folder / source.name, folder / "samples.npz"
    if source.is_dir():
        shutil.copytree(source, copy, copy_function=shutil.copyfile)
    else:
        shutil.copyfile(source, copy)
    inputs = json.loads(subprocess.check_output([PLANISH, "inspect", copy, "--json", *shapes]))["inputs"]
    flags = [f"--shape={port['name']}={','.join(str(size or 1) for size in port['shape'])}" for port in inputs]
    write_zeros(samples, inputs)
    files = [copy / "saved_model.pb"] * 3 + sorted(copy.glob("variables/*")) if copy.is_dir() else [copy] * 3
    parts = [(copy, file) for file in files]
    for other in [folder / "other.onnx", folder / "other.pir"]:
        if measure(["convert", copy, "-o", other, *flags])[0] == 0:
            parts.append((other, other))
    return [Subject(model, file, flags, samples, structure_of(file.read_bytes())) for model, file in parts]


def damage(data: bytes, structure: list[int], rng: random.Random) -> bytes:
    if rng.random() < 0.1:
        return data[: rng.randrange(len(data))]
    copy = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.choice(structure) + rng.randrange(BLOCK) if rng.random() < 0.9 else rng.randrange(len(data))
        copy[at % len(data)] ^= 1 << rng.randrange(8)
    return bytes(copy)


def confine(process: int) -> None:
    """Ends a command soon after it has failed, and spares the machine."""
    resource.prlimit(process, resource.RLIMIT_CPU, (MOST_SECONDS + 1, MOST_SECONDS + 1))
    resource.prlimit(process, resource.RLIMIT_DATA, (2 * MOST_BYTES, 2 * MOST_BYTES))
    resource.prlimit(process, resource.RLIMIT_CORE, (0, 0))


def measure(arguments: list[str | Path]) -> tuple[int, float, int, str]:
    """The status, which is negative for a signal, CPU seconds, peak bytes and standard error."""
    command = [PLANISH, *arguments]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    confine(child.pid)
    assert child.stderr
    log = child.stderr.read().decode(errors="replace")
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, log


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds models and SavedModels")
    parser.add_argument("--also", nargs="+", action="append", default=[], metavar=("MODEL", "NAME=SHAPE"))
    parser.add_argument("--largest", type=int, default=130_000, help="skip larger files in the folder, in bytes")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("target/damaged"), help="where failing copies go")
    arguments = parser.parse_args()

    def is_model(path: Path) -> bool:
        is_small = path.suffix in (".tflite", ".onnx", ".pb") and path.stat().st_size <= arguments.largest
        return is_small or (path / "saved_model.pb").exists()

    sources = [[str(path)] for path in sorted(arguments.folder.iterdir()) if is_model(path)] + arguments.also
    tally: collections.Counter[str] = collections.Counter()
    failures, slowest, largest = 0, 0.0, 0
    with tempfile.TemporaryDirectory() as name:
        folder, subjects = Path(name), []
        for index, (model, *shapes) in enumerate(sources):
            subjects += subjects_of(Path(model), [f"--shape={shape}" for shape in shapes], folder / str(index))
        for number in range(arguments.seed, arguments.seed + arguments.count):
            rng = random.Random(number)
            subject = rng.choice(subjects)
            whole = subject.file.read_bytes()
            subject.file.write_bytes(damage(whole, subject.structure, rng))
            commands: list[list[str | Path]] = [
                ["convert", "-o", folder / rng.choice(["new.tflite", "new.onnx", "new.pir"])],
                ["compile", "-o", folder / rng.choice(["new.so", "new.c"])],
                ["run", "--inputs", subject.samples, "-o", folder / "new.npz"],
            ]
            for command in commands:
                status, seconds, peak, log = measure([*command, subject.model, *subject.flags])
                slowest, largest = max(slowest, seconds), max(largest, peak)
                tally[f"{subject.file.suffix:22}{command[0]:9}status {status}"] += 1
                is_bug = "panicked" in log or "bug in planish" in log
                if status not in (0, 1) or seconds > MOST_SECONDS or peak > MOST_BYTES or is_bug:
                    failures += 1
                    shutil.copytree(subject.samples.parent, arguments.keep / str(number), dirs_exist_ok=True)
                    print(
                        f"copy {number}: {' '.join(map(str, command))} {subject.model.name} {' '.join(subject.flags)}"
                    )
                    print(f"  status {status}, {seconds:.1f} s, {peak // 10**6} MB: {log[:400]}", flush=True)
            subject.file.write_bytes(whole)
    print("\n".join(f"{outcome}: {count}" for outcome, count in sorted(tally.items())))
    print(f"{arguments.count} copies, {failures} failures; at most {slowest:.1f} s and {largest // 10**6} MB")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
