import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from exf_jax import UserError
from exf_jax.forecasting.function import add_padding_cache, make_embed_fn, make_predict_fn
from exf_jax.model import ModelConfig, param_shapes
from exf_jax.model.cost import count_matmul_flops


@pytest.fixture
def forecast(model):
    return lambda context: model.predict_fn(model.params, context, horizon=8)


def test_group_ids_are_arbitrary_labels_under_a_callers_jit(model, reference_directory):
    cases = load_file(reference_directory / "cases.safetensors")
    series, ids = cases["grouped.series"], cases["grouped.group_ids"] * 1000 - 7

    jitted = jax.jit(lambda p, x, ids, future: model.predict_fn(p, x, 19, ids, future))
    result = jitted(model.params, series, ids, cases["covariates.future"])

    assert result.dtype == np.float32
    error = np.abs(result - cases["covariates.quantiles"]).max(axis=(1, 2))
    assert (error < 1e-4 * np.nanstd(series, axis=1)).all()


@pytest.mark.slow
def test_it_works_under_vmap(forecast, walks):
    mapped = jax.vmap(forecast)(walks.reshape(2, 2, -1))
    assert_allclose(np.reshape(mapped, (4, 5, 8)), forecast(walks), rtol=1e-5)


def test_it_works_under_scan(forecast, walks):
    _, scanned = jax.lax.scan(lambda _, x: (None, forecast(x)), None, walks.reshape(2, 2, -1))
    assert_allclose(np.reshape(scanned, (4, 5, 8)), forecast(walks), rtol=1e-5)


@pytest.mark.slow
def test_its_gradient_is_right_and_finite_around_gaps(forecast, walks):
    walks[0, 100:110], walks[1, :90] = np.nan, np.nan
    gradient = np.asarray(jax.jit(jax.grad(lambda x: forecast(x)[:, 2, 0].sum()))(walks))

    assert (gradient[np.isnan(walks)] == 0).all()
    assert_allclose(gradient.sum(axis=1), 1, atol=1e-4)  # A shift carries through.
    step = 0.05 * np.eye(128)[-1]
    slope = np.subtract(forecast(walks + step), forecast(walks - step))[:, 2, 0] / 0.1
    assert_allclose(gradient[:, -1], slope, atol=2e-3)


SHARDED = """
import sys, jax, numpy as np, exf_jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

model = exf_jax.from_pretrained(sys.argv[1])
x = np.random.default_rng(0).normal(size=(4, 20)).astype(np.float32)
jitted = lambda x, ids=None: model.predict_fn(model.params, x, 8, ids)
for ids in (None, np.array([7, 1, 2, 7])):
    expected = jitted(x, ids)
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((2,), ("rows",), (kind,))
        with jax.set_mesh(mesh):
            arguments = jax.device_put((x, ids), NamedSharding(mesh, P("rows")))
            program = jax.jit(jitted).lower(*arguments).compile()
            result = program(*arguments)
        np.testing.assert_allclose(result, expected, atol=1e-4)
        if kind == AxisType.Explicit:
            assert result.addressable_shards[0].data.shape == (2, 5, 8)
            assert ("all-gather" in program.as_text()) == (ids is not None)
"""


@pytest.mark.slow
def test_it_works_on_sharded_rows_and_exchanges_nothing_without_groups(reference_directory):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", SHARDED, reference_directory]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": np.ones(9)}, r"context has shape \(9,\)"),
        ({"horizon": 513}, "1 to 512 steps"),
        ({"group_ids": np.zeros(3, int)}, r"group_ids.*must be \(2,\)"),
        ({"future_covariates": np.ones((2, 5))}, r"future_covariates.*must be \(2, 20\)"),
    ],
)
def test_a_wrong_shape_is_refused_by_name(model, options, message):
    with pytest.raises(UserError, match=message):
        model.predict_fn(model.params, **{"context": np.ones((2, 9)), **options})


@pytest.mark.slow
@pytest.mark.parametrize("block_count", [1, 4])
def test_the_padding_cache_saves_work_and_changes_no_forecast(block_count):
    config = ModelConfig(
        d_model=16, d_ff=16, num_layers=block_count, cnn_channels=8, mlp_variate_dim=8
    )
    rng, predict_fn = np.random.default_rng(0), make_predict_fn(config)
    params = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape), param_shapes(config))
    cached = add_padding_cache(config, np.float32, params)
    for length in (12, 470):
        context = rng.normal(size=(2, length))
        assert_allclose(predict_fn(cached, context), predict_fn(params, context), 1e-4, 1e-4)
    jaxprs = (predict_fn.trace(p, context[:, :12]).jaxpr.jaxpr for p in (cached, params))
    with_cache, without_cache = (count_matmul_flops(jaxpr, "cpu") for jaxpr in jaxprs)
    assert with_cache < 0.8 * without_cache


def test_an_embedding_ignores_level_and_scale_and_separates_series(model, walks):
    embed_fn = make_embed_fn(model.config)
    embeddings = embed_fn(model.params, walks)
    assert embeddings.shape == (len(walks), model.config.d_model)
    assert_allclose(embed_fn(model.params, 3 * walks + 5), embeddings, atol=1e-3)
    assert np.abs(embeddings[0] - embeddings[1]).max() > 1e-2
