//! What detection is asked, and what it answers.

use std::collections::BTreeMap;
use std::fmt;

/// Where [`Dependencies::script`] goes in its source archive. The build command is `sh` and this path.
pub const INSTALL_SCRIPT: &str = ".meitner/install";

/// Where [`Recipe::build`] goes in the code's source archive. The build command is `sh` and this path.
pub const BUILD_SCRIPT: &str = ".meitner/build";

/// Where a Python function's dependencies are, in their archive and beneath the code. The Python environment looks there.
pub const PYTHON_PACKAGES: &str = ".meitner/python";

/// A language that needs no Environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Runtime {
    /// Node.js.
    Node,
    /// Python.
    Python,
    /// Go, which is compiled to a static program.
    Go,
    /// Shell scripts, and programs that need no interpreter.
    Binary,
}

impl Runtime {
    /// Every runtime.
    pub const ALL: [Self; 4] = [Self::Node, Self::Python, Self::Go, Self::Binary];

    /// Its name in `meitner.yaml`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Python => "python",
            Self::Go => "go",
            Self::Binary => "binary",
        }
    }

    /// The runtime that has this name in `meitner.yaml`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|runtime| runtime.name() == name)
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// What the user wrote about one function. The default asks about the repository's root, with nothing written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// `path`: the function's directory, from the repository's root, with no `.`, `..` or slash at either end.
    pub path: String,
    /// `include`: further files and directories, in the same form.
    pub include: Vec<String>,
    /// `runtime`.
    pub runtime: Option<Runtime>,
    /// `build`: a shell command, which runs in `path` in place of the detected one.
    pub build: Option<String>,
    /// `run`, `static` or `handler`.
    pub serve: Option<Written>,
}

/// What the user said is to serve. Paths start at [`Request::path`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Written {
    /// `run`: the shell command of a server.
    Run(String),
    /// `static`: a directory of files.
    Static(String),
    /// `handler`: `file.export`.
    Handler(String),
}

/// How to install, build and serve one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    /// The runtime that builds and runs it. It is `None` only for static files that need no build.
    pub runtime: Option<Runtime>,
    /// What was detected and why, a sentence each.
    pub reasons: Vec<String>,
    /// What deserves a look and stops nothing.
    pub warnings: Vec<String>,
    /// The directory of the repository that is the root of both archives: the function's own, or the repository's.
    pub root: String,
    /// The files and directories of the code's archive, from the repository's root. All exist, except perhaps those of
    /// [`Request::include`]. All are at or below `root`, and keep their paths from there.
    pub sources: Vec<String>,
    /// Further files for the code's archive, by their paths in it.
    pub generated: BTreeMap<String, String>,
    /// The step that installs dependencies, unless there are none or `build` must install them.
    pub dependencies: Option<Dependencies>,
    /// The script for [`BUILD_SCRIPT`], unless the code's archive is deployed as it is. It reads `$SRC_PKG`, with the
    /// dependencies unpacked there, and writes `$DEPLOY_PKG` without them.
    pub build: Option<String>,
    /// What answers requests.
    pub serve: Serve,
}

/// The step that installs dependencies. Its result is unpacked at the same root as the code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dependencies {
    /// The files that decide the result, from the repository's root. All exist, and keep their paths from [`Recipe::root`].
    pub files: Vec<String>,
    /// The script for [`INSTALL_SCRIPT`]. It reads `$SRC_PKG` and writes `$DEPLOY_PKG`.
    pub script: String,
    /// The directories that the script may make, from the archive's root.
    pub directories: Vec<String>,
    /// Whether the function needs them when it runs. If not, only its build does.
    pub needed_to_run: bool,
}

/// What answers a function's requests. Paths start at the package's root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Serve {
    /// A shell command that starts a server, from the package's root.
    Command(String),
    /// Files.
    Static {
        /// The directory to serve. The empty path is the root.
        directory: String,
        /// For a single-page app, the file in `directory` that answers for paths that have none.
        fallback: Option<String>,
    },
    /// A `functionName` for the runtime's environment.
    Handler(String),
}
