"""The steps of an order, whose workflow is in specs/order.yaml."""

from typing import Any


def number(request: Any) -> dict[str, Any]:
    """Gives an order the next number. No two get the same, however many come at once."""
    order_number = request.meitner.update_state("last", lambda last: (last or 0) + 1)
    return {"number": order_number, "basket": request.get_json()}


def paid(request: Any) -> str:
    """Takes a payment provider's webhook. It runs as a job, so an error leads to another try."""
    request.meitner.signal_run(request.path_params["order"], "paid", request.get_json())
    return "thank you"
