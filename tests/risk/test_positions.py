import pandas as pd
import pytest

from exf_jax import UserError
from exf_jax.risk import read_positions

IDS = ["AAA", "7203", "NA"]
EXPECTED = {"AAA": 0.6, "7203": -0.25, "NA": 0.125}


@pytest.mark.parametrize(
    "text",
    [
        "id,weight\nAAA,0.6\n7203,-0.25\nNA,0.125\n",
        "AAA,0.6\n7203,-0.25\nNA,0.125",
        "AAA,7203,NA\n0.6,-0.25,0.125\n",
        "\ufeffTicker;Gewicht\r\nAAA;0,6\r\n7203;-0,25\r\nNA;0,125\r\n",
        "Fund\n\nWeight\tSymbol\n60%\tAAA\n(25%)\t7203\n\n12.5%\tNA\n47.5%\tTotal\nA note\n",
        "Name,Holding,Shares,Weight (%)\nA Inc,AAA,5,60\nT,7203,9,-25\nN,NA,1,12.5\n",
        "id,side,weight\nAAA,long,0.6\n7203,short,0.25\nNA,long,0.125\n",
        '{"AAA": 0.6, "7203": -0.25, "NA": 0.125}',
        '[{"id": "AAA", "w": 0.6}, {"id": 7203, "w": -0.25}, {"id": "NA", "w": 0.125}]',
    ],
)
def test_layouts_give_the_same_weights(text, tmp_path):
    path = tmp_path / ("weights.json" if text[0] in "[{" else "weights.csv")
    path.write_bytes(text.encode())
    positions = read_positions(path, IDS)
    assert (positions.unit, positions.amounts) == ("weight", pytest.approx(EXPECTED))


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", None])
def test_binary_formats_and_frames(suffix, tmp_path):
    source = frame = pd.DataFrame(EXPECTED.items(), columns=["id", "weight"])
    if suffix is not None:
        source = tmp_path / f"weights{suffix}"
        (frame.to_excel if suffix == ".xlsx" else frame.to_parquet)(source, index=False)
    assert read_positions(source, IDS).amounts == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("header", "unit"), [("Shares", "quantity"), ("Market value ($)", "value")]
)
def test_the_header_gives_the_unit(header, unit, tmp_path):
    (path := tmp_path / "positions.csv").write_text(f'id,{header}\nAAA,"1,200.50"\nNA,-3\n')
    positions = read_positions(path, IDS)
    assert (positions.unit, positions.amounts) == (unit, {"AAA": 1200.5, "NA": -3})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,weight\nAAA,60\nNA,40\n", "sum to 100 in absolute value"),
        ("id,weight %\nAAA,0.6\nNA,0.4\n", "sum to 1 in absolute value"),
        ("id,weight\nAAA,0,6\nNA,0,4\n", "line 2 has more cells"),
        ("id,weight\nAAA,0.6\nAAA,0.4\n", "'AAA' is on lines 2 and 3"),
        ("id,weight\nAAA,0.6\nNA,\n", "line 3: the weight '' is not a number"),
        ("id,weight\nAAA,0.6\nNA,half\n", "line 3: the weight 'half' is not a number"),
        ("id,weight\nAAA,0.6\n,0.4\n", "line 3 has a weight and no id"),
        ("id,size\nAAA,3\nNA,4\n", "name their column weight, quantity or value"),
        ("id,weight,allocation\nAAA,0.6,0.5\n", "each hold a weight"),
        ("id,shares\nAAA,60%\n", "cannot be a percentage"),
        ("id,weight\n", "is empty"),
        ("AAA\nNA\n", "no row with an id and an amount"),
    ],
)
def test_an_ambiguous_file_is_refused(text, message, tmp_path):
    (path := tmp_path / "weights.csv").write_text(text)
    with pytest.raises(UserError, match=f"weights.csv: .*{message}"):
        read_positions(path, IDS)
