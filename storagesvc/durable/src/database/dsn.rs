//! PostgreSQL's connection strings. The client library knows all of them but how far a server's certificate is checked.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::OpenError;
use crate::sql::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A server that acknowledges nothing for this long is taken to be gone.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(8);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(2);

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verify {
    Nothing,
    Authority,
    AuthorityAndName,
}

/// A connection string that has been read.
pub struct Dsn {
    pub config: Config,
    pub verify: Verify,
    /// A file of authorities in PEM. Without one, the system's are trusted.
    pub ca_file: Option<String>,
}

/// Reads a URL or `key=value` pairs. `sslmode` and `sslrootcert` mean what they do to `psql`. No error quotes the password.
pub fn parse(text: &str) -> Result<Dsn, OpenError> {
    let text = text.trim();
    let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
    let (head, options, separator) = if is_url {
        let host = text.find('@').unwrap_or(0);
        let (head, query) = text.split_at(text[host..].find('?').map_or(text.len(), |mark| host + mark + 1));
        (head, query, "&")
    } else {
        ("", text, " ")
    };
    let decode = |value: &str| {
        if is_url {
            percent_decode_str(value).decode_utf8_lossy().into_owned()
        } else {
            value.trim_matches('\'').to_owned()
        }
    };
    let (mut mode, mut roots, mut others) = (None, None, Vec::new());
    for option in options.split(separator) {
        match option.split_once('=') {
            Some(("sslmode", value)) => mode = Some(decode(value)),
            Some(("sslrootcert", value)) => roots = Some(decode(value)),
            _ => others.push(option),
        }
    }

    let parsed = format!("{head}{}", others.join(separator)).parse::<Config>();
    let mut config = parsed.map_err(|error| OpenError::Invalid(Error::from(error).to_string()))?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(OpenError::Invalid("the connection string names no host".into()));
    }
    let implied = match roots.as_deref() {
        None => Verify::Nothing,
        Some("system") => Verify::AuthorityAndName,
        Some(_) => Verify::Authority,
    };
    let (ssl_mode, verify) = match mode.as_deref() {
        None if implied == Verify::AuthorityAndName => (SslMode::Require, implied),
        None => (config.get_ssl_mode(), implied),
        Some("disable") => (SslMode::Disable, Verify::Nothing),
        Some("allow" | "prefer") => (SslMode::Prefer, implied),
        Some("require") => (SslMode::Require, implied),
        Some("verify-ca") if implied == Verify::Authority => (SslMode::Require, implied),
        // A public authority signs for anybody, so its signature proves nothing without the name.
        Some("verify-ca" | "verify-full") => (SslMode::Require, Verify::AuthorityAndName),
        Some(other) => return Err(OpenError::Invalid(format!("{other:?} is not an sslmode"))),
    };
    config.ssl_mode(ssl_mode).keepalives_idle(KEEPALIVE_INTERVAL).keepalives_interval(KEEPALIVE_INTERVAL);
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(SILENCE_TIMEOUT);
    }
    if config.get_application_name().is_none() {
        config.application_name("meitner");
    }
    Ok(Dsn { config, verify, ca_file: roots.filter(|roots| roots != "system") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_options_are_read_from_both_forms() {
        for text in [
            "postgres://me:a%20%20b@db/app?sslmode=verify-full&sslrootcert=%2Fca.pem&connect_timeout=9",
            "host=db user=me password='a  b' sslmode=verify-full sslrootcert='/ca.pem' connect_timeout=9",
        ] {
            let dsn = parse(text).unwrap();
            assert_eq!((dsn.verify, dsn.ca_file.as_deref()), (Verify::AuthorityAndName, Some("/ca.pem")));
            assert_eq!(dsn.config.get_ssl_mode(), SslMode::Require);
            assert_eq!(dsn.config.get_password(), Some(b"a  b".as_slice()));
            assert_eq!(dsn.config.get_connect_timeout(), Some(&Duration::from_secs(9)));
        }
        let verify = |query: &str| parse(&format!("postgres://db/app{query}")).unwrap().verify;
        assert_eq!([verify(""), verify("?sslmode=require")], [Verify::Nothing; 2]);
        assert_eq!(verify("?sslmode=require&sslrootcert=/ca.pem"), Verify::Authority);
    }

    #[test]
    fn a_server_that_goes_silent_is_given_up_on() {
        let config = parse("postgres://db/app").unwrap().config;
        assert!(config.get_keepalives());
        assert_eq!(config.get_keepalives_idle(), KEEPALIVE_INTERVAL);
        assert_eq!(config.get_tcp_user_timeout(), Some(&SILENCE_TIMEOUT));
    }

    #[test]
    fn a_bad_string_is_refused_without_its_password() {
        for text in ["postgres://me:secret@db/app?sslmode=maybe", "postgres://me:secret@db/app?color=red", ""] {
            assert!(!parse(text).err().unwrap().to_string().contains("secret"));
        }
    }
}
