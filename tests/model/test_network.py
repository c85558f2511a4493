import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax.model import (
    Batch,
    ModelConfig,
    Network,
    Scale,
    forward_flops,
    init_params,
    param_shapes,
)
from exf_jax.model.cost import iterate_equations
from exf_jax.model.elementwise import draw_keep_mask

CONFIG = ModelConfig(
    d_model=32, d_ff=48, num_layers=1, cnn_channels=24, mlp_variate_dim=8, max_output_patches=4
)
CONTEXT = np.random.default_rng(0).normal(size=(6, 40)).cumsum(axis=1).astype(np.float32)
GROUP_IDS = np.array([0, 0, 2, 2, 2, 5])


@pytest.fixture(scope="module")
def params():
    return init_params(CONFIG, jax.random.key(0))


def predict_scaled(params, context=CONTEXT, **options):
    (prediction,) = Network(CONFIG, **options).apply({"params": params}, [Batch(context)], [20])
    return prediction.quantiles


@pytest.fixture(scope="module")
def expected(params):
    return np.asarray(jax.jit(predict_scaled)(params))


def test_weights_start_at_fan_in_with_a_small_gain_on_branch_outputs(params):
    def measure_gain(layer):
        kernel = np.asarray(layer["kernel"])
        return kernel.std() * np.sqrt(len(kernel))

    block = params["block_0"]
    assert measure_gain(block["temporal"]["conv_0"]) == pytest.approx(1, rel=0.1)
    assert measure_gain(block["ffn"]["wo"]) == pytest.approx(0.3, rel=0.1)
    assert measure_gain(params["head"]["output_layer"]) == pytest.approx(0.1, rel=0.1)
    assert not np.any(block["temporal"]["proj"]["bias"])
    assert np.all(np.asarray(params["final_norm"]["scale"]) == 1)
    chex.assert_trees_all_equal_shapes_and_dtypes(params, param_shapes(CONFIG))


def test_a_weight_of_the_wrong_shape_is_refused_by_name(params):
    damaged = {**params, "final_norm": {"scale": np.ones(31, np.float32)}}
    with pytest.raises(Exception, match=r"scale.*final_norm"):
        jax.eval_shape(predict_scaled, damaged)


def test_explicit_padding_changes_nothing(params, expected):
    padded = np.pad(CONTEXT, ((0, 0), (472, 0)), constant_values=np.nan)
    chex.assert_trees_all_close(jax.jit(predict_scaled)(params, padded), expected, atol=1e-5)


@pytest.mark.slow
def test_an_output_depends_on_no_later_token_and_no_other_group(params, kernel_form):
    def predict_grouped(covariates):
        batch = Batch(CONTEXT, GROUP_IDS, covariates)
        return Network(CONFIG).apply({"params": params}, [batch], [64])[0].quantiles

    covariates, jitted = np.zeros((6, 64), np.float32), jax.jit(predict_grouped)
    for patch in range(4):
        perturbed = covariates.copy()
        perturbed[3, 16 * patch] = 5
        change = np.abs(jitted(perturbed) - jitted(covariates)).reshape(6, -1, 4, 16).max((1, 3))
        is_reachable = (GROUP_IDS == 2)[:, None] & (np.arange(4) >= patch)
        assert change[~is_reachable].max() < 1e-5
        assert change[2:5, patch].min() > 1e-4


@pytest.mark.slow
def test_an_infinite_row_does_not_reach_other_groups(params, kernel_form):
    context = np.where(np.arange(6)[:, None] == 0, np.inf, CONTEXT)
    apply = jax.jit(lambda p, x: Network(CONFIG).apply({"params": p}, [Batch(x, GROUP_IDS)], [20]))
    assert np.isfinite(apply(params, context)[0].quantiles[2:]).all()


def trace_training_gradient(dtype):
    config = dataclasses.replace(CONFIG, num_layers=3)
    batches = [Batch(CONTEXT[:, :12]), Batch(CONTEXT, GROUP_IDS, CONTEXT[:, :20])]

    def compute_loss(params):
        predictions = Network(config, dtype, None).apply(
            {"params": params}, batches, [6, 20], True, rngs={"dropout": jax.random.key(0)}
        )
        return sum(prediction.quantiles.sum() for prediction in predictions)

    return jax.jit(jax.grad(compute_loss)).trace(param_shapes(config))


@pytest.mark.slow
def test_the_kernel_form_follows_the_compilation_target_and_not_the_host():
    traced = trace_training_gradient(jnp.bfloat16)
    programs = {p: traced.lower(lowering_platforms=(p,)).as_text() for p in ("cpu", "cuda", "tpu")}
    assert "stablehlo.scatter" in programs["cpu"]
    for platform in ("cuda", "tpu"):
        assert "stablehlo.scatter" not in programs[platform]
        assert "stablehlo.gather" not in programs[platform]
        operand_dtypes = {
            str(operand.aval.dtype)
            for equation, _ in iterate_equations(traced.jaxpr.jaxpr, platform)
            if equation.primitive.name == "dot_general"
            for operand in equation.invars
        }
        assert operand_dtypes == {"bfloat16"}


@pytest.mark.slow
def test_dropout_follows_its_key_and_survives_rematerialisation(params):
    @jax.jit
    def apply_both(params, key):
        duplicates = Batch(np.tile(CONTEXT[:1], (6, 1)))
        return [
            Network(CONFIG, remat=remat)
            .apply({"params": params}, [duplicates], [20], True, rngs={"dropout": key})[0]
            .quantiles
            for remat in (False, True)
        ]

    plain, rematerialised = map(np.asarray, apply_both(params, jax.random.key(1)))
    np.testing.assert_allclose(plain, rematerialised, atol=1e-5)
    assert np.abs(plain[0] - plain[1]).max() > 1e-2
    assert np.abs(plain - np.asarray(apply_both(params, jax.random.key(2))[0])).max() > 1e-2


@given(seed=st.integers(0, 2**31), rate=st.sampled_from([0.1, 0.5]))
def test_a_dropout_mask_has_the_statistics_of_independent_draws(seed, rate):
    mask = np.asarray(draw_keep_mask(jax.random.key(seed), (256, 512), rate))
    z = (mask - (1 - rate)) / np.sqrt(rate * (1 - rate))
    corners = z[::2, ::2] * z[1::2, ::2] * z[::2, 1::2] * z[1::2, 1::2]
    for sample in (z, z[::2] * z[1::2], z[:, ::2] * z[:, 1::2], corners):
        assert abs(sample.mean()) * np.sqrt(sample.size) < 5
    for axis in (0, 1):
        assert z.sum(axis).var() / z.shape[axis] == pytest.approx(1, abs=0.45)


def test_bfloat16_is_close_to_float32(params, expected):
    result = jax.jit(lambda p: predict_scaled(p, dtype=jnp.bfloat16))(params)
    assert 1e-6 < np.abs(result - expected).max() < 1e-2


@pytest.mark.slow
def test_work_follows_the_context_length_and_is_linear_in_the_group_size():
    config = dataclasses.replace(ModelConfig(), num_layers=4)
    short, full = (forward_flops(config, [(64, length, 16, False)]) for length in (12, 512))
    assert short < full / 4
    small, large = (forward_flops(CONFIG, [(rows, 512, 16, True)]) for rows in (500, 5000))
    assert large == pytest.approx(10 * small, rel=0.02)


@pytest.mark.slow
def test_rows_context_and_horizon_may_all_be_symbolic():
    config = dataclasses.replace(CONFIG, num_layers=4)
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.1, leaf.shape), param_shapes(config))
    rows, past, future = jax.export.symbolic_shape("n, c, f", constraints=["c <= 32"])

    def predict_dynamic(context, covariates):
        batch = Batch(context, None, covariates)
        return (
            Network(config).apply({"params": params}, [batch], [covariates.shape[1]])[0].quantiles
        )

    shapes = [jax.ShapeDtypeStruct((rows, 16 * count), np.float32) for count in (past, future)]
    exported = jax.export.export(jax.jit(predict_dynamic))(*shapes)
    inputs = CONTEXT[:, :32], CONTEXT[:, 8:]
    chex.assert_trees_all_close(
        exported.call(*inputs), jax.jit(predict_dynamic)(*inputs), atol=1e-5
    )


def test_scaling_handles_constant_and_empty_rows_with_finite_gradients():
    context = np.array([[np.nan] * 3, [0.1] * 3, [1, np.nan, 3]], np.float32)

    def sum_squares(context):
        scale = Scale.fit(context, True)
        return jnp.nansum(scale.apply(context) ** 2), (scale, scale.invert(scale.apply(context)))

    gradient, (scale, restored) = jax.jit(jax.grad(sum_squares, has_aux=True))(context)
    np.testing.assert_allclose(scale.mean, [0, 0.1, 2])
    np.testing.assert_allclose(scale.deviation, [1, 1e-5, 1])
    np.testing.assert_allclose(restored, context, rtol=1e-6)
    chex.assert_tree_all_finite(gradient)
