"""Times models under planish and under other runtimes, and prints a Markdown table.

    python benchmarks/compare.py a.tflite b.onnx --shape x=1,3,48,192 c.onnx

Flags after a model, such as `--shape` and `--cpu`, go to planish for that model. Each runtime's results are held against
those of the format's own. A peer that is wrong sets no record, and if planish is wrong the exit status is 1.
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from runtimes import OWN_RUNTIMES, Call, FixedPlanish, Runtime, installed_peers

ROUNDS, LEAST_ROUNDS = 40, 4
BURST_SECONDS = 0.01
# A slow model gets as many rounds as start within this time.
PATIENCE_SECONDS = 1.5
# Float runtimes agree to about 100 dB, unless they approximate a function, which a peer may do.
LEAST_OWN_DB, LEAST_PEER_DB = 70.0, 40.0
# Integer ones round differently, and one step in an early layer moves many later.
LEAST_INTEGER_DB = 6.0


@dataclass
class Job:
    name: str
    model: Path
    flags: list[str] = field(default_factory=list)


@dataclass
class Row:
    name: str
    # Microseconds, of the runtimes that are right.
    times: dict[str, float]
    wrong: list[str]

    @property
    def ratio(self) -> float | None:
        peers = [time for runtime, time in self.times.items() if runtime != "planish"]
        return min(peers) / self.times["planish"] if peers and "planish" in self.times else None


def split_jobs(words: list[str]) -> list[Job]:
    jobs: list[Job] = []
    for word in words:
        if Path(word).suffix in OWN_RUNTIMES:
            jobs.append(Job(Path(word).stem, Path(word)))
        elif jobs:
            jobs[-1].flags.append(word)
        else:
            sys.exit(f"expected a .tflite or .onnx file before {word}")
    return jobs


def race(calls: dict[str, Call]) -> dict[str, float]:
    """Microseconds for each call. Runtimes take turns, since clocks drift, and the best burst counts."""
    best, end = dict.fromkeys(calls, math.inf), time.perf_counter() + PATIENCE_SECONDS
    for done in range(ROUNDS):
        if done >= LEAST_ROUNDS and time.perf_counter() > end:
            break
        for name, call in calls.items():
            # The first run takes the caches back, which a long one gains nothing from.
            for runs in (1, int(BURST_SECONDS / best[name])):
                started = time.perf_counter()
                for _ in range(runs):
                    call()
                if runs:
                    best[name] = min(best[name], (time.perf_counter() - started) / runs)
    return {name: 1e6 * seconds for name, seconds in best.items()}


def nearness(expected: list[NDArray[Any]], outputs: list[NDArray[Any]], zero_points: list[int]) -> float:
    """The ratio of signal to error in the worst output, in decibels. Runtimes may give outputs in any order."""

    def decibels(want: NDArray[Any], got: NDArray[Any], zero_point: int) -> float:
        want, got = (array.astype(np.float64).ravel() - zero_point for array in (want, got))
        # A peer's sigmoid may be off by this much where it is all but 0, as a detector's is on noise.
        errors = np.maximum(np.abs(want - got) - 1e-6, 0)
        signal, noise = np.square(want).sum(), np.square(errors).sum()
        if noise == 0:
            return math.inf
        return 10 * math.log10(signal / noise) if signal / noise > 0 else -math.inf

    return min(
        max((decibels(want, got, zero_point) for got in outputs if got.size == want.size), default=-math.inf)
        for want, zero_point in zip(expected, zero_points, strict=True)
    )


def measure(binary: Path, job: Job) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        ours = FixedPlanish(binary, job.model, job.flags, Path(folder))
        runtimes = {"planish": Runtime(ours.call, lambda: ours.outputs)}
        results = {"planish": runtimes["planish"].run()}
        for name, peer in installed_peers().items():
            if job.model.suffix in peer.suffixes:
                try:
                    runtimes[name] = peer.start(job.model, ours.inputs)
                    # Only a first run finds a model's state as it starts.
                    results[name] = runtimes[name].run()
                except (RuntimeError, ValueError) as error:
                    print(f"{name} cannot run {job.name}: {str(error).splitlines()[0]}", file=sys.stderr)
        judge = OWN_RUNTIMES[job.model.suffix]
        if judge not in results:
            sys.exit(f"without {judge}, nothing tells what {job.name} should give")
        zero_points = [port["zero_point"] or 0 for port in ours.summary["outputs"]]
        wrong = []
        for name, outputs in results.items():
            least_in_floats = LEAST_OWN_DB if name == "planish" else LEAST_PEER_DB
            least = LEAST_INTEGER_DB if ours.is_quantized else least_in_floats
            if (found := nearness(results[judge], outputs, zero_points)) < least:
                print(f"{name} is wrong on {job.name}: {found:.0f} dB against {judge}", file=sys.stderr)
                wrong.append(name)
        return Row(job.name, race({name: runtimes[name].call for name in results if name not in wrong}), wrong)


def table(rows: list[Row]) -> str:
    runtimes = [*installed_peers(), "planish"]
    columns = [name for name in runtimes if any(name in row.times or name in row.wrong for row in rows)]
    lines = ["| model | " + " | ".join(columns) + " | best peer / planish |", "|---|" + "--:|" * (len(columns) + 1)]
    for row in rows:
        cells = dict.fromkeys(row.wrong, "wrong") | {name: f"{time:,.1f}" for name, time in row.times.items()}
        ratio = f"{row.ratio:.2f}" if row.ratio else ""
        lines.append("| " + " | ".join([row.name, *(cells.get(name, "") for name in columns), ratio]) + " |")
    return "\n".join(lines)


def summary(groups: dict[str, list[Row]]) -> str:
    lines = ["| best peer / planish | models | geometric mean | median | worst |", "|---|--:|--:|--:|---|"]
    for group, rows in groups.items():
        if ratios := {row.name: row.ratio for row in rows if row.ratio}:
            mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
            worst = min(ratios, key=ratios.__getitem__)
            lines.append(f"| {group} | {len(ratios)} | {mean:.2f} | {median:.2f} | {ratios[worst]:.2f}, {worst} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--planish", type=Path, default=Path("target/release/planish"), help="the binary")
    parser.add_argument("models", nargs=argparse.REMAINDER, help="each model, followed by its flags")
    arguments = parser.parse_args()
    rows = [measure(arguments.planish, job) for job in split_jobs(arguments.models)]
    print(f"{table(rows)}\n\nMicroseconds on one thread.\n\n{summary({'all': rows})}")
    sys.exit(any("planish" in row.wrong for row in rows))


if __name__ == "__main__":
    main()
