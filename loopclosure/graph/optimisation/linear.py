"""The linear least-squares problem of one Gauss-Newton step, in time that grows like the graph.

SciPy's sparse LU factorises most pose graphs cheaply. Many laps through one place fill the factors in, though. Then
keyframes are lumped into rigid clusters until the graph of clusters is cheap to factorise. That solves for the
wide movements, a spanning tree solves for the local ones, and conjugate gradients combine the two.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import SuperLU, splu

from loopclosure.graph.optimisation.similarities import adjoints, inverses

Solve = Callable[[np.ndarray], np.ndarray]

_WORK_PER_NODE = 500  # Products of two blocks that a factorisation may take. Ctrl-C waits for one at most.
_ALWAYS_CHEAP = 200  # Nodes.
_ROUNDING = 1e-13  # Added to the diagonal, as a share of it, so that rounding cannot make a pivot negative.
_TOLERANCE, _MOST_ITERATIONS = 1e-2, 200


def best_step(
    jacobian: sparse.bsr_matrix, target: np.ndarray, stiffness: np.ndarray, poses: np.ndarray, bases: np.ndarray
) -> np.ndarray:
    """The x that brings `jacobian @ x` nearest to `target`. A node's twist is its basis times its part of x.

    The Jacobian has a row of two blocks for each edge, and `stiffness` is each edge's relative strength.
    """
    ends, size = jacobian.indices.reshape(-1, 2).T, bases.shape[2]
    graph = sparse.csr_matrix((stiffness, ends), (len(poses),) * 2)
    graph = graph + graph.T
    clusters, order = _finest_affordable(graph)
    if len(order) == len(poses):
        return _conjugate_gradients(jacobian, target, _factorised(jacobian, order, size))
    spread, tree = _spread(clusters, poses, bases), _stiffest_tree(graph)
    gather, wide = spread.T, _factorised(jacobian @ spread, order, size)
    local = _factorised(_cut(jacobian, np.asarray(tree[ends[0], ends[1]]).ravel() == 0), _elimination(tree)[0], size)
    return _conjugate_gradients(jacobian, target, lambda vector: local(vector) + spread @ wide(gather @ vector))


def _spread(clusters: np.ndarray, poses: np.ndarray, bases: np.ndarray) -> sparse.bsr_matrix:
    """From the movement of each cluster's last node to the movements of all its nodes."""
    last = np.empty(clusters.max() + 1, int)
    last[clusters] = np.arange(len(poses))
    leaders = last[clusters]
    blocks = bases.swapaxes(1, 2) @ adjoints(inverses(poses) @ poses[leaders]) @ bases[leaders]
    return sparse.bsr_matrix((blocks, clusters, np.arange(len(poses) + 1)))


def _conjugate_gradients(jacobian: sparse.bsr_matrix, target: np.ndarray, precondition: Solve) -> np.ndarray:
    """Stops by the cost that is left to gain. SciPy's stops by the gradient, which only the stiffest edges decide."""
    transposed = jacobian.T
    solution, gradient = np.zeros(jacobian.shape[1]), transposed @ target
    direction = precondition(gradient)
    left, gained = gradient @ direction, 0.0
    for _ in range(_MOST_ITERATIONS):
        if left <= _TOLERANCE**2 * gained:
            break
        # The product of the two Jacobians would lose a long chain's softest movements to rounding.
        change = jacobian @ direction
        length = left / (change @ change)
        solution += length * direction
        gradient -= length * (transposed @ change)
        preconditioned = precondition(gradient)
        gained, before, left = gained + length * left, left, gradient @ preconditioned
        direction = preconditioned + left / before * direction
    return solution


def _finest_affordable(graph: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each node's cluster, and the order in which to eliminate the clusters."""
    budget, levels = _WORK_PER_NODE * graph.shape[0], [(np.arange(graph.shape[0]), graph)]
    while np.count_nonzero(graph.getnnz(axis=1)) > _ALWAYS_CHEAP:
        merged, graph = _coarsened(graph)
        levels.append((merged[levels[-1][0]], graph))
    # From coarse to fine, so that no trial costs much more than the budget.
    clusters, graph = levels.pop()
    order = _elimination(graph)[0]
    for finer, graph in reversed(levels):
        finer_order, work = _elimination(graph)
        if work > budget:
            break
        clusters, order = finer, finer_order
    return clusters, order


def _coarsened(graph: sparse.csr_matrix) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Each node, in turn, joins its stiffest neighbour, unless another has joined it. Returns its cluster too."""
    count, entries = graph.shape[0], graph.tocoo()
    by_stiffness, stiffest = np.argsort(entries.data, kind="stable"), np.arange(count)
    stiffest[entries.row[by_stiffness]] = entries.col[by_stiffness]
    leaders = [-1] * count
    for node, neighbour in enumerate(stiffest.tolist()):
        if leaders[node] < 0:
            leaders[node] = leaders[neighbour] = neighbour if leaders[neighbour] < 0 else leaders[neighbour]
    names, clusters = np.unique(leaders, return_inverse=True)
    rows, columns = clusters[entries.row], clusters[entries.col]
    apart = rows != columns
    return clusters, sparse.csr_matrix((entries.data[apart], (rows[apart], columns[apart])), (len(names),) * 2)


def _stiffest_tree(graph: sparse.csr_matrix) -> sparse.csr_matrix:
    tree = csgraph.minimum_spanning_tree(-graph)
    return -(tree + tree.T)


def _elimination(graph: sparse.csr_matrix) -> tuple[np.ndarray, float]:
    """An order of the nodes that keeps the factors sparse, and the block products that they will take."""
    pattern = (graph != 0).astype(float)
    factors = _lu(sparse.diags(pattern.getnnz(axis=1) + 1.0) - pattern, "MMD_AT_PLUS_A")
    return np.argsort(factors.perm_c), float(np.sum(np.diff(factors.L.indptr).astype(float) ** 2))


def _cut(jacobian: sparse.bsr_matrix, edges: np.ndarray) -> sparse.bsr_matrix:
    """With each of the masked `edges` cut in two halves, which hold their nodes in place."""
    is_start = np.column_stack([np.ones(len(edges), bool), edges]).ravel()
    starts = np.append(np.flatnonzero(is_start), len(is_start))
    shape = (len(starts) - 1) * jacobian.blocksize[0], jacobian.shape[1]
    return sparse.bsr_matrix((jacobian.data, jacobian.indices, starts), shape)


def _factorised(jacobian: sparse.bsr_matrix, order: np.ndarray, size: int) -> Solve:
    """Solves the normal equations, with the nodes eliminated in `order`."""
    normal = jacobian.T @ jacobian
    unknowns, diagonal = (order[:, None] * size + np.arange(size)).ravel(), normal.diagonal()
    # An unknown that is held fixed has an empty row and column.
    padded = normal.tocsr() + sparse.diags(np.where(diagonal > 0, _ROUNDING * diagonal, 1.0))
    factors, back = _lu(padded[unknowns][:, unknowns].T, "NATURAL"), np.argsort(unknowns)
    return lambda vector: factors.solve(vector[unknowns])[back]


def _lu(positive_definite: sparse.spmatrix, ordering: str) -> SuperLU:
    return splu(positive_definite.tocsc(), ordering, diag_pivot_thresh=0, options={"SymmetricMode": True})
