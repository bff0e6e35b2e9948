"""Holds `planish place --device ethos-u55` against Vela, Arm's compiler for that NPU.

usage: python vela.py PLANISH FOLDER_OR_MODEL...

It takes each folder's *_int8.tflite, and needs `ethos-u-vela` in this Python's environment.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.Model import Model

NPU = "ethos-u55"
LEAST_AGREEMENT = 0.98
OP_NAMES = {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}
# These keep state. planish leaves state in the CPU's memory, and does not list them.
STATE_OPS = {"CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}

# An op's kind, and the name of the tensor that it writes.
Op = tuple[str, str]


def run(*command: str | Path) -> str:
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout


def ops_of(file: Path) -> list[Op]:
    model = Model.GetRootAs(file.read_bytes())
    graph, ops = model.Subgraphs(0), []
    for op in map(graph.Operators, range(graph.OperatorsLength())):
        code = model.OperatorCodes(op.OpcodeIndex())
        kind = OP_NAMES[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())]
        if kind not in STATE_OPS and code.CustomCode() != b"ethos-u":
            ops.append((kind, graph.Tensors(op.Outputs(0)).Name().decode()))
    return ops


def left_by_vela(file: Path, folder: Path) -> set[Op]:
    vela = Path(sys.executable).with_name("vela")
    run(vela, "--accelerator-config", "ethos-u55-128", "--output-dir", folder, file)
    return set(ops_of(folder / f"{file.stem}_vela.tflite"))


def place(planish: str, model: Path, folder: Path, rewrites: str) -> tuple[list[tuple[Op, bool]], Path]:
    """Each op with whether planish says that the NPU can run it, and the written file."""
    flags = ["--device", "cpu", "--device", NPU, "--rewrites", rewrites, "--name", rewrites, "--json"]
    report = json.loads(run(planish, "place", model, *flags, "-o", folder))
    verdicts = [((kind, op["name"]), NPU in op["runs_on"]) for op in report["ops"] for kind in op["op"].split("+")]
    return verdicts, folder / f"{rewrites}.placed.tflite"


def wrong_in_written(verdicts: list[tuple[Op, bool]], file: Path, left: set[Op]) -> list[Op]:
    """The report lists the file's ops in the file's order."""
    ops = ops_of(file)
    if [kind for kind, _ in ops] != [kind for (kind, _), _ in verdicts]:
        sys.exit(f"the report does not list the ops of {file.name}")
    return [op for op, (_, runs) in zip(ops, verdicts, strict=True) if runs == (op in left)]


def wrong_in_source(verdicts: list[tuple[Op, bool]], file: Path, left: set[Op]) -> list[Op]:
    """A source op runs if all that bears its name does. One that was optimized away leaves the CPU nothing to do."""
    runs: dict[str, bool] = defaultdict(lambda: True)
    for (_, name), verdict in verdicts:
        runs[name] &= verdict
    return [op for op in ops_of(file) if runs[op[1]] == (op in left)]


def check(planish: str, model: Path, folder: Path) -> tuple[int, int, bool]:
    """How many verdicts there are, how many are wrong, and whether the rewrites are as good as they say."""
    left = left_by_vela(model, folder)
    plain, plain_file = place(planish, model, folder, "none")
    rewritten, rewritten_file = place(planish, model, folder, "all")
    still_left = left_by_vela(rewritten_file, folder)
    wrong = wrong_in_source(plain, model, left) + wrong_in_written(rewritten, rewritten_file, still_left)
    count = len(ops_of(model)) + len(rewritten)
    print(f"{model.stem}: {count - len(wrong)} of {count} verdicts agree;", end=" ")
    print(f"Vela leaves {len(left)} ops on the CPU, and {len(still_left)} after `place`")
    for kind, name in wrong:
        print(f"  wrong about {kind} {name[:80]}")
    is_rewritten = plain_file.read_bytes() != rewritten_file.read_bytes()
    must_gain = model.stem == "movenet_int8" or (is_rewritten and bool(left))
    return count, len(wrong), len(still_left) < len(left) if must_gain else len(still_left) <= len(left)


def main() -> None:
    planish, paths = sys.argv[1], map(Path, sys.argv[2:])
    models = [model for path in paths for model in (sorted(path.glob("*_int8.tflite")) if path.is_dir() else [path])]
    if not models:
        sys.exit("there are no models to check")
    with tempfile.TemporaryDirectory() as folder:
        counts, wrongs, gains = zip(*(check(planish, model, Path(folder)) for model in models), strict=True)
    agreement = 1 - sum(wrongs) / sum(counts)
    print(f"{agreement:.2%} of {sum(counts)} verdicts agree")
    if agreement < LEAST_AGREEMENT or not all(gains):
        sys.exit("too few verdicts agree, or a rewritten model leaves too many ops on the CPU")


if __name__ == "__main__":
    main()
