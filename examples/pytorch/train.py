"""Trains a digit classifier in PyTorch, and writes what planish needs into the current folder."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

HELD_OUT, EPOCHS, BATCH = 500, 20, 32


def trained(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    model = trained(images[HELD_OUT:], labels[HELD_OUT:])

    torch.onnx.export(model, (images[:1],), "model.onnx", input_names=["image"], output_names=["scores"])
    np.save("samples.npy", images[-200:].numpy())
    np.save("test.npy", images[:HELD_OUT].numpy())
    np.save("labels.npy", labels[:HELD_OUT].numpy())


if __name__ == "__main__":
    main()
