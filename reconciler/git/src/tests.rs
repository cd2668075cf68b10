use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use meitner_specs::{EntryKind, Sources, Tree};
use tempfile::TempDir;

use crate::store::COMPACT_EVERY;
use crate::testing::{Behaviour, Repo, Server, run, ssh_key};
use crate::{Credentials, Error, Mirror, Policy, Reference, Signers};

/// A server with the repository `shop`, and a mirror of it.
struct Fixture {
    server: Server,
    repo: Repo,
    cache: TempDir,
    mirror: Mirror,
    credentials: Credentials,
}

impl Fixture {
    fn new() -> Self {
        Self::with(Policy::workstation())
    }

    fn with(policy: Policy) -> Self {
        let (server, cache) = (Server::start(), tempfile::tempdir().unwrap());
        let mirror = Mirror::open(cache.path(), &format!("{}/shop", server.url), policy).unwrap();
        let credentials = Credentials::from_secret([("bearerToken", "s3cret")]).unwrap();
        Self { repo: server.repo("shop"), server, cache, mirror, credentials }
    }

    fn fetch(&self, reference: &Reference) -> Result<String, Error> {
        self.mirror.fetch(reference, &self.credentials).map(|commit| commit.id)
    }

    /// Fetches, and reads one file.
    fn read(&self, reference: &Reference, path: &str) -> String {
        text(&self.mirror.tree(&self.fetch(reference).unwrap(), &self.credentials).unwrap(), path)
    }

    fn bytes_sent(&self) -> usize {
        self.server.exchanges().iter().map(|exchange| exchange.bytes_sent).sum()
    }

    fn store(&self) -> PathBuf {
        files(self.cache.path()).into_iter().find(|path| path.is_dir()).unwrap()
    }
}

fn text(tree: &dyn Tree, path: &str) -> String {
    let entry = tree.entries().iter().find(|entry| entry.path == path).unwrap();
    String::from_utf8_lossy(&tree.read(entry).unwrap()).into_owned()
}

fn submodule(tree: &dyn Tree, path: &str) -> Result<std::sync::Arc<dyn Tree>, meitner_specs::TreeError> {
    tree.submodule(tree.entries().iter().find(|entry| entry.path == path).unwrap())
}

fn files(directory: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Bytes that do not compress.
fn noise(seed: u8, kib: u32) -> Vec<u8> {
    let block = |n: u32| ring::digest::digest(&ring::digest::SHA256, format!("{seed} {n}").as_bytes());
    (0..kib * 32).flat_map(|n| block(n).as_ref().to_vec()).collect()
}

#[test]
fn fetches_shallowly_then_only_what_changed() {
    let it = Fixture::new();
    it.repo.commit("big", noise(1, 300));
    it.repo.commit("big", noise(2, 100));
    let first = it.repo.commit("a/b.txt", "one");
    let commit = it.mirror.fetch(&Reference::Head, &it.credentials).unwrap();
    assert_eq!((&commit.id, &*commit.subject, &*commit.author), (&first, "Write a/b.txt", "Test <test@example.com>"));
    assert_eq!(commit.reference.unwrap(), "refs/heads/main");
    assert!((100_000..150_000).contains(&it.bytes_sent()));

    let listing = || run(it.cache.path(), "ls", &["-lRi"]);
    let before = listing();
    assert_eq!(it.fetch(&Reference::Head).unwrap(), first);
    assert_eq!((it.server.exchanges().len(), listing()), (1, before));

    it.repo.commit("skipped", "");
    it.repo.commit("a/b.txt", "two");
    assert_eq!(it.read(&Reference::Head, "a/b.txt"), "two");
    assert!(it.bytes_sent() < 5000);
}

#[test]
fn lists_kinds_and_sizes_in_path_order() {
    let it = Fixture::new();
    std::os::unix::fs::symlink("a/z", it.repo.0.join("link")).unwrap();
    it.repo.commit("a.sh", "true");
    run(&it.repo.0, "chmod", &["+x", "a.sh"]);
    it.repo.git(&["add", "."]);
    let tree = it.mirror.tree(&it.repo.commit("a/z", "z"), &it.credentials).unwrap();
    let found: Vec<_> = tree.entries().iter().map(|entry| (&*entry.path, entry.kind, entry.size)).collect();
    assert_eq!(
        found,
        [("a.sh", EntryKind::Executable, 4), ("a/z", EntryKind::File, 1), ("link", EntryKind::Symlink, 3)]
    );
}

#[test]
fn follows_each_kind_of_reference() {
    let it = Fixture::new();
    assert!(it.fetch(&Reference::Head).unwrap_err().to_string().contains("nothing has been pushed"));
    let old = it.repo.commit("v", "old");
    it.repo.commit("v", "1.0");
    it.repo.git(&["tag", "v1.0.0"]);
    it.repo.commit("v", "1.1");
    it.repo.git(&["tag", "-am", "Annotated", "v1.1.0"]);
    it.repo.commit("v", "next");
    it.repo.git(&["branch", "next"]);
    it.repo.commit("v", "main");

    assert_eq!(it.read(&Reference::Semver("^1".into()), "v"), "1.1");
    assert_eq!(it.read(&Reference::Tag("v1.0.0".into()), "v"), "1.0");
    assert_eq!(it.read(&Reference::Branch("next".into()), "v"), "next");
    assert_eq!(it.read(&Reference::Commit(old), "v"), "old");
    assert_eq!(it.read(&Reference::Head, "v"), "main");
    let error = it.fetch(&Reference::Branch("master".into())).unwrap_err();
    assert!(error.to_string().ends_with(r#"has no branch "master": its branches are main, next"#), "{error}");
    assert!(matches!(it.fetch(&Reference::Commit("7".repeat(40))), Err(Error::NotFound(_))));
}

#[test]
fn asks_for_a_commit_by_id_where_the_server_allows_it() {
    let it = Fixture::new();
    it.repo.git(&["config", "uploadpack.allowAnySHA1InWant", "true"]);
    let old = it.repo.commit("v", "old");
    it.repo.commit("big", noise(1, 100));
    assert_eq!(it.read(&Reference::Commit(old), "v"), "old");
    assert!(it.bytes_sent() < 5000);
    assert!(matches!(it.fetch(&Reference::Commit("7".repeat(40))), Err(Error::NotFound(_))));
}

#[test]
fn survives_force_pushes_and_clashing_branch_names() {
    let it = Fixture::new();
    let base = it.repo.commit("v", "base");
    it.repo.commit("v", "regretted");
    assert_eq!(it.read(&Reference::Branch("main".into()), "v"), "regretted");
    it.repo.git(&["reset", "-q", "--hard", &base]);
    assert_eq!(it.read(&Reference::Branch("main".into()), "v"), "base");

    it.repo.git(&["checkout", "-q", "--orphan", "fresh"]);
    it.repo.commit("v", "unrelated");
    it.repo.git(&["branch", "-qD", "main"]);
    it.repo.git(&["branch", "-m", "main/2"]);
    it.repo.git(&["reflog", "expire", "--expire=now", "--all"]);
    it.repo.git(&["gc", "-q", "--prune=now"]);
    assert_eq!(it.read(&Reference::Branch("main/2".into()), "v"), "unrelated");
}

#[test]
fn a_damaged_cache_heals() {
    let it = Fixture::new();
    it.repo.commit("big", noise(1, 20));
    let each_pack = |store: &Path, extension: &str, change: fn(&mut Vec<u8>)| {
        for path in files(&store.join("objects/pack")).iter().filter(|it| it.extension().unwrap() == extension) {
            let mut bytes = std::fs::read(path).unwrap();
            change(&mut bytes);
            std::fs::remove_file(path).unwrap();
            std::fs::write(path, bytes).unwrap();
        }
    };
    let damages: [&dyn Fn(&Path); 8] = [
        &|store| each_pack(store, "pack", |bytes| bytes.iter_mut().skip(10_000).take(100).for_each(|byte| *byte ^= 1)),
        &|store| each_pack(store, "pack", |bytes| bytes.truncate(40)),
        &|store| each_pack(store, "idx", Vec::clear),
        &|store| std::fs::write(store.join("shallow.lock"), "").unwrap(),
        &|store| std::fs::write(store.join("shallow"), "nonsense").unwrap(),
        &|store| std::fs::write(store.join("config"), "[").unwrap(),
        &|store| std::fs::write(store.join("refs/kept/1"), "7".repeat(40)).unwrap(),
        &|store| std::fs::remove_dir_all(store.join("objects")).unwrap(),
    ];
    let big = it.read(&Reference::Head, "big");
    for (number, damage) in damages.iter().enumerate() {
        damage(&it.store());
        assert!(it.read(&Reference::Head, "big") == big, "damage {number}");
        it.repo.commit("v", number.to_string());
        assert_eq!(it.read(&Reference::Head, "v"), number.to_string());
    }
}

#[test]
fn the_cache_does_not_grow_with_history() {
    let it = Fixture::new();
    let first = it.mirror.tree(&it.repo.commit("v", "first"), &it.credentials).unwrap();
    for number in 0..COMPACT_EVERY {
        it.repo.commit("v", number.to_string());
        assert_eq!(it.read(&Reference::Head, "v"), number.to_string());
    }
    assert_eq!(
        files(&it.store().join("objects/pack")).len(),
        4,
        "the compacted pack and one more, each with its index"
    );
    assert_eq!(text(&first, "v"), "first");
}

#[test]
fn every_wait_and_size_is_bounded() {
    let it = Fixture::with(Policy { idle_timeout: Duration::from_millis(200), ..Policy::workstation() });
    it.server.behave(Behaviour::Hang);
    let error = it.fetch(&Reference::Head).unwrap_err();
    assert!(error.is_transient() && error.to_string().contains("did not answer within 200ms"), "{error}");

    let it = Fixture::with(Policy { fetch_timeout: Duration::from_millis(500), ..Policy::workstation() });
    it.server.behave(Behaviour::Drip);
    assert!(it.fetch(&Reference::Head).unwrap_err().to_string().contains("took more than 500ms"));

    let it = Fixture::with(Policy { max_fetch_bytes: 1 << 20, ..Policy::workstation() });
    it.repo.commit("big", noise(1, 1500));
    let error = it.fetch(&Reference::Head).unwrap_err();
    assert!(!error.is_transient() && error.to_string().contains("limit of 1 MiB"), "{error}");
}

#[test]
fn a_tree_that_multiplies_or_escapes_is_refused() {
    let it = Fixture::new();
    it.repo.commit("v", "");
    let repository = git2::Repository::open(&it.repo.0).unwrap();
    let tree_of = |names: &[String], child: git2::Oid| {
        let entry = |name| [format!("40000 {name}\0").as_bytes(), child.as_bytes()].concat();
        let bytes: Vec<u8> = names.iter().flat_map(entry).collect();
        repository.odb().unwrap().write(git2::ObjectType::Tree, &bytes).unwrap()
    };
    let leaf = repository.head().unwrap().peel_to_tree().unwrap().id();
    let wide: Vec<_> = (0..10).map(|n| format!("{n}{}", "x".repeat(200))).collect();
    let bomb = (0..9).fold(leaf, |child, _| tree_of(&wide, child));
    for (tree, reason) in [(bomb, "RepositoryTooLarge"), (tree_of(&["..".into()], leaf), "InvalidContent")] {
        let commit = it.repo.git(&["commit-tree", "-m", "Odd", &tree.to_string()]);
        it.repo.git(&["update-ref", "refs/heads/odd", &commit]);
        assert_eq!(it.mirror.tree(&commit, &it.credentials).err().unwrap().reason(), reason);
    }
}

#[test]
fn credentials_reach_their_own_host_alone() {
    let (it, other) = (Fixture::new(), Server::start());
    it.server.behave(Behaviour::Demand("Bearer s3cret"));
    it.repo.add_submodule("near", "../lib", &it.server.repo("lib").commit("v", "near"));
    it.repo.add_submodule("ssh", "git@127.0.0.1:keyless", &it.server.repo("keyless").commit("v", "ssh"));
    let far = other.repo("shop").commit("v", "far");
    let commit = it.repo.add_submodule("far", &format!("{}/shop", other.url), &far);
    let tree = it.mirror.tree(&commit, &it.credentials).unwrap();
    for name in ["near", "ssh", "far"] {
        assert_eq!(text(&*submodule(&tree, name).unwrap(), "v"), name);
    }

    it.server.behave(Behaviour::RedirectTo(other.url.clone()));
    assert_eq!(it.read(&Reference::Head, "v"), "far");
    let with_login = it.server.url.replace("//", "//bot:s3cret@") + "/shop";
    assert_eq!(it.mirror.sources(&it.credentials).open(&with_login, None).unwrap().commit, far);
    assert!(other.exchanges().iter().all(|exchange| exchange.authorization.is_none()));

    it.server.behave(Behaviour::Demand("Basic Ym90OnMzY3JldA=="));
    let error = it.fetch(&Reference::Head).unwrap_err();
    assert!(error.to_string().contains("refused the credentials") && !format!("{error:?}").contains("s3cret"));
    let mirror = Mirror::open(it.cache.path(), &with_login, Policy::workstation()).unwrap();
    assert_eq!(mirror.fetch(&Reference::Head, &Credentials::default()).unwrap().id, commit);
    assert!(!format!("{mirror} {mirror:?} {:?}", it.credentials).contains("s3cret"));

    it.server.behave(Behaviour::RedirectTo(it.server.url.clone()));
    assert!(it.fetch(&Reference::Head).unwrap_err().to_string().contains("redirects more than"));
}

#[test]
fn submodules_nest_and_a_pinned_source_needs_no_server() {
    let it = Fixture::new();
    let lib = it.server.repo("lib");
    let pinned = lib.add_submodule("inner", "../inner", &it.server.repo("inner").commit("v", "deep"));
    lib.git(&["tag", "v1"]);
    let newest = lib.commit("v", "newer");
    let sources = it.mirror.sources(&it.credentials);
    assert_eq!(sources.open("../lib", None).unwrap().commit, newest);
    let source = sources.open("../lib", Some("v1")).unwrap();
    assert_eq!((&source.commit, text(&*submodule(&*source.tree, "inner").unwrap(), "v")), (&pinned, "deep".into()));

    it.server.behave(Behaviour::Fail);
    let source = sources.open("../lib", Some(&pinned)).unwrap();
    assert_eq!(text(&*submodule(&*source.tree, "inner").unwrap(), "v"), "deep");
    assert!(sources.open("../lib", Some("v1")).err().unwrap().transient);
}

#[test]
fn a_workstation_reads_local_repositories_and_a_cluster_does_not() {
    let it = Fixture::new();
    let path = it.repo.0.to_str().unwrap();
    it.repo.add_submodule("lib", "../lib", &it.server.repo("lib").commit("v", "lib"));
    let mirror = Mirror::open(it.cache.path(), path, Policy::workstation()).unwrap();
    for content in ["one", "two"] {
        let id = it.repo.commit("a/v", content);
        assert_eq!(mirror.fetch(&Reference::Head, &it.credentials).unwrap().id, id);
        let tree = mirror.tree(&id, &it.credentials).unwrap();
        assert_eq!((text(&tree, "a/v"), text(&*submodule(&tree, "lib").unwrap(), "v")), (content.into(), "lib".into()));
    }

    let port = it.server.url.rsplit(':').next().unwrap();
    let known_hosts = format!("[localhost]:{port} {}", ssh_key(it.cache.path(), "host", "ed25519"));
    let credentials = Credentials::from_secret([("known_hosts", known_hosts)]).unwrap();
    let sources = crate::GitSources::new(it.cache.path(), Policy::cluster(), credentials);
    for url in [
        path.to_owned(),
        format!("file://{path}"),
        format!("{}/shop", it.server.url),
        format!("http://localhost:{port}/shop"),
        format!("ssh://git@localhost:{port}/shop"),
    ] {
        let error = sources.open(&url, None).err().unwrap();
        assert!(!error.transient && error.message.contains("a cluster does not fetch from"), "{url}: {error}");
    }
    assert!(it.server.exchanges().is_empty());
}

#[test]
fn only_commits_signed_by_listed_keys_pass() {
    let it = Fixture::new();
    let now: Timestamp = "2030-06-01T00:00:00Z".parse().unwrap();
    let verify = |commit: &str, signers: &str| {
        it.fetch(&Reference::Commit(commit.into())).unwrap();
        it.mirror.verify(commit, &Signers::parse(signers).unwrap(), now).unwrap_or_else(|error| error.to_string())
    };
    let stranger = ssh_key(it.server.root.path(), "stranger", "ed25519");
    let unsigned = it.repo.commit("v", "unsigned");
    assert_eq!(verify(&unsigned, &stranger), format!("commit {unsigned} is not signed"));
    let refusal = it.mirror.verify(&unsigned, &Signers::parse(&stranger).unwrap(), now).unwrap_err();
    assert!(matches!(refusal, Error::Unsigned { commit, .. } if commit == unsigned));

    it.repo.git(&["config", "gpg.format", "ssh"]);
    it.repo.git(&["config", "commit.gpgSign", "true"]);
    for kind in ["ed25519", "ecdsa", "rsa"] {
        let key = ssh_key(it.server.root.path(), kind, kind);
        it.repo.git(&["config", "user.signingKey", &format!("../{kind}")]);
        let commit = it.repo.commit("v", kind);
        assert_eq!(verify(&commit, &format!("# Keys\n{stranger}\n{key} release bot\n")), "release bot");
        assert_eq!(verify(&commit, &format!("ci namespaces=\"file,git\",valid-after=\"20300101\" {key}")), "ci");
        assert!(verify(&commit, &stranger).ends_with("which is not listed"));
        assert!(verify(&commit, &format!("ci namespaces=\"file\" {key}")).ends_with("which is not listed"));
        assert!(verify(&commit, &format!("ci valid-before=\"203005312359Z\" {key}")).ends_with("at this time"));

        let altered = it.repo.git(&["cat-file", "commit", &commit]).replace("Write v", "Write w") + "\n";
        std::fs::write(it.server.root.path().join("altered"), altered).unwrap();
        let altered = it.repo.git(&["hash-object", "-wt", "commit", "../altered"]);
        it.repo.git(&["update-ref", "refs/heads/altered", &altered]);
        assert!(verify(&altered, &key).ends_with("does not match its signature"));
    }
    for text in ["", "ci", &format!("ci cert-authority {stranger}"), &format!("ci valid-after=\"soon\" {stranger}")] {
        assert!(Signers::parse(text).is_err(), "{text}");
    }
}
