"""Times one library with open sizes against ONNX Runtime and against a library for each size, as a Markdown table.

python benchmarks/open_sizes.py encoder.onnx input_ids=1..3,1..512 1,9 3,37 1,512
"""

import argparse
import tempfile
from pathlib import Path

from compare import race
from runtimes import FixedPlanish, OpenPlanish, onnx_runtime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--planish", type=Path, default=Path("target/release/planish"), help="the binary")
    parser.add_argument("model", type=Path, help="an .onnx file")
    parser.add_argument("ranges", help="one input and its ranges, as for --shape")
    parser.add_argument("shapes", nargs="+", help="the shapes of that input to time")
    arguments = parser.parse_args()
    binary, model, name = arguments.planish, arguments.model, arguments.ranges.rpartition("=")[0]
    print("| shape | ONNX Runtime | open | fixed | ONNX Runtime / open | fixed / open |\n|---|" + "--:|" * 5)
    with tempfile.TemporaryDirectory() as root:
        library = OpenPlanish(binary, model, ["--shape", arguments.ranges], Path(root))
        for shape in arguments.shapes:
            fixed = FixedPlanish(binary, model, ["--shape", f"{name}={shape}"], Path(tempfile.mkdtemp(dir=root)))
            peer = onnx_runtime(model, fixed.inputs, keep_open=True).call
            times = race({"peer": peer, "open": library.call_like(fixed), "fixed": fixed.call})
            ratios = [f"{times[other] / times['open']:.2f}" for other in ("peer", "fixed")]
            print("| " + " | ".join([shape, *(f"{us:,.0f}" for us in times.values()), *ratios]) + " |", flush=True)
    print("\nMicroseconds on one thread.")


if __name__ == "__main__":
    main()
