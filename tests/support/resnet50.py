"""A trained ResNet-50, and photographs to run it on."""

import numpy as np
import transformers as hf
from PIL import Image
from sklearn.datasets import load_sample_images

from .cache import cached, debian_package
from .coreml_models import Call
from .onnx_models import export

SIDE = 224
MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
FROM_SCIKIT_IMAGE = [
    *("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png"),
    *("camera.png", "coins.png", "brick.png", "grass.png", "gravel.png", "ihc.png", "retina.jpg"),
    *("hubble_deep_field.jpg", "moon.png", "page.png", "clock_motion.png"),
]


def photographs():
    """Eighteen, from scikit-learn and scikit-image."""
    root = debian_package("python3-skimage")
    files = (next(root.rglob(f"data/{name}")) for name in FROM_SCIKIT_IMAGE)
    own = [Image.fromarray(image) for image in load_sample_images().images]
    return own + [Image.open(file).convert("RGB") for file in files]


def crops(images, each, seed):
    """Seeded squares of half an image's shorter side or more, as the model takes them."""
    generator, found = np.random.default_rng(seed), []
    for image in images * each:
        side = int(min(image.size) * generator.uniform(0.5, 1))
        left, top = (generator.integers(size - side + 1) for size in image.size)
        square = image.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
        found.append(((np.float32(square) / 255 - MEAN) / SPREAD).transpose(2, 0, 1))
    return np.stack(found)


@cached("resnet50.onnx")
def resnet50(path):
    """Its output's name does not say that it holds scores."""
    model = hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    axes = {"image": {0: "batch"}, "output": {0: "batch"}}
    sample = {"image": np.zeros((1, 3, SIDE, SIDE), np.float32)}
    export(Call(lambda m, x: m(x)[0], model), sample, "output", path, axes)
