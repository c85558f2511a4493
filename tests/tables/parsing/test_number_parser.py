import numpy as np
import pytest
from babel.numbers import format_decimal
from hypothesis import given
from hypothesis import strategies as st

from exf_jax import UserError
from tests.tables.samples import DAYS, load_series


def parse_column(cells, separator=",", **options):
    rows = [f'{day:%F}{separator}"{cell}"' for day, cell in zip(DAYS, cells, strict=False)]
    return load_series("\n".join([f"date{separator}amount", *rows]), **options).values


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("$1,234.50", 1234.5),
        ("-$3.25", -3.25),
        ("$-3.25", -3.25),
        ("(3.25)", -3.25),
        ("$(3.25)", -3.25),
        ("3.25-", -3.25),
        ("−3.25", -3.25),
        ("+3.25%", 3.25),
        ("12,34,567.5", 1234567.5),
        ("1'234.5", 1234.5),
        ("1 234.5 CHF", 1234.5),
        ("2.5M", 2.5e6),
        ("1.5億", 1.5e8),
        ("１２．５", 12.5),
        ("1.5E-3", 0.0015),
        (".5", 0.5),
        ("3.25*", 3.25),
        *((mark, np.nan) for mark in ("", ".", "..", "-", "N/A", "null", "#DIV/0!", "ND", "-999")),
    ],
)
def test_each_number_format_is_parsed(cell, value):
    np.testing.assert_equal(parse_column(["1.25", cell, "2.25"]), [1.25, value, 2.25])


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=3, max_size=20),
    st.sampled_from(["en_US", "de_DE", "fr_FR", "de_CH", "en_IN", "sv_SE", "pt_BR", "ru_RU"]),
    st.sampled_from(",;\t|"),
)
def test_localized_numbers_round_trip(cents, locale, separator):
    values = np.array(cents) / 100
    cells = [format_decimal(value, "#,##0.00", locale) for value in values.tolist()]
    np.testing.assert_array_equal(parse_column(cells, separator), values)


def test_an_ambiguous_decimal_mark_requires_the_option():
    cells = ["1.234", "1.240", "1.251"]
    with pytest.raises(UserError, match=r"line 2: '1\.234'.*ambiguous.*--decimal"):
        parse_column(cells, ";")
    assert parse_column(cells, ";", decimal="comma")[0] == 1234
    assert parse_column(cells, ";", decimal="point")[0] == 1.234


def test_other_cells_resolve_the_decimal_mark():
    assert parse_column(["987", "1.012", "995"], ";").tolist() == [987, 1012, 995]
    assert parse_column(["1,012", "1", "1,003"], "\t").tolist() == [1.012, 1, 1.003]
    assert parse_column(["71,500", "71,800"]).tolist() == [71500, 71800]
    text = "Datum;Kurs;Stücke\n18.01.2024;12,5;7.663\n19.01.2024;12,6;8.150"
    assert load_series(text, columns="Stücke").values.tolist() == [7663, 8150]


def test_a_value_near_the_others_is_not_a_sentinel():
    assert parse_column(["-950.5", "-999", "-980.25"]).tolist() == [-950.5, -999, -980.25]


def test_the_missing_option_adds_markers():
    values = parse_column(["1.5", "halted", "0.00", "2.5"], missing=["halted", "0"])
    np.testing.assert_equal(values, [1.5, np.nan, np.nan, 2.5])


@pytest.mark.parametrize("mark", ["'", "-"])
def test_bond_quotes_are_read_in_32nds(mark):
    cells = [f"110{mark}{tick:02}{suffix}" for tick in (0, 9, 23) for suffix in ("", "2", "5", "+")]
    expected = [110 + (tick + part) / 32 for tick in (0, 9, 23) for part in (0, 0.25, 0.5, 0.5)]
    np.testing.assert_array_equal(parse_column([*cells, "111"], decimal="32nds"), [*expected, 111])


def test_swiss_thousands_and_32nds_are_distinguished_or_rejected():
    assert parse_column(["110'235", "110'940", "111'470"]).tolist() == [110235, 110940, 111470]
    cells = ["110'235", "110'240", "111'005"]
    with pytest.raises(UserError, match=r"ambiguous.*--decimal 32nds"):
        parse_column(cells)
    assert parse_column(cells, decimal="point")[0] == 110235
