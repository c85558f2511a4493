"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each kernel's gradient covariances.

A patch of prices is nearly constant, and the forecast depends on its small differences, as it does
on those between a row and its group. Such inputs are badly conditioned; the rotation undoes that.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

REFRESH_EVERY = 20
# An axis longer than this is left unrotated: its basis would cost more than it saves.
MAX_ROTATED_AXIS = 1024
EPSILON = 1e-12

Tensor = Float[Array, "*axes"]
Square = Float[Array, "axis axis"]
PerAxis = dict[int, Square]


class Moments(NamedTuple):
    """Adam's moments in the rotated space, and each rotated axis's covariance and basis."""

    mean: Tensor
    square: Tensor
    covariances: PerAxis
    bases: PerAxis


class SoapState(NamedTuple):
    steps: Int[Array, ""]
    moments: Any


def scale_by_soap(
    b1: float, b2: float, reshape_to_tensors: Callable[[Any], Any]
) -> optax.GradientTransformation:
    """`reshape_to_tensors(params)` gives each leaf the axes to rotate. Vectors get plain Adam."""

    def init(params: Any) -> SoapState:
        return SoapState(
            jnp.zeros((), jnp.int32), jax.tree.map(_init_moments, reshape_to_tensors(params))
        )

    def update(gradients: Any, state: SoapState, _params: Any = None) -> tuple[Any, SoapState]:
        steps = state.steps + 1
        moments = jax.tree.map(lambda g, m: _update_moments(g, m, b1, b2), gradients, state.moments)

        def compute_direction(gradient: Tensor, m: Moments) -> Tensor:
            adam = m.mean / (1 - b1**steps) / (jnp.sqrt(m.square / (1 - b2**steps)) + EPSILON)
            inverses = {axis: basis.T for axis, basis in m.bases.items()}
            return _rotate(adam, inverses).reshape(gradient.shape)

        updates = jax.tree.map(compute_direction, gradients, moments)
        # A loop of zero or one iterations updates the state in place, where `cond` would copy it.
        is_due = (steps % REFRESH_EVERY == 0) | (steps <= 2)
        moments = jax.lax.fori_loop(0, is_due.astype(jnp.int32), _refresh_bases, moments)
        return updates, SoapState(steps, moments)

    return optax.GradientTransformation(init, update)


def _init_moments(weights: Tensor) -> Moments:
    sizes = {
        a: n for a, n in enumerate(weights.shape) if weights.ndim > 1 and n <= MAX_ROTATED_AXIS
    }
    return Moments(
        jnp.zeros_like(weights),
        jnp.zeros_like(weights),
        {axis: jnp.zeros((size, size)) for axis, size in sizes.items()},
        {axis: jnp.eye(size) for axis, size in sizes.items()},
    )


def _update_moments(gradient: Tensor, m: Moments, b1: float, b2: float) -> Moments:
    gradient = gradient.reshape(m.mean.shape)
    rotated = _rotate(gradient, m.bases)
    covariances = {}
    for axis, old in m.covariances.items():
        unfolded = jnp.moveaxis(gradient, axis, 0).reshape(len(old), -1)
        covariances[axis] = b2 * old + (1 - b2) * (unfolded @ unfolded.T)
    mean, square = b1 * m.mean + (1 - b1) * rotated, b2 * m.square + (1 - b2) * rotated**2
    return Moments(mean, square, covariances, m.bases)


def _refresh_bases(_: Any, tree: Any) -> Any:
    """One step of orthogonal iteration towards the eigenvectors, for every basis.

    On an accelerator, bases of equal size share one batched QR factorisation.
    """
    moments, structure = jax.tree.flatten(tree, is_leaf=lambda node: isinstance(node, Moments))
    keys_by_size = defaultdict(list)
    for index, m in enumerate(moments):
        for axis, basis in m.bases.items():
            keys_by_size[len(basis)].append((index, axis))
    bases: list[PerAxis] = [{} for _ in moments]
    for keys in keys_by_size.values():
        # On a CPU, concurrent batched LAPACK calls can deadlock XLA's thread pool.
        refreshed = jax.lax.platform_dependent(
            jnp.stack([moments[index].covariances[axis] for index, axis in keys]),
            jnp.stack([moments[index].bases[axis] for index, axis in keys]),
            cpu=lambda *stacks: jax.lax.map(lambda pair: _iterate_basis(*pair), stacks),
            default=jax.vmap(_iterate_basis),
        )
        for (index, axis), basis in zip(keys, refreshed, strict=True):
            bases[index][axis] = basis
    return jax.tree.unflatten(structure, map(_change_bases, moments, bases))


def _iterate_basis(covariance: Square, basis: Square) -> Square:
    # The ridge leaves unchanged the directions in which every gradient was zero.
    image = covariance @ basis + (1e-7 * jnp.trace(covariance) + EPSILON) * basis
    order = jnp.argsort(-jnp.sum(basis * image, axis=0))
    return jnp.linalg.qr(image[:, order])[0]


def _change_bases(m: Moments, bases: PerAxis) -> Moments:
    rotations = {axis: old.T @ bases[axis] for axis, old in m.bases.items()}
    squares = {axis: rotation**2 for axis, rotation in rotations.items()}
    return Moments(_rotate(m.mean, rotations), _rotate(m.square, squares), m.covariances, bases)


def _rotate(x: Tensor, bases: PerAxis) -> Tensor:
    for axis, basis in bases.items():
        if axis == 0:
            x = jnp.tensordot(basis.T, x, 1)
        else:
            x = jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ basis, -1, axis)
    return x
