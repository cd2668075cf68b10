//! WorkflowRuns that are in Git.

use super::*;

/// A commit with these functions, and the WorkflowRun `import`.
fn with_run(functions: &[&str], input: u32) -> Bundle {
    let run = json!({"metadata": {"name": "import"}, "spec": {"workflowRef": "load", "input": input}});
    Bundle { workflow_runs: vec![serde_json::from_value(run).unwrap()], ..bundle(functions) }
}

impl Bench {
    fn run_body(&self) -> Option<String> {
        self.world.object(Kind::WorkflowRun, "import")?.body.clone()
    }
}

#[test]
fn a_run_starts_once_its_release_is_live_and_never_again() {
    let mut bench = Bench::new();
    assert_eq!(bench.push_bundle("one", with_run(&["unloadable"], 1)).run_body(), None);
    let body = bench.push_bundle("two", with_run(&["a"], 1)).run_body().unwrap();
    assert_eq!(bench.world.status().started_runs, ["import"]);

    assert!(crate::runs::warnings(&bench.world, &with_run(&["b"], 1)).is_empty());
    assert_eq!(crate::runs::warnings(&bench.world, &with_run(&["b"], 2)).len(), 1);
    assert_eq!(bench.push_bundle("three", with_run(&["b"], 2)).run_body(), Some(body));

    // Its Workflow's retention deletes it.
    bench.world.objects.remove(&Kind::WorkflowRun);
    assert_eq!(bench.push_bundle("four", with_run(&["c"], 2)).run_body(), None);
    assert_eq!(bench.annotate(names::ROLLBACK, Some("")).settle().run_body(), None);
    assert_eq!(bench.apply_objects(), 0);
}

#[test]
fn a_run_that_leaves_git_is_pruned_only_once_it_has_ended() {
    let mut bench = Bench::new();
    assert!(bench.push_bundle("one", with_run(&["a"], 1)).push("two", &["a"]).run_body().is_some());
    let metadata = bench.world.object(Kind::WorkflowRun, "import").unwrap().metadata.clone();
    bench.put(Kind::WorkflowRun, json!({"metadata": metadata, "status": {"phase": "Succeeded"}}));
    assert_eq!(bench.settle().run_body(), None);
}
