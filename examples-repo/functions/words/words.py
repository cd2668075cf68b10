"""Counts the words of a text, less the common ones."""

import re
from collections import Counter
from pathlib import Path

from flask import current_app, request

STOP_WORDS = set(Path(__file__).with_name("stopwords.txt").read_text().split())


def main() -> dict[str, int]:
    text = request.args.get("text") or request.get_data(as_text=True)
    words = [word for word in re.findall(r"\w+", text.lower()) if word not in STOP_WORDS]
    current_app.logger.info("counted %d words", len(words))
    return Counter(words)
