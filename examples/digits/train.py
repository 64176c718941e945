"""Trains the example model and writes it to model/ as two Core ML packages.

It reads 8x8 images of handwritten digits: scikit-learn's copy of the UCI set that E. Alpaydin and
C. Kaynak collected and labelled. Run it with `./dev python examples/digits/train.py`.
"""

import json
from pathlib import Path

import coremltools as ct
import numpy as np
import torch
from samples import HELD_OUT
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent


def export(module: nn.Module, example: torch.Tensor, ports: tuple[str, str], name: str) -> None:
    ct.convert(
        torch.jit.trace(module.eval(), example),
        inputs=[ct.TensorType(ports[0], example.shape, dtype=np.float32)],
        outputs=[ct.TensorType(ports[1], dtype=np.float32)],
        minimum_deployment_target=ct.target.iOS17,
        skip_model_load=True,
    ).save(str(HERE / "model" / f"digits_{name}.mlpackage"))


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    labels = torch.tensor(digits.target)
    encoder = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(32, 32, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(512, 96), nn.ReLU()),
    )
    classifier = nn.Sequential(nn.Linear(96, 64), nn.ReLU(), nn.Linear(64, 10))
    model = nn.Sequential(encoder, nn.Dropout(0.3), classifier)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(40):
        for batch in torch.randperm(len(images) - HELD_OUT).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    right = model.eval()(images[-HELD_OUT:]).argmax(1) == labels[-HELD_OUT:]
    print(f"held-out accuracy: {right.float().mean():.1%}")

    (HERE / "model").mkdir(exist_ok=True)
    export(encoder, images[:1], ("image", "features"), "encoder")
    export(classifier, torch.zeros(1, 96), ("features", "logits"), "classifier")
    (HERE / "model/labels.json").write_text(json.dumps(list("0123456789")) + "\n")


if __name__ == "__main__":
    main()
