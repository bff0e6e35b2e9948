"""Estimates how near the hot loops of models come to the peak of cores that are not at hand, as a Markdown table.

    python benchmarks/estimates.py a.tflite b.onnx --shape x=1,3,48,192

It compiles each model into a listing, takes the innermost loop with the most multiplies from each dense and depthwise
kernel, and has `llvm-mca` schedule it on LLVM's model of each core. A core's peak is that of a loop of nothing but the same
multiply. Loops are weighed by the work of their kernels. Nothing is run, and all memory counts as the first-level cache.
"""

import argparse
import math
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from compare import Job, split_jobs

ITERATIONS = 100


@dataclass(frozen=True)
class Core:
    title: str
    llvm_name: str
    architecture: str
    cpu: str


CORES = [
    Core("Cortex-A53", "cortex-a53", "aarch64", "neon"),
    Core("Cortex-A76", "cortex-a76", "aarch64", "neon-dot"),
    Core("Neoverse V1", "neoverse-v1", "aarch64", "neon-i8mm"),
    Core("Zen 4", "znver4", "x86_64", "avx512-vnni"),
    Core("Sapphire Rapids", "sapphirerapids", "x86_64", "avx512-vnni"),
]

# Each multiply with the accumulator left open, as the loop that finds its peak has it.
MULTIPLIES = {
    "fmla": "fmla v{}.4s, v0.4s, v1.s[0]",
    "smlal": "smlal v{}.4s, v0.4h, v1.h[0]",
    "sdot": "sdot v{}.4s, v0.16b, v1.4b[0]",
    "smmla": "smmla v{}.4s, v0.16b, v1.16b",
    "vfmadd": "vfmadd231ps zmm{}, zmm0, zmm1",
    "vpdpbusd": "vpdpbusd zmm{}, zmm0, zmm1",
    "vpdpwssd": "vpdpwssd zmm{}, zmm0, zmm1",
}
BRANCH = re.compile(r"(b\.\w+|j\w+)( short)? 0x([0-9A-Fa-f]+)")
CALL = re.compile(r"(?:bl|call) 0x([0-9A-Fa-f]+)")
STORE = re.compile(r"st\w+ |v\w+ (\w+ ptr )?\[")
DENSE = re.compile(r"contraction of (\d+) \[([\d, ]+)\]")
DEPTHWISE = re.compile(r"depthwise ([\dx]+) \[([\d, ]+)\]")
KINDS = ("dense loops", "one row", "short sums, with their stores", "depthwise")


@dataclass(frozen=True)
class Loop:
    kind: str
    multiply: str
    count: int
    text: str


def hot_loop(title: str, code: list[tuple[int, str]]) -> tuple[Loop, int] | None:
    """With the multiply-accumulates of one call of its kernel."""
    if not (sizes := DENSE.search(title) or DEPTHWISE.search(title)):
        return None
    loops = []
    for end, (address, instruction) in enumerate(code):
        if (branch := BRANCH.match(instruction)) and (start := int(branch[3], 16)) <= address:
            body = [line for at, line in code[:end] if at >= start]
            counts = Counter(name for line in body for name in MULTIPLIES if line.startswith(name))
            if counts and not any(BRANCH.match(line) for line in body):
                loops.append((counts, [*body, f"{branch[1]} start"]))
    if not loops:
        return None
    counts, body = max(loops, key=lambda loop: loop[0].total())
    # The loop of an integer layer may also scale its results.
    multiply = max(counts, key=lambda name: (name not in ("fmla", "vfmadd"), counts[name]))
    if sizes.re is DEPTHWISE:
        kind = KINDS[3]
    elif any(STORE.match(line) for line in body):
        kind = KINDS[2]
    else:
        kind = KINDS[1] if re.search(r" 1x\d+ contraction", title) else KINDS[0]
    macs = math.prod(int(size) for size in re.findall(r"\d+", f"{sizes[1]} {sizes[2]}"))
    return Loop(kind, multiply, counts[multiply], "\n".join(body)), macs


def hot_loops(binary: Path, job: Job, core: Core) -> Counter[Loop]:
    """Each with the multiply-accumulates of the kernels that it is the hot loop of."""
    with tempfile.TemporaryDirectory() as folder:
        listing, target = Path(folder) / "model.s", [f"--target={core.architecture}-linux", f"--cpu={core.cpu}"]
        subprocess.run(
            [binary, "compile", job.model, *job.flags, *target, "-o", listing], check=True, stdout=subprocess.DEVNULL
        )
        text = listing.read_text()
    instructions = re.compile(r"^ *([0-9a-f]+)  (.*?) *(?://.*)?$", re.MULTILINE)
    calls = Counter(int(call[1], 16) for _, line in instructions.findall(text) if (call := CALL.match(line)))
    found: Counter[Loop] = Counter()
    for function in text.split("\n\n// "):
        code = [(int(address, 16), line) for address, line in instructions.findall(function)]
        if hot := hot_loop(function.partition("\n")[0], code):
            found[hot[0]] += hot[1] * calls[code[0][0]]
    return +found


def cycles(mca: str, core: Core, bodies: list[str]) -> list[float]:
    """For one turn of each loop."""
    regions = "start:\n" + "".join(f"# LLVM-MCA-BEGIN\n{body}\n# LLVM-MCA-END\n" for body in bodies)
    syntax = ".intel_syntax noprefix\n" if core.architecture == "x86_64" else ""
    command = [mca, f"-mtriple={core.architecture}", f"-mcpu={core.llvm_name}", f"-iterations={ITERATIONS}"]
    command += ["-instruction-info=false", "-resource-pressure=false"]
    report = subprocess.run(command, input=syntax + regions, text=True, check=True, stdout=subprocess.PIPE).stdout
    return [int(total) / ITERATIONS for total in re.findall(r"Total Cycles: +(\d+)", report)]


def shares_of_peak(mca: str, core: Core, loops: list[Loop]) -> dict[Loop, float]:
    used = sorted({loop.multiply for loop in loops})
    accumulators = list(range(2, 32)) * 4
    peak_loops = ["\n".join(MULTIPLIES[name].format(sum) for sum in accumulators) for name in used]
    turns = cycles(mca, core, peak_loops + [loop.text for loop in loops])
    least = {name: turn / len(accumulators) for name, turn in zip(used, turns, strict=False)}
    return {
        loop: loop.count * least[loop.multiply] / turn for loop, turn in zip(loops, turns[len(used) :], strict=True)
    }


def table(binary: Path, mca: str, jobs: list[Job], cores: list[Core]) -> str:
    lines = [f"| core | multiply | {KINDS[0]} | in the worst model | " + " | ".join(KINDS[1:]) + " |"]
    lines.append("|---|---|--:|---|--:|--:|--:|")
    found: dict[tuple[str, str], Counter[Loop]] = {}
    for core in cores:
        for job in jobs:
            if (job.name, core.cpu) not in found:
                found[job.name, core.cpu] = hot_loops(binary, job, core)
        shares = shares_of_peak(mca, core, list({loop for job in jobs for loop in found[job.name, core.cpu]}))
        # For each multiply, kind of loop and model: the work, and the time that it takes in units of the peak.
        totals: dict[tuple[str, str], dict[str, tuple[float, float]]] = defaultdict(dict)
        for job in jobs:
            for loop, macs in found[job.name, core.cpu].items():
                work, time = totals[loop.multiply, loop.kind].get(job.name, (0, 0))
                totals[loop.multiply, loop.kind][job.name] = work + macs, time + macs / shares[loop]
        for multiply in (name for name in MULTIPLIES if any(key[0] == name for key in totals)):
            by_kind = [{name: work / time for name, (work, time) in totals[multiply, kind].items()} for kind in KINDS]
            means = [f"{sum(own.values()) / len(own):.0%}" if own else "" for own in by_kind]
            worst = min(by_kind[0], key=by_kind[0].__getitem__, default=None)
            means.insert(1, f"{by_kind[0][worst]:.0%}, {worst}" if worst else "")
            lines.append("| " + " | ".join([core.title, f"`{multiply}`", *means]) + " |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--planish", type=Path, default=Path("target/release/planish"), help="the binary")
    parser.add_argument("--mca", default="llvm-mca-19", help="llvm-mca, of version 19 or later")
    parser.add_argument("--core", action="append", choices=[core.llvm_name for core in CORES], help="repeats")
    parser.add_argument("models", nargs=argparse.REMAINDER, help="each model, followed by its flags")
    arguments = parser.parse_args()
    cores = [core for core in CORES if not arguments.core or core.llvm_name in arguments.core]
    print(table(arguments.planish, arguments.mca, split_jobs(arguments.models), cores))
    print("\nEstimated shares of each core's peak, as means over the models.")


if __name__ == "__main__":
    main()
