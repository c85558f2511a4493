"""Resolves names, checkpoints, forecasters and functions to `Model`s."""

import os
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from exf_jax.errors import UserError, require_extra
from exf_jax.evaluation.data.panels import Panel, make_unique_name
from exf_jax.evaluation.models.baselines import BASELINES
from exf_jax.evaluation.models.checkpoint import wrap_forecaster
from exf_jax.evaluation.models.interface import Model, Quantiles, Request
from exf_jax.evaluation.models.peers import DEFAULT_PEERS, PEERS
from exf_jax.forecasting import from_pretrained

BUNDLED = "bundled"
DEFAULT_PEERS_ALIAS = "peers"
# The name of tier 3's reference portfolio, which no model can take.
EQUAL_WEIGHT = "equal-weight"
_FUNCTION_NAME = re.compile(r"[\w.]{2,}:[\w.]+")


def select_models(
    sources: Any, panels: Sequence[Panel], bundled: bool = True, trust_code: bool = False
) -> list[Model]:
    """Lists the models of one evaluation.

    Args:
        sources: The `models` argument of `evaluate`.
        panels: The data, which determines the applicable baselines and whether groups are used.
        bundled: Whether to include the bundled model.
        trust_code: Whether a checkpoint may import its custom mixers.

    Returns:
        The baselines, the bundled model and `sources`, with unique names. If a panel has groups,
        each checkpoint is followed by a variant that uses them.

    Raises:
        UserError: If a source is not a model.
    """
    frequencies = {panel.frequency for panel in panels}
    models = [
        baseline
        for baseline in BASELINES.values()
        if baseline.frequencies is None or frequencies.intersection(baseline.frequencies)
    ]
    group_suffix = _get_group_suffix(panels)

    def append_model(model: Model, name: str) -> None:
        name = make_unique_name(name, [EQUAL_WEIGHT, *(other.name for other in models)])
        models.append(replace(model, name=name))

    for name, source in [*([(None, BUNDLED)] if bundled else []), *_name_sources(sources)]:
        model = resolve_model(source, trust_code)
        if name is None and any(_is_duplicate(model, other) for other in models):
            continue
        # A baseline that the user names runs at every frequency.
        append_model(replace(model, frequencies=None), name or model.name)
        if group_suffix and model.predict_groups:
            name = models[-1].name
            append_model(replace(model, ungrouped_name=name), f"{name} + {group_suffix}")
    return models


def _get_group_suffix(panels: Sequence[Panel]) -> str | None:
    all_groups = [panel.groups for panel in panels if panel.groups is not None]
    if any(len(groups.values) > len(groups.group_indices) for groups in all_groups):
        return "covariates"
    return "groups" if all_groups else None


def _is_duplicate(model: Model, other: Model) -> bool:
    has_same_key = model.key is not None and model.key == other.key
    return model.name == other.name and (model is other or has_same_key)


def _name_sources(sources: Any) -> list[tuple[str | None, Any]]:
    if isinstance(sources, Mapping):
        return list(sources.items())
    if isinstance(sources, str) or not isinstance(sources, Iterable):
        sources = [] if sources is None else [sources]
    named_sources: list[tuple[str | None, Any]] = []
    for source in sources:
        if source == DEFAULT_PEERS_ALIAS:
            named_sources += [(None, peer_name) for peer_name in DEFAULT_PEERS]
        elif isinstance(source, str) and "=" in source and not Path(source).exists():
            name, _, location = source.partition("=")
            named_sources.append((name, location))
        else:
            named_sources.append((None, source))
    return named_sources


def resolve_model(source: Any, trust_code: bool = False) -> Model:
    """Resolves one model.

    Args:
        source: A baseline's or a peer's name, a checkpoint, `module:function`, a `Forecaster`, a
            function of `(contexts, horizon)`, or a `Model`.
        trust_code: Whether a checkpoint may import its custom mixers.

    Returns:
        The model. A peer's weights are loaded at its first forecast.

    Raises:
        UserError: If `source` is none of these, or if a peer's package is not installed.
    """
    if isinstance(source, Model):
        return source
    if isinstance(source, str | os.PathLike):
        return _resolve_name(source, trust_code)
    if hasattr(source, "predict_fn"):
        return wrap_forecaster(source, "model")
    if callable(source):
        return _wrap_function(source)
    raise UserError(
        f"a {type(source).__name__} is not a model: pass a name, a checkpoint directory, "
        "a Forecaster or a function of (contexts, horizon)"
    )


def _resolve_name(source: str | os.PathLike[str], trust_code: bool) -> Model:
    if source == BUNDLED:
        return wrap_forecaster(from_pretrained(), BUNDLED)
    if source in BASELINES:
        return BASELINES[str(source)]
    for name, peer in PEERS.items():
        if source in (name, peer.repository):
            return _wrap_peer(name)
    path = Path(source).expanduser()
    if isinstance(source, str) and not path.exists():
        if _FUNCTION_NAME.fullmatch(source):
            return resolve_model(_import_object(source))
        if len(path.parts) == 1:
            names = ", ".join([BUNDLED, *BASELINES, *PEERS, DEFAULT_PEERS_ALIAS])
            raise UserError(f"there is no model {source}: pass a checkpoint directory, or {names}")
    return wrap_forecaster(from_pretrained(source, trust_code=trust_code), _name_checkpoint(path))


def _name_checkpoint(path: Path) -> str:
    """Returns the directory's name, or the workdir's for the checkpoints inside a workdir."""
    path = path.resolve()
    if path.parent.name == "checkpoints" and path.name.isdigit():
        return f"{path.parent.parent.name}@{path.name}"
    return path.parent.name if path.name == "export" else path.name


def _import_object(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{name} cannot be imported ({error}): add it to PYTHONPATH") from error


def _wrap_peer(name: str) -> Model:
    peer = PEERS[name]
    require_extra("peers", "torch", peer.package)

    def predict(request: Request) -> Quantiles:
        return peer.predict(peer.repository, request.contexts, request.horizon)

    return Model(name, predict, peer.levels, peer.repository, peer.parameter_count, batch_size=64)


def _wrap_function(function: Callable[[np.ndarray, int], Any]) -> Model:
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    return Model(name, lambda request: function(request.contexts, request.horizon))
