"""Measures what fine-tuning gains on the dates after `--until`, which are held out.

python -m experiments.finetuning_gains FILE --until DATE --horizon N [--baseline CHECKPOINT]
"""

from typing import Annotated

import numpy as np
import typer
from jaxtyping import Float

from exf_jax.allocator import keep_freed_memory
from exf_jax.errors import UserError, report_user_errors
from exf_jax.finetuning import finetune
from exf_jax.finetuning.data import load_dataset
from exf_jax.finetuning.model_selection import estimate_gain
from exf_jax.finetuning.windows import BLOCK_COUNT, RawWindows, WindowPool
from exf_jax.forecasting import Forecaster, from_pretrained
from exf_jax.tables import resolve_last_timestamp

WINDOW_COUNT = 800


def sample_test_windows(path: str, until: str, shape: tuple[int, int]) -> tuple[RawWindows, int]:
    """Returns windows with origins after `until` in time order, and that period's length."""
    dataset = load_dataset(path, None, preprocess=True)
    cutoff_timestamp = resolve_last_timestamp(until, dataset.timeline)
    origins = [
        int(group.timestamps.searchsorted(cutoff_timestamp, "right")) for group in dataset.groups
    ]
    pool = WindowPool(dataset.groups, origins, max_group_size=1)
    if len(pool) < BLOCK_COUNT:
        raise UserError(
            f"{path} has {len(pool)} values after --until {until}: choose an earlier one"
        )
    rng = np.random.default_rng(0)
    count = min(WINDOW_COUNT, len(pool)) // BLOCK_COUNT * BLOCK_COUNT
    indices = rng.choice(len(pool), count, replace=False)
    locations = zip(*pool.locate_windows(indices), strict=True)
    indices = indices[np.argsort([dataset.groups[g].timestamps[i] for g, i in locations])]
    return pool.extract_windows(indices, np.full(count, shape[0]), shape, rng), pool.max_horizon


def compute_block_errors(
    model: Forecaster, windows: RawWindows, preprocess: bool = True
) -> Float[np.ndarray, "2 blocks"]:
    """Sums each block's pinball loss and median error, in units of the context's mean change."""
    with np.errstate(invalid="ignore"):
        changes = np.abs(np.diff(windows.context))
        scale = np.nansum(changes, axis=1) / np.isfinite(changes).sum(axis=1)
    rows = scale > 0
    quantiles = model.predict_with_report(
        windows.context[rows],
        windows.target.shape[1],
        preprocess=preprocess,
        clean=windows.is_price[rows],
    ).quantiles
    errors = np.nan_to_num((windows.target[rows, None] - quantiles) / scale[rows, None, None])
    levels = np.array(model.quantiles)[:, None]
    sums = np.zeros((2, len(rows)))
    sums[0, rows] = np.maximum(levels * errors, (levels - 1) * errors).sum(axis=(1, 2))
    sums[1, rows] = np.abs(errors[:, np.abs(levels - 0.5).argmin()]).sum(axis=1)
    return sums.reshape(2, BLOCK_COUNT, -1).sum(axis=2)


def main(
    path: Annotated[str, typer.Argument(help="A table of series.")],
    until: Annotated[str, typer.Option(help="The last date or step to fine-tune on.")],
    horizon: Annotated[int, typer.Option(min=1, help="The number of steps to score.")],
    model: Annotated[str | None, typer.Option(help="Default: the bundled model.")] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Another checkpoint to compare with, without preprocessing.")
    ] = None,
    output: Annotated[str | None, typer.Option(help="A directory for the model.")] = None,
    config: Annotated[str | None, typer.Option(help="A fine-tuning config file.")] = None,
) -> None:
    """Fine-tunes, and prints each error's reduction as a Markdown table, with 95% intervals."""
    keep_freed_memory()
    initial_model = from_pretrained(model)
    windows, period_length = sample_test_windows(
        path, until, (initial_model.context_length, horizon)
    )
    result = finetune(path, output, model=initial_model, until=until, config=config)
    references = {"The starting model": compute_block_errors(initial_model, windows)}
    if baseline is not None:
        references[baseline] = compute_block_errors(from_pretrained(baseline), windows, False)
    errors = compute_block_errors(result.model, windows)
    print(result.summary(), "\n\n| Gain over | Pinball loss | Median's error |\n|---|--:|--:|")
    for name, reference in references.items():
        gains = (
            estimate_gain(*pair, period_length) for pair in zip(reference, errors, strict=True)
        )
        print(f"| {name} |", *(f"{gain.share:.1%} ± {gain.margin:.1%} |" for gain in gains))


if __name__ == "__main__":
    with report_user_errors():
        typer.run(main)
