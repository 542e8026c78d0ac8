"""Scene classifiers: `speed TRAIN TEST` against the classic recipe, and `table TRAIN TEST` of every encoding.

TRAIN and TEST have a folder per class. Times are CPU time on one thread.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import typer
from scipy.cluster.vq import vq
from sklearn.metrics.pairwise import chi2_kernel
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from loopclosure.features.learned import Network
from loopclosure.scenes import Recipe, SceneClassifier
from loopclosure.scenes.encoders import encoder_for
from loopclosure.scenes.machine import Machine
from loopclosure.scenes.patches import scene_image
from loopclosure.scenes.recipe import HISTOGRAMS
from loopclosure.sources.labelled import Example, open_labelled
from loopclosure.training.scenes import folds_of
from loopclosure.training.scenes_encoders import fit_encoder
from loopclosure.training.scenes_machine import fit_machine
from loopclosure.vocabulary.kmeans import kmeans

app = typer.Typer(help=__doc__, add_completion=False)


class Images:
    def __init__(self, folder: Path) -> None:
        with open_labelled(folder) as labelled:
            pairs = list(labelled.read(labelled.examples))
        self.examples: list[Example] = [example for example, _ in pairs]
        self.grey = [scene_image(image) for _, image in pairs]
        self.classes = labelled.classes
        self.targets = np.array([self.classes.index(example.label) for example in self.examples])


def milliseconds(labellers: Sequence[Callable[[np.ndarray], object]], images: Sequence[np.ndarray]) -> np.ndarray:
    """The mean of each, taking turns in blocks so that all meet the same load on the machine."""
    seconds = np.zeros(len(labellers))
    for start in range(0, len(images), 10):
        for index, label in enumerate(labellers):
            before = time.thread_time()
            for image in images[start : start + 10]:
                label(image.copy())
            seconds[index] += time.thread_time() - before
    return 1e3 * seconds / len(images)


def classic_recipe(train: Images) -> Callable[[np.ndarray], int]:
    """Keypoint SIFT, 400 words, a chi-squared SVM with C = 10, from OpenCV, SciPy and scikit-learn alone."""
    sift = cv2.SIFT_create()

    def describe(image: np.ndarray) -> np.ndarray:
        descriptors = sift.detectAndCompute(image, None)[1]
        return np.zeros((1, 128), np.float32) if descriptors is None else descriptors

    def histogram(descriptors: np.ndarray) -> np.ndarray:
        return np.bincount(vq(descriptors, centres, check_finite=False)[0], minlength=len(centres)) / len(descriptors)

    described = [describe(image) for image in train.grey]
    centres = kmeans(np.concatenate(described)[::6], 400)
    examples = np.array([histogram(descriptors) for descriptors in described])
    svm = SVC(C=10, kernel="precomputed").fit(chi2_kernel(examples), train.targets)
    return lambda image: svm.predict(chi2_kernel(histogram(describe(image))[None], examples))[0]


@app.command()
def speed(train: Path, test: Path) -> None:
    """The shipped model beside the classic recipe, and on larger images."""
    classic, shipped, images = classic_recipe(Images(train)), SceneClassifier.default(), Images(test)
    accuracy = np.mean([classic(image) for image in images.grey] == images.targets)
    theirs, ours = milliseconds((classic, shipped.label), images.grey[::3])
    print(f"classic recipe {theirs:.1f} ms ({accuracy:.1%}), shipped model {ours:.1f} ms: {theirs / ours:.1f} times")
    for size in ((160, 120), (640, 480), (3840, 2160)):
        resized = [cv2.resize(image, size) for image in images.grey[::45]]
        print(f"shipped model at {size[0]}x{size[1]}: {milliseconds([shipped.label], resized)[0]:.1f} ms")


def rows_of(recipe: Recipe, train: Images, test: Images) -> Iterator[str]:
    """A cell for each kernel: accuracy in cross-validation and on the test images, and time."""
    network = Network.load() if recipe.encoding == "learned" else None
    arrays = {"network": np.array(network.fingerprint)} if network else fit_encoder(train.grey, recipe)
    encode = encoder_for(recipe, arrays, network)
    vectors, tests = (np.array([encode(image) for image in images.grey]) for images in (train, test))
    for kernel in ("linear", "intersection", "chi2") if recipe.encoding in HISTOGRAMS else ("linear",):
        variant = replace(recipe, kernel=kernel)
        fitted, validated = fit_machine(vectors, train.targets, folds_of(train.examples), variant)
        answers = map(Machine(kernel, len(train.classes), fitted).probabilities, tests)
        accuracy = np.mean([shares.argmax() if strange <= 0.5 else -1 for shares, strange in answers] == test.targets)
        model = SceneClassifier(train.classes, variant, arrays | fitted | {"aspect": np.array(0)}, {}, network)
        yield f"{100 * accuracy:.1f} ({100 * validated:.1f}), {milliseconds([model.label], test.grey[::30])[0]:.1f} ms"


@app.command()
def table(train: Path, test: Path, features: str = "dense,sift,orb,learned") -> None:
    """Every encoding and kernel, as Markdown. It takes about a quarter of an hour."""
    training, testing = Images(train), Images(test)
    print("| features | encoding | linear | intersection | chi2 |\n|---|---|---|---|---|")
    for name in features.split(","):
        encodings = (*HISTOGRAMS, "vlad", "fisher")
        for recipe in [Recipe("learned")] if name == "learned" else [Recipe(each, name) for each in encodings]:
            cells = [*rows_of(recipe, training, testing), "", ""][:3]
            print(
                f"| {'DINOv2' if name == 'learned' else name} | {recipe.encoding} | {' | '.join(cells)} |", flush=True
            )


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        app()
