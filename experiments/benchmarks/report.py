"""Recorded results as Markdown tables and a plot, and their insertion into the speed page."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from exf_jax.errors import UserError
from experiments.benchmarks.case import Measurement, Timing
from experiments.markdown import format_table

Record = Mapping[str, Any]
Row = Sequence[str]

_COMPARISON_HEADER = ("Workload", "Peer", "exf-jax", "Peer's time", "Speed-up")
_MEASUREMENT_HEADER = ("Metric", "Value")
_TIMING_HEADER = (
    *("Workload", "Implementation", "Median", "Range (rounds)", "Throughput"),
    *("Compile time", "Peak memory", "Maximum relative error"),
)


def render_tables(records: Sequence[Record]) -> str:
    """Returns the speed-ups, the other metrics, every timing and the machine, as Markdown."""
    timed = [record for record in records if "implementations" in record]
    measurements = [_measure_scaling(record) for record in timed if record["scaling_axis"]]
    measurements += [Measurement(**x) for record in records for x in record.get("measurements", ())]
    metric_rows = ((label, format(value, spec)) for label, value, spec in measurements)
    parts = [
        format_table(_COMPARISON_HEADER, (x for r in timed for x in _make_comparison_rows(r))),
        format_table(_MEASUREMENT_HEADER, metric_rows),
        format_table(_TIMING_HEADER, (x for r in timed for x in _make_timing_rows(r))),
        *(f"`{r['name']}` failed: {r['error']}" for r in records if "error" in r),
        *(f"Measured on {machine}." for machine in dict.fromkeys(r["machine"] for r in records)),
    ]
    return "\n\n".join(part for part in parts if part)


def replace_section(page: str, suite: str, text: str) -> str:
    """Replaces the text between a suite's two markers."""
    begin, end = f"<!-- begin {suite} -->", f"<!-- end {suite} -->"
    page, count = re.subn(f"(?s){begin}.*{end}", lambda _: f"{begin}\n{text}\n{end}", page)
    if not count:
        raise UserError(f"the page has no markers for the {suite} tables: add {begin} and {end}")
    return page


def plot_scaling(records: Sequence[Record], path: Path) -> None:
    """Time against size, beside the line that a linear cost would follow."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.5 * len(records), 3.4), layout="constrained")
    for axes, record in zip(
        figure.subplots(1, len(records), squeeze=False)[0], records, strict=True
    ):
        sizes = [timing["item_count"] for timing in record["implementations"]]
        times = [1e3 * median(timing["seconds"]) for timing in record["implementations"]]
        linear = [times[0] * size / sizes[0] for size in sizes]
        axes.loglog(sizes, linear, "--", color="0.6", label="linear")
        axes.loglog(sizes, times, "o-", label="measured")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.set_xticks([], minor=True)
        axes.set(xlabel=record["scaling_axis"], ylabel="milliseconds per call")
        axes.set_title(record["title"].replace("`", ""), fontsize="medium")
        axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def _make_comparison_rows(record: Record) -> Iterator[Row]:
    if not record["peer"]:
        return
    peer, timings = Timing(**record["peer"]), [Timing(**x) for x in record["implementations"]]
    for timing in timings:
        title = record["title"] + (f", {timing.label}" if len(timings) > 1 else "")
        times = [
            _format_time(median(side.seconds))
            if timing.item_count == peer.item_count
            else f"{_format_time(1 / _compute_throughput(side))} each"
            for side in (timing, peer)
        ]
        yield (
            title,
            peer.label,
            *times,
            f"**{_format_number(_compute_throughput(timing) / _compute_throughput(peer))}×**",
        )


def _measure_scaling(record: Record) -> Measurement:
    smaller, larger = (Timing(**fields) for fields in record["implementations"][-2:])
    label = f"Time for a {larger.label}, as a multiple of that for a {smaller.label}"
    return Measurement(label, median(larger.seconds) / median(smaller.seconds), ".1f")


def _make_timing_rows(record: Record) -> Iterator[Row]:
    for index, fields in enumerate([*record["implementations"], *filter(None, [record["peer"]])]):
        timing = Timing(**fields)
        seconds = timing.seconds or [timing.first_call]
        time_range = (
            f"{_format_time(min(seconds))} to {_format_time(max(seconds))} ({len(seconds)})"
        )
        yield (
            "" if index else record["title"],
            timing.label,
            _format_time(median(seconds)),
            time_range if len(seconds) > 1 else "one call" if timing.seconds else "one cold call",
            f"{_format_number(_compute_throughput(timing))} {record['unit']}/s",
            f"{max(timing.first_call - median(seconds), 0):.1f} s" if timing.seconds else "",
            f"{timing.peak_bytes / 1e9:.2f} GB",
            "" if timing.difference is None else f"{timing.difference:.0e}",
        )


def _compute_throughput(timing: Timing) -> float:
    return timing.item_count / median(timing.seconds or [timing.first_call])


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _format_time(seconds: float) -> str:
    if seconds >= 1:
        return f"{_format_number(seconds)} s"
    return (
        f"{_format_number(1e3 * seconds)} ms"
        if seconds >= 1e-3
        else f"{_format_number(1e6 * seconds)} µs"
    )
