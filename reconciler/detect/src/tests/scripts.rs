//! Runs generated scripts and commands in a real shell.

use std::fs;
use std::process::Command;

use super::*;

#[test]
fn names_and_commands_stay_text() {
    let directory = "-it's $(touch x) `a` \"b\" *";
    let request = Request {
        include: vec!["lib".to_owned()],
        build: Some("echo \"it's\" >built # a comment\necho 'a  b' >>built".to_owned()),
        ..written(directory, Written::Run, "WORD='c  d' sh -c 'cat built; echo \"$WORD\"'")
    };
    let found = try_with(&[("lib/a", "")], &request).unwrap();

    let scratch = tempfile::tempdir().unwrap();
    let (source, output) = (scratch.path().join("the source"), scratch.path().join("the output"));
    fs::create_dir_all(source.join(directory)).unwrap();
    let mut script = Command::new("sh");
    script.args(["-c", found.build.as_ref().unwrap()]).env("SRC_PKG", &source).env("DEPLOY_PKG", &output);
    assert!(script.output().unwrap().status.success());

    let Serve::Command(command) = &found.serve else { panic!("{found:?}") };
    let served = Command::new("sh").args(["-c", command]).current_dir(&output).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&served.stdout), "it's\na  b\nc  d\n");
}
