"""Public holidays and exchanges' closing days. A day is its number since 1 January 1970."""

import re
from functools import lru_cache

import numpy as np

from gatework.base.errors import InputError
from gatework.base.wording import listing, option, quote
from gatework.data.values.names import fold


def calendar_code(name: str) -> str:
    """The code of a country, a region or an exchange: `china` gives CN, `de-by` DE-BY, and `nyse` NYSE."""
    from holidays import list_supported_countries, registry

    codes: dict[str, str] = {}
    for entity, *short in registry.COUNTRIES.values():
        codes |= dict.fromkeys(map(_key, (entity, *short)), short[0])
    for entity, *short in registry.FINANCIAL.values():
        codes |= {_key(code): code for code in (entity, *short)}
    if code := codes.get(_key(name)):
        return code
    country, _, region = str(name).replace("_", "-").rpartition("-")
    if (code := codes.get(_key(country))) and not is_exchange(code):
        regions = {_key(each): each for each in list_supported_countries()[code]}
        if _key(region) in regions:
            return f"{code}-{regions[_key(region)]}"
        raise InputError(
            f"{code} has no region {quote(region)}. Give {option('holidays', code)}"
            + (f", or add one of {listing(regions.values(), 60)}." if regions else ".")
        )
    raise InputError(
        f"There is no calendar {quote(name)}. Give {option('holidays')} a country such as US or CN, "
        "a region such as DE-BY, or an exchange such as NYSE, LSE or SSE."
    )


def is_exchange(code: str) -> bool:
    from holidays import registry

    return any(code in names for names in registry.FINANCIAL.values())


@lru_cache(maxsize=16)
def named_holidays(code: str, first_year: int, last_year: int) -> dict[str, tuple[int, ...]]:
    """The days of each holiday in these years, in order."""
    import holidays

    country, _, region = code.partition("-")
    make = holidays.financial_holidays if is_exchange(code) else holidays.country_holidays
    # A fixed language, so that the names do not follow the machine's locale.
    calendar = make(country, subdiv=region or None, years=range(first_year, last_year + 1), language="en_US")
    found: dict[str, list[int]] = {}
    for date in sorted(calendar):
        for name in calendar.get_list(date):
            plain = re.sub(r" \((?:estimated|substituted)[^)]*\)", "", name)
            found.setdefault(plain, []).append(int(np.datetime64(date, "D").astype(int)))
    return {name: tuple(days) for name, days in found.items()}


def is_holiday(code: str, days: np.ndarray) -> np.ndarray:
    """Which of these days are holidays."""
    named = named_holidays(code, *years_of(days))
    return np.isin(days, [day for each in named.values() for day in each])


def years_of(days: np.ndarray) -> tuple[int, int]:
    """The first and the last year, within those that calendars cover."""
    ends = np.array([days.min(), days.max()]).astype("datetime64[D]").astype("datetime64[Y]").astype(int)
    first, last = np.clip(ends + 1970, 1800, 2200).tolist()
    return first, last


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", fold(name))
