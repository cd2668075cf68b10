//! The fetcher's interface: how it is started, and what it answers.
//!
//! # Containers
//!
//! A function pod runs `meitner-fetcher` with [`Flags::to_args`] and the variable [`POD_UID_ENV`]. It shares three
//! `emptyDir` volumes with the runtime: [`CODE_DIR`], [`SECRETS_DIR`] and [`CONFIGS_DIR`]. It needs no other writable
//! path, no privilege and no token.
//!
//! A build pod runs the same binary twice more: `meitner-fetcher install PATH` in an init container copies it to a
//! volume, and `meitner-fetcher builder DIR` runs that copy in the builder image.
//!
//! # Endpoints, on [`PORT`]
//!
//! | Request | Answer |
//! |---|---|
//! | `GET /healthz` | 200 |
//! | `GET /readiness-healthz` | 200 once the runtime's port accepts and any startup claim is loaded; else 503 and why |
//! | `GET /state` | [`State`] |
//! | `POST /claim` | A sealed [`crate::claim::Claim`]. 200 when the function is loaded, or the build has begun |
//! | `POST /grant` | A [`crate::calls::Standing::Renewable`]. 200 if it has renewed the grant behind `MEITNER_URL` |
//! | `GET /stopping/SECONDS` | A `preStop` hook. 200 once the pod is released, or after that many seconds |
//! | `POST /release` | 200. It releases the pod |
//! | `GET /wsevent/start`, `/wsevent/end` | 200 |
//!
//! `/state`, `/claim`, `/grant` and `/release` take [`crate::seal::pod_token`] as a bearer token. The body of their errors
//! is a [`ClaimError`].

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::calls::HeldGrant;
use crate::seal::PublicKey;

/// Where the fetcher listens.
pub const PORT: u16 = 8000;
/// Where it listens beside an app, as many servers take 8000 for themselves.
pub const PORT_BESIDE_APP: u16 = 18000;
/// Where the builder listens, on loopback.
pub const BUILDER_PORT: u16 = 8001;
/// Where an environment listens, for both loading and calls.
pub const RUNTIME_PORT: u16 = 8888;

/// How long a pod that is to stop may go on with its requests and its background work, unless its Environment says.
pub const DEFAULT_GRACE_SECONDS: i64 = 30;

/// The fetcher's path in the platform's image.
pub const BINARY: &str = "/usr/local/bin/meitner-fetcher";
/// The build command of a Package and an Environment that name none.
pub const DEFAULT_BUILD_COMMAND: &str = "/build";
/// The directory in which the runtime finds a function's code.
pub const CODE_DIR: &str = "/userfunc";
/// A file that a runtime keeps in [`CODE_DIR`] while its function works in the background, as with `waitUntil`.
pub const BUSY_MARK: &str = ".meitner-busy";
/// A file that a runtime makes in [`CODE_DIR`] before it listens, if it reads `variables` in a request to load.
pub const VARIABLES_MARK: &str = ".meitner-takes-variables";
/// A file that a runtime with no function puts into [`CODE_DIR`] before it listens, if it can start copies of itself.
///
/// It holds a port on loopback. For each connection there, the runtime starts a fresh server as a child, and answers
/// with that one's port on a line. When the caller ends its side, the runtime ends the child. It then sends the line
/// `clean` if no process and no temporary file was left behind, and closes the connection.
pub const CHILDREN_MARK: &str = ".meitner-children";
/// The directory in which the runtime finds the keys of Secrets.
pub const SECRETS_DIR: &str = "/secrets";
/// The directory in which it finds the keys of ConfigMaps.
pub const CONFIGS_DIR: &str = "/configs";

/// The path of the liveness probe.
pub const HEALTH_PATH: &str = "/healthz";
/// The path of the readiness probe.
pub const READINESS_PATH: &str = "/readiness-healthz";
/// The path that answers with a [`State`].
pub const STATE_PATH: &str = "/state";
/// A query for [`STATE_PATH`] that leaves out what the pod holds, which can be thousands of functions.
pub const KEY_ONLY: &str = "only=key";
/// The path that takes a sealed claim.
pub const CLAIM_PATH: &str = "/claim";
/// The path that takes the renewal of a grant.
pub const GRANT_PATH: &str = "/grant";
/// The path of the runtime's `preStop` hook, which is followed by the most seconds to wait.
pub const STOPPING_PATH: &str = "/stopping/";
/// The path at which the executor ends that hook.
pub const RELEASE_PATH: &str = "/release";

/// The header that tells an environment for how many seconds its request to load will be waited for.
pub const LOAD_TIMEOUT_HEADER: &str = "x-meitner-timeout";

/// The variable that holds `metadata.uid`, from the downward API. Set it on the fetcher's container only.
pub const POD_UID_ENV: &str = "POD_UID";

/// The fetcher's command line. Flags take one dash or two, and their value after `=` or as the next argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flags {
    /// `-trust KEY`, repeated: whose claims to take. With none, every claim is refused.
    pub trusted: Vec<PublicKey>,
    /// `-infinite`: take many claims, for `allowedFunctionsPerContainer: infinite`.
    pub infinite: bool,
    /// `-specialize-on-startup`: load this claim now, and again whenever the runtime restarts.
    pub startup: Option<Startup>,
    /// `-secret-dir`: where to write the keys of Secrets.
    pub secrets_dir: PathBuf,
    /// `-cfgmap-dir`: where to write the keys of ConfigMaps.
    pub configs_dir: PathBuf,
    /// The one positional argument: where to put code.
    pub code_dir: PathBuf,
    /// `-port`: where to listen.
    pub port: u16,
    /// `-runtime-port`: the loopback port of the runtime, or in a build pod of the builder.
    pub runtime_port: u16,
}

/// Where the startup claim comes from. It is the plain JSON of a [`crate::claim::Claim`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Startup {
    /// `-specialize-request JSON`. Anyone who can read the pod can read it, so mount secrets instead of listing them.
    Inline(String),
    /// `-specialize-request-file PATH`
    File(PathBuf),
}

/// What is wrong with the fetcher's command line.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlagError {
    /// There is no flag of this name.
    #[error("unknown flag -{0}")]
    Unknown(String),
    /// The flag of this name came last, with no value.
    #[error("-{0} needs a value")]
    MissingValue(String),
    /// A flag's value cannot be parsed.
    #[error("-{flag} cannot be {value:?}")]
    BadValue {
        /// The flag's name.
        flag: String,
        /// What it was given.
        value: String,
    },
    /// Only one of the two flags of a startup claim was given.
    #[error("-specialize-on-startup and one of -specialize-request and -specialize-request-file go together")]
    IncompleteStartup,
}

impl Default for Flags {
    fn default() -> Self {
        Self {
            trusted: Vec::new(),
            infinite: false,
            startup: None,
            secrets_dir: SECRETS_DIR.into(),
            configs_dir: CONFIGS_DIR.into(),
            code_dir: CODE_DIR.into(),
            port: PORT,
            runtime_port: RUNTIME_PORT,
        }
    }
}

impl Flags {
    /// The container's `args`. Kubernetes expands `$(NAME)` and `$$` in them, which an inline claim is safe from.
    pub fn to_args(&self) -> Vec<String> {
        let mut args: Vec<String> = self.trusted.iter().map(|key| format!("-trust={key}")).collect();
        if self.infinite {
            args.push("-infinite".into());
        }
        if let Some(startup) = &self.startup {
            args.push("-specialize-on-startup".into());
            args.push(match startup {
                // In JSON a dollar sign can only be inside a string, where the escape means the same.
                Startup::Inline(json) => format!("-specialize-request={}", json.replace('$', "\\u0024")),
                Startup::File(path) => format!("-specialize-request-file={}", path.display()),
            });
        }
        args.extend([
            format!("-port={}", self.port),
            format!("-runtime-port={}", self.runtime_port),
            format!("-secret-dir={}", self.secrets_dir.display()),
            format!("-cfgmap-dir={}", self.configs_dir.display()),
            self.code_dir.display().to_string(),
        ]);
        args
    }

    /// Reads the arguments that follow the program's name.
    pub fn parse(args: impl IntoIterator<Item = String>) -> Result<Self, FlagError> {
        let mut flags = Self::default();
        let mut on_startup = false;
        let mut args = args.into_iter();
        while let Some(arg) = args.next() {
            if !arg.starts_with('-') {
                flags.code_dir = arg.into();
                continue;
            }
            let arg = arg.trim_start_matches('-');
            let (flag, attached) = arg.split_once('=').map_or((arg, None), |(flag, value)| (flag, Some(value)));
            let mut value = || {
                attached.map(str::to_owned).or_else(|| args.next()).ok_or_else(|| FlagError::MissingValue(flag.into()))
            };
            match flag {
                "trust" => flags.trusted.push(parsed(flag, &value()?)?),
                "infinite" => flags.infinite = parsed(flag, attached.unwrap_or("true"))?,
                "specialize-on-startup" => on_startup = parsed(flag, attached.unwrap_or("true"))?,
                "specialize-request" => flags.startup = Some(Startup::Inline(value()?)),
                "specialize-request-file" => flags.startup = Some(Startup::File(value()?.into())),
                "secret-dir" => flags.secrets_dir = value()?.into(),
                "cfgmap-dir" => flags.configs_dir = value()?.into(),
                "port" => flags.port = parsed(flag, &value()?)?,
                "runtime-port" => flags.runtime_port = parsed(flag, &value()?)?,
                _ => return Err(FlagError::Unknown(flag.into())),
            }
        }
        if on_startup != flags.startup.is_some() {
            return Err(FlagError::IncompleteStartup);
        }
        Ok(flags)
    }
}

fn parsed<T: std::str::FromStr>(flag: &str, value: &str) -> Result<T, FlagError> {
    value.parse().map_err(|_| FlagError::BadValue { flag: flag.into(), value: value.into() })
}

/// The first character of a build command that only a shell would understand. Commands run without one.
pub fn shell_syntax(command: &str) -> Option<char> {
    command.trim().chars().find(|character| ";|&$()<>`\n".contains(*character))
}

/// The answer to `GET /state`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// The X25519 key to seal the next claim to. It serves one claim and is then replaced.
    pub key: PublicKey,
    /// The claims taken so far, the startup claim included. Empty in a free pod.
    pub holds: Vec<HeldClaim>,
    /// Set once a build is claimed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<BuildProgress>,
    /// Whether the runtime has left a [`BUSY_MARK`], and so should not be stopped yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub busy: bool,
    /// Whether the runtime has left a [`VARIABLES_MARK`], so that a claim can bring a function's variables. An older
    /// fetcher says nothing, and would drop them.
    #[serde(default, rename = "takesVariables", skip_serializing_if = "Option::is_none")]
    pub takes_variables: Option<bool>,
    /// Set once a function's calls are relayed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<HeldGrant>,
}

/// A claim that a pod has taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldClaim {
    /// The claim's id.
    pub id: String,
    /// The claim's labels, as they were sent.
    pub labels: BTreeMap<String, String>,
    /// How far its work is.
    pub phase: Phase,
}

/// How far a claim's work is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// The code is being fetched, loaded or built.
    Working,
    /// The function is loaded, or the build's output is stored.
    Done,
    /// The work has ended with this error.
    Failed(ClaimError),
}

/// What a build has written so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BuildProgress {
    /// The last lines of the log, with secret values masked.
    pub tail: String,
    /// The length of the whole log so far.
    pub log_bytes: u64,
    /// The whole log in storagesvc, once the build has ended.
    pub log_url: Option<String>,
    /// The deployment archive, once the build has succeeded.
    pub output: Option<BuildOutput>,
}

/// A deployment archive in storagesvc.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildOutput {
    /// Its address, with no grant.
    pub url: String,
    /// Its checksum, in hex.
    pub sha256: String,
}

/// Why a claim was not carried out. The message is fit for a status: it holds no grant and no secret of the claim's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ClaimError {
    /// What kind of error it is.
    pub fault: Fault,
    /// The cause, for a person.
    pub message: String,
}

/// The kinds of [`ClaimError`], sorted by what the caller does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    /// The runtime refused the code, the build failed, or the archive is not acceptable. The message carries the
    /// runtime's own words. Another pod would say the same.
    Code,
    /// The archive in storagesvc is gone, or is not what its checksum says. The build manager notices by itself,
    /// and rebuilds the Package if it has a source.
    LostArchive,
    /// The network, a disk or a server failed, or time ran out. Try again in another pod.
    Platform,
    /// The runtime closed the connection or stayed silent while it loaded. Its container's status and log say why.
    RuntimeDied,
    /// The pod does not trust the signer, or is not the pod that was meant. Do not use it.
    Refused,
    /// The pod holds another claim. Take another pod.
    Taken,
    /// Another claim used the key first. Read the state again and seal anew; the client does this by itself.
    StaleKey,
    /// The runtime cannot give proofs. The pod has taken nothing.
    Unsupported,
}

impl ClaimError {
    /// An error of any kind.
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self { fault, message: message.into() }
    }

    /// A [`Fault::Code`].
    pub fn code(message: impl Into<String>) -> Self {
        Self::new(Fault::Code, message)
    }

    /// A [`Fault::Platform`].
    pub fn platform(message: impl Into<String>) -> Self {
        Self::new(Fault::Platform, message)
    }

    /// Whether the same claim may succeed in another pod with nothing changed.
    pub fn is_retryable(&self) -> bool {
        matches!(self.fault, Fault::Platform | Fault::Refused | Fault::Taken | Fault::StaleKey)
    }

    /// The status with which the fetcher answers.
    pub fn status(&self) -> http::StatusCode {
        match self.fault {
            Fault::Code => http::StatusCode::UNPROCESSABLE_ENTITY,
            Fault::LostArchive => http::StatusCode::GONE,
            Fault::Platform => http::StatusCode::SERVICE_UNAVAILABLE,
            Fault::RuntimeDied => http::StatusCode::BAD_GATEWAY,
            Fault::Refused => http::StatusCode::UNAUTHORIZED,
            Fault::Taken => http::StatusCode::CONFLICT,
            Fault::StaleKey => http::StatusCode::PRECONDITION_FAILED,
            Fault::Unsupported => http::StatusCode::NOT_IMPLEMENTED,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Flags, FlagError> {
        Flags::parse(line.split_whitespace().map(str::to_owned))
    }

    #[test]
    fn flags_survive_the_command_line() {
        let flags = Flags {
            trusted: vec!["ab".repeat(32).parse().unwrap()],
            infinite: true,
            startup: Some(Startup::File("/claim/claim.json".into())),
            code_dir: "/code".into(),
            port: 1,
            ..Flags::default()
        };
        assert_eq!(Flags::parse(flags.to_args()), Ok(flags));
    }

    #[test]
    fn an_inline_claim_gives_kubernetes_nothing_to_expand() {
        let flags = Flags { startup: Some(Startup::Inline(r#""$(POD_UID) $$""#.into())), ..Flags::default() };
        assert!(!flags.to_args().concat().contains('$'));
        let Some(Startup::Inline(json)) = Flags::parse(flags.to_args()).unwrap().startup else { panic!("no claim") };
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), "$(POD_UID) $$");
    }

    #[test]
    fn values_may_follow_their_flag() {
        let flags = parse("-secret-dir /s --cfgmap-dir /c /u").unwrap();
        assert_eq!((flags.secrets_dir, flags.configs_dir, flags.code_dir), ("/s".into(), "/c".into(), "/u".into()));
    }

    #[test]
    fn mistakes_are_named() {
        assert_eq!(parse("-nope"), Err(FlagError::Unknown("nope".into())));
        assert_eq!(parse("-port"), Err(FlagError::MissingValue("port".into())));
        assert_eq!(parse("-trust=zz").unwrap_err().to_string(), r#"-trust cannot be "zz""#);
        assert_eq!(parse("-specialize-on-startup"), Err(FlagError::IncompleteStartup));
    }
}
