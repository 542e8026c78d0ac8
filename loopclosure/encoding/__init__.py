"""One vector for an image's local features, and kernels that compare such vectors."""

from loopclosure.encoding.histogram import tf_idf, word_histogram
from loopclosure.encoding.kernels import (
    chi_squared_distances,
    chi_squared_kernel,
    histogram_intersection,
    intersection_kernel,
)
from loopclosure.encoding.pyramid import pyramid_cells, spatial_pyramid

__all__ = [
    "chi_squared_distances",
    "chi_squared_kernel",
    "histogram_intersection",
    "intersection_kernel",
    "pyramid_cells",
    "spatial_pyramid",
    "tf_idf",
    "word_histogram",
]
