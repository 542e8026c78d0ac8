import cv2
import huggingface_hub
import numpy as np
import pytest
from scipy.special import erf, softmax

from loopclosure.errors import ModelError
from loopclosure.features.dense import extract_dense
from loopclosure.features.dense_patterns import count_patterns
from loopclosure.features.learned import Network
from loopclosure.features.sift import extract_sift, root_sift
from tests.scenes.pictures import picture, random_weights

IMAGE = cv2.GaussianBlur(picture("discs", 0, (131, 100)) // 2 + picture("lines", 0, (131, 100)) // 2, (0, 0), 1.6)


def test_sift_keeps_the_strongest_inside_the_mask():
    mask = np.zeros(IMAGE.shape, np.uint8)
    mask[:, 60:] = 255
    features = extract_sift(IMAGE, 10, True, mask)
    assert len(features) == 10 and (features.points[:, 0] >= 59.5).all()
    np.testing.assert_allclose(np.linalg.norm(features.descriptors, axis=1), 1, rtol=1e-5)
    assert extract_sift(np.zeros((40, 40), np.uint8), 10, False).descriptors.shape == (0, 128)


def test_dense_descriptors_resemble_opencvs_at_the_same_points():
    dense = extract_dense(IMAGE, 6)
    keypoints = [cv2.KeyPoint(float(x), float(y), 4, 0) for x, y in dense.points]
    theirs = root_sift(cv2.SIFT_create().compute(IMAGE, keypoints)[1])
    cosines = dense.descriptors @ theirs.T
    assert np.median(cosines.diagonal()) > 0.93
    assert (cosines.argmax(axis=1) == np.arange(len(theirs))).mean() > 0.95


@pytest.mark.parametrize(("size", "stride"), [(4, 2), (7, 1), (12, 1)])
def test_dense_descriptors_equal_a_plain_sum_over_pixels(size, stride):
    image = IMAGE.astype(float)
    dx, dy = np.pad(image[1:-1, 2:] - image[1:-1, :-2], 1), np.pad(image[:-2, 1:-1] - image[2:, 1:-1], 1)
    # The law of sines splits a gradient between the two directions beside it.
    offsets = np.abs(np.angle(np.exp(1j * (np.arctan2(dy, dx)[..., None] - np.arange(8) * np.pi / 4))))
    parts = np.hypot(dx, dy)[..., None] / 2 * np.sin(np.maximum(np.pi / 4 - offsets, 0)) / np.sin(np.pi / 4)
    dense = extract_dense(IMAGE, size, stride)
    for index in (0, len(dense.points) // 2, -1):
        across, down = (
            np.maximum(1 - np.abs(np.arange(length) - (centre + (np.arange(4)[:, None] - 1.5) * size)) / size, 0) / size
            for centre, length in zip(dense.points[index], IMAGE.shape[::-1], strict=True)
        )
        cells = np.einsum("ry,cx,yxb->rcb", down, across, parts, optimize=True).ravel()
        np.testing.assert_allclose(dense.descriptors[index] ** 2, cells / (cells.sum() + 0.32), atol=1e-5)
        assert dense.contrasts[index] == pytest.approx(cells.sum() / 16, rel=1e-4)


def test_an_image_smaller_than_a_patch_has_no_dense_features():
    assert extract_dense(IMAGE[:23], 6).descriptors.shape == (0, 128)


def test_patterns_equal_a_plain_count():
    ring = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]
    codes = sum((np.roll(IMAGE, (-y, -x), (0, 1)) > IMAGE) * 2**bit for bit, (y, x) in enumerate(ring))[1:-1, 1:-1]
    expected = [np.bincount(band.ravel(), minlength=256) for band in np.split(codes, 2)]
    assert np.array_equal(count_patterns(IMAGE, 2), expected)


def plain_transformer(weights, grey):
    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].reshape(-1, x.shape[1]).T + weights[f"{name}.bias"]

    rgb = (grey[..., None] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    patches = rgb.reshape(16, 4, 16, 4, 3).transpose(0, 2, 4, 1, 3).reshape(256, -1)
    positions = weights["embeddings.position_embeddings"][0]
    grid = [cv2.resize(plane.reshape(5, 5), (16, 16), interpolation=cv2.INTER_CUBIC) for plane in positions[1:].T]
    x = np.vstack((weights["embeddings.cls_token"][0], linear(patches, "embeddings.patch_embeddings.projection")))
    x += np.vstack((positions[:1], np.reshape(grid, (128, 256)).T))
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        q, k, v = (
            linear(norm(x, f"{layer}.norm1"), f"{layer}.attention.attention.{name}").reshape(257, 2, 64).swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        heads = (softmax(q @ k.swapaxes(1, 2) / 8, axis=2) @ v).swapaxes(0, 1).reshape(257, 128)
        x += linear(heads, f"{layer}.attention.output.dense") * weights[f"{layer}.layer_scale1.lambda1"]
        hidden = linear(norm(x, f"{layer}.norm2"), f"{layer}.mlp.fc1")
        x += (
            linear(hidden * (1 + erf(hidden / 2**0.5)) / 2, f"{layer}.mlp.fc2")
            * weights[f"{layer}.layer_scale2.lambda1"]
        )
    return norm(x, "layernorm")


def test_the_network_agrees_with_a_plain_transformer(network_folder):
    grey = picture("discs", 1, (64, 64))
    expected = plain_transformer(random_weights(), grey)
    np.testing.assert_allclose(Network.load(network_folder).tokens(grey), expected, atol=2e-4)


@pytest.mark.slow
def test_dinov2_small_agrees_with_the_transformers_library():
    y, x = np.indices((224, 224))
    tokens = Network.load().tokens(((x * x + 3 * y * x) // 50 % 256).astype(np.uint8))
    # From Dinov2Model in transformers 5.27.
    expected = [[-0.2093, 4.729, -4.7416], [-1.5205, 3.231, -3.6665], [-0.1589, 2.8103, -2.9023]]
    np.testing.assert_allclose(tokens[::128, ::128], expected, atol=1e-3)


def test_a_missing_cut_or_foreign_network_is_named(network_folder, tmp_path):
    with pytest.raises(ModelError, match=r"there is no .*model.safetensors: copy"):
        Network.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes((network_folder / "model.safetensors").read_bytes()[:9000])
    with pytest.raises(ModelError, match="cannot read the network"):
        Network.load(tmp_path)
    with pytest.raises(ModelError, match="not the weights of a DINOv2"):
        Network({"conv1.weight": np.ones(3)})


def test_without_a_connection_the_error_says_how_to_supply_the_network(monkeypatch):
    asked = []

    def offline(*_, revision):
        asked.append(revision)
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, revision: asked.append(revision))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(ModelError, match=r"cannot download .*learned\.model"):
        Network.load()
    assert asked[0] == asked[1] and len(bytes.fromhex(asked[0])) == 20  # A commit, which cannot move.
