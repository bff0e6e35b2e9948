"""Loading, quantizing, comparing and saving."""

import html
import itertools
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest

import planish
from planish import Model

COMMAND = Path(sys.executable).with_name("planish")


class ForeignTensor:
    """All that planish sees of a PyTorch tensor."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return self.array


def test_the_manual_runs(model: Model, images: np.ndarray, tmp_path: Path) -> None:
    planish.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "images.npy", images)
    page = (Path(__file__).parents[3] / "docs" / "python.md").read_text()
    code = page.split("```python\n")[1].split("```")[0]
    assert len([line for line in code.splitlines() if line]) <= 10
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert "top-1 agreement" in done.stdout
    assert planish.load(tmp_path / "model.tflite").inputs == model.inputs


def test_the_module_writes_what_the_command_writes(
    demo: Path, images: np.ndarray, int8: Model, saved: Callable, tmp_path: Path
) -> None:
    np.save(tmp_path / "images.npy", images)
    arguments = ["quantize", demo / "digits.tflite", "--calibration", "images.npy", "-o", "out.tflite"]
    subprocess.run([COMMAND, *arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "out.tflite").read_bytes() == saved(int8)
    assert subprocess.run([COMMAND, "inspect", "missing.onnx"], check=False).returncode == 1
    assert subprocess.run([COMMAND, "inspect"], check=False).returncode == 2


def test_every_kind_of_source_gives_the_same_samples(
    model: Model, images: np.ndarray, labels: np.ndarray, saved: Callable, tmp_path: Path
) -> None:
    def one_buffer() -> Iterator[np.ndarray]:
        buffer = np.empty_like(images[0])
        for image in images:
            buffer[:] = image
            yield buffer

    np.save(tmp_path / "images.npy", images)
    sources = [
        tmp_path / "images.npy",
        images[:, None],
        images.astype(">f8"),
        np.asfortranarray(images),
        {"image": images, "other": labels},
        list(images),
        one_buffer(),
        ({"image": image[None]} for image in images),
        ([ForeignTensor(images[at : at + 20]), ForeignTensor(labels[at : at + 20])] for at in range(0, 48, 20)),
        planish.Samples(itertools.cycle(images), limit=48),
        planish.Samples(images.transpose(0, 3, 1, 2) * 2, layout="nchw", std=2),
    ]
    expected = saved(planish.calibrate(model, images))
    for number, source in enumerate(sources):
        assert saved(planish.calibrate(model, source)) == expected, number


def test_labels_come_with_the_samples_or_beside_them(
    model: Model, int8: Model, images: np.ndarray, labels: np.ndarray
) -> None:
    once = planish.Samples(zip(images, labels, strict=True))
    by_key = planish.Samples({"image": images, "digit": labels}, label_column="digit")
    for samples in [once, once, by_key, planish.Samples(images, labels=labels + 1, label_offset=-1)]:
        assert planish.compare(model, int8, samples).accuracy.before == 0.75


def test_a_comparison_prints_and_shows_in_a_notebook(model: Model, int8: Model, images: np.ndarray) -> None:
    comparison = planish.compare(model, int8, images)
    (output,) = comparison.outputs
    assert (output.output, comparison.samples, comparison.accuracy) == ("digit", 48, None)
    assert 30 < output.sqnr_db < 80
    page = html.unescape(re.fullmatch('<iframe [^>]* srcdoc="([^"]*)"></iframe>', comparison._repr_html_())[1])
    assert f"{output.sqnr_db:.1f} dB" in page and f"{output.sqnr_db:.1f} dB" in str(comparison)
    assert page.count('<tr id="layer-') == len(comparison.layers) > 2


def test_bytes_load_as_their_files_do(model: Model, images: np.ndarray, tmp_path: Path) -> None:
    for name in ["copy.onnx", "copy.tflite"]:
        planish.save(model, tmp_path / name)
        copy = planish.load((tmp_path / name).read_bytes())
        assert planish.compare(model, copy, images).outputs[0].sqnr_db > 100
    with pytest.raises(planish.ModelError, match="^<bytes>: "):
        planish.load(b"no model")


def test_the_opset_and_the_runtime_stay_with_a_quantized_model(
    demo: Path, model: Model, images: np.ndarray, tmp_path: Path
) -> None:
    np.save(tmp_path / "images.npy", images)
    arguments = ["quantize", demo / "digits.tflite", "--calibration", "images.npy", "-o", "command.onnx"]
    subprocess.run([COMMAND, *arguments, "--runtime", "tensorrt", "--opset", "13"], cwd=tmp_path, check=True)
    quantized = planish.quantize(model, images, runtime="tensorrt", opset=13)
    planish.save(pickle.loads(pickle.dumps(quantized)), tmp_path / "module.onnx")
    assert (tmp_path / "module.onnx").read_bytes() == (tmp_path / "command.onnx").read_bytes()
    with pytest.raises(planish.UsageError, match="13 to 26"):
        planish.save(model, tmp_path / "old.onnx", opset=7)


def test_statistics_merge_from_objects_and_files(
    model: Model, int8: Model, images: np.ndarray, saved: Callable, tmp_path: Path
) -> None:
    first, second = (planish.calibrate(model, part) for part in (images[:7], images[7:]))
    planish.save(first, tmp_path / "first.stats")
    parts = [pickle.loads(pickle.dumps(second)), tmp_path / "first.stats"]
    assert saved(planish.quantize(model, images, stats=parts)) == saved(int8)
    assert saved(planish.quantize(model, stats=first)) != saved(planish.quantize(model, stats=parts))


def test_options_reach_the_quantizer(model: Model, images: np.ndarray) -> None:
    (port,) = planish.quantize(model, images, recipe="int16x8", io="quantized").inputs
    assert (port.name, port.dtype, port.shape, port.zero_point) == ("image", np.int16, (1, 8, 8, 1), 0)
    with pytest.raises(planish.Error, match="dB"):
        planish.quantize(model, images, min_sqnr=150)


def test_exceptions_carry_the_messages_of_the_command(model: Model, images: np.ndarray, tmp_path: Path) -> None:
    (tmp_path / "bad.onnx").write_text("no model")
    printed = subprocess.run(
        [COMMAND, "inspect", tmp_path / "bad.onnx"], check=False, capture_output=True, text=True
    ).stderr
    with pytest.raises(planish.ModelError) as caught:
        planish.load(tmp_path / "bad.onnx")
    assert printed == f"error: {caught.value}\n"

    with_nan = images.copy()
    with_nan[3, 0, 0] = np.nan
    for samples, message in [
        (None, "needs samples"),
        ([], "no samples"),
        (with_nan, "sample 3"),
        (images[:, :4], r"\[4, ?8, ?1\]|\[1, ?4, ?8, ?1\]"),
        ({"a": images, "b": images}, "no array 'image'"),
        (["cat.jpg"], "expected an array of numbers"),
        ([(images, images, images)], "but found 3"),
    ]:
        with pytest.raises(planish.SamplesError, match=message):
            planish.quantize(model, samples)
    with pytest.raises(planish.UsageError, match='effort="most": expected full or fast'):
        planish.quantize(model, images, effort="most")
    with pytest.raises(ZeroDivisionError):
        planish.quantize(model, (images[1 // (3 - at)] for at in range(9)))


def test_a_source_is_never_overwritten(demo: Path, tmp_path: Path) -> None:
    (tmp_path / "own.tflite").write_bytes((demo / "digits.tflite").read_bytes())
    with pytest.raises(planish.UsageError, match="is an input"):
        planish.save(planish.load(tmp_path / "own.tflite"), tmp_path / "own.tflite")


def test_warnings_are_those_of_python(model: Model, images: np.ndarray) -> None:
    with pytest.warns(planish.ModelWarning) as caught:
        planish.quantize(model, images * 0)
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.filterwarnings("error")
def test_a_warning_can_be_an_error(model: Model, images: np.ndarray) -> None:
    with pytest.raises(planish.ModelWarning):
        planish.quantize(model, images * 0)


def test_ctrl_c_ends_long_work(from_text: Callable) -> None:
    slow = from_text("(%x: f32[1,700,1]) { %t = transpose %x {perm=[0,2,1]} %y = mul %x, %t %z = tanh %y return %z }")
    samples = planish.Samples(np.random.default_rng(0).random((20_000, 700, 1), np.float32))
    samples._bind(slow.inputs)
    # A background job starts with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        planish.quantize(slow, samples)
    # All of it would take minutes.
    assert time.monotonic() - start < 15
    assert planish.calibrate(slow, np.eye(700, dtype=np.float32)[:2, :, None]).samples == 2


def test_a_model_for_the_own_runtime_is_nearer_and_is_saved_as_pir(
    model: planish.Model, int8: planish.Model, images: np.ndarray, tmp_path: Path
) -> None:
    own = planish.quantize(model, images, runtime="planish")
    with pytest.raises(ValueError, match=r"written as \.pir"):
        planish.save(own, tmp_path / "own.tflite")
    planish.save(own, tmp_path / "own.pir")
    loaded = planish.load(tmp_path / "own.pir")
    assert (
        planish.compare(model, loaded, images).outputs[0].sqnr_db
        > planish.compare(model, int8, images).outputs[0].sqnr_db
    )
