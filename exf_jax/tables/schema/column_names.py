"""Infers a column's role and kind from its name. `column_names.toml` lists the names by role."""

import re
import tomllib
import unicodedata
from functools import lru_cache
from importlib.resources import files

CURRENCY_CODES = (
    "USDT|USD|EUR|GBP|GBX|GBp|JPY|CNY|RMB|CNH|HKD|TWD|KRW|INR|CHF|CAD|AUD|NZD|SGD|SEK|NOK|DKK|PLN"
    "|CZK|HUF|RUB|TRY|BRL|MXN|ZAR|ILS|SAR|AED|THB|IDR|MYR|VND"
)
TIME_ROLES = {"date", "clock", "minute", "year", "quarter", "month", "day", "period", "step"}
PRICE_ROLES = ("adjusted close", "close", "last", "price")  # In order of preference.
BAR_ROLES = {*PRICE_ROLES, "open", "high", "low", "volume"}

_UNIT = re.compile(
    r"(?i)(?<=\S)\s*[(\[（【][^)\]）】]*[)\]）】]|^\d+\.\s"
    rf"|(?<=\S)[\s_]+(?:(?:in|en|em)\s+)?(?:{CURRENCY_CODES})$"
)
_CODE = re.compile(r"(?i:cusip|sedol|perm[cn]o|gvkey|(\b|_)(isin|cik|id$|code$))|[a-z]I[dD]$")
_DATE = re.compile(r"(?<!up)date|datum|fecha|timestamp|дата|日期|日付|일자|날짜")
_OTHER_EVENT = re.compile(
    r"close|end|updat|expir|matur|deliver|publi|releas|realtime|vintage|creat|load|export|prev"
    r"|issue|redemp|venc|fallig|echeance|scadenza|погаш|到期|満期|償還|만기"
)
_KIND_PATTERNS = {
    "price": r"exchange rate|\bfx\b|wechselkurs|taux de change|tipo de cambio|taxa de cambio"
    r"|tasso di cambio|汇率|匯率|為替|환율",
    "spread": r"spread|\b(basis|oas|slope|premium|diferencial|ecart)\b|\bt10y(2y|3m)\b|спред"
    r"|利差|价差|價差|スプレッド|스프레드|금리차",
    "level": r"return index|\b(bond|yield) (etf|fund|index)\b",
    "return": r"returns?\b|\b((dly|mth)?ret[sx]?|logret|change|chg|pctchg|growth|yoy|mom|qoq|pnl)\b"
    r"|rendite(?!n)|veranderung|variation|variacion|variacao|variazione|retorno|rentabilidad"
    r"|изм|涨跌|漲跌|增长率|同比|环比|騰落|前日比|変化率|リターン|収益率|등락|변동|증가율",
    # A percent sign after a number is a grade or a coupon ("Rice, Thai 5%"), and not the unit.
    "rate": r"(?<!corpo)(?<!nit)(?<!emi)(?<!concent)(?<!mode)rates?(?![a-z])|yield|yld|interest$"
    r"|inflation|inflacion|inflacao|(?<!\d)(?<!\d )(per ?cent|\bpct\b|%)|zins|renditen"
    r"|\b(taux|tasa|taxa|tasso|juros|rente|ranta|faiz|rendement|rendimiento|rendimento)\b"
    r"|\b(sofr|sonia|estr|eonia|saron|tonar?|selic|effr|dff|fedfunds|dgs\d+|gs\d+|tb\dms)\b"
    r"|[a-z]ibor|(?<![a-z\d])\d{1,2} ?(y|yr|year|mo|month|wk|week)s?\b|[a-z ]\d{1,2}m$"
    r"|^\d{1,2}年$|\d년\)|ставка|доходность|инфляция|利率|收益率|殖利率|金利|利回り|금리|수익률",
    "volume": r"volum|turnover|umsatz|open interest|成交|出来高|거래량",
}
_PRICE = re.compile(r"price(?!.*index)|preis|prix|precio|preco|prezzo|цена|价格|価格|가격")


def fold_text(text: str) -> str:
    """Returns `text` in lower case and compatibility form, without accents on Latin letters."""
    decomposed = unicodedata.normalize("NFKD", text.casefold().replace("ı", "i"))
    return unicodedata.normalize("NFC", re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", decomposed))


def normalize_name(name: str) -> str:
    """Reduces `name` to its case-folded letters and digits."""
    return re.sub(r"[\W_]+", "", fold_text(name))


def _keep_ascii(name: str) -> str:
    return normalize_name(name.encode("ascii", "ignore").decode())


_NAMES = tomllib.loads(files(__package__).joinpath("column_names.toml").read_text("utf-8"))
_ROLES = {normalize_name(name): role for role in _NAMES for name in _NAMES[role].split()}
_ASCII_ROLES = {_keep_ascii(name): role for role in _NAMES for name in _NAMES[role].split()}


@lru_cache(maxsize=2**17)
def get_role(name: str) -> str | None:
    """Returns the role that `name` matches exactly: "Close (EUR)" does, "Prev Close" does not."""
    if "%" in name:
        return None
    if re.fullmatch(r"Unnamed: \d+|#|", name):
        return "row"
    bare_name = _UNIT.sub("", name)
    role = _ROLES.get(normalize_name(bare_name))
    if role is None and not name.isascii() and len(letters := _keep_ascii(bare_name)) > 2:
        role = _ASCII_ROLES.get(letters)  # Bilingual ("收盘Close"), or with garbled accents.
    if role is None and name.lower().endswith(("_flag", "_flags")):
        return "flag"
    return role or ("code" if _CODE.search(name) else None)


def is_time_name(name: str) -> bool:
    return get_role(name) in TIME_ROLES or bool(_DATE.search(fold_text(name)))


def is_other_event_name(name: str) -> bool:
    """Returns whether `name` dates an event other than the observation, such as an expiry."""
    return get_role(name) != "date" and bool(_OTHER_EVENT.search(fold_text(name)))


@lru_cache(maxsize=2**17)
def infer_kind(name: str, use_role: bool = True) -> str | None:
    """Returns the kind (price, rate, spread, return, volume or level) that `name` states."""
    if use_role and (role := get_role(name)) in BAR_ROLES:
        return "volume" if role == "volume" else "price"
    words = fold_text(name).replace("_", " ")
    kinds = (kind for kind, pattern in _KIND_PATTERNS.items() if re.search(pattern, words))
    return next(kinds, "price" if _PRICE.search(words) else None)
