"""The build: writes the table that the function looks primes up in."""

import os
import shutil
from array import array
from itertools import compress
from math import isqrt
from pathlib import Path

LIMIT = 4_000_000

is_prime = bytearray([0, 0]) + bytearray([1]) * (LIMIT - 2)
for number in range(2, isqrt(LIMIT) + 1):
    if is_prime[number]:
        is_prime[number * number :: number] = bytes(len(range(number * number, LIMIT, number)))
primes = array("I", compress(range(LIMIT), is_prime))

output = Path(os.environ["DEPLOY_PKG"])
output.mkdir()
shutil.copy("primes.py", output)
(output / "table.bin").write_bytes(primes.tobytes())
print(f"found {len(primes)} primes")
