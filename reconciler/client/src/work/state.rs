//! Reading, editing and erasing functions' state.

use http::Method;
use kube::ResourceExt;
use meitner_api::types::state::{Entry, Keyspace, NewValue, Written};
use meitner_api::types::{Count, Page};
use meitner_crds::Repository;

use super::{WorkClient, segment};
use crate::Error;
use crate::controller::{accept, read_json};

impl WorkClient {
    /// Turns to the namespace's only Repository, if nothing is chosen and it has one.
    ///
    /// Two Repositories may each have a keyspace of one name, so with several the user must choose.
    pub async fn choose_only_repository(&mut self) -> Result<(), Error> {
        if self.repository.is_some() || self.preview.is_some() {
            return Ok(());
        }
        let all: Vec<Repository> = self.get("repositories", &[]).await?;
        let mut names = Vec::from_iter(all.iter().map(ResourceExt::name_any));
        if names.len() > 1 {
            let names = names.join(", ");
            return Err(Error::Ambiguous(format!(
                "the namespace has several Repositories; give --plain, or choose with --repository: {names}"
            )));
        }
        self.repository = names.pop();
        Ok(())
    }

    /// Lists the keyspaces.
    pub async fn keyspaces(&self) -> Result<Vec<Keyspace>, Error> {
        self.get("state", &[]).await
    }

    /// Lists up to `most` keys, in order.
    pub async fn keys(&self, keyspace: &str, prefix: Option<&str>, most: usize) -> Result<Page<String>, Error> {
        self.list(&keyspace_path(keyspace)?, &[("prefix", prefix)], most).await
    }

    /// Reads a key. An absent one is an error.
    pub async fn get_key(&self, keyspace: &str, key: &str) -> Result<Entry, Error> {
        self.get(&value_path(keyspace)?, &[("key", Some(key))]).await
    }

    /// Writes a key.
    pub async fn put_key(&self, keyspace: &str, key: &str, value: &NewValue) -> Result<Written, Error> {
        let body = serde_json::to_vec(value)?;
        read_json(self.send(Method::PUT, &value_path(keyspace)?, &[("key", Some(key))], body).await?).await
    }

    /// Deletes a key.
    pub async fn delete_key(&self, keyspace: &str, key: &str, if_version: Option<u64>) -> Result<(), Error> {
        let version = if_version.map(|version| version.to_string());
        let query = [("key", Some(key)), ("ifVersion", version.as_deref())];
        accept(self.send(Method::DELETE, &value_path(keyspace)?, &query, Vec::new()).await?).await?;
        Ok(())
    }

    /// Deletes all of a keyspace, and counts its keys.
    pub async fn erase(&self, keyspace: &str) -> Result<Count, Error> {
        read_json(self.send(Method::DELETE, &keyspace_path(keyspace)?, &[], Vec::new()).await?).await
    }
}

fn keyspace_path(keyspace: &str) -> Result<String, Error> {
    Ok(format!("state/{}", segment("a keyspace", keyspace)?))
}

fn value_path(keyspace: &str) -> Result<String, Error> {
    Ok(format!("{}/value", keyspace_path(keyspace)?))
}
