"""`planish.ray` on a Ray of its own, which listens on the loopback address only."""

import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest

import planish

# Ray reads these as it is imported. Without a cluster, its address is that of the loopback.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
ray = pytest.importorskip("ray")
import planish.ray


@pytest.fixture(scope="module", autouse=True)
def cluster() -> Iterator[None]:
    # Workers cannot import this file.
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        # Without this file, Ray asks the metadata services of three clouds where it runs, even with usage statistics off.
        (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", folder)
        ray.init(
            address="local",
            num_cpus=3,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=200 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        yield
        ray.shutdown()


def dataset(images: np.ndarray, labels: np.ndarray) -> "ray.data.Dataset":
    rows = [{"image": image, "digit": label} for image, label in zip(images, labels, strict=True)]
    return ray.data.from_items(rows[::-1], override_num_blocks=8)


def dying(worker: type, folder: Path) -> type:
    """`worker`, but each one logs its batches, and the first to measure a second one is killed before it returns."""

    class Dying(worker):
        batches = 0

        def measure(self, batch: dict) -> object:
            result = super().measure(batch)
            self.batches += 1
            (folder / f"{os.getpid()}-{self.batches}.batch").touch()
            if self.batches == 2:
                try:
                    (folder / "killed").touch(exist_ok=False)
                except FileExistsError:
                    return result
                os.kill(os.getpid(), signal.SIGKILL)
            return result

    return Dying


@pytest.fixture
def deaths(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Makes the workers `dying` ones, and gives their folder."""
    results = planish.ray._results
    monkeypatch.setattr(planish.ray, "_results", lambda worker, *rest: results(dying(worker, tmp_path), *rest))
    return tmp_path


def test_statistics_are_those_of_one_process_though_a_worker_dies(
    model: planish.Model,
    images: np.ndarray,
    labels: np.ndarray,
    saved: Callable,
    deaths: Path,
) -> None:
    statistics = planish.ray.calibrate(model, dataset(images, labels), workers=2, batch_size=6)
    assert (deaths / "killed").exists() and len(list(deaths.glob("*.batch"))) > 8
    assert saved(statistics) == saved(planish.calibrate(model, images))


def test_a_comparison_is_that_of_one_process_though_a_worker_dies(
    model: planish.Model,
    int8: planish.Model,
    images: np.ndarray,
    labels: np.ndarray,
    deaths: Path,
) -> None:
    spread = planish.ray.compare(model, int8, dataset(images, labels), label_column="digit", workers=2, batch_size=5)
    alone = planish.compare(model, int8, planish.Samples(images, labels=labels))
    assert (deaths / "killed").exists()
    assert (spread.samples, spread.accuracy) == (48, alone.accuracy)
    assert spread.outputs[0].top1_agreement == alone.outputs[0].top1_agreement
    assert spread.outputs[0].sqnr_db == pytest.approx(alone.outputs[0].sqnr_db, abs=1e-9)


def test_the_error_of_a_worker_reaches_the_caller(model: planish.Model, images: np.ndarray, labels: np.ndarray) -> None:
    with pytest.raises(planish.SamplesError, match="NaN"):
        planish.ray.calibrate(model, dataset(images * np.nan, labels), workers=1)
