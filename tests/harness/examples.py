"""What examples-repo must answer, wherever it runs."""

from harness.http import Endpoint


def check_examples(http: Endpoint) -> None:
    home = http.get("/")
    assert home.headers["Content-Type"].startswith("text/html") and '<a href="/hello">' in home.text
    assert http.get("/assets/shop.css").headers["Content-Type"].startswith("text/css")
    assert http.get("/api/products").json()[0]["id"] == "assam"
    assert http.get("/api/checkout?assam=2&pot=1").json() == {"goods": 5680, "shipping": 790, "total": 6470}
    assert http.get("/api/checkout?coffee=1").status == 400
    assert http.text("/hello") == "Hello, world!"
    assert http.text("/greet/Ada") == "Hello, Ada!"
    assert http.post("/words", "The cat and the Cat").json() == {"cat": 2}
    assert http.get("/primes/100000").json() == {"n": 100000, "prime": 1299709}
    assert http.get("/primes/first").status == 404
