"""`python -m data_gen`: writes or plots the series of a corpus, and draws the gallery."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from data_gen.config_file import OVERRIDE_PREFIX, load_corpus
from data_gen.corpus import Corpus
from data_gen.frequencies import FREQUENCIES
from data_gen.series import generate_tables
from data_gen.sources import BUILTIN_SOURCES

MAX_PLOTTED_SERIES = 24


def main(argv: list[str] | None = None) -> None:
    """Runs the command, and exits with a one-line message on an invalid input."""
    parser = _make_parser()
    args, overrides = parser.parse_known_args(argv)
    paths = [path for path in (args.output, args.plot, args.gallery) if path]
    if not paths:
        parser.error("expected --output FILE.parquet, --plot FILE.png or --gallery FILE.png")
    try:
        _check_output_paths(paths, args.overwrite)
        corpus = load_corpus(args.config, overrides)
        if args.output:
            with _write_atomically(args.output) as temporary_path:
                _write_parquet(temporary_path, _generate_tables(corpus, args, args.series))
            print(f"Wrote {args.series:,} series of {args.length:,} steps to {args.output}")
        if args.plot:
            from data_gen.gallery import plot_series

            series_count = min(args.series, MAX_PLOTTED_SERIES)
            table = pa.concat_tables(_generate_tables(corpus, args, series_count))
            with _write_atomically(args.plot) as temporary_path:
                plot_series(temporary_path, table.to_pandas())
            print(f"Plotted {series_count} series in {args.plot}")
        if args.gallery:
            from data_gen.gallery import draw_gallery

            with _write_atomically(args.gallery) as temporary_path:
                draw_gallery(temporary_path, args.seed)
            print(f"Drew the gallery in {args.gallery}")
    except (ValueError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m data_gen",
        description="Write or plot the series of a corpus.",
        epilog=f"{OVERRIDE_PREFIX}KEY=VALUE overrides a key of the corpus, as in training.",
    )
    add = parser.add_argument
    add("--output", type=Path, help="Parquet file for the series")
    add("--plot", type=Path, help=f"image (.png, .svg, .pdf) of up to {MAX_PLOTTED_SERIES} series")
    add("--gallery", type=Path, help="image of the properties of the report's Table 4")
    add("--config", help="training config: FILE.py, FILE.py:VARIANT, or a name such as small")
    add("--series", type=int, default=1000, help="number of series (default: 1000)")
    add("--length", type=int, default=512, help="steps per series (default: 512)")
    add("--frequency", choices=FREQUENCIES, default="daily")
    add("--source", default="financial", help=f"{', '.join(BUILTIN_SOURCES)}, or one in the config")
    add("--kind", action="append", help="generate only this kind of the prior (repeatable)")
    add("--seed", type=int, default=0)
    add("--overwrite", action="store_true", help="replace existing files")
    return parser


def _check_output_paths(paths: list[Path], overwrite: bool) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("--output, --plot and --gallery must name different files")
    for path in paths:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a regular file: choose another path")
        if path.exists() and not overwrite:
            raise ValueError(f"{path} already exists: choose another path, or pass --overwrite")


@contextmanager
def _write_atomically(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as staging_directory:
        temporary_path = Path(staging_directory, path.name)
        yield temporary_path
        temporary_path.replace(path)


def _generate_tables(
    corpus: Corpus, args: argparse.Namespace, series_count: int
) -> Iterator[pa.Table]:
    return generate_tables(
        corpus, args.source, args.frequency, series_count, args.length, args.seed, args.kind
    )


def _write_parquet(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


if __name__ == "__main__":
    main()
