import json
import os
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen.corpus import Corpus
from data_gen.financial.timeline import Timeline
from data_gen.pipeline import make_shard, stack_shards, stream
from data_gen.sources import SeriesStore, SourceError, describe_sources, get_latest_timestamp
from data_gen.sources.store import MANIFEST_NAME, VALUES_NAME, write_manifest, write_series

NO_GAPS = {"masked_span": 0, "holes": 0, "trailing_gap": 0}


def write_store(directory, series, last_timestamp="2020-01-31"):
    write_series(directory, series)
    write_manifest(directory, last_timestamp)
    return str(directory)


def write_function(directory, expression):
    path = directory / "generator.py"
    header = "import numpy as np\n\ndef generate(rng, count, length, slope=1):"
    path.write_text(f"{header}\n    return {expression}\n")
    return f"{path}:generate"


def make_corpus(bucket=(16, 8, 40), **sources):
    return Corpus((bucket,), futures=2, kernel_synth=0, sources=sources, **NO_GAPS)


@given(
    st.lists(st.integers(3, 40), min_size=1, max_size=5),
    st.builds(Timeline, st.integers(4, 20), st.integers(1, 20)),
)
def test_window_is_a_contiguous_slice_of_one_series(tmp_path_factory, lengths, timeline):
    series = [1000.0 * index + np.arange(length) for index, length in enumerate(lengths)]
    store = SeriesStore(write_store(tmp_path_factory.mktemp("case") / "store", series))
    np.testing.assert_equal(list(store), series)
    for window in store.sample_series(np.random.default_rng(0), 30, timeline):
        series_index, origin = divmod(int(window[timeline.context]), 1000)
        assert origin >= 2
        padded = np.pad(series[series_index], timeline.span, constant_values=np.nan)
        expected = padded[timeline.horizon + origin :][: timeline.span]
        np.testing.assert_array_equal(window, expected)


def test_sources_are_mixed_by_their_shares(tmp_path):
    function = write_function(tmp_path, "slope * np.tile(np.arange(length), (count, 1))")
    corpus = make_corpus(
        (16, 8, 150),
        falling={"share": 0.2, "function": function, "arguments": {"slope": -1}},
        rising={"share": 0.5, "path": write_store(tmp_path / "store", [np.arange(9999.0)])},
        unused={"share": 0, "path": "absent"},
    )
    target = np.concatenate([make_shard(corpus, 0, 0, shard)[0].target for shard in range(6)])
    changes = np.diff(target[:, 1])
    is_linear = np.ptp(changes, axis=1) < 1e-5
    shares = [np.mean(is_linear & (sign * changes[:, 0] > 0)) for sign in (-1, 1)]
    assert shares == pytest.approx([0.2, 0.5], abs=0.05)


@pytest.mark.parametrize(("offset", "scale"), [(1e12, 1), (0, 1e-8), (-1e9, 1e3)])
def test_windows_are_invariant_to_scale_and_shift(tmp_path, offset, scale):
    walk = np.random.default_rng(0).integers(-3, 4, 500).cumsum().astype(float)
    walk[::17] = np.nan
    shards = [
        make_shard(make_corpus(real={"share": 1, "path": write_store(path, [values])}), 0, 0, 0)
        for path, values in ((tmp_path / "a", walk), (tmp_path / "b", offset + scale * walk))
    ]
    assert np.isfinite(shards[0][0].target).mean() > 0.7
    for expected, actual in zip(shards[0][0][:2], shards[1][0][:2], strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_sampling_memory_does_not_depend_on_the_store_size(tmp_path):
    tracemalloc.start()
    try:
        path = write_store(tmp_path / "store", (np.arange(1e4) for _ in range(300)))  # 24 MB.
        corpus = make_corpus(real={"share": 1, "path": path})
        describe_sources(corpus)
        make_shard(corpus, 0, 0, 0)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4e6


@pytest.mark.slow
def test_workers_reproduce_mixed_shards_and_propagate_source_errors(tmp_path):
    marker = tmp_path / "fail"
    expression = f"rng.random((count, length + __import__('os').path.exists({str(marker)!r})))"
    corpus = make_corpus(
        noise={"share": 0.3, "function": write_function(tmp_path, expression)},
        real={"share": 0.3, "path": write_store(tmp_path / "store", [np.sin(np.arange(999.0))])},
    )
    expected = stack_shards([make_shard(corpus, 3, 40, 1)])
    with closing(stream(corpus, 3, [1], start_step=40, workers=1)) as batches:
        np.testing.assert_equal(next(batches), expected)
        marker.touch()
        with pytest.raises(SourceError, match=r"corpus\.sources\.noise") as error:
            for _ in range(2000):
                next(batches)
    assert "\n" not in str(error.value)


@pytest.mark.slow
def test_store_is_a_grain_data_source(tmp_path):
    import grain

    store = SeriesStore(write_store(tmp_path / "store", [np.arange(3.0), np.arange(5.0)]))
    assert list(grain.MapDataset.source(store).map(len)) == [3, 5]


def test_provenance_has_the_last_date_and_changes_with_the_content(tmp_path):
    def describe_variant(name, last_value, expression):
        corpus = make_corpus(
            early={"share": 0.1, "path": write_store(tmp_path / f"{name}1", [np.arange(9.0)])},
            late={
                "share": 0.2,
                "path": write_store(tmp_path / f"{name}2", [[1, 2, last_value]], "2021-06-30"),
            },
            noise={"share": 0.3, "function": write_function(tmp_path, expression)},
        )
        return json.loads(json.dumps(describe_sources(corpus)))

    first = describe_variant("a", 3, "rng.random((count, length))")
    second = describe_variant("b", 4, "rng.normal(size=(count, length))")
    assert first["trained_until"] == "2021-06-30"
    is_equal = {name: entry == second["sources"][name] for name, entry in first["sources"].items()}
    assert is_equal == {"early": True, "late": False, "noise": False}
    assert describe_sources(Corpus()) == {"sources": {}, "trained_until": None}


def test_latest_timestamp_compares_instants_and_prefers_dates_to_steps():
    timestamps = [10**12, "2020-01-02T01:00:00+09:00", "2020-01-01T20:00:00", "2020-01-01"]
    assert get_latest_timestamp(timestamps) == "2020-01-01T20:00:00"
    assert get_latest_timestamp([9, 10]) == 10


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 / 0", "raised ZeroDivisionError: division by zero"),
        ("np.zeros((length, count))", r"returned shape \(24, 7\): expected .*\(7, 24\)"),
        ("np.full((count, length), np.inf)", "returned an infinity"),
        ("np.full((count, length), np.nan)", "only NaN"),
        ("None", "returned NoneType"),
        ("[[1], [1, 2]]", "unequal length"),
        ("np.random.random((count, length))", "different values for the same seed"),
        ("(", "cannot be imported: SyntaxError"),
    ],
)
def test_faulty_function_raises_one_line_that_names_it(tmp_path, expression, message):
    corpus = make_corpus(mine={"share": 0.1, "function": write_function(tmp_path, expression)})
    with pytest.raises(SourceError, match=rf"^corpus\.sources\.mine: .*{message}[^\n]*$"):
        describe_sources(corpus)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"share": 0.1}, "expected the keys"),
        ({"share": 0.1, "path": "a", "function": "b:c"}, "expected the keys"),
        ({"share": "half", "path": "a"}, "share is 'half'"),
        ({"share": 1, "path": "a"}, r"corpus\.kernel_synth \(0\.04\) sum to 1\.04"),
        ({"share": 0.1, "function": len}, "FILE.py:NAME"),
        ({"share": 0.1, "function": "absent_module:generate"}, "ModuleNotFoundError"),
        (
            {"share": 0.1, "function": "math:absent"},
            "cannot be imported: AttributeError: .*'absent'",
        ),
        ({"share": 0.1, "path": "absent"}, "create one with exf convert"),
    ],
)
def test_invalid_source_config_raises_an_error(config, message):
    with pytest.raises(ValueError, match=message):
        describe_sources(Corpus(sources={"mine": config}))


def test_building_a_corpus_imports_no_user_code(tmp_path):
    path, marker = tmp_path / "generator.py", tmp_path / "imported"
    path.write_text(f"open({str(marker)!r}, 'w').close()")
    make_corpus(mine={"share": 1, "function": f"{path}:generate"})
    assert not marker.exists()


@pytest.mark.parametrize(
    ("file_name", "modify", "message"),
    [
        (VALUES_NAME, lambda data: data[::-1], "SHA-256"),
        (VALUES_NAME, lambda data: data[:-8], "size"),
        (MANIFEST_NAME, lambda data: data.replace(b'"version": 1', b'"version": 2'), "version 2"),
        (MANIFEST_NAME, lambda data: b"[]", "not a series store"),
    ],
)
def test_corrupt_store_raises_an_error(tmp_path, file_name, modify, message):
    path = write_store(tmp_path / "store", [np.arange(9.0)])
    file = tmp_path / "store" / file_name
    file.write_bytes(modify(file.read_bytes()))
    with pytest.raises(SourceError, match=rf"corpus\.sources\.real: .*{message}"):
        describe_sources(make_corpus(real={"share": 1, "path": path}))


def test_store_modified_during_a_run_raises_an_error(tmp_path):
    corpus = make_corpus(real={"share": 1, "path": write_store(tmp_path / "store", [[1, 2, 3]])})
    make_shard(corpus, 0, 0, 0)
    os.utime(tmp_path / "store" / VALUES_NAME, (0, 0))
    with pytest.raises(SourceError, match="modified during the run"):
        make_shard(corpus, 0, 0, 0)
