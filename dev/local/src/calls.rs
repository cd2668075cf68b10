//! Gives each process its `MEITNER_URL`, which leads straight to the router's internal port.

use std::net::SocketAddr;
use std::path::Path;

use meitner_catalog::ServedFunction;
use meitner_fetcher::write_files;
use meitner_wire::auth::Keyring;
use meitner_wire::calls::{Access, URL_VARIABLE};
use meitner_wire::fetcher::ClaimError;
use meitner_wire::state;

/// Signs grants.
pub(crate) struct Calls {
    /// The router's internal port, on loopback.
    pub router: SocketAddr,
    pub keyring: Keyring,
}

impl Calls {
    pub fn access(&self, function: &ServedFunction) -> Access {
        Access { router: self.router.to_string(), grant: function.grant().sign(&self.keyring) }
    }

    /// The variables of a function's process, which its own may replace.
    ///
    /// A process inherits the shell's proxy, which could not reach this machine's loopback and must not see the grant.
    pub fn variables(&self, function: &ServedFunction) -> Vec<(String, String)> {
        let inherited = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let mut variables = vec![(URL_VARIABLE.to_owned(), self.access(function).url())];
        if ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].into_iter().any(|name| inherited(name).is_some()) {
            let direct = match inherited("no_proxy").or_else(|| inherited("NO_PROXY")) {
                Some(all) if all == "*" => all,
                Some(listed) => format!("{listed},{}", self.router.ip()),
                None => self.router.ip().to_string(),
            };
            variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name.to_owned(), direct.clone())));
        }
        variables
    }

    /// For a function with `state`, writes the token file of Fission's state API into `home`, and gives its variables.
    pub fn prepare_state(&self, function: &ServedFunction, home: &Path) -> Result<Vec<(String, String)>, ClaimError> {
        let spec = &function.function.spec;
        if spec.state_settings().is_none() {
            return Ok(Vec::new());
        }
        write_files(home, &state::files(&function.target.namespace, &spec.keyspace(&function.target.name)))?;
        Ok(state::variables(&self.access(function).url(), &home.to_string_lossy()).into())
    }
}
