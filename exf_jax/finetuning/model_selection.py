"""Validation, early stopping, and the significance test that new weights must pass."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float
from scipy.special import stdtrit

from data_gen.shard import Windows
from exf_jax.errors import UserError
from exf_jax.finetuning.windows import BLOCK_COUNT, RawWindows
from exf_jax.forecasting import Forecaster
from exf_jax.model import ModelConfig, Params, Prediction, Scale
from exf_jax.training.loop import Scores
from exf_jax.training.loss import compute_shard_loss
from exf_jax.training.validation import forecast_random_walk

_ONE_SIDED_CONFIDENCE = 0.975
# Neighbouring windows share targets, so blocks of fewer steps would not be independent.
_MIN_BLOCK_LENGTH = 4


class ValidationResult(NamedTuple):
    """The scores of one model.

    Attributes:
        loss: The weighted pinball loss over the whole horizon.
        near_losses: Each block's summed loss on the steps within one block length of the origin.
            Far targets are shared by all blocks, so one correct guess of a trend would win in each.
        coverage: The share of the targets between the levels nearest 10% and 90%.
    """

    loss: float
    near_losses: Float[np.ndarray, " blocks"]
    coverage: float


class ValidationSet:
    """Scores the output of `Forecaster.predict`, which is what the user will get.

    Args:
        windows: `BLOCK_COUNT` equal blocks of rows, in time order.
        config: The network's config, for its levels and scaling.
        period_length: The number of steps in the validation period.
        preprocess: Passed to `predict`.

    Raises:
        UserError: If no window has a target.
    """

    def __init__(
        self, windows: RawWindows, config: ModelConfig, period_length: int, preprocess: bool
    ) -> None:
        self._windows, self._config, self._preprocess = windows, config, preprocess
        self._near_length = max(period_length // BLOCK_COUNT, 1)
        normalized, _ = windows.normalize()
        if not np.isfinite(normalized.target).any():
            raise UserError("no series moves before the validation period: give more data")
        baseline = jax.jit(forecast_random_walk, static_argnums=1)(normalized, config.quantiles)
        self.random_walk = self._score_quantiles(normalized, np.asarray(baseline))

    def score_model(self, model: Forecaster) -> ValidationResult:
        """Forecasts every window. A model that has diverged gets an infinite loss."""
        windows = self._windows
        rows, horizon = ~np.isnan(windows.context).all(axis=1), windows.target.shape[1]
        quantiles = np.zeros((len(rows), len(model.quantiles), horizon))
        try:
            quantiles[rows] = model.predict_with_report(
                windows.context[rows],
                horizon,
                None if windows.group_ids is None else windows.group_ids[rows],
                None if windows.future_covariates is None else windows.future_covariates[rows],
                nonnegative=False,
                preprocess=self._preprocess,
                clean=windows.is_price[rows],
            ).quantiles
        except UserError as error:
            if "overflows" not in str(error):
                raise
            return ValidationResult(math.inf, np.full(BLOCK_COUNT, math.inf), math.nan)
        normalized, (quantiles,) = windows.normalize(quantiles)
        return self._score_quantiles(normalized, np.nan_to_num(quantiles))

    def _score_quantiles(self, windows: Windows, quantiles: np.ndarray) -> ValidationResult:
        is_near = np.arange(windows.target.shape[-1]) < self._near_length
        (totals, counts), (near_totals, _) = (
            jax.device_get(_compute_block_losses(self._config, windows.context, target, quantiles))
            for target in (windows.target, np.where(is_near, windows.target, np.nan))
        )
        levels, target = np.array(self._config.quantiles), windows.target[:, 0]
        low, high = (quantiles[:, np.abs(levels - level).argmin()] for level in (0.1, 0.9))
        coverage = ((low <= target) & (target <= high)).sum() / np.isfinite(target).sum()
        return ValidationResult(float(totals.sum() / counts.sum()), near_totals, float(coverage))


@dataclass
class EarlyStopping:
    """Validates a moving average of the weights, and retains the best one.

    The average starts at the pretrained weights. So early candidates are interpolations with them,
    which generalise better on little data, and later ones have less gradient noise.

    Attributes:
        score_params: Validates one candidate.
        random_walk_loss: Reported beside each result.
        patience: The number of consecutive validations without a new best that ends the run.
        decay: The weight of the previous average at each validation.
        best_params: The average with the lowest loss so far.
        best_step: Its step. 0 means the starting weights.
        best_loss: Its loss.
    """

    score_params: Callable[[Params], ValidationResult]
    random_walk_loss: float
    patience: int
    decay: float
    best_params: Params = field(default_factory=dict)
    best_step: int = 0
    best_loss: float = math.inf
    _average: Params | None = None
    _validations_since_best: int = 0

    def __call__(self, step: int, params: Params) -> tuple[Scores, bool]:
        """Implements `TrainingJob.validate`."""
        if self._average is not None:
            params = optax.incremental_update(params, self._average, 1 - self.decay)
        self._average = params
        result = self.score_params(params)
        self._validations_since_best += 1
        if result.loss < self.best_loss:
            self.best_params, self.best_step, self.best_loss = params, step, result.loss
            self._validations_since_best = 0
        scores = {
            "validation/loss": result.loss,
            "validation/random_walk": self.random_walk_loss,
            "validation/coverage_80": result.coverage,
        }
        return scores, self._validations_since_best >= self.patience


class Gain(NamedTuple):
    """A relative reduction of the loss, and the half-width of its 95% confidence interval."""

    share: float
    margin: float


def estimate_gain(
    before: Float[np.ndarray, " blocks"], after: Float[np.ndarray, " blocks"], period_length: int
) -> Gain:
    """Compares two models' summed losses on equal blocks of a period of `period_length` steps."""
    while len(before) > 2 and period_length < _MIN_BLOCK_LENGTH * len(before):
        before, after = (losses.reshape(-1, 2).sum(axis=1) for losses in (before, after))
    share = 1 - after.sum() / before.sum()
    # The standard error of a ratio estimator: a volatile block has a large loss in both models.
    residuals = (after - (1 - share) * before) / before.mean()
    error = residuals.std(ddof=1) / math.sqrt(len(before))
    return Gain(float(share), float(stdtrit(len(before) - 1, _ONE_SIDED_CONFIDENCE) * error))


@functools.partial(jax.jit, static_argnums=0)
def _compute_block_losses(
    config: ModelConfig,
    context: Float[Array, "rows length"],
    target: Float[Array, "rows 1 horizon"],
    quantiles: Float[Array, "rows levels horizon"],
) -> Sequence[Float[Array, " blocks"]]:
    """Returns each block's summed weighted loss, and its number of scored rows."""

    def compute_loss(context: Array, target: Array, quantiles: Array) -> Sequence[Array]:
        scale = Scale.fit(context, config.use_arcsinh)
        prediction = Prediction(scale.apply(quantiles), scale, scale.apply(context))
        windows = Windows(context, target)  # type: ignore[arg-type]
        return compute_shard_loss("weighted", config.quantiles, [prediction], (windows,))

    blocks = (x.reshape(BLOCK_COUNT, -1, *x.shape[1:]) for x in (context, target, quantiles))
    return jax.vmap(compute_loss)(*blocks)
