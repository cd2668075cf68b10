//! Empty databases for tests. One PostgreSQL serves the whole test binary, on a Unix socket.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use meitner_store_protocol::new_id;

use crate::{Location, database};

/// Prints the socket's directory. It clears up when its input closes, which is when the tests end in any way.
const SERVER_SCRIPT: &str = r#"
    set -e
    directory=$(mktemp -d /tmp/meitner-postgres.XXXXXX)
    trap '"$0/pg_ctl" stop -D "$directory/data" -m immediate >/dev/null 2>&1 || true; rm -rf "$directory"' EXIT
    trap 'exit 1' INT TERM
    "$0/initdb" -D "$directory/data" -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null
    "$0/pg_ctl" start -D "$directory/data" -l "$directory/log" -w \
        -o "-k $directory -p 5432 -c listen_addresses= -c fsync=off -c max_connections=300" >/dev/null
    echo "$directory"
    cat >/dev/null
"#;

/// The script, and the directory that it printed.
static SERVER: LazyLock<(Child, String)> = LazyLock::new(|| {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let programs: Option<PathBuf> =
        versions.map(|entry| entry.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max();
    let programs = programs.expect("these tests need PostgreSQL's server: install Debian's package `postgresql`");
    // PostgreSQL refuses to run as root.
    let shell: &[&str] = if rustix::process::geteuid().is_root() {
        &["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups", "sh"]
    } else {
        &["sh"]
    };
    let mut command = Command::new(shell[0]);
    command.args(&shell[1..]).args(["-c", SERVER_SCRIPT]).arg(programs).current_dir("/");
    #[allow(clippy::zombie_processes, reason = "it outlives the tests")]
    let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut directory = String::new();
    BufReader::new(script.stdout.take().unwrap()).read_line(&mut directory).unwrap();
    assert!(!directory.is_empty(), "PostgreSQL did not start");
    (script, directory.trim().to_owned())
});

pub fn new_postgres() -> Location {
    let location = |name: &str| Location::Postgres(format!("host={} user=postgres dbname={name}", SERVER.1));
    let name = format!("test_{}", new_id());
    database::connect(&location("postgres")).unwrap().script(&format!("CREATE DATABASE {name}")).unwrap();
    location(&name)
}
