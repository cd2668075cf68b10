//! Repositories made by the real `git`, and a server on loopback in front of its `upload-pack`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

fn command(directory: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Test").env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    command
}

pub fn run(directory: &Path, program: &str, arguments: &[&str]) -> String {
    let output = command(directory, program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{program} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Writes a private key to `name`, and returns its public line.
pub fn ssh_key(directory: &Path, name: &str, kind: &str) -> String {
    run(directory, "ssh-keygen", &["-q", "-t", kind, "-N", "", "-C", "", "-f", name]);
    std::fs::read_to_string(directory.join(format!("{name}.pub"))).unwrap().trim().to_owned()
}

pub struct Repo(pub PathBuf);

impl Repo {
    pub fn git(&self, arguments: &[&str]) -> String {
        run(&self.0, "git", arguments)
    }

    pub fn commit(&self, path: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::create_dir_all(self.0.join(path).parent().unwrap()).unwrap();
        std::fs::write(self.0.join(path), content).unwrap();
        self.git(&["add", path]);
        self.git(&["commit", "-qm", &format!("Write {path}")]);
        self.git(&["rev-parse", "HEAD"])
    }

    pub fn add_submodule(&self, path: &str, url: &str, commit: &str) -> String {
        self.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
        let earlier = std::fs::read_to_string(self.0.join(".gitmodules")).unwrap_or_default();
        self.commit(".gitmodules", format!("{earlier}[submodule \"{path}\"]\npath = {path}\nurl = {url}\n"))
    }
}

#[derive(Clone, Default)]
pub enum Behaviour {
    #[default]
    Serve,
    /// Serves only requests with this `Authorization`.
    Demand(&'static str),
    RedirectTo(String),
    Fail,
    Hang,
    /// Sends a reference every few milliseconds, for ever.
    Drip,
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub authorization: Option<String>,
    pub bytes_sent: usize,
}

pub struct Server {
    pub root: TempDir,
    pub url: String,
    state: Arc<Mutex<(Behaviour, Vec<Exchange>)>>,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { root: tempfile::tempdir().unwrap(), url, state: Arc::default() };
        let (root, state) = (server.root.path().to_owned(), server.state.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (root, state) = (root.clone(), state.clone());
                std::thread::spawn(move || answer(stream?, &root, &state));
            }
        });
        server
    }

    pub fn repo(&self, name: &str) -> Repo {
        run(self.root.path(), "git", &["init", "-qb", "main", name]);
        Repo(self.root.path().join(name))
    }

    pub fn behave(&self, behaviour: Behaviour) {
        self.state.lock().unwrap().0 = behaviour;
    }

    /// The requests since the last call.
    pub fn exchanges(&self) -> Vec<Exchange> {
        std::mem::take(&mut self.state.lock().unwrap().1)
    }
}

fn answer(mut stream: TcpStream, root: &Path, state: &Mutex<(Behaviour, Vec<Exchange>)>) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
    let mut request = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut request)?;
    let (path, authorization) = (head[0].split(' ').nth(1).unwrap(), header("authorization: "));
    let behaviour = state.lock().unwrap().0.clone();
    let advertisement = "200 OK\r\ncontent-type: application/x-git-upload-pack-advertisement";
    let preamble = "001e# service=git-upload-pack\n0000";
    let repository = root.join(path.split('/').nth(1).unwrap());
    let (status, body) = match behaviour {
        Behaviour::Hang => return reader.read_to_end(&mut request).map(drop),
        Behaviour::Drip => {
            write!(stream, "HTTP/1.1 {advertisement}\r\n\r\n{preamble}")?;
            loop {
                writeln!(stream, "003a{} refs/heads/a", "1".repeat(40))?;
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        }
        Behaviour::Fail => ("503 Service Unavailable".into(), Vec::new()),
        Behaviour::RedirectTo(url) => (format!("302 Found\r\nlocation: {url}{path}"), Vec::new()),
        Behaviour::Demand(wanted) if authorization.as_deref() != Some(wanted) => {
            ("401 Unauthorized".into(), head.join("\n").into_bytes())
        }
        _ if !repository.exists() => ("404 Not Found".into(), Vec::new()),
        _ if request.is_empty() => {
            (advertisement.into(), [preamble.into(), upload_pack(&repository, &["--advertise-refs"], &[])].concat())
        }
        _ => (
            "200 OK\r\ncontent-type: application/x-git-upload-pack-result".into(),
            upload_pack(&repository, &[], &request),
        ),
    };
    state.lock().unwrap().1.push(Exchange { authorization, bytes_sent: body.len() });
    write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len())?;
    stream.write_all(&body)
}

fn upload_pack(repository: &Path, options: &[&str], request: &[u8]) -> Vec<u8> {
    let mut git = command(repository, "git");
    git.args(["upload-pack", "--stateless-rpc"]).args(options).arg(".");
    let mut child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(request).unwrap();
    child.wait_with_output().unwrap().stdout
}
