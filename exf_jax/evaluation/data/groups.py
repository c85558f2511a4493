"""The groups and covariates of a panel, formed as `predict_df` forms them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from exf_jax.forecasting.frames.request import TableRequest
from exf_jax.tables import Series, merge_timestamps


@dataclass(frozen=True, eq=False)
class Groups:
    """The rows that are forecast jointly. The first rows are the panel's columns, in order.

    Attributes:
        values: The targets and then the covariates, on the panel's time axis.
        kinds: The `read_table` kind of each row.
        is_known: Whether a row is a covariate that is known over the horizon.
        reference_rows: The row whose session scaling each row takes: for a bar's open, high and
            low, that of its target, and otherwise its own.
        group_indices: The group of each of the panel's columns.
        members: The rows of each group, in ascending order.
    """

    values: Float[np.ndarray, "row time"]
    kinds: Shaped[np.ndarray, " row"]
    is_known: Bool[np.ndarray, " row"]
    reference_rows: Int[np.ndarray, " row"]
    group_indices: Int[np.ndarray, " series"]
    members: Sequence[np.ndarray]

    @classmethod
    def from_request(cls, request: TableRequest, targets: Sequence[Series]) -> Self:
        """Builds the groups of `targets`, which are the series of `request` in one panel."""
        known = list(request.future_covariates)
        all_series = [*targets, *request.table.past, *known]
        target_rows = {series: row for row, series in enumerate(targets)}
        covariate_rows: dict[str, list[int]] = {}
        for row in range(len(targets), len(all_series)):
            covariate_rows.setdefault(all_series[row].instrument, []).append(row)

        group_indices, members = np.zeros(len(targets), int), list[np.ndarray]()
        for group in request.group_targets():
            if rows := [target_rows[series] for series in group if series in target_rows]:
                group_indices[rows] = len(members)
                # A covariate with no instrument applies to every group.
                for instrument in {"", *(targets[row].instrument for row in rows)}:
                    rows += covariate_rows.get(instrument, [])
                members.append(np.sort(rows))

        is_known = np.arange(len(all_series)) >= len(all_series) - len(known)
        reference_rows = np.arange(len(all_series))
        for row, target in enumerate(targets if request.group else ()):
            for covariate_row in covariate_rows.get(target.instrument, ()):
                if all_series[covariate_row].kind == target.kind == "price":
                    reference_rows[covariate_row] = row
        timestamps = merge_timestamps(targets)
        values = np.stack([series.get_values_at(timestamps) for series in all_series])
        kinds = np.array([series.kind for series in all_series])
        return cls(values, kinds, is_known, reference_rows, group_indices, members)
