"""Measures each installation in turn, for several rounds, and prints ratios with their spread."""

import argparse
import sys

from benchmarks import (
    apps,
    background,
    dependencies,
    deploys,
    handlers,
    logs,
    many_pods,
    proofs,
    rollouts,
    runs,
    scale,
    serving,
    storage,
    wasm,
)
from benchmarks.installation import Installation, alone
from benchmarks.results import Results
from harness.manifests import image

WORKS = {
    "memory": serving.memory,
    "warm": serving.warm,
    "rollout": rollouts.measure,
    "logs": logs.measure,
    "node": handlers.node,
    "connections": handlers.connections,
    "python": handlers.python,
    "cold": handlers.cold,
    "apps": apps.servers,
    "static": apps.static,
    "deploy": deploys.small,
    "build": deploys.built,
    "dependencies": dependencies.measure,
    "storage": storage.transfer,
    "large": deploys.large,
    "verify": proofs.measure,
    "wasm": wasm.measure,
    "jobs": background.measure,
    "runs": runs.measure,
    "functions": scale.functions,
    "repositories": scale.repositories,
    "pods": many_pods.measure,
}
OURS_ONLY = {
    "rollout",
    "logs",
    "node",
    "connections",
    "python",
    "apps",
    "static",
    "dependencies",
    "large",
    "verify",
    "wasm",
    "jobs",
    "runs",
    "functions",
    "repositories",
    "pods",
}


def main():
    parser = argparse.ArgumentParser(prog="tests/bench", description=__doc__)
    parser.add_argument(
        "installations",
        nargs="+",
        metavar="HOME:WORK",
        help="the namespace that an installation is in, and an empty one that it serves",
    )
    parser.add_argument("--only", default="memory,warm,cold,deploy,build,storage,large", help=", ".join(WORKS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=4, help="of each load")
    parser.add_argument(
        "--functions", type=int, default=1000, help="in the large repository; `functions` has ten times"
    )
    parser.add_argument("--changed", type=int, default=200, help="functions in the commit of `verify`")
    parser.add_argument(
        "--released", action="store_true", help="give `verify` a peer: what `tests/cluster released` has built"
    )
    parser.add_argument("--pods", type=int, default=10_000, help="that `pods` simulates, after a tenth of them")
    parser.add_argument("--env-image", default=image("env-node"), help="a Node environment")
    parser.add_argument("--builder-image", default=image("builder-binary"), help="has a command `build` that copies")
    parser.add_argument("--nginx-image", default=image("nginx"))
    parser.add_argument("--fission-cli", default="fission", help="deploys where there is no Meitner")
    parser.add_argument("--wasmtime", default="wasmtime", help="the peer of the WebAssembly host")
    parser.add_argument("--peers", metavar="DIR", help="has the npm packages of DBOS and Restate, for `runs`")
    parser.add_argument("--peers-node", default="node", help="runs their apps; Restate needs version 22 or later")
    options = parser.parse_args()
    works = options.only.split(",")
    if unknown := set(works) - set(WORKS):
        parser.error(f"there is no work {', '.join(unknown)}")
    if "runs" in works and not options.peers:
        parser.error("the work `runs` needs --peers")

    installations = [Installation(*given.split(":"), options) for given in options.installations]
    results = Results()
    try:
        for number in range(options.rounds):
            for installation in installations:
                with alone(installation, installations):
                    for name in (it for it in works if installation.is_meitner or it not in OURS_ONLY):
                        print(f"round {number + 1}, {installation.name}: {name}", file=sys.stderr, flush=True)
                        with installation.emptied():
                            WORKS[name](installation, results.recorder(installation.name, number))
    finally:
        results.report()


main()
