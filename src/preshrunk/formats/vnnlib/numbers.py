"""Exact numbers from and to decimal text."""

import re
import sys
from decimal import Decimal
from fractions import Fraction

from preshrunk.formats.vnnlib.syntax import Malformed, show

MAX_DIGITS = 1200
"""Enough to write any float64 in full."""

_MAX_BITS = 10_000
_LARGEST = int(sys.float_info.max)
_NUMBER = re.compile(r"(?=[+-]?\.?[0-9])([+-]?[0-9]*+)\.?([0-9]*+)(?:[eE]([+-]?[0-9]++))?")


def parse_number(token: str) -> Fraction | None:
    """The exact value, or None if the token is not a number."""
    match = _NUMBER.fullmatch(token)
    if match is None:
        return None
    whole, decimals, exponent = match.groups()
    if exponent is None and len(token) < sys.float_info.max_10_exp:  # the usual case, which is in range
        return Fraction(int(whole + decimals), 10 ** len(decimals))
    if len(token) > MAX_DIGITS or abs(int(exponent or 0)) > MAX_DIGITS:
        raise Malformed(f"{show(token)} is too long: digits and exponents are limited to {MAX_DIGITS}.")
    return in_range(Fraction(token))


def in_range(value: Fraction) -> Fraction:
    """The value itself, if the verifier can round it to a float64 and arithmetic on it stays quick."""
    top, bottom = value.as_integer_ratio()
    if abs(top) > _LARGEST * bottom:
        raise Malformed("a number here is larger than 1.8e308, the largest that float64 holds.")
    if bottom.bit_length() > _MAX_BITS:
        raise Malformed("the arithmetic here gives a number of more than 3,000 digits, which is the limit.")
    return value


def recurring_factor(denominator: int) -> int:
    """The factor of a denominator that keeps its decimal expansion from ending."""
    return Fraction(10 ** denominator.bit_length(), denominator).denominator


def format_number(value: Fraction) -> str:
    """Every digit of a number whose decimal expansion ends, with a point and no exponent."""
    places = value.denominator.bit_length()
    sign, digits, _ = Decimal(value.numerator * 10**places // value.denominator).as_tuple()
    text = f"{Decimal((sign, digits, -places)):f}".rstrip("0")
    return text + "0" if text.endswith(".") else text
