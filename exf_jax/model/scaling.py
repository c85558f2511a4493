"""Instance normalisation (Eq. 3) and the arcsinh transform (Eq. 4)."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float

FLAT_DEVIATION = 1e-5


class Scale(struct.PyTreeNode):
    """The map between a row's own units and the network's."""

    mean: Float[Array, " rows"]
    deviation: Float[Array, " rows"]
    use_arcsinh: bool = struct.field(pytree_node=False, default=True)

    @classmethod
    def fit(cls, context: Float[Array, "rows length"], use_arcsinh: bool) -> "Scale":
        """Takes the mean and population deviation of the observed values."""
        observed = ~jnp.isnan(context)
        count = observed.sum(axis=1)
        values = jnp.where(observed, context, 0)

        def average_observed(x: Float[Array, "rows length"]) -> Float[Array, " rows"]:
            return jnp.where(observed, x, 0).sum(axis=1) / jnp.maximum(count, 1)

        first_mean = average_observed(values)
        # A second pass removes the sum's rounding, which a constant row would show as variance.
        mean = first_mean + average_observed(values - first_mean[:, None])
        variance = average_observed(jnp.square(values - mean[:, None]))
        # The root is kept away from zero, where its gradient is infinite.
        deviation = jnp.sqrt(jnp.where(variance > 0, variance, 1))
        return cls(
            mean, jnp.where((variance == 0) & (count > 0), FLAT_DEVIATION, deviation), use_arcsinh
        )

    def apply(self, values: Float[ArrayLike, "rows ..."]) -> Float[Array, "rows ..."]:
        """Scales `values`. NaN stays NaN, and stays out of gradients."""
        mean, deviation = self._expand_statistics(jnp.ndim(values))
        missing = jnp.isnan(values)
        scaled = (jnp.where(missing, mean, values) - mean) / deviation
        return jnp.where(missing, jnp.nan, jnp.arcsinh(scaled) if self.use_arcsinh else scaled)

    def invert(self, scaled: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
        mean, deviation = self._expand_statistics(scaled.ndim)
        return (jnp.sinh(scaled) if self.use_arcsinh else scaled) * deviation + mean

    def _expand_statistics(
        self, ndim: int
    ) -> tuple[Float[Array, "rows ..."], Float[Array, "rows ..."]]:
        axes = tuple(range(1, ndim))
        return jnp.expand_dims(self.mean, axes), jnp.expand_dims(self.deviation, axes)
