"""Fitting what an encoding needs: a vocabulary, or principal axes and Gaussian mixtures."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loopclosure.encoding import idf
from loopclosure.errors import ModelError, import_extra
from loopclosure.scenes.classifier import DEFAULT_FILE
from loopclosure.scenes.encoders import WordEncoder, texture_of
from loopclosure.scenes.model_file import read_model
from loopclosure.scenes.patches import group_count, with_context
from loopclosure.scenes.recipe import Recipe
from loopclosure.vocabulary.kmeans import kmeans, nearest_centres

_SAMPLED_IMAGES = 400
_SAMPLES_PER_GAUSSIAN = 1000
_SAMPLES_PER_WORD = 250
_MOST_SAMPLES = 200_000
_AXES = 92
_MIXTURE_STEPS = 20
# Added to every variance, as a share of the mean one, so that no Gaussian collapses onto blank patches.
_VARIANCE_FLOOR = 0.003
_TEXTURE_SHARE = 0.15
_MIXTURE_ARRAYS = "axes", "mixture_weights", "mixture_means", "mixture_variances"


def shipped_encoder(recipe: Recipe) -> tuple[dict[str, np.ndarray], np.ndarray] | None:
    """The shipped model's encoder and background, if it is of this recipe.

    An encoder fitted to one site has nothing to tell the rest of the world by: any view falls among its few Gaussians.
    """
    header, arrays = read_model(DEFAULT_FILE)
    if any(header["recipe"][name] != getattr(recipe, name) for name in ("encoding", "features", "words")):
        return None
    return {name: arrays[name] for name in (*_MIXTURE_ARRAYS, "texture_mean", "texture_scale")}, arrays["background"]


def fit_encoder(images: Sequence[np.ndarray], recipe: Recipe) -> dict[str, np.ndarray]:
    sampled = images[:: -(-len(images) // _SAMPLED_IMAGES)]
    groups = _sample(sampled, recipe)
    if recipe.encoding != "fisher":
        arrays = {"centres": _centres(np.concatenate([descriptors for descriptors, _ in groups]), recipe)}
        if recipe.encoding == "tfidf":
            histograms = list(map(WordEncoder(replace(recipe, encoding="histogram"), arrays), sampled))
            # Without the extra image, dense features would have nearly every word everywhere, at weight 0.
            arrays["idf"] = idf(np.count_nonzero(histograms, axis=0), len(histograms) + 1)
        return arrays
    fits = [_fit_mixture(descriptors, context, recipe) for descriptors, context in groups]
    arrays = {name: np.array([fit[index] for fit in fits], np.float32) for index, name in enumerate(_MIXTURE_ARRAYS)}
    if recipe.features == "dense":
        textures = np.array([texture_of(image) for image in images])
        mean, deviation = textures.mean(axis=0), textures.std(axis=0) + np.float32(1e-3)
        energy = (((textures - mean) / deviation) ** 2).sum(axis=1).mean() + 1
        arrays |= {"texture_mean": mean, "texture_scale": np.float32((_TEXTURE_SHARE / energy) ** 0.5) / deviation}
    return arrays


def _sample(images: Sequence[np.ndarray], recipe: Recipe) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each group of scales, descriptors and their contexts drawn evenly from the images."""
    random = np.random.default_rng(recipe.seed)
    count = group_count(recipe.features)
    per_word = _SAMPLES_PER_GAUSSIAN if recipe.encoding == "fisher" else _SAMPLES_PER_WORD // count
    wanted = min(recipe.words * per_word, _MOST_SAMPLES) // len(images) + 1
    drawn: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in range(count)]
    for image in images:
        scales = list(with_context(image, recipe.features))
        for group, samples in enumerate(drawn):
            descriptors = np.concatenate([patches.descriptors for patches, _ in scales if patches.group == group])
            contexts = np.concatenate([context for patches, context in scales if patches.group == group])
            chosen = random.permutation(len(descriptors))[:wanted]
            samples.append((descriptors[chosen], contexts[chosen]))
    return [(np.concatenate([d for d, _ in samples]), np.concatenate([c for _, c in samples])) for samples in drawn]


def _centres(rows: np.ndarray, recipe: Recipe) -> np.ndarray:
    centres = kmeans(rows, recipe.words, recipe.seed) if len(rows) else rows
    if len(centres) < recipe.words:
        raise ModelError(f"the images have too few different features for {recipe.words} words; try fewer --words")
    return centres


def _fit_mixture(descriptors: np.ndarray, context: np.ndarray, recipe: Recipe) -> tuple[np.ndarray, ...]:
    decomposition, mixture, exceptions = (
        import_extra(f"sklearn.{name}", "scenes") for name in ("decomposition", "mixture", "exceptions")
    )
    if len(descriptors) <= max(_AXES, recipe.words):
        raise ModelError(f"the images have only {len(descriptors)} features, too few for a Fisher vector")
    axes = decomposition.PCA(_AXES, random_state=recipe.seed).fit(descriptors).components_.T
    rows = np.hstack((descriptors @ axes, context))
    centres = _centres(rows, recipe)
    sizes = np.bincount(nearest_centres(rows, centres), minlength=len(centres)) + 1
    floor = _VARIANCE_FLOOR * float(rows.var(axis=0).mean())
    gaussians = mixture.GaussianMixture(
        len(centres),
        covariance_type="diag",
        reg_covar=floor,
        max_iter=_MIXTURE_STEPS,
        weights_init=sizes / sizes.sum(),
        means_init=centres,
        precisions_init=np.tile(2 / (rows.var(axis=0) + floor), (len(centres), 1)),
        init_params="random_from_data",
        random_state=recipe.seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
        gaussians.fit(rows.astype(np.float64))
    return axes, np.maximum(gaussians.weights_, 1e-5), gaussians.means_, gaussians.covariances_
