"""Samples, and the ratios between them. A ratio is taken within each round."""

import sys
from collections import defaultdict
from statistics import median

# A label, what is divided, what it is divided by, and the target. With "peer", the divisor is the other installation's.
# A number is a budget.
RATIOS = [
    ("Router CPU a request, to nginx's", "router CPU us", "nginx CPU us", ""),
    ("Warm rate, to nginx's", "router requests/s", "nginx requests/s", ""),
    ("Rate at 1,000 connections, to that at 16", "overloaded router requests/s", "router requests/s", ""),
    ("The same for nginx", "overloaded nginx requests/s", "nginx requests/s", ""),
    ("Router CPU for a Release, to a plain function's", "Release's CPU us", "plain function's CPU us", "<= 1.05"),
    ("Router CPU during a rollout, to outside one", "rollout's CPU us", "Release's CPU us", "<= 1.15"),
    ("The same for a browser with its cookie", "rollout's CPU with a cookie us", "Release's CPU us", "<= 1.15"),
    ("Warm rate with logs kept, to with none", "logged requests/s", "unlogged requests/s", ">= 0.9"),
    ("Search for a request in 10 million lines, to 1", "search in 10 million ms", "search in 1 million ms", "<= 2"),
    ("Node handler in Fission's form, to node:http", "fission form requests/s", "node:http requests/s", ">= 0.6"),
    ("The same as fetch", "fetch form requests/s", "node:http requests/s", ">= 0.6"),
    ("Fission's form through a router", "routed fission form requests/s", "node:http requests/s", ">= 0.4"),
    ("fetch through a router", "routed fetch form requests/s", "node:http requests/s", ">= 0.4"),
    ("Longest wait at 1,000 connections, to the median", "longest wait ms", "median wait ms", "<= 10"),
    ("The same through a router", "routed longest wait ms", "routed median wait ms", "<= 10"),
    ("Python handler, to the view on Granian", "python handler requests/s", "granian requests/s", ">= 0.8"),
    ("Express app, to behind nginx", "routed express requests/s", "express behind nginx requests/s", ">= 0.9"),
    ("FastAPI app, to behind nginx", "routed fastapi requests/s", "fastapi behind nginx requests/s", ">= 0.9"),
    ("Static file, to nginx", "routed file requests/s", "nginx's file requests/s", ">= 0.5"),
    ("Cold start, to the released environment's load", "cold ms", "released load and answer ms", "<= 0.35"),
    ("The same with variables, to none", "cold with variables ms", "cold ms", "<= 1.2"),
    ("Cold start of Express, to `node server.js`", "cold express ms", "express by hand ms", "<= 1"),
    ("The same, to `npm start`", "cold express ms", "express by npm ms", ""),
    ("Cold start of FastAPI, to `uvicorn`", "cold fastapi ms", "fastapi by hand ms", "<= 1"),
    ("Deploy among 10, to the peer's", "deploy ms", "peer", "<= 0.25"),
    ("Gitea's share of that, to the peer's deploy", "push to webhook ms", "peer deploy ms", ""),
    ("Deploy with a build, to the peer's", "built deploy ms", "peer", "<= 1"),
    ("Deploy in the large repository, to among 10", "large deploy ms", "deploy ms", "<= 2"),
    ("All functions changed, to the last release", "all changed s", "all changed with the last release s", "<= 0.333"),
    ("Change with 50 dependencies, to none", "change with 50 dependencies ms", "change with none ms", "<= 1.5"),
    ("The same under dev", "dev's change with 50 dependencies ms", "dev's change with none ms", "<= 1.5"),
    ("Go change with 50 modules, to none", "Go: change with 50 dependencies ms", "Go: change with none ms", "<= 1.5"),
    ("The same under dev", "Go: dev's change with 50 dependencies ms", "Go: dev's change with none ms", "<= 1.5"),
    ("Rollback, to a deploy", "rollback ms", "deploy ms", "<= 0.5"),
    ("Memory of the installation, to the peer's", "installation MiB", "peer", ""),
    ("The same, with shared pages counted once", "installation, shared pages once, MiB", "peer", ""),
    ("The same, to its budget of 64 MiB", "installation, shared pages once, MiB", 64, "<= 1"),
    ("Memory of a sidecar, to the peer's", "sidecar MiB", "peer", "<= 0.1"),
    ("Upload rate, to the peer's", "upload MiB/s", "peer", ">= 2"),
    ("Download rate, to the peer's", "download MiB/s", "peer", ">= 1"),
    ("First request to an idle wasm function, to a cold start", "wasm first ms", "cold ms", "<= 0.1"),
    ("Warm rate of the host, to `wasmtime serve`'s", "host requests/s", "wasmtime requests/s", ">= 0.8"),
    ("The same through a router", "routed wasm requests/s", "wasmtime requests/s", ""),
    ("Three-step runs a second, to DBOS's", "runs/s", "DBOS runs/s", ">= 1"),
    ("The same, to Restate's", "runs/s", "Restate runs/s", ""),
    ("One run's latency, to DBOS's", "run ms", "DBOS run ms", "<= 1"),
    ("The same, to Restate's", "run ms", "Restate run ms", ""),
    *(
        (f"{label}, on {store}", f"{store}: {measure}", f"{store}: {divisor}", target)
        for store in ("SQLite", "PostgreSQL")
        for label, measure, divisor, target in [
            ("A job's start, to a direct call and a commit", "job's start ms", "direct call and commit ms", "<= 3"),
            ("A state read, to a warm call", "state read ms", "private call ms", "<= 2"),
            ("Jobs a second at ten times the backlog", "jobs/s of ten backlogs", "jobs/s of one backlog", ">= 0.9"),
        ]
    ),
]
GROWTH = " x10"
# What may grow less than the size does.
GROWTH_TARGETS = {f"one change ms{GROWTH}": "<= 3"}


def spread(values):
    return f"{median(values):.4g} ({min(values):.4g} to {max(values):.4g})"


class Results:
    def __init__(self):
        # By measure, then installation, then round.
        self._samples = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))

    def recorder(self, installation, round_number):
        def record(measure, value):
            print(f"  {measure}: {value:.4g}", file=sys.stderr, flush=True)
            self._samples[measure][installation][round_number].append(value)

        return record

    def _rounds(self, measure, installation):
        return {number: median(values) for number, values in self._samples[measure].get(installation, {}).items()}

    def report(self):
        names = list(dict.fromkeys(name for measured in self._samples.values() for name in measured))
        measures = list(self._samples)
        print(f"\n| Measure: median of the rounds (least to most) | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
        for measure in measures:
            rounds = [self._rounds(measure, name).values() for name in names]
            print(f"| {measure} | {' | '.join(spread(it) if it else '' for it in rounds)} |")
        growth = [
            (f"{it}, to a tenth of the size", it, it.removesuffix(GROWTH), GROWTH_TARGETS.get(it, "<= 10"))
            for it in measures
            if GROWTH in it
        ]
        print(f"\n| Ratio | {' | '.join(names)} | Target |\n|---|{'---|' * len(names)}---|")
        for label, measure, divisor, target in RATIOS + growth:
            cells = [self._ratio(name, names, measure, divisor) for name in names]
            if any(cells):
                print(f"| {label} | {' | '.join(cells)} | {target} |")

    def _ratio(self, name, names, measure, divisor):
        if isinstance(divisor, int):
            below = dict.fromkeys(self._rounds(measure, name), divisor)
        elif divisor.startswith("peer"):
            theirs = divisor.removeprefix("peer").strip() or measure
            below = self._rounds(theirs, names[-1]) if name != names[-1] else {}
        else:
            below = self._rounds(divisor, name)
        ratios = [value / below[number] for number, value in self._rounds(measure, name).items() if below.get(number)]
        return spread(ratios) if ratios else ""
