use super::*;
use crate::{Source, Sources, TreeError};

fn classic(upload: &str) -> MemoryTree {
    let specs = format!(
        "kind: ArchiveUploadSpec\nname: code_1\n{upload}\n---
kind: Package\nmetadata: {{name: pkg}}\nspec: {{environment: {{name: node}}, deployment: {{url: 'archive://code_1'}}}}\n---
kind: Function\nmetadata: {{name: f}}\nspec: {{environment: {{name: node}}, package: {{packageref: {{name: pkg}}}}}}"
    );
    MemoryTree::new()
        .file("specs/env.yaml", ENVIRONMENT)
        .file("specs/f.yaml", specs)
        .file("src/.env", "dot")
        .file("src/a.js", "a")
        .executable("src/run.sh", "r")
        .file("src/lib/b.js", "b")
        .file("src/lib/notes.md", "n")
        .file("other/c.js", "c")
}

#[test]
fn includes_follow_fissions_rules() {
    let all = ".env=dot a.js=a lib/b.js=b lib/notes.md=n run.sh*=r";
    let nested = "src/.env=dot src/a.js=a src/lib/b.js=b src/lib/notes.md=n src/run.sh*=r";
    let cases = [
        ("include: [src/*]", all),
        ("include: [./src/*]", all),
        ("include: ['src/**']", all),
        ("include: [src]", nested),
        ("include: [src/]", nested),
        ("include: [src/a.js]", "a"),
        ("include: ['src/?.js']", "a"),
        ("include: ['src/[^b].js', src/lib/b.js, other/../other/c.js]", "a.js=a b.js=b c.js=c"),
        ("include: ['src/**/*.js']", "a.js=a lib/b.js=b"),
        ("include: ['*']\nrootdir: src/lib", "b.js=b notes.md=n"),
        ("include: [src/*]\nexclude: ['*.md', src/.env, '**/run.sh']", "a.js=a lib/b.js=b"),
        ("include: [src/*]\nexclude: [lib/, '.*', '*.sh']", "a.js=a"),
    ];
    for (upload, expected) in cases {
        assert_eq!(listing(&rendered(classic(upload)).packages[0]), expected, "{upload}");
    }
}

#[test]
fn one_glob_that_matches_nothing_is_only_a_warning() {
    let result = rendered(classic("include: [src/a.js, 'gone/*']"));
    assert_eq!(warnings(&result), ["specs/f.yaml:3: gone/* is not in Git"]);
}

#[test]
fn editing_an_excluded_file_changes_no_key() {
    let key = |tree| rendered(tree).bundle.packages;
    let tree = classic("include: [src/*]\nexclude: ['*.md']");
    assert_eq!(key(tree.clone()), key(tree.clone().file("src/lib/notes.md", "other")));
    assert_ne!(key(tree.clone()), key(tree.clone().file("src/a.js", "other")));
    assert_ne!(key(tree.clone()), key(tree.executable("src/a.js", "a")));
}

#[test]
fn a_missing_zip_is_named_and_its_evident_source_is_offered() {
    for (zip, source) in [
        ("src.zip", Some("src/*")),
        ("./src-pkg.zip", Some("./src/*")),
        ("src/src.zip", Some("src/*")),
        ("x.zip", None),
    ] {
        let problems = problems(classic(&format!("include: [\"{zip}\"]")));
        let problem = problems.errors().next().unwrap();
        assert!(problem.message.ends_with(".zip is not in Git"), "{problem}");
        assert_eq!(problem.fix.as_ref().map(|fix| fix.replacement.as_str()), source);
        assert!(problem.fix.iter().all(|fix| fix.at.text[fix.at.span.clone()] == *zip));
    }
}

#[test]
fn nothing_from_outside_the_repository_gets_in() {
    let cases = [
        (classic("include: [../secret]"), "leads outside the repository"),
        (hello().symlink("hello/key", "/etc/passwd"), "the link hello/key to /etc/passwd leads outside"),
        (hello().symlink("hello/key", "../../key"), "the link hello/key to ../../key leads outside"),
        (hello().symlink("hello/key", "gone"), "leads to nothing"),
        (hello().symlink("hello/loop", "."), "leads in a circle"),
        (hello().symlink("hello/a", "b").symlink("hello/b", "a"), "leads in a circle"),
        (classic("include: [src/a.js, other/a.js]").file("other/a.js", "x"), "would both be a.js"),
    ];
    for (tree, expected) in cases {
        let errors = errors(tree);
        assert!(errors[0].contains(expected) && errors[0].starts_with("specs/"), "{errors:?}");
    }
}

#[test]
fn links_and_submodules_become_their_files() {
    let library = MemoryTree::new().file("util.js", "u");
    let tree = hello().file("shared/db.js", "d").symlink("hello/shared", "../shared").mount("hello/vendor", library);
    assert_eq!(listing(&rendered(tree).packages[0]), "index.js=hi shared/db.js=d vendor/util.js=u");
}

#[test]
fn an_lfs_pointer_is_never_shipped() {
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 12\n", "0".repeat(64));
    assert!(errors(hello().file("hello/model.bin", pointer))[0].contains("hello/model.bin is a Git LFS pointer"));
}

#[test]
fn a_source_in_another_repository_is_pinned() {
    struct Other;
    impl Sources for Other {
        fn open(&self, url: &str, reference: Option<&str>) -> Result<Source, TreeError> {
            assert_eq!((url, reference), ("https://example.com/lib.git", Some("v1")));
            Ok(Source { commit: "abc".into(), tree: Arc::new(MemoryTree::new().file("x.js", "x").file("y.js", "y")) })
        }
    }
    let specs = HELLO.replace("subpath: hello", "type: git, url: 'https://example.com/lib.git', ref: v1, subpath: /");
    let result = render(Arc::new(hello().file("specs/hello.yaml", specs)), &Other, &Options::default()).unwrap();
    assert_eq!(
        (listing(&result.packages[0]).as_str(), result.bundle.sources[0].commit.as_str()),
        ("x.js=x y.js=y", "abc")
    );
}

#[test]
fn a_build_is_keyed_by_its_inputs_and_not_by_its_users() {
    let with = |builder: &str, runtime: &str| {
        let spec = format!("runtime: {{image: {runtime}}}, builder: {{{builder}}}");
        let twin = HELLO.replace("name: hello", "name: twin").replace("/hello", "/twin");
        let tree = hello().file("specs/env.yaml", ENVIRONMENT.replace("runtime: {image: node-env}", &spec));
        let result = rendered(tree.file("specs/twin.yaml", twin));
        assert!(result.packages.len() == 1 && result.packages[0].needs_build);
        result.bundle.packages
    };
    assert_eq!(with("image: b", "one"), with("image: b", "two"));
    assert_ne!(with("image: b", "one"), with("image: c", "one"));
    assert_ne!(with("image: b", "one"), with("image: b, command: make", "one"));
}
