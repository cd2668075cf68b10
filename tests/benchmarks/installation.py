"""One installation that serves Fission's resources."""

from contextlib import ExitStack, contextmanager

from benchmarks.machine import settle
from harness import Kubectl, eventually
from harness.manifests import executor, fission, literal

KINDS = "httptriggers,functions,packages,environments"


class Installation:
    def __init__(self, home, work, options):
        self.name, self.options = home, options
        self.home, self.kube = Kubectl(home), Kubectl(work)
        self.is_meitner = bool(self.home.get("deployment", "reconciler"))
        assert not self.kube.items(KINDS), f"the benchmark empties {work}, and it is in use"

    @property
    def router_pod(self):
        return self.home.ready_pods("svc=router")[0]

    @property
    def router(self):
        return self.home.pod(self.router_pod, 8888)

    def reference(self, name):
        return {"name": name, "namespace": self.kube.namespace}

    def environment(self, name, image, poolsize, container=None, **spec):
        runtime = {"image": image, **({"container": {"name": name, **container}} if container else {})}
        return fission(
            "Environment", name, version=3, poolsize=poolsize, terminationGracePeriod=1, runtime=runtime, **spec
        )

    def function(self, name, environment, archive, entry="", **spec):
        """A Package, a Function and a route at /<name>, with every field that Fission needs."""
        common = {"environment": self.reference(environment)}
        strategy = executor("poolmgr", SpecializationTimeout=120)
        strategy["InvokeStrategy"]["StrategyType"] = "execution"
        package = {"packageref": self.reference(name), "functionName": entry}
        spec = {"functionTimeout": 60, "concurrency": 1, "requestsPerPod": 64, "idletimeout": 120, **strategy, **spec}
        route = {"relativeurl": f"/{name}", "methods": ["GET"], "functionref": {"type": "name", "name": name}}
        objects = [
            fission("Package", name, **common, **archive),
            fission("Function", name, **common, package=package, **spec),
            fission("HTTPTrigger", name, **route),
        ]
        return [{**it, "metadata": self.reference(name)} for it in objects]

    def apply_function(self, name, environment, code, **spec):
        self.kube.apply(*self.function(name, environment, {"deployment": {"type": "literal", **literal(code)}}, **spec))

    def wait_pool(self, size):
        eventually(lambda: len(self.kube.ready_pods("managed=true")) >= size)
        settle()

    def wait_refill(self, function):
        """Waits until the pod that a function has taken is replaced, and every pool is full."""
        eventually(lambda: self.kube.ready_pods(f"functionName={function}"))
        self.wait_pool(sum(it["spec"].get("poolsize", 0) for it in self.kube.items("environments")))

    @contextmanager
    def emptied(self):
        try:
            yield
        finally:
            groups = {"meitner.dev": ["repositories"] * self.is_meitner, "fission.io": KINDS.split(",")}
            groups["fission.io"] += ["workflows"] * self.is_meitner
            for group, kinds in groups.items():
                for kind in kinds:
                    path = f"/apis/{group}/v1/namespaces/{self.kube.namespace}/{kind}"
                    # A large collection takes several tries, as the API server gives each a minute.
                    eventually(lambda path=path: self.kube("delete", "--raw", path), 1800)
            eventually(lambda: not self.kube.items(KINDS))
            # Were the pods deleted at once, an executor that lags would start them again.
            settle()
            delete = ["delete", "deployments,pods", "--all", "--grace-period=1", "--wait=false"]
            eventually(lambda: self.kube(*delete) and not self.kube.items("pods"))


@contextmanager
def stopped(installation):
    home = installation.home
    before = {it["metadata"]["name"]: it["spec"]["replicas"] for it in home.items("deployments")}
    home("scale", "deployments", "--all", "--replicas=0")
    try:
        eventually(lambda: not home.items("pods", "svc"))
        yield
    finally:
        for name, count in before.items():
            home("scale", f"deployment/{name}", f"--replicas={count}")


@contextmanager
def alone(installation, installations):
    with ExitStack() as stack:
        for other in (it for it in installations if it is not installation):
            stack.enter_context(stopped(other))
        for deployment in installation.home.items("deployments"):
            installation.home("rollout", "status", f"deployment/{deployment['metadata']['name']}", "--timeout=180s")
        yield
