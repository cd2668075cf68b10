//! A tree as directories and files: links are followed, submodules are entered, and no path leads outside.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use globset::{Glob, GlobMatcher};

use crate::{BlobId, Entry, EntryKind, MemoryTree, Problem, Tree, limits, path_to_text};

pub(crate) type Result<T> = std::result::Result<T, Box<Problem>>;

/// How many compiled patterns are kept.
const MAX_MATCHERS: usize = 64;
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
/// A pointer has a version, a digest and a size, and perhaps extensions.
const LFS_POINTER_BYTES: std::ops::Range<u64> = 100..1024;

/// Opens the paths of one tree and its submodules, within the reader's limits.
pub(crate) struct Files {
    root: Rc<Dir>,
    submodules: RefCell<HashMap<String, Arc<dyn Tree>>>,
    visits: Cell<usize>,
    matchers: RefCell<HashMap<String, Rc<GlobMatcher>>>,
    /// The files that have the size of a Git LFS pointer, and have been found to be none.
    pub non_pointers: RefCell<HashSet<BlobId>>,
    /// The same, of an earlier tree. They need not be read again.
    pub earlier_non_pointers: Arc<HashSet<BlobId>>,
}

pub(crate) struct Dir {
    /// Its path from the root, with no link in it. It is empty, or ends in a slash.
    pub path: String,
    parent: Option<Rc<Dir>>,
    tree: Arc<dyn Tree>,
    /// The part of `path` that lies in `tree`.
    prefix: String,
}

#[derive(Clone)]
pub(crate) struct File {
    pub path: String,
    pub entry: Entry,
    tree: Arc<dyn Tree>,
}

#[derive(Clone)]
pub(crate) enum Item {
    Dir(Rc<Dir>),
    File(File),
}

/// An entry that a walk could not open, such as a link that leads nowhere.
pub(crate) struct Unopened<'a> {
    /// Its path from where the walk began.
    pub path: &'a str,
    pub dir: &'a Dir,
    pub name: &'a str,
    pub problem: Box<Problem>,
}

impl Unopened<'_> {
    /// Whether it is a link that will never lead to anything in this commit.
    pub fn is_broken_link(&self) -> bool {
        self.dir.has_link(self.name) && !self.problem.transient
    }
}

impl File {
    /// A file that is in no repository.
    pub fn generated(path: &str, text: &str) -> Self {
        let tree = MemoryTree::new().file(path, text);
        Self { path: path.to_owned(), entry: tree.entries()[0].clone(), tree: Arc::new(tree) }
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        Ok(self.tree.read(&self.entry).map_err(|error| Problem::unreadable(&self.path, &error))?)
    }
}

impl Dir {
    /// The directory that holds this one. The root is its own parent.
    pub fn parent(self: &Rc<Self>) -> Rc<Self> {
        self.parent.clone().unwrap_or_else(|| self.clone())
    }

    pub fn names(&self) -> Vec<&str> {
        let mut rest = self.below(&self.prefix);
        let mut names = Vec::new();
        while let Some(first) = rest.first() {
            let path = &first.path[self.prefix.len()..];
            let (name, count) = match path.split_once('/') {
                Some((name, _)) => (name, self.below(&first.path[..=self.prefix.len() + name.len()]).len()),
                None => (path, 1),
            };
            names.push(name);
            rest = &rest[count..];
        }
        names
    }

    /// Whether `name` is a link in this directory, wherever it leads.
    pub fn has_link(&self, name: &str) -> bool {
        let path = format!("{}{name}", self.prefix);
        self.below(&path).first().is_some_and(|entry| entry.path == path && entry.kind == EntryKind::Symlink)
    }

    fn below(&self, prefix: &str) -> &[Entry] {
        let entries = self.tree.entries();
        let rest = &entries[entries.partition_point(|entry| entry.path.as_str() < prefix)..];
        &rest[..rest.partition_point(|entry| entry.path.starts_with(prefix))]
    }
}

impl Files {
    pub fn new(tree: Arc<dyn Tree>) -> Result<Self> {
        let bytes: u64 = tree.entries().iter().map(|entry| entry.size).sum();
        if tree.entries().len() > limits::REPOSITORY_FILES || bytes > limits::REPOSITORY_BYTES {
            let limit = format!("{} files and {} GiB", limits::REPOSITORY_FILES, limits::REPOSITORY_BYTES >> 30);
            return Err(Problem::error(format!("a repository may hold {limit}")).into());
        }
        let root = Rc::new(Dir { path: String::new(), parent: None, tree, prefix: String::new() });
        Ok(Self {
            root,
            submodules: RefCell::default(),
            visits: Cell::new(0),
            matchers: RefCell::default(),
            non_pointers: RefCell::default(),
            earlier_non_pointers: Arc::default(),
        })
    }

    pub fn root(&self) -> Rc<Dir> {
        self.root.clone()
    }

    /// The matcher for a pattern. Compiling one takes longer than reading a function, and thousands use the same few.
    pub fn matcher(&self, pattern: &str, parse: fn(&str) -> Result<Glob>) -> Result<Rc<GlobMatcher>> {
        let mut known = self.matchers.borrow_mut();
        if let Some(matcher) = known.get(pattern) {
            return Ok(matcher.clone());
        }
        let matcher = Rc::new(parse(pattern)?.compile_matcher());
        if known.len() < MAX_MATCHERS {
            known.insert(pattern.to_owned(), matcher.clone());
        }
        Ok(matcher)
    }

    /// Whether a file only points to its content in Git LFS.
    pub fn is_lfs_pointer(&self, file: &File) -> Result<bool> {
        let id = file.entry.id;
        if !LFS_POINTER_BYTES.contains(&file.entry.size) || self.non_pointers.borrow().contains(&id) {
            return Ok(false);
        }
        if !self.earlier_non_pointers.contains(&id) && file.read()?.starts_with(LFS_POINTER) {
            return Ok(true);
        }
        self.non_pointers.borrow_mut().insert(id);
        Ok(false)
    }

    /// Opens what is at `path`, or gives `None` if nothing is.
    pub fn open(&self, from: &Rc<Dir>, path: &str) -> Result<Option<Item>> {
        self.follow(from, path, &mut 0).map_err(FollowError::into_problem)
    }

    pub fn open_dir(&self, from: &Rc<Dir>, path: &str) -> Result<Option<Rc<Dir>>> {
        Ok(match self.open(from, path)? {
            Some(Item::Dir(dir)) => Some(dir),
            _ => None,
        })
    }

    /// Calls `visit` with each file below `dir` and its path from there. Paths that `wanted` refuses are not opened.
    ///
    /// Where an entry cannot be opened, `on_failure` decides whether the walk goes on without it.
    pub fn walk(
        &self,
        dir: &Rc<Dir>,
        wanted: &dyn Fn(&str) -> bool,
        on_failure: &dyn Fn(Unopened<'_>) -> Result<()>,
        visit: &mut dyn FnMut(&str, File),
    ) -> Result<()> {
        let mut pending = vec![(String::new(), vec![dir.clone()])];
        while let Some((prefix, trail)) = pending.pop() {
            let Some(dir) = trail.last() else { continue };
            for name in dir.names() {
                let path = format!("{prefix}{name}");
                if !wanted(&path) {
                    continue;
                }
                let problem = match self.open(dir, name) {
                    Ok(Some(Item::Dir(inner))) if trail.iter().any(|outer| outer.path == inner.path) => {
                        Problem::error(format!("the link {}{name} leads in a circle", dir.path)).into()
                    }
                    Ok(Some(Item::Dir(_))) if trail.len() >= limits::DIRECTORY_DEPTH => {
                        Problem::error(format!("directories may nest {} deep: {path}", limits::DIRECTORY_DEPTH)).into()
                    }
                    Ok(Some(Item::Dir(inner))) => {
                        pending.push((path + "/", [&trail[..], &[inner]].concat()));
                        continue;
                    }
                    Ok(Some(Item::File(file))) => {
                        visit(&path, file);
                        continue;
                    }
                    Ok(None) => continue,
                    Err(problem) => problem,
                };
                if self.visits.get() > limits::VISITS {
                    return Err(problem);
                }
                on_failure(Unopened { path: &path, dir, name, problem })?;
            }
        }
        Ok(())
    }

    fn follow(&self, from: &Rc<Dir>, path: &str, links: &mut usize) -> Followed<Option<Item>> {
        let mut item = Item::Dir(from.clone());
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let Item::Dir(dir) = &item else { return Ok(None) };
            let next = match name {
                ".." => Some(Item::Dir(dir.parent.clone().ok_or_else(|| FollowError::Outside(path.to_owned()))?)),
                name => self.child(dir, name, links)?,
            };
            let Some(next) = next else { return Ok(None) };
            item = next;
        }
        Ok(Some(item))
    }

    fn child(&self, dir: &Rc<Dir>, name: &str, links: &mut usize) -> Followed<Option<Item>> {
        if self.visits.replace(self.visits.get() + 1) > limits::VISITS {
            return Err(Problem::error(format!("the specs reach more than {} paths", limits::VISITS)).into());
        }
        let path = format!("{}{name}", dir.path);
        let inner = format!("{}{name}", dir.prefix);
        let directory = |tree, prefix| {
            Item::Dir(Rc::new(Dir { path: format!("{path}/"), parent: Some(dir.clone()), tree, prefix }))
        };
        let entries = dir.tree.entries();
        let Ok(index) = entries.binary_search_by(|entry| entry.path.cmp(&inner)) else {
            let prefix = inner + "/";
            if dir.below(&prefix).is_empty() {
                return Ok(None);
            }
            return Ok(Some(directory(dir.tree.clone(), prefix)));
        };
        let file = File { path: path.clone(), entry: entries[index].clone(), tree: dir.tree.clone() };
        match file.entry.kind {
            EntryKind::File | EntryKind::Executable => Ok(Some(Item::File(file))),
            EntryKind::Submodule => Ok(Some(directory(self.submodule(&file)?, String::new()))),
            EntryKind::Symlink => self.target(dir, &file, links).map(Some),
        }
    }

    fn target(&self, dir: &Rc<Dir>, link: &File, links: &mut usize) -> Followed<Item> {
        *links += 1;
        if *links > limits::LINKS || link.entry.size > 4096 {
            return Err(Problem::error(format!("the link {} leads in a circle", link.path)).into());
        }
        let target = path_to_text(&link.read()?).into_owned();
        let described = format!("the link {} to {target}", link.path);
        if target.starts_with('/') {
            return Err(FollowError::Outside(described));
        }
        match self.follow(dir, &target, links) {
            Ok(Some(item)) => Ok(item),
            Ok(None) => Err(Problem::error(format!("{described} leads to nothing that is in Git")).into()),
            Err(FollowError::Outside(_)) => Err(FollowError::Outside(described)),
            Err(other) => Err(other),
        }
    }

    fn submodule(&self, mount: &File) -> Result<Arc<dyn Tree>> {
        let mut opened = self.submodules.borrow_mut();
        if let Some(tree) = opened.get(&mount.path) {
            return Ok(tree.clone());
        }
        if opened.len() >= limits::SOURCES {
            return Err(Problem::error(format!("the specs may reach {} submodules", limits::SOURCES)).into());
        }
        let tree = mount.tree.submodule(&mount.entry);
        let tree = tree.map_err(|error| Problem::unreadable(&format!("the submodule {}", mount.path), &error))?;
        Ok(opened.entry(mount.path.clone()).or_insert(tree).clone())
    }
}

type Followed<T> = std::result::Result<T, FollowError>;

/// Why a path could not be followed.
enum FollowError {
    /// The path or the link that is described here leaves the repository.
    Outside(String),
    Other(Box<Problem>),
}

impl FollowError {
    fn into_problem(self) -> Box<Problem> {
        match self {
            Self::Outside(what) => {
                let problem = Problem::error(format!("{what} leads outside the repository"));
                problem.hint("only files in Git can be deployed").into()
            }
            Self::Other(problem) => problem,
        }
    }
}

impl From<Box<Problem>> for FollowError {
    fn from(problem: Box<Problem>) -> Self {
        Self::Other(problem)
    }
}

impl From<Problem> for FollowError {
    fn from(problem: Problem) -> Self {
        Self::Other(problem.into())
    }
}
