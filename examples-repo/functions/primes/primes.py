"""Answers with the nth prime."""

from array import array
from pathlib import Path

from flask import request

PRIMES = array("I", Path(__file__).with_name("table.bin").read_bytes())


def main() -> tuple[dict[str, int | str], int]:
    n = int(request.headers["X-Fission-Params-N"])
    if not 1 <= n <= len(PRIMES):
        return {"error": f"n must be from 1 to {len(PRIMES)}"}, 404
    return {"n": n, "prime": PRIMES[n - 1]}, 200
