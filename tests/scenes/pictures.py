"""Small scene classes and a small network, all made from seeds."""

import cv2
import numpy as np
from safetensors.numpy import save_file

CLASSES = ("bars", "discs", "lines")


def picture(kind, seed, size=(96, 72)):
    random = np.random.default_rng([seed, len(kind), ord(kind[0])])
    image = np.full(size[::-1], random.integers(90, 160), np.uint8)
    for _ in range(25):
        (x, y), shade = (random.random(2) * size).astype(int).tolist(), int(random.integers(256))
        if kind == "bars":
            cv2.rectangle(image, (x, y), (x + 6, y + 25), shade, -1)
        elif kind == "discs":
            cv2.circle(image, (x, y), int(random.integers(4, 10)), shade, -1)
        elif kind == "lines":
            cv2.line(image, (x - 15, y - 15), (x + 15, y + 15), shade, 2)
        else:
            cv2.putText(image, "text", (x - 20, y), cv2.FONT_HERSHEY_SIMPLEX, 0.4, 255 * (shade > 128))
    return cv2.add(image, random.integers(0, 6, image.shape, np.uint8))


def write_classes(folder, seeds, classes=CLASSES):
    for kind in classes:
        (folder / kind).mkdir(parents=True)
        for seed in seeds:
            cv2.imwrite(str(folder / kind / f"{seed}.png"), picture(kind, seed))
    return folder


def random_weights(seed=0, length=128, patch=4, depth=2, side=5):
    """Named and shaped as in DINOv2."""
    shapes = {
        "embeddings.cls_token": (1, 1, length),
        "embeddings.position_embeddings": (1, 1 + side * side, length),
        "embeddings.patch_embeddings.projection.weight": (length, 3, patch, patch),
        "embeddings.patch_embeddings.projection.bias": (length,),
        "layernorm.weight": (length,),
        "layernorm.bias": (length,),
    }
    layers = {f"attention.attention.{name}": (length, length) for name in ("query", "key", "value")}
    layers |= {"attention.output.dense": (length, length), "norm1": (length,), "norm2": (length,)}
    layers |= {"mlp.fc1": (2 * length, length), "mlp.fc2": (length, 2 * length)}
    for index in range(depth):
        for name, shape in layers.items():
            shapes |= {f"encoder.layer.{index}.{name}.weight": shape, f"encoder.layer.{index}.{name}.bias": shape[:1]}
        shapes |= {f"encoder.layer.{index}.layer_scale{number}.lambda1": (length,) for number in (1, 2)}
    random = np.random.default_rng(seed)
    return {
        name: random.normal(len(shape) == 1 and "bias" not in name, 0.15, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_network(folder, seed=0):
    folder.mkdir(exist_ok=True)
    save_file(random_weights(seed), folder / "model.safetensors")
    return folder
