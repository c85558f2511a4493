"""The precision of matrix products."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import DotDimensionNumbers
from jax.typing import DTypeLike
from jaxtyping import Array, BFloat16, Float, Float32, Shaped

_MATRIX_DIMENSIONS = ((1,), (0,)), ((), ())


class MatmulPolicy(NamedTuple):
    """The dtype of the blocks' matrix products, and JAX's precision for float32 operands."""

    dtype: DTypeLike = jnp.float32
    precision: jax.lax.PrecisionLike = "highest"

    @property
    def is_float32(self) -> bool:
        return jnp.dtype(self.dtype) == jnp.float32

    def multiply(
        self,
        left: Shaped[Array, "..."],
        right: Float[Array, "..."],
        dimensions: DotDimensionNumbers = _MATRIX_DIMENSIONS,
        **_: Any,
    ) -> Float[Array, "..."]:
        """A `dot_general` whose operands and result have `dtype`."""

        def multiply_into(result_dtype: DTypeLike, left: Array, right: Array) -> Array:
            product = jax.lax.dot_general(left, right, dimensions, self.precision, result_dtype)
            return product.astype(self.dtype)

        operands = left.astype(self.dtype), right.astype(self.dtype)
        if self.is_float32:
            return multiply_into(jnp.float32, *operands)
        # XLA selects its fast bfloat16 CPU kernels only for a float32 result.
        return jax.lax.platform_dependent(
            *operands,
            cpu=functools.partial(multiply_into, jnp.float32),
            default=functools.partial(multiply_into, self.dtype),
        )

    def multiply_precisely(
        self,
        inputs: Float32[Array, "tokens inner"],
        kernel: Float32[Array, "inner width"],
        *_: Any,
        **__: Any,
    ) -> Float32[Array, "tokens width"]:
        """A product with at least 16 significant bits, for the patch embedding and the head.

        They carry the level of a series, and bfloat16's spacing can be a third of the daily change
        of a trending price.
        """
        if self.is_float32:
            return jnp.matmul(inputs, kernel, precision="highest")
        return _multiply_in_three_terms(inputs, kernel)


@jax.custom_jvp
def _multiply_in_three_terms(
    inputs: Float32[Array, "tokens inner"], kernel: Float32[Array, "inner width"]
) -> Float32[Array, "tokens width"]:
    """`high·high + low·high + high·low`, as one bfloat16 product with a tripled inner axis."""
    (input_high, input_low), (kernel_high, kernel_low) = _split_bits(inputs), _split_bits(kernel)
    return jnp.matmul(
        jnp.concatenate([input_high, input_low, input_high], axis=1),
        jnp.concatenate([kernel_high, kernel_high, kernel_low], axis=0),
        preferred_element_type=jnp.float32,
    )


@_multiply_in_three_terms.defjvp
def _differentiate_three_terms(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Derivatives take one bfloat16 term, as those of the blocks do."""
    (inputs, kernel), (input_tangent, kernel_tangent) = primals, tangents
    multiply = MatmulPolicy(jnp.bfloat16, None).multiply
    tangent = multiply(input_tangent, kernel) + multiply(inputs, kernel_tangent)
    return _multiply_in_three_terms(inputs, kernel), tangent.astype(jnp.float32)


def _split_bits(x: Float32[Array, "..."]) -> tuple[BFloat16[Array, "..."], BFloat16[Array, "..."]]:
    # XLA may elide a round trip through `astype`, which would make the low part zero.
    high = jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)
    return high.astype(jnp.bfloat16), (x - high).astype(jnp.bfloat16)
