//! A file that is not used cannot fail a commit.

use super::*;

#[test]
fn a_broken_link_that_is_no_spec_is_passed_over() {
    let tree = hello()
        .symlink("specs/NOTES.md", "../gone.md")
        .symlink("specs/README", "/etc/motd")
        .symlink("specs/.#hello.yaml", "me@laptop.42")
        .file("specs/.specignore", "old.yaml\nshared/\nloop\n")
        .symlink("specs/old.yaml", "gone.yaml")
        .symlink("specs/shared", "../../outside")
        .symlink("specs/loop", ".")
        .symlink("docs/anything", "gone");
    let result = rendered(tree);
    assert_eq!((result.bundle, result.warnings), (rendered(hello()).bundle, Vec::new()));
}

#[test]
fn a_broken_link_that_may_be_specs_is_an_error_and_not_an_empty_directory() {
    for name in ["more.yaml", "shared", "specs.d"] {
        let problems = problems(hello().symlink(&format!("specs/{name}"), "gone")).to_string();
        assert!(problems.contains("leads to nothing") && problems.contains(".specignore"), "{problems}");
    }
}

#[test]
fn a_broken_link_fails_only_an_archive_that_would_take_it() {
    let tree = |fields: &str| {
        let specs = format!(
            "kind: ArchiveUploadSpec\nname: code\n{fields}\n---\n\
             kind: Package\nmetadata: {{name: code}}\nspec: {{deployment: {{url: 'archive://code'}}}}\n---\n\
             kind: Function\nmetadata: {{name: a}}\nspec: {{environment: node, package: {{packageref: {{name: code}}}}}}"
        );
        hello().file("specs/hello.yaml", specs).file("hello/lib/a.js", "a").symlink("hello/NOTES.md", "gone")
    };
    let listed = |fields| listing(&rendered(tree(fields)).packages[0]);
    assert_eq!(listed("include: ['hello/**/*.js']"), "index.js=hi lib/a.js=a");
    assert_eq!(listed("include: ['hello/*']\nexclude: ['*.md']"), "index.js=hi lib/a.js=a");
    assert_eq!(listed("include: ['hello/*/a.js']"), "a");
    for fields in ["include: ['hello/*']", "include: ['hello/**/*.md']", "include: [hello]"] {
        assert!(errors(tree(fields))[0].contains("leads to nothing"), "{fields}");
    }
}
