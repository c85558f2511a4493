import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

from exf_jax.export.onnx.builder import GraphBuilder
from exf_jax.export.onnx.translator import JaxprTranslator, UnsupportedPrimitiveError

MATRIX = np.arange(12, dtype=np.float32).reshape(4, 3) / 10

FUNCTIONS = {
    "activations": lambda x: jax.nn.gelu(x) + jax.nn.gelu(x, False) + jax.nn.silu(x),
    "attention": lambda x: jax.nn.softmax(jnp.einsum("bqd,bkd->bqk", x, x)) @ x,
    "broadcasts": lambda x: x[:, :1] * x.min(0) + jnp.ones(x.shape[1])[:, None],
    "causal mask": lambda x: jnp.where(jnp.tri(x.shape[1], 4, dtype=bool), x, -1),
    "matrix products": lambda x: jnp.tensordot(x @ MATRIX, MATRIX, (2, 1)),
    "row look-up": lambda x: x[jnp.zeros(x.shape[0], int)],
    "segment sum": lambda x: jax.ops.segment_sum(x, jnp.zeros(x.shape[0], int), x.shape[0]),
    "slices": lambda x: jnp.flip(jnp.pad(x, ((0, 0), (2, 0), (0, 1)))[:, 1:-1, :3], 2).T,
    "symbolic maximum": lambda x: x[:, jax.core.max_dim(x.shape[1] - 3, 0) :],
}


def translate_function(function):
    graph = GraphBuilder("test")
    x = graph.add_input("x", np.float32, ["rows", "time", 4])
    shape = jax.export.symbolic_shape("rows, time, 4")
    jaxpr = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, np.float32))
    dimensions = {"rows": graph.add_axis_size(x, 0), "time": graph.add_axis_size(x, 1)}
    (result,) = JaxprTranslator(graph, dimensions).translate(jaxpr, [x])
    graph.add_output("result", result, np.float32, None)
    return onnxruntime.InferenceSession(graph.model.SerializeToString())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_translation_matches_jax(name):
    session = translate_function(FUNCTIONS[name])
    for shape in [(1, 2, 4), (3, 5, 4)]:
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        (actual,) = session.run(None, {"x": x})
        expected = np.asarray(jax.jit(FUNCTIONS[name])(x))
        np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


def test_unsupported_primitive_is_named():
    with pytest.raises(UnsupportedPrimitiveError, match="sort"):
        translate_function(jnp.sort)
