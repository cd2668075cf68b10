"""Prices a parcel."""

from math import ceil

from flask import request

FIRST_KILO_CENTS = 490
FURTHER_KILO_CENTS = 150


def quote() -> dict[str, int]:
    kilos = ceil(int(request.args["grams"]) / 1000)
    return {"cents": FIRST_KILO_CENTS + FURTHER_KILO_CENTS * (kilos - 1) if kilos else 0}
