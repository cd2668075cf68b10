use super::*;

fn with_window(start: &str) -> MemoryTree {
    let field = format!(
        "  provisionedConcurrency:
    target: 2
    windows:
      - name: day
        start: {start}
        duration: 8h
        target: 5
  package:"
    );
    hello().file("specs/hello.yaml", HELLO.replace("  package:", &field))
}

#[test]
fn a_good_window_is_read_with_no_warning() {
    let result = rendered(with_window("0 9 * * 1-5"));
    assert_eq!(warnings(&result), [""; 0]);
    assert_eq!(result.bundle.functions[0].spec.provisioned_settings().unwrap().windows[0].target, 5);
}

#[test]
fn a_bad_window_is_refused_with_its_file_and_line() {
    let found = errors(with_window("0 25 * * *"));
    assert!(matches!(&found[..], [only] if only.starts_with("specs/hello.yaml:10: \"25\" is not")), "{found:?}");
}
