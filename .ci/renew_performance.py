#!/usr/bin/env python3
"""Measures the tables of docs/performance.md again, on the models of the acceptance checks, and writes them there.

    .ci/renew_performance.py [TABLE ...]

Run it on an idle machine, after `cargo build --release`, with the packages of benchmarks/requirements.txt. A table lies
between `<!-- NAME -->` and the next `<!-- end -->`. With no names, those that are timed are renewed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/performance.md"
PLANISH = Path(os.environ.get("PLANISH", ROOT / "target/release/planish"))
sys.dont_write_bytecode = True
sys.path += [str(ROOT / "benchmarks"), str(ROOT.parent / "shared/accept")]
os.environ.setdefault("ZOO_CACHE", f"{os.environ.get('XDG_CACHE_HOME', Path.home() / '.cache')}/planish-zoo")
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", HF_HUB_DISABLE_TELEMETRY="1")

import compare
import estimates
import zoo

MODELS = zoo.load()
THREADED = ["resnet18", "efficientnet_lite0_f32", "minilm", "face_detection_f16", "mobilenet_v3", "movenet_int8"]
SIZED = ["resnet18", "resnet18_qdq", "mobilenet_v2_int8", "face_detection_f16"]
COMPILED = ["mobilenet_v2_int8", "minilm", "resnet18"]
# The float models of over 100 MMAC that are not almost all large products.
LARGE = [
    "efficientnet_lite0_f32",
    "hand_landmark_f16",
    "resnet18",
    "ocr_recognizer",
    "ocr_detector",
    "magika",
    "minilm",
]
LARGE += ["efficientnet_b0", "convnext_atto", "unet"]


def job(name: str) -> compare.Job:
    flags = [f"--shape={port}={','.join(map(str, shape))}" for port, shape in MODELS[name].shapes.items()]
    return compare.Job(name, MODELS[name].path, flags)


def timed_models(wide: bool) -> list[compare.Job]:
    return [job(name) for name, model in MODELS.items() if "speed" in model.groups and ("wide" in model.groups) == wide]


def command(verb: str, name: str, *flags: str) -> list[str]:
    return [str(PLANISH), verb, str(job(name).model), *job(name).flags, *flags]


def bench(name: str, *flags: str) -> Any:
    return json.loads(
        subprocess.run(command("bench", name, "--json", *flags), check=True, stdout=subprocess.PIPE).stdout
    )


def table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (headings, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(headings) - 1), *lines[1:]])


def runtimes() -> str:
    first, wide = ([compare.measure(PLANISH, model) for model in timed_models(wide)] for wide in (False, True))
    if wrong := [row.name for row in first + wide if "planish" in row.wrong]:
        sys.exit(f"planish is wrong on {', '.join(wrong)}")
    summary = compare.summary({"first group": first, "wide group": wide, "all": first + wide})
    tables = f"{compare.table(first)}\n\nThe wide group:\n\n{compare.table(wide)}"
    return f"{summary}\n\nThe first group, in microseconds on one thread:\n\n{tables}"


def roofline() -> str:
    def row(name: str) -> list[str]:
        found = bench(name, "--profile")
        limit, share = (found["profile"]["roofline"][key] for key in ("limit_us", "share"))
        return [name, f"{found['macs'] / 1e6:,.0f}", f"{limit / 1e3:.2f} ms", f"{share:.0%}"]

    return table(["model", "MMAC", "roofline", "reached"], map(row, LARGE))


def threads() -> str:
    def row(name: str) -> list[str]:
        one, two = (bench(name, f"--threads={count}")["latency_us"] for count in (1, 2))
        return [name, f"{one / 1e3:.3g} ms", f"{two / 1e3:.3g} ms", f"{one / two:.2f}"]

    return table(["model", "one thread", "two threads", "gain"], map(row, THREADED))


def compile_once(name: str, *flags: str) -> tuple[float, int, int]:
    """Seconds, peak memory and the library's size."""
    with tempfile.TemporaryDirectory() as folder:
        library, figures = Path(folder) / "x.so", Path(folder) / "time"
        timed = [
            "/usr/bin/time",
            "--format=%e %M",
            f"--output={figures}",
            *command("compile", name, f"-o{library}", *flags),
        ]
        subprocess.run(timed, check=True, stdout=subprocess.DEVNULL)
        seconds, kibibytes = figures.read_text().split()
        return float(seconds), int(kibibytes) << 10, library.stat().st_size


def size() -> str:
    def row(name: str) -> list[str]:
        cells = [name, f"{job(name).model.stat().st_size / 2**20:.3g} MiB"]
        for goal in ("speed", "size"):
            flags = "--cpu=avx2", f"--optimize={goal}"
            cells.append(
                f"{compile_once(name, *flags)[2] / 2**20:.3g} MiB, {bench(name, *flags)['latency_us'] / 1e3:.3g} ms"
            )
        return cells

    return table(["model, with `--cpu avx2`", "its file", "`--optimize speed`", "`--optimize size`"], map(row, SIZED))


def compiling() -> str:
    found = {name: compile_once(name) for name in COMPILED}
    rows = ([name, f"{seconds:.2f}", f"{memory >> 20} MiB"] for name, (seconds, memory, _) in found.items())
    return table(["model", "seconds", "peak memory"], rows)


def cores() -> str:
    return estimates.table(PLANISH, "llvm-mca-19", timed_models(wide=False), estimates.CORES)


TIMED = {table.__name__: table for table in (runtimes, roofline, threads, size, compiling)}
TABLES = TIMED | {"cores": cores}


def processor() -> str:
    facts = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return f"{facts['model name']}, family {facts['cpu family']}, {'AVX-512 VNNI' if 'avx512_vnni' in facts['flags'] else 'AVX2'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    names = parser.parse_args().tables or list(TIMED)
    if unknown := set(names) - set(TABLES):
        parser.error(f"no table is named {', '.join(unknown)}")
    for name in names:
        started, text = time.perf_counter(), TABLES[name]()
        text += f"\n\nMeasured on: {processor()}." if name in TIMED else ""
        before, mark, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
        PAGE.write_text(f"{before}{mark}\n{text}\n\n{rest[rest.index('<!-- end -->') :]}")
        print(f"{text}\n\nrenewed {name} in {time.perf_counter() - started:.0f} s\n", flush=True)


if __name__ == "__main__":
    main()
