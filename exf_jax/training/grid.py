"""Trains each variant of a config with several seeds, and tabulates the scores with intervals."""

import itertools
import math
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from ml_collections import ConfigDict
from scipy.special import stdtrit

from exf_jax.errors import UserError
from exf_jax.forecasting import Forecaster
from exf_jax.forecasting.cache import enable_compilation_cache
from exf_jax.training import hosts
from exf_jax.training.config import apply_overrides, copy_config, to_json_values
from exf_jax.training.loop import Scores
from exf_jax.training.pretrain import pretrain, resolve_config

Variants = Mapping[str, Mapping[str, Any]]

# These keys change the validation windows or their loss, so validation scores are not comparable.
_VALIDATION_KEYS = ("corpus", "loss", "validation_shards")


def make_product(values_by_key: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """Returns the overrides for every combination of the values, named as `KEY=VALUE, ...`."""
    combinations = (
        dict(zip(values_by_key, values, strict=True))
        for values in itertools.product(*values_by_key.values())
    )
    return {
        ", ".join(f"{key}={value}" for key, value in overrides.items()) or "base": overrides
        for overrides in combinations
    }


def run_grid(
    config: ConfigDict,
    variants: Variants,
    seed_count: int,
    workdir: str | Path,
    make_scorer: Callable[[int], Callable[[Forecaster], Scores]] | None = None,
) -> pd.DataFrame:
    """Trains or resumes each run, in `WORKDIR/VARIANT/seed_N`. Finished runs are only scored.

    Args:
        config: The base config.
        variants: The overrides of each variant, by its name.
        seed_count: Each variant runs with this many consecutive seeds, from its `config.seed`.
        workdir: The parent of the runs' workdirs.
        make_scorer: Maps the longest horizon that all variants forecast to a scoring function.

    Returns:
        One row for each variant and seed index, and one column for each score. Validation scores
        are included only if all variants share the validation windows and the loss.

    Raises:
        UserError: Before any training, if a variant is invalid or no score would be comparable.
        Interrupted: If the process received SIGTERM or SIGINT.
    """
    if seed_count < 1:
        raise UserError(f"--seeds is {seed_count}: it must be at least 1")
    configs = {name: apply_overrides(copy_config(config), each) for name, each in variants.items()}
    networks = {name: resolve_config(variant)[1] for name, variant in configs.items()}
    settings = [
        [to_json_values(variant)[key] for key in _VALIDATION_KEYS] for variant in configs.values()
    ]
    has_validation = settings[0][-1] > 0 and all(each == settings[0] for each in settings)
    if not (has_validation or make_scorer):
        raise UserError(
            "the variants have no comparable validation loss, because config.corpus or config.loss "
            "varies or config.validation_shards is 0: pass --data to score them on your series"
        )
    scorer = make_scorer and make_scorer(min(network.max_horizon for network in networks.values()))
    enable_compilation_cache()  # The seeds of a variant share one program.

    rows: dict[tuple[str, int], Scores] = {}
    for seed_index, (name, variant) in itertools.product(range(seed_count), configs.items()):
        run_config = apply_overrides(copy_config(variant), {"seed": variant.seed + seed_index})
        hosts.log_on_primary(f"Run {len(rows) + 1} of {seed_count * len(configs)}: {name}")
        result = pretrain(run_config, f"{workdir}/{_make_slug(name)}/seed_{run_config.seed}")
        scores = {
            key: result.metadata["scores"].get(key, math.nan)
            for key in ("validation/loss", "validation/coverage_80")
            if has_validation
        }
        if scorer:
            scores |= scorer(Forecaster(networks[name], result.params, result.metadata))
        rows[name, seed_index] = scores
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["variant", "seed"])


def format_grid_table(scores: pd.DataFrame) -> str:
    """Formats the result of `run_grid` as Markdown.

    Each cell is the mean over the seeds, with Student's 95% interval. The last column is the
    difference from the first variant in the first score, paired by seed.
    """
    names = scores.index.unique("variant")
    reference = scores.loc[names[0]].iloc[:, 0]
    header = ["Variant", *scores.columns, f"Change in {scores.columns[0]}"]
    lines = [f"| {' | '.join(header)} |", "|---|" + "--:|" * (len(header) - 1)]
    for name in names:
        runs = scores.loc[name]
        cells = [name.replace("|", r"\|"), *(_format_mean(runs[key]) for key in runs.columns)]
        cells.append("" if name == names[0] else _format_mean(runs.iloc[:, 0] - reference, "+"))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _format_mean(values: pd.Series, sign: str = "") -> str:
    mean = f"{values.mean(skipna=False):{sign}.4f}"
    if len(values) < 2:
        return mean
    return f"{mean} ± {stdtrit(len(values) - 1, 0.975) * values.sem(skipna=False):.4f}"


def _make_slug(name: str) -> str:
    """Returns a directory name. The hash separates names that differ only in removed characters."""
    readable = re.sub(r"[^\w.=-]+", "_", name).strip("._")[:80]
    return f"{readable}-{zlib.crc32(name.encode()):08x}"
