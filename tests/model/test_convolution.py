import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax.model import ModelConfig, toom_cook
from exf_jax.model.convolution import convolve_by_shifts
from exf_jax.model.matmul import MatmulPolicy
from exf_jax.model.packing import Layout, Span

LAYOUT = Layout((Span(0, 9, 1), Span(9, 12, 3), Span(0, 17, 2), Span(4, 11, 1)))


def convolve_unpacked(tokens, kernel, layout, first):
    """Expands every row with its padding, and sums the taps in float64."""
    width = tokens.shape[1]
    taps = kernel.reshape(-1, width, kernel.shape[1]).astype(float)
    bounds = np.cumsum([span.token_count for span in layout.spans])
    grids, outputs = np.split(tokens, bounds[:-1]), []
    for span, grid in zip(layout.spans, grids, strict=True):
        full = np.zeros((span.rows, len(taps) - 1 + span.stop, width))
        full[:, len(taps) - 1 :][:, : span.start] = grids[0][: span.start]
        full[:, len(taps) - 1 :][:, span.start :] = grid.reshape(span.rows, -1, width)
        result = sum(full[:, lag : lag + span.stop] @ tap for lag, tap in enumerate(taps))
        outputs.append(result[:, max(first, span.start) :].reshape(-1, kernel.shape[1]))
    return np.concatenate(outputs)


def assert_matches_unpacked(convolve, tap_count):
    rng = np.random.default_rng(0)
    tokens = rng.normal(size=(59, 64)).astype(np.float32)
    kernel = (rng.normal(size=(tap_count * 64, 8)) / np.sqrt(tap_count * 64)).astype(np.float32)
    jitted = jax.jit(lambda x, w: convolve(x, w, LAYOUT, LAYOUT.crop(2), MatmulPolicy()))
    expected = convolve_unpacked(tokens, kernel, LAYOUT, 2)
    np.testing.assert_allclose(jitted(tokens, kernel), expected, atol=5e-5)


@pytest.mark.parametrize(("tap_count", "size"), [*((7, n) for n in range(1, 7)), (3, 10), (1, 1)])
def test_every_tile_size_matches_the_unpacked_convolution(monkeypatch, tap_count, size):
    monkeypatch.setattr(toom_cook, "choose_tile_size", lambda *_: size)
    assert_matches_unpacked(toom_cook.convolve_by_tiles, tap_count)


@pytest.mark.parametrize("tap_count", [1, 3, 7])
def test_the_sum_of_shifts_matches_the_unpacked_convolution(tap_count):
    assert_matches_unpacked(convolve_by_shifts, tap_count)


def test_tiles_are_used_for_many_rows_and_not_for_one():
    def choose_size(rows):
        layout = Layout.from_shapes(ModelConfig(), [(rows, 260, 20)])
        return toom_cook.choose_tile_size(layout, 7, 1024, 512)

    assert choose_size(1) == 1
    assert choose_size(64) > 3


@given(
    shapes=st.lists(
        st.tuples(st.integers(1, 4), st.integers(1, 600), st.integers(1, 100)),
        min_size=1,
        max_size=3,
    ),
    block_count=st.integers(1, 4),
    size=st.integers(1, 6),
)
def test_a_tile_reads_only_its_own_row_and_the_padding(shapes, block_count, size):
    layout = Layout.from_shapes(ModelConfig(num_layers=block_count), shapes)
    row_ids = np.concatenate(
        [np.repeat(np.arange(s.rows) + 10 * n, s.length) for n, s in enumerate(layout.spans)]
    )
    indices = toom_cook.index_tile_inputs(layout, layout.crop(33 - 12 * block_count + 6), 7, size)
    rows_read = np.where(indices == toom_cook.ZERO_TOKEN_INDEX, 0, row_ids[indices])
    assert ((rows_read == rows_read[-1]) | (rows_read == 0)).all()
