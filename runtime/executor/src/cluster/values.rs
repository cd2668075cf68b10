//! The contents of the Secrets and ConfigMaps that functions name. Of all others, only the metadata is watched.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::PartialObjectMeta;
use kube::{Api, Client};
use meitner_cluster::{Cache, Key, Namespaced, Watch, admit_secret};
use meitner_crds::owner;
use meitner_wire::claim::Blob;
use meitner_wire::digest::sha256_of_json;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::{Notice, Notices, StartError};

const READ_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The keys and values of one Secret or ConfigMap.
#[derive(Debug, PartialEq)]
pub struct Contents {
    pub files: BTreeMap<String, Blob>,
    pub digest: String,
    /// Why no function may have it.
    refusal: Option<String>,
}

/// An object's contents, or `None` if there is no such object.
pub type Lookup = Result<Option<Arc<Contents>>, StartError>;

pub trait HasContents: Namespaced + Send + Sync + 'static {
    fn contents(self) -> Contents;
}

impl HasContents for Secret {
    fn contents(self) -> Contents {
        let refusal = admit_secret(&self).err().map(|error| error.to_string());
        let files = self.data.into_iter().flatten().map(|(key, value)| (key, Blob(value.0))).collect();
        // The digest ends up on pods. With the UID in it, a reader of pods cannot test guesses of the value.
        Contents { digest: sha256_of_json(&(&self.metadata.uid, &files)), files, refusal }
    }
}

impl HasContents for ConfigMap {
    fn contents(self) -> Contents {
        let text = self.data.into_iter().flatten().map(|(key, value)| (key, Blob::from(value)));
        let files =
            text.chain(self.binary_data.into_iter().flatten().map(|(key, value)| (key, Blob(value.0)))).collect();
        Contents { digest: sha256_of_json(&files), files, refusal: None }
    }
}

/// What the watch tells of an object.
#[derive(PartialEq)]
struct Listed {
    version: Option<String>,
    is_detached: bool,
}

/// The last read of an object, and whether another is under way.
#[derive(Default)]
struct Read {
    version: Option<String>,
    contents: Option<Arc<Contents>>,
    is_reading: bool,
}

/// Reads the objects of one kind when they are first asked for, and again when they change.
#[derive(Clone)]
pub struct Values<K> {
    client: Client,
    listed: Cache<PartialObjectMeta<K>, Listed>,
    /// Has an entry for each object that was ever asked for.
    read: Arc<Mutex<HashMap<Key, Read>>>,
    notices: Notices,
}

impl<K: HasContents> Values<K> {
    pub async fn start(client: &Client, notices: Notices) -> Self {
        let read = Arc::new(Mutex::new(HashMap::<Key, Read>::new()));
        let view = |object: PartialObjectMeta<K>| Listed {
            is_detached: owner::is_detached(&object.metadata),
            version: object.metadata.resource_version,
        };
        let asked = read.clone();
        let tell = notices.clone();
        let observer = move |key: &Key, old: Option<&Listed>, new: Option<&Listed>| {
            let is_detached = [old, new].into_iter().flatten().any(|listed| listed.is_detached);
            let mut asked = asked.lock();
            if asked.contains_key(key) || is_detached {
                tell.send(Notice::Inputs).ok();
            }
            if new.is_none() {
                asked.remove(key);
            }
        };
        let listed = Cache::start(Watch::all(client), view, observer).await;
        Self { client: client.clone(), listed, read, notices }
    }

    pub fn is_detached(&self, namespace: &str, name: &str) -> bool {
        self.listed.get(namespace, name).is_some_and(|listed| listed.is_detached)
    }

    /// The object's contents. While a newer version is being read, they are the last one's.
    pub fn get(&self, namespace: &str, name: &str) -> Lookup {
        let key = (namespace.to_owned(), name.to_owned());
        let mut all = self.read.lock();
        let read = all.entry(key.clone()).or_default();
        let Some(listed) = self.listed.get(namespace, name) else { return Ok(None) };
        if read.version != listed.version && !read.is_reading {
            read.is_reading = true;
            tokio::spawn(self.clone().fetch(key, listed.version.clone()));
        }
        let Some(contents) = &read.contents else {
            return Err(StartError::pending(format!("{} {name} is being read", K::kind(&()))));
        };
        match &contents.refusal {
            Some(why) => Err(StartError::broken(why)),
            None => Ok(Some(contents.clone())),
        }
    }

    pub fn is_reading(&self) -> bool {
        self.read.lock().values().any(|read| read.is_reading)
    }

    async fn fetch(self, key: Key, version: Option<String>) {
        let (namespace, name) = &key;
        let api = Api::<K>::namespaced(self.client.clone(), namespace);
        let object = timeout(READ_TIMEOUT, api.get(name)).await;
        let contents = match object.unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into()))) {
            Ok(object) => Some(Arc::new(object.contents())),
            Err(error) => {
                warn!(kind = %K::kind(&()), namespace, name, %error, "cannot read it");
                sleep(RETRY_DELAY).await;
                None
            }
        };
        if let Some(read) = self.read.lock().get_mut(&key) {
            read.is_reading = false;
            if contents.is_some() {
                read.version = version;
                read.contents = contents;
            }
        }
        self.notices.send(Notice::Inputs).ok();
    }
}
