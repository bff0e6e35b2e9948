"""Modules go through PyTorch's exporter. These tests are skipped where PyTorch is missing."""

from pathlib import Path

import numpy as np
import pytest

import planish


def test_a_module_loads_with_open_axes_and_keeps_its_mode() -> None:
    torch = pytest.importorskip("torch")
    layers = [torch.nn.Conv1d(3, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.Dropout(), torch.nn.ReLU()]
    module = torch.nn.Sequential(*layers)
    module[1].eval()
    model = planish.load(module, torch.randn(1, 3, 10))
    assert [layer.training for layer in module] == [True, False, True, True]
    assert model.inputs[0].shape == (None, 3, None)
    x = torch.randn(5, 3, 17)
    np.testing.assert_allclose(planish.compile(model)(x.numpy()), module.eval()(x).detach(), atol=1e-5)


def test_inputs_may_go_by_name() -> None:
    torch = pytest.importorskip("torch")
    module, example = torch.nn.Bilinear(2, 2, 3), np.ones((4, 2), np.float32)
    model = planish.load(module, {"input2": example, "input1": example})
    inputs = {"input1": torch.randn(7, 2), "input2": torch.randn(7, 2)}
    result = planish.compile(model)(**{name: x.numpy() for name, x in inputs.items()})
    np.testing.assert_allclose(result, module(**inputs).detach(), atol=1e-5)
    with pytest.raises(planish.UsageError, match="needs example inputs"):
        planish.load(module)
    with pytest.raises(planish.ModelError, match="cannot export"):
        planish.load(module, (torch.ones(4, 5), torch.ones(4, 2)))


def test_a_file_takes_no_example(demo: Path) -> None:
    with pytest.raises(planish.UsageError, match="for a PyTorch module"):
        planish.load(demo / "digits.tflite", np.ones(3))
