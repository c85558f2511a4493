"""One synthetic price series in the formats of many vendors and locales."""

# ruff: noqa: E501 (one case per line)

import io

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date

from exf_jax.tables import load_table
from tests.tables.samples import CLOSE, DAYS, load_text

# Header, row and encoding. In a row, d is the date, c the close, o/h/l the other prices; e is the
# close as 1.234,56, n as 1234,56, and g as 1,234.56.
DIALECTS = {
    "metatrader 5": ("<DATE>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>", "{d:%Y.%m.%d}\t{o}\t{h}\t{l}\t{c}\t7", "utf-16"),
    "metatrader 4": ("", "{d:%Y.%m.%d},00:00,{o},{h},{l},{c},7", "ascii"),
    "histdata": ("", "{d:%Y%m%d} 000000;{o};{h};{l};{c};0", "ascii"),
    "low first": ("", "{s},{l},{h},{o},{c},7.5", "ascii"),
    "dukascopy": ("Gmt time,Open,High,Low,Close,Volume", "{d:%d.%m.%Y} 00:00:00.000,{o},{h},{l},{c},1", "ascii"),
    "tradingview": ("time,open,high,low,close,MA,Volume", "{s},{o},{h},{l},{c},NaN,7", "ascii"),
    "bloomberg": ("Security,SYN US Equity\nStart Date,1/18/2024\nEnd Date,3/13/2024\nPeriod,D\n\nDate,PX_LAST,PX_VOLUME", "{d.month}/{d.day}/{d.year},{c},#N/A N/A", "ascii"),
    "refinitiv": ("Exchange Date,Close,Net,%Chg,Open", '{d:%d-%b-%Y},"{g}",+1.2,-0.3%,{o}', "ascii"),
    "crsp": ("PERMNO,date,TICKER,PRC,VOL,RET", "10107,{d:%Y%m%d},SYN,{c},100,0.01", "ascii"),
    "alpha vantage": ("date,1. open,2. high,3. low,4. close,5. volume", "{d:%F},{o},{h},{l},{c},7", "ascii"),
    "quantmod": ('"","SYN.Open","SYN.High","SYN.Low","SYN.Close","SYN.Volume"', '"{d:%F}",{o},{h},{l},{c},7', "ascii"),
    "flattened tuples": ("\"('Date', '')\",\"('Close', 'SYN')\",\"('Open', 'SYN')\"", "{d:%F},{c},{o}", "ascii"),
    "pandas index": (",Date,Gold", "{i},{d:%F},{c}", "ascii"),
    "yahoo page": ("Date\tOpen\tClose*\tAdj Close**", "{d:%b} {d.day}, {d.year}\t{o}\t{o}\t{g}", "ascii"),
    "weekday in date": ("Date,Price", '"{d:%A, %B %d, %Y}",{c}', "ascii"),
    "coingecko": ("snapped_at,price,market_cap,total_volume", "{d:%F} 00:00:00 UTC,{c},1e9,7", "ascii"),
    "coinmarketcap": ("timeOpen;timeClose;name;open;high;low;close", '"{d:%F}T00:00:00.000Z";"{d:%F}T23:59:59.999Z";"2781";{o};{h};{l};{c}', "utf-8-sig"),
    "url title": ("https://example.com\nunix,date,symbol,open,close,Volume BTC", "{s}000,{d:%F} 00:00:00,SYN/USD,{o},{c},7", "ascii"),
    "bundesbank": ('"";BBEX3.D.SYN;BBEX3.D.SYN_FLAGS\n"";Kurs der Währung / Täglich;\nDezimalstellen;2;\nEinheit;USD;\nStand vom;13.03.2024 16:00:00 Uhr;', "{d:%F};{n};", "utf-8-sig"),
    "sdmx": ("KEY,FREQ,CURRENCY,TIME_PERIOD,OBS_VALUE,OBS_STATUS,DECIMALS,UNIT_MULT", "EXR.D,D,USD,{d:%F},{c},A,4,0", "ascii"),
    "ecb portal": ('"DATE","TIME PERIOD","Dollar/Euro (EXR.D)"', '"{d:%F}","{d:%d %b %Y}","{c}"', "ascii"),
    "bank of england": ("DATE,XUDLUSS", "{d:%d %b %y},{c}", "ascii"),
    "federal reserve": ('"Series Description","An index"\n"Unit:","Index"\n"Multiplier:","1"\n"Currency:","NA"\n"Time Period","JRXWTFB_N.B"', "{d:%F},{c}", "ascii"),
    "bank of canada": ('"TERMS"\n"https://example.com"\n\n"SERIES"\n"id","label","description"\n"FXSYN","SYN/CAD","Daily"\n\n"OBSERVATIONS"\n"date","FXSYN"', '"{d:%F}","{c}"', "utf-8-sig"),
    "reserve bank": ("F11 RATES\nTitle,An index\nFrequency,Daily\n\n\nSource,RBA\nPublication date,14-Mar-2024\nSeries ID,FXRSYN", "{d:%d-%b-%Y},{c}", "ascii"),
    "swiss": ('"CubeId";"syn"\n"PublishingDate";"2024-03-14 14:30"\n\n"Date";"D0";"Value"', '"{d:%F}";"M0";"{w}"', "ascii"),
    "fred api": ("realtime_start,realtime_end,date,value", "2024-03-14,2024-03-14,{d:%F},{c}", "ascii"),
    "india": ('"Date ","series ","OPEN ","PREV. CLOSE ","ltp ","close ","VOLUME ","VALUE "', '"{d:%d-%b-%Y}","EQ","{o}","{o}","{o}","{g}","12,34,567","1,23,45,678.90"', "utf-8-sig"),
    "germany": ('"Datum","Zuletzt","Eröffn.","Vol.","+/- %"', '"{d:%d.%m.%Y}","{e}","{e}","2,56M","-0,17%"', "utf-8-sig"),
    "germany, euros": ("Datum;Schlusskurs;Stücke", "{d:%d.%m.%y};{e} €;7.663", "cp1252"),
    "france": ("Date;Ouverture;Clôture;Volume", "{d:%d/%m/%Y};1,5;{f};12 345", "cp1252"),
    "spain": ("Fecha;Último;Apertura;Máximo;Mínimo", "{d:%d/%m/%Y};{e};1,5;1,5;1,5", "cp1252"),
    "brazil": ('"data";"valor"', '"{d:%d/%m/%Y}";"R$ {e}"', "ascii"),
    "poland": ("Data;Otwarcie;Najwyższy;Zamknięcie", "{d:%F};1,5;1,5;{n}", "cp1250"),
    "turkey": ("Tarih;Açılış;Yüksek;Düşük;Kapanış", "{d:%d.%m.%Y};1,5;1,5;1,5;{e}", "cp1254"),
    "russia": ("Дата;Открытие;Закрытие;Объем", "{d:%d.%m.%Y};1,5;{f};7", "cp1251"),
    "china": ("日期,股票代码,名称,前收盘,收盘价,涨跌幅,成交量", "{d:%F},'600000,合成银行,{o},{c},None,1.5万", "gbk"),
    "china, short": ("日期,开盘,收盘", "{d.year}年{d.month}月{d.day}日,{o},{c}", "gbk"),
    "tushare": (",ts_code,trade_date,open,close,pre_close,pct_chg", "{i},000001.SZ,{d:%Y%m%d},{o},{c},{o},0.1", "ascii"),
    "taiwan": ('"113年 合成 各日成交資訊"\n"日期","成交股數","開盤價","收盤價","漲跌價差",', '"113/{d:%m/%d}","1,234,567","{o}","{g}","+1.00",', "big5"),
    "japan": ("日付,始値,高値,安値,終値,出来高", '{d:%Y/%m/%d},{o},{h},{l},"{g}","1,200"', "cp932"),
    "japan, eras": ("国債情報,(単位 : 円)\n基準日,基準価額(円)", "R6.{d.month}.{d.day},{c}", "cp932"),
    "japan, weekdays": ("年月日,始値,終値", "令和6年{d.month}月{d.day}日(木),{o},{c}円", "utf-8"),
    "korea": ("일자,종가,대비,등락률,시가,거래량", '"{d:%Y/%m/%d}","{c}","-3","-0.2","{o}","7"', "cp949"),
    "korea, spaced": ("날짜,종가,시가", '"{d:%Y- %m- %d}","{g}","{o}"', "utf-8"),
    "korea, dotted": ("날짜\t시가\t종가", "{d.year}. {d.month}. {d.day}.\t{o}\t{g}", "utf-8"),
    "thailand": ("วันที่,ราคาเปิด,ราคาปิด", "{d:%d/%m}/2567,{o},{c}", "utf-8"),
    "parts": ("Year,Month,Day,Level", "{d.year},{d.month},{d.day},{c}", "ascii"),
    "aligned": ("Date         Open       Adj Close", "{d:%F}   {o}   {c}", "ascii"),
    "spaces": ("date close", "{d:%F} {c}", "ascii"),
    "markdown": ("| Date | Close |\n|---|---|", "| {d:%F} | {c} |", "ascii"),
    "comments": ("# exported 2024-03-14, by a script\n# rows: 40\nwhen,gold", "{d:%F},{c}", "ascii"),
    "units": ("Date,Gold\n,USD/oz", "{d:%F},{c}", "ascii"),
    "serial days": ("Date,Close", "{x},{c}", "ascii"),
    "serial days, last": ("Gold,", "{c},{x}", "ascii"),
    "serial days, two header rows": ("Price,Close,Open\nTicker,SYN,SYN\nDate,,", "{x},{c},{o}", "ascii"),
    "grouped epoch": ("time,close", '"{s:,}",{c}', "ascii"),
    "initials": ("v,o,c,h,l,t", "7,{o},{c},{h},{l},{s}000", "ascii"),
    "epoch under any name": ("volume,close,window_start", "7,{c},{s}000000000", "ascii"),
    "each line one cell": ('"Date,Close"', '"{d:%F},""{g}"""', "ascii"),
    "weekday after a comma": ("时间,开盘,收盘", '"{d:%F},四",{o},{c}', "gbk"),
    "two-digit years": ("Date,Close", "{d:%m/%d/%y},{c}", "ascii"),
    "pounds": ("Date,Price (£)", "{d:%d/%m/%Y},£{c}", "cp1252"),
}  # fmt: skip


def make_dialect_text(header, row):
    lines = []
    for i, (d, c) in enumerate(zip(DAYS, CLOSE, strict=True)):
        g, o = f"{c:,.2f}", CLOSE[i - 1]
        fields = {"d": d, "c": c, "o": o, "h": max(o, c) + 1, "l": min(o, c) - 1, "g": g, "i": i}
        fields |= {"e": g.translate(str.maketrans(",.", ".,")), "n": f"{c}".replace(".", ",")}
        fields |= {"f": g.translate(str.maketrans(",.", "\u00a0,")), "w": g.replace(",", "'")}
        fields |= {"s": int(d.timestamp()), "x": (d - pd.Timestamp("1899-12-30")).days}
        lines.append(row.format(**fields))
    return "\n".join([header, *lines] if header else lines) + "\n"


def assert_close_series(table):
    (series,) = table.series
    np.testing.assert_array_equal(series.values, CLOSE)
    np.testing.assert_array_equal(series.times.tz_localize(None), DAYS)


@pytest.mark.parametrize("name", DIALECTS)
def test_each_dialect_parses_to_the_same_series(name):
    header, row, encoding = DIALECTS[name]
    data = io.BytesIO(make_dialect_text(header, row).encode(encoding))
    # A currency sign alone does not identify a code page.
    option = encoding if name in ("germany, euros", "pounds") else None
    assert_close_series(load_table(data, encoding=option))


@pytest.mark.parametrize("style", ["medium", "long", "full"])
@pytest.mark.parametrize("locale", ["en_US", "en_GB", "de", "fr", "es", "it", "pt", "nl", "sv", "pl", "ru", "tr", "ja", "zh", "ko"])  # fmt: skip
def test_localized_dates_are_parsed(locale, style):
    rows = [f"{format_date(d, style, locale)}\t{c}" for d, c in zip(DAYS, CLOSE, strict=True)]
    assert_close_series(load_text("\n".join(["Date\tClose", *rows])))


@pytest.mark.parametrize(
    "footer",
    [
        "Total,49200.5",
        "\nSource: an exchange, 2024",
        ",\n,\n",
        '"Data are delayed, and given as they are."',
        "\n2024-03-14 10:33:12",
        "\nDividends\nDate,Amount\n2024-02-01,0.24\n2024-03-01,0.24",
        "\x1a",
    ],
)
def test_footers_are_skipped(footer):
    assert_close_series(load_text(make_dialect_text("Date,Close", "{d:%F},{c}") + footer))


def test_a_total_row_is_skipped_even_if_it_sums_the_dates():
    text = make_dialect_text("Ticker,Date,Close", "SYN,{d:%Y%m%d},{c}") + "Total,809608123,49200.5"
    assert_close_series(load_text(text))


def test_concatenated_downloads_are_one_table():
    header, *rows = make_dialect_text("Date,Close", "{d:%F},{c}").splitlines()
    assert_close_series(load_text("\n".join([header, *rows[15:], header, *rows[:20]])))


def test_a_dividend_line_is_not_a_duplicate_value():
    text = make_dialect_text("Date,Open,Close", "{d:%F},{o},{c}") + "2024-02-01,0.24 Dividend\n"
    assert_close_series(load_text(text))
