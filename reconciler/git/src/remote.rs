//! One repository, with the credentials and the limits under which it is reached.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::address::Address;
use crate::store::Store;
use crate::{Credentials, Error, Policy};

/// How many repositories one commit's submodules, or its sources, may come from.
const MAX_REPOSITORIES: usize = 100;

/// What a repository shares with its submodules and sources.
pub(crate) struct Access {
    directory: PathBuf,
    policy: Policy,
    credentials: Credentials,
    /// The repository that the credentials were given for.
    pub owner: Option<Address>,
    reached: Mutex<HashSet<String>>,
}

impl Access {
    pub fn new(directory: PathBuf, policy: Policy, credentials: Credentials, owner: Option<Address>) -> Arc<Self> {
        Arc::new(Self { directory, policy, credentials, owner, reached: Mutex::default() })
    }
}

#[derive(Clone)]
pub(crate) struct Remote {
    access: Arc<Access>,
    pub address: Address,
}

impl Remote {
    pub fn new(access: &Arc<Access>, address: Address) -> Result<Self, Error> {
        let address = match (address, &access.owner) {
            (Address::Local(path), _) if !access.policy.allow_local => {
                let why = "is a local path, which a cluster does not fetch from; use an https:// or SSH URL";
                return Err(Error::Forbidden(format!("{} {why}", path.display())));
            }
            // People write submodules' URLs for SSH, and then give the cluster a token for HTTPS.
            (Address::Ssh(ssh), Some(owner @ Address::Http(url)))
                if owner.host() == Some(&ssh.host) && !access.credentials.can_use_ssh() =>
            {
                let mut url = url.clone();
                url.set_path(&ssh.path);
                Address::Http(url)
            }
            (address, _) => address,
        };
        let mut reached = access.reached.lock();
        reached.insert(address.to_string());
        if reached.len() > MAX_REPOSITORIES {
            return Err(Error::TooLarge(format!("the specs reach more than {MAX_REPOSITORIES} repositories")));
        }
        Ok(Self { access: access.clone(), address })
    }

    /// The repository at a URL that was found in this one.
    pub fn join(&self, url: &str) -> Result<Self, Error> {
        Self::new(&self.access, self.address.join(url)?)
    }

    pub fn policy(&self) -> &Policy {
        &self.access.policy
    }

    pub fn credentials(&self) -> &Credentials {
        &self.access.credentials
    }

    pub fn owner(&self) -> Option<&Address> {
        self.access.owner.as_ref()
    }

    pub fn store(&self) -> Store {
        Store::new(&self.access.directory, &self.address)
    }
}
