//! The processes that descend from this one. Only Linux tells; elsewhere the server's process group must do.

use std::{fs, io};

use rustix::process::{Pid, getpid};

/// Makes this process the parent of any descendant that loses its own, as the first process of a container is.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid()))?;
    Ok(())
}

pub(crate) fn descendants() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let with_parent = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Some((pid, parent_in(&fs::read(entry.path().join("stat")).ok()?)?))
    };
    let mut others = Vec::from_iter(entries.filter_map(with_parent));
    let mut found = Vec::new();
    let mut parents = vec![getpid()];
    while let Some(pid) = parents.pop() {
        for (child, _) in others.extract_if(.., |(_, parent)| *parent == pid) {
            found.push(child);
            parents.push(child);
        }
    }
    found
}

/// The parent in a process's `stat`. It follows the state, which follows a name that may hold anything.
fn parent_in(stat: &[u8]) -> Option<Pid> {
    let stat = String::from_utf8_lossy(stat);
    Pid::from_raw(stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_not_taken_for_the_fields_after_it() {
        assert_eq!(parent_in(b"71 (next-server (v) S 9\xff) S 70 71 1"), Pid::from_raw(70));
    }
}
