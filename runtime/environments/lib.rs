//! The files of the Node, Python and Go environments, by name.

pub type Files = &'static [(&'static str, &'static str)];

macro_rules! files {
    ($directory:literal: $($name:literal),*) => { &[$(($name, include_str!(concat!($directory, "/", $name)))),*] };
}

pub const NODE: Files =
    files!("node": "build", "invoke.js", "load.js", "package-lock.json", "package.json", "server.js");
pub const GO: Files = files!("go": "build");
pub const PYTHON: Files =
    files!("python": "build", "meitner_dispatch.py", "meitner_loader.py", "requirements.txt", "server.py");
