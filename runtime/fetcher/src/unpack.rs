//! Unpacks a zip that nobody has vouched for.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use meitner_wire::fetcher::ClaimError;
use parking_lot::Mutex;
use zip::ZipArchive;
use zip::result::ZipError;

use crate::{cannot, close_executable};

pub(crate) const MAX_UNPACKED_BYTES: u64 = 8 << 30;
pub(crate) const MAX_ENTRIES: usize = 500_000;
const MAX_LINK_BYTES: u64 = 4096;
/// A cold start waits for its dependencies' files, so a large archive is unpacked by several threads.
const MAX_THREADS: usize = 4;
const ENTRIES_PER_THREAD: usize = 50;
const BUFFER_BYTES: usize = 64 << 10;

type Zip = ZipArchive<BufReader<File>>;
/// The target of each link, by its name.
type Links = BTreeMap<PathBuf, PathBuf>;

/// Unpacks `zip` into `directory`, which must not exist yet.
///
/// Modes are kept, but that everyone may read, and run what the owner may run: the files are ours, and the runtime can
/// be any user. Set-id and sticky bits are dropped.
pub(crate) fn unpack(zip: &Path, directory: &Path) -> Result<(), ClaimError> {
    unpack_within(zip, directory, MAX_UNPACKED_BYTES, MAX_ENTRIES)
}

fn unpack_within(zip: &Path, directory: &Path, max_bytes: u64, max_entries: usize) -> Result<(), ClaimError> {
    let archive = open(zip)?;
    if archive.len() > max_entries {
        return Err(ClaimError::code(format!("the archive has more than {max_entries} entries")));
    }
    if archive.decompressed_size().is_some_and(|size| size > max_bytes.into()) {
        return Err(too_large(max_bytes));
    }
    fs::create_dir(directory).map_err(cannot("create", directory))?;
    fs::set_permissions(directory, Permissions::from_mode(0o755)).map_err(cannot("create", directory))?;

    let work = Unpacking { directory, max_bytes, written: AtomicU64::new(0), batches: batches(&archive).into() };
    let threads = match archive.len() / ENTRIES_PER_THREAD {
        0 | 1 => 1,
        wanted => thread::available_parallelism().map_or(1, usize::from).min(wanted).min(MAX_THREADS),
    };
    let links = thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let start = |_| thread::Builder::new().spawn_scoped(scope, || work.run(open(zip)?)).ok();
        let others = Vec::from_iter((1..threads).filter_map(start));
        let mut links = work.run(archive)?;
        for other in others {
            links.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok::<_, ClaimError>(links)
    })?;

    // Links come last, so nothing is written through one, and every link's parents are real directories.
    for (name, target) in links {
        if !link_stays_inside(&name, &target) {
            return Err(ClaimError::code(format!("the link {name:?} leads out of the archive, to {target:?}")));
        }
        symlink(&target, directory.join(&name)).map_err(|error| entry_failure(&name, &error))?;
    }
    Ok(())
}

/// The indexes of the entries, by their directory.
///
/// The kernel creates one file at a time in a directory, and two entries for one path must be written in order.
fn batches(zip: &Zip) -> Vec<Vec<usize>> {
    let mut batches = BTreeMap::<_, Vec<_>>::new();
    for (index, name) in zip.file_names_raw().enumerate() {
        let parent = enclosed(Path::new(OsStr::from_bytes(name))).and_then(|path| Some(path.parent()?.to_owned()));
        batches.entry(parent).or_default().push(index);
    }
    batches.into_values().rev().collect()
}

/// What the threads that unpack one archive share.
struct Unpacking<'a> {
    directory: &'a Path,
    max_bytes: u64,
    written: AtomicU64,
    /// What no thread has taken yet. The next is last.
    batches: Mutex<Vec<Vec<usize>>>,
}

impl Unpacking<'_> {
    /// Unpacks batches until none is left, and returns the links among them, which it has not made.
    fn run(&self, mut zip: Zip) -> Result<Links, ClaimError> {
        let mut links = Links::new();
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let Some(batch) = self.batches.lock().pop() else { return Ok(links) };
            let mut made = PathBuf::new();
            for index in batch {
                self.entry(&mut zip, index, &mut made, &mut buffer, &mut links)
                    .inspect_err(|_| self.batches.lock().clear())?;
            }
        }
    }

    /// Unpacks one entry. `made` is the last directory that was made for one.
    fn entry(
        &self,
        zip: &mut Zip,
        index: usize,
        made: &mut PathBuf,
        buffer: &mut [u8],
        links: &mut Links,
    ) -> Result<(), ClaimError> {
        let mut entry = zip.by_index(index).map_err(bad_zip)?;
        let name = Path::new(OsStr::from_bytes(entry.name_raw()));
        let name =
            enclosed(name).ok_or_else(|| ClaimError::code(format!("the entry {name:?} leads out of the archive")))?;
        let path = self.directory.join(&name);
        let mode = entry.unix_mode().unwrap_or(0);
        let failed = |error| entry_failure(&name, &error);
        if entry.is_dir() {
            create_directories(&path).map_err(failed)?;
            return fs::set_permissions(&path, Permissions::from_mode(mode & 0o777 | 0o755)).map_err(failed);
        }
        let parent = path.parent().unwrap_or(self.directory);
        if parent != made {
            create_directories(parent).map_err(failed)?;
            parent.clone_into(made);
        }
        if entry.is_symlink() {
            let mut target = Vec::new();
            entry.take(MAX_LINK_BYTES).read_to_end(&mut target).map_err(failed)?;
            self.count(target.len())?;
            links.insert(name, PathBuf::from(OsStr::from_bytes(&target)));
            return Ok(());
        }
        let mut file = File::create(&path).map_err(failed)?;
        while let length @ 1.. = entry.read(buffer).map_err(failed)? {
            // The sizes in a zip's headers can lie.
            self.count(length)?;
            file.write_all(&buffer[..length]).map_err(failed)?;
        }
        let is_executable = mode & 0o100 != 0;
        let shared = if is_executable { 0o555 } else { 0o444 };
        let mode = if mode & 0o777 == 0 { 0o644 } else { mode & 0o777 | shared };
        file.set_permissions(Permissions::from_mode(mode)).map_err(failed)?;
        if is_executable {
            close_executable(file, &path).map_err(failed)?;
        }
        Ok(())
    }

    /// Counts bytes against the limit.
    fn count(&self, length: usize) -> Result<(), ClaimError> {
        let total = self.written.fetch_add(length as u64, Ordering::Relaxed) + length as u64;
        if total > self.max_bytes { Err(too_large(self.max_bytes)) } else { Ok(()) }
    }
}

fn open(zip: &Path) -> Result<Zip, ClaimError> {
    ZipArchive::new(BufReader::new(File::open(zip).map_err(cannot("read", zip))?)).map_err(bad_zip)
}

fn bad_zip(error: ZipError) -> ClaimError {
    ClaimError::code(format!("the archive is not a valid zip: {error}"))
}

fn too_large(max_bytes: u64) -> ClaimError {
    ClaimError::code(format!("the archive unpacks to more than {} MiB", max_bytes >> 20))
}

/// `path` without its `.` parts, if it cannot leave the directory that it is joined to.
pub(crate) fn enclosed(path: &Path) -> Option<PathBuf> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    parts.map(|part| if let Component::Normal(name) = part { Some(name) } else { None }).collect()
}

/// A target may climb first, no higher than the root, and then only descend. A later `..` could follow another link
/// and end up anywhere.
pub(crate) fn link_stays_inside(link: &Path, target: &Path) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let climbs = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    climbs < link.components().count() && parts[climbs..].iter().all(|part| matches!(part, Component::Normal(_)))
}

/// Like `create_dir_all`, but open to every user whatever the umask.
pub(crate) fn create_directories(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.is_dir()).collect();
    for path in missing.into_iter().rev() {
        match fs::create_dir(path) {
            Ok(()) => fs::set_permissions(path, Permissions::from_mode(0o755))?,
            Err(_) if path.is_dir() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn entry_failure(name: &Path, error: &io::Error) -> ClaimError {
    let message = format!("cannot unpack {name:?}: {error}");
    let clashes = matches!(
        error.kind(),
        ErrorKind::AlreadyExists
            | ErrorKind::NotADirectory
            | ErrorKind::IsADirectory
            | ErrorKind::InvalidFilename
            | ErrorKind::InvalidInput
            | ErrorKind::NotFound
    );
    // An error that is not the system's comes from the decompressor.
    if clashes || error.raw_os_error().is_none() { ClaimError::code(message) } else { ClaimError::platform(message) }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::io::{Cursor, Write};

    use meitner_wire::fetcher::Fault;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tempfile::TempDir;
    use zip::ZipWriter;
    use zip::write::SimpleFileOptions;

    use super::*;

    pub enum Entry<'a> {
        File(&'a str, u32, &'a str),
        Link(&'a str, &'a str),
    }
    use Entry::{File, Link};

    pub fn zip_of(entries: &[Entry]) -> Vec<u8> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let options = SimpleFileOptions::DEFAULT;
        for entry in entries {
            match *entry {
                File(name, mode, text) => {
                    zip.start_file(name, options.unix_permissions(mode)).unwrap();
                    zip.write_all(text.as_bytes()).unwrap();
                }
                Link(name, target) => zip.add_symlink(name, target, options).unwrap(),
            }
        }
        zip.finish().unwrap().into_inner()
    }

    fn unpacked(zip: &[u8]) -> (TempDir, Result<(), ClaimError>) {
        let scratch = TempDir::new().unwrap();
        fs::write(scratch.path().join("zip"), zip).unwrap();
        let result = unpack_within(&scratch.path().join("zip"), &scratch.path().join("out"), 1 << 20, 10);
        (scratch, result)
    }

    fn refusal(zip: &[u8]) -> String {
        let (scratch, result) = unpacked(zip);
        let beside = fs::read_dir(scratch.path()).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(beside.filter(|name| name != "zip" && name != "out").count(), 0);
        let failure = result.unwrap_err();
        assert_eq!(failure.fault, Fault::Code, "{failure}");
        failure.message
    }

    fn assert_inside(root: &Path, directory: &Path) {
        for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
            assert!(entry.path().canonicalize().map_or(true, |real| real.starts_with(root)), "{entry:?}");
            if entry.file_type().unwrap().is_dir() {
                assert_inside(root, &entry.path());
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_archive_whole_or_damaged_reaches_outside(
            entries in prop::collection::btree_map(r"((a|b|b|\.|\.\.)/){0,2}[abc]", prop::option::of(r"((a|b|\.|\.\.)/){0,3}(a|c|\.\.|\.)"), 1..5),
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
        ) {
            let entries = entries.iter().map(|(name, link)| link.as_ref().map_or(File(name, 0o644, "text"), |to| Link(name, to)));
            let mut zip = zip_of(&Vec::from_iter(entries));
            for (at, byte) in damage {
                *at.get_mut(&mut zip) = byte;
            }
            match unpacked(&zip) {
                (scratch, Ok(())) => {
                    let root = scratch.path().join("out").canonicalize().unwrap();
                    assert_inside(&root, &root);
                }
                (_, Err(_)) => prop_assert!(!refusal(&zip).is_empty()),
            }
        }
    }

    #[test]
    fn modes_are_kept_and_opened_to_any_user() {
        let files = [("a/run", 0o700, 0o755), ("./b", 0o600, 0o644), ("c", 0o444, 0o444), ("d", 0o775, 0o775)];
        let (scratch, result) = unpacked(&zip_of(&files.map(|(name, mode, _)| File(name, mode, ""))));
        result.unwrap();
        for (name, _, expected) in files.into_iter().chain([("a", 0, 0o755)]) {
            let mode = fs::metadata(scratch.path().join("out").join(name)).unwrap().permissions().mode();
            assert_eq!(mode & 0o7777, expected, "{name}");
        }
    }

    #[test]
    fn threads_unpack_a_large_archive_whole() {
        let names = Vec::from_iter((0..400).map(|number| format!("{}/{}/{number}", number % 7, number % 11)));
        let mut entries = Vec::from_iter(names.iter().map(|name| File(name, 0o644, name)));
        entries.push(Link("6/link", "../0/0/0"));
        let scratch = TempDir::new().unwrap();
        fs::write(scratch.path().join("zip"), zip_of(&entries)).unwrap();
        unpack(&scratch.path().join("zip"), &scratch.path().join("out")).unwrap();
        let read = |name: &str| fs::read_to_string(scratch.path().join("out").join(name)).unwrap();
        assert_eq!(Vec::from_iter(names.iter().map(|name| read(name))), names);
        assert_eq!(read("6/link"), "0/0/0");
    }

    #[test]
    fn links_inside_the_tree_work() {
        let zip = zip_of(&[Link("modules/.bin/tool", "../tool/cli.js"), File("modules/tool/cli.js", 0o755, "hello")]);
        let (scratch, result) = unpacked(&zip);
        result.unwrap();
        assert_eq!(fs::read_to_string(scratch.path().join("out/modules/.bin/tool")).unwrap(), "hello");
    }

    #[test]
    fn nothing_leads_out() {
        let cases: [&[Entry]; 7] = [
            &[File("../escaped", 0o644, "")],
            &[File("a/../../escaped", 0o644, "")],
            &[File("/no-such-directory/escaped", 0o644, "")],
            &[Link("up", "..")],
            &[Link("a/up", "../..")],
            &[Link("absolute", "/no-such-directory")],
            &[Link("here", "."), Link("up", "here/..")],
        ];
        for entries in cases {
            assert!(refusal(&zip_of(entries)).contains("leads out of the archive"));
        }
    }

    #[test]
    fn nothing_is_written_through_a_link() {
        assert!(refusal(&zip_of(&[Link("a/b", ".."), Link("a/b/up", "../..")])).contains("a/b"));
        assert!(refusal(&zip_of(&[Link("a", "b"), File("a/file", 0o644, "")])).contains("cannot unpack"));
    }

    #[test]
    fn limits_hold_even_when_the_headers_lie() {
        let names: Vec<_> = (0..11).map(|number| number.to_string()).collect();
        let many: Vec<_> = names.iter().map(|name| File(name, 0o644, "")).collect();
        assert_eq!(refusal(&zip_of(&many)), "the archive has more than 10 entries");

        let mut bomb = zip_of(&[File("zeros", 0o644, &"0".repeat(2 << 20))]);
        assert_eq!(refusal(&bomb), "the archive unpacks to more than 1 MiB");
        let size = (2u32 << 20).to_le_bytes();
        while let Some(at) = bomb.windows(4).position(|bytes| bytes == size) {
            bomb[at..at + 4].copy_from_slice(&1u32.to_le_bytes());
        }
        refusal(&bomb);
    }

    #[test]
    fn a_cut_zip_is_the_archives_fault() {
        let zip = zip_of(&[File("a", 0o644, "text")]);
        assert!(refusal(&zip[..zip.len() - 30]).starts_with("the archive is not a valid zip"));
    }
}
