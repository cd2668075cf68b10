"""Go apps whose modules are vendored, so that building them needs no network."""

from harness.git import Files

FILES_EACH = 10
FUNCTIONS_EACH = 20

SERVER = """package main

import (
	"fmt"
	"net/http"
	"os"
)

func main() {
	http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ANSWER") })
	panic(http.ListenAndServe(os.Getenv("HOST")+":"+os.Getenv("PORT"), nil))
}
"""


def _source(package: str, file: int) -> str:
    """A file whose functions are all linked into a program that imports its package."""
    names = [f"f{file}x{number}" for number in range(FUNCTIONS_EACH)]
    functions = "".join(f'func {name}(n int) string {{ return fmt.Sprint("{name}", n) }}\n' for name in names)
    use = "".join(f"\t_ = {name}(1)\n" for name in names)
    return f'package {package}\n\nimport "fmt"\n\n{functions}\nfunc init() {{\n{use}}}\n'


def dependencies(count: int) -> Files:
    """The go.mod and the vendored modules `dep0` and so on, with a file of the main package that imports each."""
    modules = [f"example.test/dep{number}" for number in range(count)]
    files: Files = {
        "go.mod": "module example.test/app\n\ngo 1.21\n" + "".join(f"require {it} v1.0.0\n" for it in modules),
        "imports.go": "package main\n" + "".join(f'import _ "{it}"\n' for it in modules),
    }
    if modules:
        files["vendor/modules.txt"] = "".join(f"# {it} v1.0.0\n## explicit; go 1.21\n{it}\n" for it in modules)
    for number, module in enumerate(modules):
        for file in range(FILES_EACH):
            files[f"vendor/{module}/file{file}.go"] = _source(f"dep{number}", file)
    return files


def server(answer: str) -> Files:
    """A server that answers with a word."""
    return {"main.go": SERVER.replace("ANSWER", answer)}
