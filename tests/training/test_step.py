"""Every execution strategy of the step, against the plain step on one device."""

import functools
import re

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from data_gen import pipeline
from exf_jax.model import init_params
from exf_jax.model.cost import count_matmul_flops, iterate_equations
from exf_jax.training import sharding
from exf_jax.training.config import apply_overrides, load_config
from exf_jax.training.pretrain import resolve_config
from exf_jax.training.step import StepInputs, TrainStep
from experiments.train import find_config

pytestmark = pytest.mark.slow

VARIANTS = {
    "plain": (1, {}),
    "eight devices": (8, {}),
    "fsdp": (4, {"fsdp": True}),
    "accumulation": (2, {"accumulation": 4}),
    "remat": (1, {"remat": True}),
    "bfloat16": (1, {"precision": "bfloat16"}),
}
COLLECTIVE = re.compile(
    r"= (.*) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
)


class StepRunner:
    def __init__(self, devices, overrides):
        config = apply_overrides(load_config(find_config("nano")), overrides)
        corpus, model, _ = resolve_config(config)
        self.mesh = sharding.make_mesh(jax.devices()[:devices])
        self.step = TrainStep(config, model, self.mesh)
        self.params = jax.device_get(init_params(model, jax.random.key(0)))
        self.shards = pipeline.make_validation_shards(corpus, config.shards)
        self.batch = sharding.to_global(self.mesh, pipeline.stack_shards(self.shards))
        self.no_stop = sharding.to_global(self.mesh, np.zeros(devices, np.float32))

    @functools.cached_property
    def compiled(self):
        return self.step.trace(self.shards[0]).lower().compile()

    def take_step(self, state, step=0, batch=None):
        return self.compiled(
            state, batch or self.batch, self.no_stop, StepInputs.from_values(0, step, 1e-2)
        )


def flatten_tree(tree):
    return np.asarray(ravel_pytree(jax.device_get(tree))[0])


def count_collectives(compiled):
    """Each kind of exchange in a compiled program, with the number of values that it yields."""
    sizes = {}
    for result, kind in COLLECTIVE.findall(compiled.as_text()):
        for shape in re.findall(r"\[([\d,]*)\]", result):
            size = np.prod([int(n) for n in shape.split(",") if n], dtype=int)
            sizes[kind] = sizes.get(kind, 0) + int(size)
    return sizes


def run_variants(optimizer):
    results = {}
    for name, (devices, overrides) in VARIANTS.items():
        runner = StepRunner(
            devices, {"optimizer.name": optimizer, "model.dropout_rate": 0.1, **overrides}
        )
        state, losses = runner.step.initialize_state(runner.params), []
        for step in range(3):
            state, metrics = runner.take_step(state, step)
            losses.append((float(metrics.loss), float(metrics.gradient_norm)))
        leaves = jax.tree.leaves(state)
        results[name] = {
            "losses": np.array(losses),
            "change": flatten_tree(state.params) - flatten_tree(runner.params),
            "collectives": count_collectives(runner.compiled),
            "local_share": sum(x.addressable_shards[0].data.nbytes for x in leaves)
            / sum(x.nbytes for x in leaves),
            "dtypes": {str(leaf.dtype) for leaf in leaves},
        }
    return results


# Muon leaves its vectors to AdamW, so it exercises both.
@pytest.fixture(scope="module", params=["muon", pytest.param("adamw", marks=pytest.mark.long)])
def variants(request, _launcher):
    return _launcher.call(run_variants, request.param, devices=8)


def compute_relative_error(result, plain):
    return np.linalg.norm(result["change"] - plain["change"]) / np.linalg.norm(plain["change"])


@pytest.mark.parametrize("name", ["eight devices", "fsdp", "accumulation", "remat"])
def test_a_variant_follows_the_plain_step_to_rounding(variants, name):
    np.testing.assert_allclose(variants[name]["losses"], variants["plain"]["losses"], rtol=1e-4)
    assert compute_relative_error(variants[name], variants["plain"]) < 1e-3


def test_bfloat16_stays_near_the_plain_step_and_keeps_float32_state(variants):
    bfloat16, plain = variants["bfloat16"], variants["plain"]
    np.testing.assert_allclose(bfloat16["losses"][:, 0], plain["losses"][:, 0], rtol=2e-3)
    # Only the first step's gradients are taken at the same weights.
    np.testing.assert_allclose(bfloat16["losses"][0, 1], plain["losses"][0, 1], rtol=2e-3)
    assert 1e-4 < compute_relative_error(bfloat16, plain) < 0.25
    assert bfloat16["dtypes"] == {"float32", "int32"}


@pytest.mark.parametrize("name", ["eight devices", "accumulation"])
def test_devices_exchange_only_gradients_and_loss_sums_once(variants, name):
    parameters, shard_totals, count_and_stop = len(variants[name]["change"]), 8, 2
    assert variants[name]["collectives"] == {
        "all-reduce": parameters + shard_totals + count_and_stop
    }


def test_fsdp_splits_the_weights_and_the_optimiser_state(variants):
    assert variants["eight devices"]["local_share"] == 1
    assert 0.25 <= variants["fsdp"]["local_share"] < 0.3


@pytest.fixture(scope="module")
def runner():
    return StepRunner(1, {"model.dropout_rate": 0.1, "shards": 2})


def test_the_state_is_donated(runner):
    state = runner.step.initialize_state(runner.params)
    runner.take_step(state)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state.params))


def test_dropout_differs_by_step_and_by_shard_and_repeats(runner):
    duplicates = sharding.to_global(runner.mesh, pipeline.stack_shards([runner.shards[0]] * 2))
    first, again, later = (
        runner.take_step(runner.step.initialize_state(runner.params), step, duplicates)[
            1
        ].shard_totals.tolist()
        for step in (0, 0, 1)
    )
    assert first == again
    assert len({*first, *later}) == 4


def test_a_gradient_that_overflows_leaves_the_state_untouched(runner):
    huge = {**runner.params, "head": jax.tree.map(lambda x: x * 1e11, runner.params["head"])}
    state = runner.step.initialize_state(huge)
    before = flatten_tree(state[:2])
    state, metrics = runner.take_step(state)
    assert np.isfinite(metrics.loss)
    assert not np.isfinite(metrics.gradient_norm)
    assert flatten_tree(state[:2]).tobytes() == before.tobytes()
    assert state.skipped_in_a_row == 1


def test_a_batch_with_nothing_to_score_has_a_loss_of_zero(runner):
    unscored = tuple(windows._replace(target=windows.target * np.nan) for windows in runner.batch)
    state, metrics = runner.take_step(runner.step.initialize_state(runner.params), batch=unscored)
    assert metrics.loss == 0
    assert np.isfinite(flatten_tree(state)).all()


def test_remat_spends_arithmetic_on_the_blocks_again():
    runners = [StepRunner(1, {"remat": remat}) for remat in (False, True)]
    plain, remat = (
        count_matmul_flops(b.step.trace(b.shards[0]).jaxpr.jaxpr, "cpu") for b in runners
    )
    assert plain < remat < plain * 4 / 3


@pytest.mark.parametrize("optimizer", ["muon", "soap"])
def test_every_product_of_a_float32_step_has_full_precision_on_an_accelerator(optimizer):
    runner = StepRunner(1, {"optimizer.name": optimizer})
    equations = iterate_equations(runner.step.trace(runner.shards[0]).jaxpr.jaxpr, "cuda")
    precisions = {e.params["precision"] for e, _ in equations if e.primitive.name == "dot_general"}
    assert precisions == {(jax.lax.Precision.HIGHEST,) * 2}
