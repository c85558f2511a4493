"""The command: selects cases, runs them, prints their tables, and stores the results."""

import datetime
import fnmatch
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from functools import partial
from importlib import metadata, resources
from pathlib import Path
from typing import Annotated, Any

import typer
from safetensors.numpy import load

from exf_jax.errors import UserError, report_user_errors, require_extra
from exf_jax.files import write_atomically
from experiments.benchmarks import report
from experiments.benchmarks.case import Case, Settings
from experiments.benchmarks.cases import build_suites
from experiments.benchmarks.harness import pin_to_cores, run_case, run_in_new_process

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def run_benchmarks(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Suites (headline, width, gpu), cases or patterns. Default: headline."),
    ] = None,
    list_only: Annotated[bool, typer.Option("--list", help="List the cases and exit.")] = False,
    cores: Annotated[
        int | None, typer.Option(min=1, help="Cores to use. Default: 2, and 16 beside a GPU.")
    ] = None,
    rounds: Annotated[int | None, typer.Option(min=1, help="Timed rounds for each side.")] = None,
    tiny: Annotated[bool, typer.Option("--tiny", help="Only check that the cases run.")] = False,
    page: Annotated[
        Path | None,
        typer.Option(help="Refresh this page's tables, and the .json and .png of the same name."),
    ] = None,
) -> None:
    """Time exf-jax beside its peers."""
    if sys.platform != "linux":
        raise UserError("the benchmarks pin cores and read peak memory as Linux does: run it there")
    if page and (tiny or not page.is_file()):
        raise UserError("--page takes full-size results and an existing page, as docs/speed.md is")
    with tempfile.TemporaryDirectory() as scratch_directory:
        by_suite = build_suites(Settings(Path(scratch_directory), tiny))
        cases = [(suite, case) for suite in by_suite for case in by_suite[suite]]
        selected = _select_cases(cases, names or (list(by_suite) if list_only else ["headline"]))
        if list_only:
            print("\n".join(f"{suite:9} {case.name}" for suite, case in selected))
            return
        require_extra("all", "torch", "optax", "grain")
        if any(suite == "gpu" for suite, _ in selected) and not (
            tiny or shutil.which("nvidia-smi")
        ):
            raise UserError("the gpu cases need an NVIDIA GPU, and JAX and torch built for CUDA")
        records = []
        for suite, case in selected:
            records.append(_record_case(suite, case, cores, rounds, tiny))
            if page:  # After each case, so that an interruption loses one at most.
                _update_page(page, records[-1], [case.name for _, case in cases])
    if not tiny:
        print(report.render_tables(records))
    if failed := [record["name"] for record in records if "error" in record]:
        raise UserError(f"{', '.join(failed)} failed: see the tracebacks above")


def _select_cases(cases: list[tuple[str, Case]], names: list[str]) -> list[tuple[str, Case]]:
    selected = set()
    for name in names:
        matches = {c.name for suite, c in cases if name == suite or fnmatch.fnmatch(c.name, name)}
        if not matches:
            raise UserError(f"no suite or case is named {name!r}: see --list")
        selected |= matches
    return [(suite, case) for suite, case in cases if case.name in selected]


def _record_case(
    suite: str, case: Case, cores: int | None, rounds: int | None, tiny: bool
) -> dict[str, Any]:
    # Children inherit these. A GPU is shared by two processes, so JAX must not claim it all.
    on_gpu = suite == "gpu" and not tiny
    os.environ["JAX_PLATFORMS"] = "cuda,cpu" if on_gpu else "cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    start = time.perf_counter()
    with pin_to_cores(cores or (16 if suite == "gpu" else 2)):
        record = {"name": case.name, "suite": suite, "machine": _describe_machine(on_gpu)}
        try:
            record |= run_case(case, rounds)
        except Exception as error:  # A failed case must not stop the remaining ones.
            traceback.print_exc()
            record["error"] = traceback.format_exception_only(error)[0].splitlines()[0]
    print(f"{case.name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return record


def _describe_machine(on_gpu: bool) -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "torch"))
    host = (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, {versions}, {datetime.date.today()}"
    )
    if on_gpu:
        query = ["nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"]
        return f"one {subprocess.check_output(query, text=True).strip()} and {host}"
    weights = load((resources.files("exf_jax") / "pretrained" / "model.safetensors").read_bytes())
    return f"{host}, with a bundled model of {sum(w.size for w in weights.values()):,} parameters"


def _update_page(page: Path, record: dict[str, Any], order: list[str]) -> None:
    data = page.with_suffix(".json")
    records_by_name = {
        r["name"]: r for r in [*(json.loads(data.read_bytes()) if data.exists() else []), record]
    }
    records = [records_by_name[name] for name in order if name in records_by_name]
    suite = [r for r in records if r["suite"] == record["suite"]]
    text = report.replace_section(
        page.read_text("utf-8"), record["suite"], report.render_tables(suite)
    )
    for path, content in ((data, json.dumps(records, indent=1) + "\n"), (page, text)):
        with write_atomically(path, overwrite=True) as temporary_path:
            temporary_path.write_text(content, "utf-8")
    if record.get("scaling_axis"):
        scaling_records = [r for r in records if r.get("scaling_axis")]
        # Matplotlib in this process would add to the peak memory of every later implementation.
        run_in_new_process(partial(report.plot_scaling, scaling_records, page.with_suffix(".png")))


if __name__ == "__main__":
    with report_user_errors():
        app()
