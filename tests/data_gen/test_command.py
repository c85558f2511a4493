import numpy as np
import pandas as pd
import pytest

from data_gen.__main__ import main
from data_gen.config_file import load_corpus
from data_gen.corpus import Corpus
from data_gen.sources import BUILTIN_SOURCES

CONFIG = """
from types import SimpleNamespace
from data_gen.prior import get_prior

def get_config(variant="v1"):
    return SimpleNamespace(corpus={"prior": get_prior(variant), "futures": 3})
"""


@pytest.fixture
def config_path(tmp_path):
    path = tmp_path / "config.py"
    path.write_text(CONFIG)
    return path


@pytest.mark.parametrize("source", BUILTIN_SOURCES)
def test_command_writes_a_long_table(source, tmp_path):
    path = tmp_path / "series.parquet"
    main([f"--output={path}", "--series=12", "--length=30", f"--source={source}"])
    table = pd.read_parquet(path)
    assert table.groupby("id").timestamp.nunique().tolist() == [30] * 12
    if source == "bars":
        assert ((table.low <= table.close) & (table.close <= table.high)).all()
    else:
        assert table.target.nunique() > 100
    if source == "groups":
        assert table.group.nunique() < 12


def test_config_variant_and_overrides_change_the_series(config_path, tmp_path):
    path = tmp_path / "series.parquet"
    main(
        [
            *(f"--output={path}", f"--config={config_path}:v2", "--series=20", "--length=200"),
            "--kind=random_walk",
            "--config.corpus.prior.kinds.random_walk.volatility=lognormal(6, 0)",
            "--config.corpus.without=trend,fat_tails",
        ]
    )
    table = pd.read_parquet(path)
    assert set(table.kind) == {"random_walk"}
    # One time unit of this kind is four steps.
    assert np.nanstd(table.groupby("id").target.diff()) == pytest.approx(3, rel=0.05)


def test_overrides_are_parsed_as_the_type_of_their_key(config_path):
    overrides = ("report_only=true", "holes=0.5", "buckets=((8, 4, 2),)", "without=jumps")
    corpus = load_corpus(str(config_path), [f"--config.corpus.{text}" for text in overrides])
    assert corpus == Corpus(((8, 4, 2),), 3, holes=0.5, report_only=True, without=("jumps",))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--config=absent.py", "neither a Python file nor a shipped config"),
        ("--config={config}:v9", "in the config .*unknown prior 'v9'"),
        ("--config.corpus.hole=0", "there is no config.corpus.hole"),
        ("--config.corpus.holes.rate=0", "holes has no keys"),
        ("--config.corpus.holes=many", "corpus.holes is 'many'"),
        ("--config.corpus.futures=1.5", "corpus.futures"),
        ("--config.corpus.prior.kinds.equity.drif=0", "did you mean 'drift'"),
        ("--seris=3", "unknown argument --seris=3"),
        ("--kind=share", "--kind is 'share'"),
        ("--source=mine", "--source is 'mine'"),
        ("--length=1", "--length from 2"),
        ("--plot={output}", "different files"),
    ],
)
def test_invalid_argument_exits_with_one_line_and_no_output(argument, message, config_path):
    output = config_path.with_name("series.parquet")
    with pytest.raises(SystemExit, match=message) as error:
        main([f"--output={output}", argument.format(config=config_path, output=output)])
    assert "\n" not in str(error.value)
    assert list(config_path.parent.iterdir()) == [config_path]


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--gallery", "--plot"])
def test_command_writes_an_image_and_replaces_it_only_with_overwrite(option, tmp_path):
    path = tmp_path / "image.png"
    main([f"{option}={path}", "--series=3"])
    image = path.read_bytes()
    assert image.startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="already exists"):
        main([f"{option}={path}", "--seed=1"])
    assert path.read_bytes() == image
