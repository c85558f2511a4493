import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen.shard import Windows
from exf_jax.model import Prediction, Scale
from exf_jax.training.continuity import compute_continuity_penalty

HORIZON = 40
STEPS = np.arange(HORIZON)
BAND = np.array([-0.5, 0, 0.5])[:, None]
UNSCALED = Scale(jnp.zeros(1), jnp.ones(1), use_arcsinh=False)


@jax.jit
def compute_penalty(quantiles, scored_count=HORIZON):
    context = jnp.zeros((1, 2))
    target = jnp.where(np.arange(quantiles.shape[1]) < scored_count, 0, jnp.nan)[None, None]
    prediction = Prediction(quantiles[None], UNSCALED, context)
    return compute_continuity_penalty([prediction], (Windows(context, target),))


@given(st.floats(-0.1, 0.1), st.floats(0, 0.05))
def test_straight_quantiles_have_no_penalty(slope, widening):
    assert compute_penalty(BAND * (1 + widening * STEPS) + slope * STEPS) < 1e-9


@pytest.mark.parametrize("start", [13, 16, 21])
def test_a_step_in_the_band_costs_its_square_at_any_horizon(start):
    weights = (STEPS + 3.0) ** -0.75
    relative_step, moved_level_count = 0.001 * 0.5 * 3, 2
    expected = weights[start : start + 2].sum() / weights.sum() * relative_step**2 / 2
    penalty = compute_penalty(BAND * (1 + 0.001 * (start <= STEPS)))
    assert penalty == pytest.approx(moved_level_count * expected, rel=0.01)


def test_early_and_unscored_steps_are_exempt():
    assert compute_penalty(BAND + 0.02 * (STEPS >= 8)) == 0
    assert compute_penalty(BAND + 0.02 * (STEPS >= 32)) > 0
    assert compute_penalty(BAND + 0.02 * (STEPS >= 32), scored_count=32) == 0
    assert compute_penalty(BAND + 0.02 * STEPS[:10] ** 2) == 0


def test_the_steps_of_a_season_are_nearly_free():
    season, step = 0.5 * (STEPS % 4 == 0), 0.1 * (STEPS >= 16)
    assert compute_penalty(BAND + season) < 0.01 * compute_penalty(BAND + step)
