//! The files of the Node, Python and Go environments, by name.

#![warn(missing_docs)]

/// The name and the text of each of an environment's files.
pub type Files = &'static [(&'static str, &'static str)];

macro_rules! files {
    ($directory:literal: $($name:literal),*) => { &[$(($name, include_str!(concat!($directory, "/", $name)))),*] };
}

/// The Node environment's server and its builder's command.
pub const NODE: Files = files!(
    "node":
    "accept.js", "background.js", "build", "children.js", "client.js", "express.js", "fetch.js", "fission.js",
    "forms.js", "http.js", "invoke.js", "lambda.js", "lines.js", "listener.js", "load.js", "package-lock.json",
    "package.json", "request.js", "server.js", "signature.js", "warm.cjs", "warm.js"
);
/// The Go builder's command.
pub const GO: Files = files!("go": "build");
/// The Python environment's server and its builder's command.
pub const PYTHON: Files = files!(
    "python":
    "build", "meitner_asgi.py", "meitner_background.py", "meitner_children.py", "meitner_client.py",
    "meitner_control.py", "meitner_dispatch.py", "meitner_flask.py", "meitner_forms.py", "meitner_invoke.py",
    "meitner_lambda.py", "meitner_lines.py", "meitner_loader.py", "meitner_request.py", "meitner_warm.py",
    "meitner_wsgi.py", "requirements.txt", "server.py"
);
