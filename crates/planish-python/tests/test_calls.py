"""Compiled models as functions."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import planish

TOTAL = '(%x: f32[2], %total: f32[2] state [0.0,0.0]) { %sum = add %x, %total return %sum, %sum as "next" }'


def test_inputs_go_by_position_or_by_name(from_text: Callable) -> None:
    run = planish.compile(from_text("(%a: f32[2], %b: f32[2]) { %d = sub %a, %b %l = less %a, %b return %d, %l }"))
    a, b = np.float32([5, 1]), np.float32([2, 3])
    for difference, is_less in [run(a, b), run(a, b=b), run(b=b, a=a), run([5, 1], np.float64([2, 9, 3])[::2])]:
        assert (difference.tolist(), difference.dtype) == ([3, -2], np.float32)
        assert (is_less.tolist(), is_less.dtype) == ([False, True], np.bool_)
    for wrong in [lambda: run(a), lambda: run(a, b, a), lambda: run(a, a=b), lambda: run(a, c=b)]:
        with pytest.raises(TypeError, match="each of the inputs"):
            wrong()
    with pytest.raises(planish.SamplesError, match=r'input "b": expected shape \[2\], but found \[1, 2\]'):
        run(a, b[None])


@pytest.mark.parametrize("name", ["f32", "f16", "i8", "u8", "i16", "i32", "i64", "bool"])
def test_every_type_and_layout_arrives(from_text: Callable, name: str) -> None:
    model = from_text(f"(%x: {name}[2,3]) {{ %y = reshape %x {{shape=[3,2]}} return %y }}")
    x, run = np.arange(6).reshape(2, 3).astype(model.inputs[0].dtype), planish.compile(model)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(2, 3)
    for form in [x, np.asfortranarray(x), unaligned, x.astype(x.dtype.newbyteorder())]:
        assert run(form).dtype == x.dtype and np.array_equal(run(form), x.reshape(3, 2))


def test_quantized_ports_take_and_give_real_or_stored_values(model: planish.Model, images: np.ndarray) -> None:
    int8, image = planish.quantize(model, images, io="quantized"), images[:1]
    (x,), (y,) = int8.inputs, int8.outputs
    stored = planish.compile(int8, raw=True)(np.int8(np.round(image / np.float32(x.scale)) + x.zero_point))
    real = planish.compile(int8)(image)
    assert (stored.dtype, real.dtype) == (np.int8, np.float32)
    np.testing.assert_allclose(real, (stored.astype(int) - y.zero_point) * y.scale, atol=y.scale)
    np.testing.assert_allclose(real, planish.compile(model)(image), atol=0.05)


def test_state_carries_over_only_in_a_stream(from_text: Callable) -> None:
    model, x = from_text(TOTAL), np.float32([1, 2])
    afresh, stream = planish.compile(model), planish.compile(model, stream=True)
    assert [afresh(x)[1], afresh(x)[1], stream(x)[1], stream(x)[1]] == [2, 2, 2, 4]
    stream.reset()
    assert stream(x)[1] == 2


def test_an_input_is_not_copied(from_text: Callable) -> None:
    run = planish.compile(from_text("(%x: f32[4096,4096]) { %y = reduce_max %x {axes=[0,1]} return %y }"))
    x = np.ones((4096, 4096), np.float32)
    x.flags.writeable = False
    run(x)
    faults = pytest.importorskip("resource")
    before = faults.getrusage(faults.RUSAGE_SELF).ru_minflt
    assert run(x) == 1
    # A copy of 64 MiB would touch new pages, and at least 32 even if they were huge.
    assert faults.getrusage(faults.RUSAGE_SELF).ru_minflt - before < 32


def test_compact_weights_give_the_same_results(int8: planish.Model, images: np.ndarray) -> None:
    small, fast = (planish.compile(int8, cpu="avx2", optimize=goal) for goal in ("size", "speed"))
    assert np.array_equal(small(images[:1]), fast(images[:1]))
    with pytest.raises(planish.UsageError, match="expected speed or size"):
        planish.compile(int8, optimize="both")


def test_threads_share_a_model(int8: planish.Model, images: np.ndarray) -> None:
    run, batch = planish.compile(int8), list(images[:, None]) * 50
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(run, batch)), [run(image) for image in batch])


def test_a_call_releases_the_gil(from_text: Callable) -> None:
    run = planish.compile(from_text("(%x: f32[1024,1024]) { %y = matmul %x, %x return %y }"))
    x, interval, seen = np.ones((1024, 1024), np.float32), sys.getswitchinterval(), threading.Event()
    # With so long an interval, the other thread runs only if this one lets go.
    sys.setswitchinterval(100)
    try:
        threading.Timer(0.05, seen.set).start()
        start = time.monotonic()
        while not seen.is_set() and time.monotonic() - start < 10:
            run(x)
        assert seen.is_set()
    finally:
        sys.setswitchinterval(interval)


def test_one_function_takes_any_size(from_text: Callable) -> None:
    random = np.random.default_rng(0)
    w = random.integers(-9, 9, (192, 192)).astype(np.float32)
    model = from_text(
        f"(%x: f32[n,192]) {{ %w = const f32[192,192] {w.ravel().tolist()} %y = dense %x, %w return %y }}"
    )
    assert model.inputs[0].shape == (None, 192)
    run = planish.compile(model)
    for rows in [48, 96, 48, 192, 96]:
        x = random.integers(-9, 9, (rows, 192)).astype(np.float32)
        assert np.array_equal(run(x), x @ w.T)
    with ThreadPoolExecutor(4) as pool:
        inputs = [random.integers(-9, 9, (rows, 192)).astype(np.float32) for rows in [500, 0, 1, 2000, 7, 900]]
        assert all(np.array_equal(y, x @ w.T) for x, y in zip(inputs, pool.map(run, inputs), strict=True))


def test_a_size_outside_its_range_is_named(from_text: Callable) -> None:
    run = planish.compile(from_text("<n=1..4>(%x: f32[n]) { %y = add %x, %x return %y }"))
    assert run([1, 2]).tolist() == [2, 4]
    with pytest.raises(planish.SamplesError, match=r"`n` must be in 1\.\.4"):
        run(np.zeros(5))


def test_a_model_that_is_kept_open_takes_other_shapes(from_text: Callable, tmp_path: Path) -> None:
    planish.save(from_text("(%x: f32[1,3,n]) { %y = add %x, %x return %y }"), tmp_path / "open.onnx")
    x = np.arange(15, dtype=np.float32).reshape(1, 3, 5)
    for source in [tmp_path / "open.onnx", (tmp_path / "open.onnx").read_bytes()]:
        run = planish.compile(planish.load(source, shape={"x": [1, 3, 2]}, keep_open=True))
        assert np.array_equal(run(x), 2 * x) and np.array_equal(run(x[..., :2]), 2 * x[..., :2])
    with pytest.raises(planish.Error, match="x"):
        run(x[:, :2])
    turned = planish.load(source, shape={"x": [1, 3, 2]}, keep_open=True, channels_last=["x"])
    assert np.array_equal(planish.compile(turned)(x.transpose(0, 2, 1)), 2 * x)
    with pytest.raises(planish.SamplesError, match="expected shape"):
        planish.compile(planish.load(source, shape={"x": [1, 3, 2]}))(x)


def test_a_narrow_cache_is_rewound(tmp_path: Path) -> None:
    body = '%all = concat %old, %x {axis=0} return %all, %all as "new"'
    (tmp_path / "m.pir").write_text(f"pir 2 func @main(%x: f32[t], %old: f32[past] state []) {{ {body} }}")
    stream = planish.compile(planish.load(tmp_path / "m.pir", cache="f16"), stream=True)
    assert stream([1, 2049, 3]).tolist() == [1, 2048, 3]
    stream.rewind(1)
    assert stream([4]).tolist() == [1, 4]
    with pytest.raises(planish.UsageError, match="the state has 2"):
        stream.rewind(3)
    with pytest.raises(planish.UsageError, match="cache"):
        planish.load(tmp_path / "m.pir", cache="f8")
