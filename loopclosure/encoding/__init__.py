"""One vector for an image's local features, and kernels that compare such vectors."""

from loopclosure.encoding.aggregates import Mixture, fisher_vector, normalised, vlad
from loopclosure.encoding.histogram import tf_idf, word_histogram
from loopclosure.encoding.kernels import (
    chi_squared_distances,
    chi_squared_kernel,
    histogram_intersection,
    intersection_kernel,
)
from loopclosure.encoding.pyramid import pyramid_cells, spatial_pyramid
from loopclosure.vocabulary import idf

__all__ = [
    "Mixture",
    "chi_squared_distances",
    "chi_squared_kernel",
    "fisher_vector",
    "histogram_intersection",
    "idf",
    "intersection_kernel",
    "normalised",
    "pyramid_cells",
    "spatial_pyramid",
    "tf_idf",
    "vlad",
    "word_histogram",
]
