//! The forges' clients, against answers taken from each forge's documentation.

use std::process::Command;

use serde_json::{Value, json};

use super::testing::{MockForge, TOKEN, status};
use crate::Error;
use meitner_plan::feedback::CommitState;

fn pulls() -> Value {
    let repo = json!({"id": 1});
    json!([{"number": 3, "head": {"sha": "c", "ref": "idea", "repo": repo}, "base": {"ref": "main", "repo": repo}}])
}

fn app_key() -> String {
    String::from_utf8(Command::new("openssl").args(["genrsa", "2048"]).output().unwrap().stdout).unwrap()
}

#[tokio::test]
async fn reads_and_writes_follow_a_renamed_repository() {
    let mock = MockForge::start().await;
    mock.redirect("GET /api/repos/a/b/pulls", 301, &format!("{}/api/repositories/9/pulls", mock.origin));
    mock.answer("GET /api/repositories/9/pulls", 200, pulls());
    mock.answer("POST /api/repositories/9/statuses/c", 201, json!({}));
    for code in [301, 307] {
        mock.redirect("POST /api/repos/a/b/statuses/c", code, "/api/repositories/9/statuses/c");
        let mut forge = mock.forge("github", TOKEN);
        assert_eq!(forge.open_proposals().await.unwrap()[0].number, Some(3));
        forge.set_status(&status("c", CommitState::Success), false).await.unwrap();
        let last = mock.calls().pop().unwrap();
        assert_eq!(last.route, "POST /api/repositories/9/statuses/c");
        assert_eq!(last.body["state"], "success");
        assert_eq!(last.authorization.unwrap(), "Bearer secret");
    }
}

#[tokio::test]
async fn a_redirect_takes_the_token_to_no_other_server_and_does_not_loop() {
    let mock = MockForge::start().await;
    let other = MockForge::start().await;
    let mut forge = mock.forge("github", TOKEN);
    mock.redirect("GET /api/repos/a/b/pulls", 301, &other.origin);
    assert!(forge.open_proposals().await.unwrap_err().to_string().ends_with("set forge.apiUrl"));
    assert!(other.calls().is_empty());
    mock.redirect("GET /api/repos/a/b/pulls", 302, "pulls");
    assert_eq!(forge.open_proposals().await.unwrap_err().to_string(), "it redirects more than 5 times");
}

#[tokio::test]
async fn an_app_gets_a_token_for_a_renamed_repository_by_its_id() {
    let mock = MockForge::start().await;
    mock.redirect("GET /api/repos/a/b/installation", 301, "/api/repositories/9/installation");
    mock.answer("GET /api/repositories/9/installation", 200, json!({"id": 5, "app_id": 12}));
    mock.answer("POST /api/app/installations/5/access_tokens", 201, json!({"token": "minted"}));
    mock.answer("GET /api/repos/a/b/pulls", 200, pulls());
    mock.forge("github", &[("appId", "12"), ("privateKey", &app_key())]).open_proposals().await.unwrap();
    let calls = mock.calls();
    assert_eq!(calls[2].body, json!({"repository_ids": [9]}));
    assert_eq!(calls[3].authorization.as_deref(), Some("Bearer minted"));
}

#[tokio::test]
async fn an_app_named_by_its_client_id_edits_its_own_comment() {
    let mock = MockForge::start().await;
    let comment =
        |id, app| json!({"id": id, "body": "marker", "user": {"type": "Bot"}, "performed_via_github_app": app});
    let comments = json!([comment(1, Value::Null), comment(2, json!({"id": 13})), comment(3, json!({"id": 12}))]);
    mock.answer("GET /api/repos/a/b/installation", 200, json!({"id": 5, "app_id": 12}));
    mock.answer("POST /api/app/installations/5/access_tokens", 201, json!({"token": "minted"}));
    mock.answer("GET /api/repos/a/b/issues/3/comments", 200, comments);
    mock.answer("PATCH /api/repos/a/b/issues/comments/3", 200, json!({}));
    let mut forge = mock.forge("github", &[("appId", "Iv23liExample"), ("privateKey", &app_key())]);
    forge.set_comment(3, "marker", "news").await.unwrap();
    assert_eq!(mock.writes()[1..], ["PATCH /api/repos/a/b/issues/comments/3"]);
}

#[tokio::test]
async fn no_call_follows_a_secondary_rate_limit() {
    let mock = MockForge::start().await;
    mock.answer("GET /api/repos/a/b/pulls", 403, json!({"message": "You have exceeded a secondary rate limit."}));
    let mut forge = mock.forge("github", TOKEN);
    for _ in 0..2 {
        assert!(matches!(forge.open_proposals().await, Err(Error::RateLimited)));
    }
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn writes_to_a_moved_gitlab_project_go_to_its_id() {
    let mock = MockForge::start().await;
    mock.answer("POST /api/projects/a%2Fb/statuses/c", 405, json!({}));
    mock.redirect("GET /api/projects/a%2Fb", 301, "/api/projects/9");
    mock.answer("GET /api/projects/9", 200, json!({"id": 9}));
    mock.answer("POST /api/projects/9/statuses/c", 201, json!({}));
    mock.forge("gitlab", TOKEN).set_status(&status("c", CommitState::Pending), false).await.unwrap();
    assert_eq!(mock.writes().pop().unwrap(), "POST /api/projects/9/statuses/c");
}

#[tokio::test]
async fn a_dropped_commit_is_no_error_and_a_hidden_repository_is_one() {
    let mock = MockForge::start().await;
    let mut forge = mock.forge("gitlab", TOKEN);
    let error = forge.set_status(&status("c", CommitState::Success), true).await.unwrap_err();
    assert!(forge.advice(&error).unwrap().contains("sub-path"));
    mock.answer("GET /api/projects/a%2Fb", 200, json!({"id": 9}));
    forge.set_status(&status("c", CommitState::Success), true).await.unwrap();
}

#[tokio::test]
async fn with_no_credentials_public_pull_requests_are_listed_and_a_refusal_asks_for_a_token() {
    let mock = MockForge::start().await;
    let mut forge = mock.forge("gitea", &[]);
    let error = forge.open_proposals().await.unwrap_err();
    assert!(forge.advice(&error).unwrap().contains("put a token"));
    mock.answer("GET /api/repos/a/b/pulls", 200, pulls());
    assert_eq!(forge.open_proposals().await.unwrap().len(), 1);
    assert!(mock.calls().iter().all(|call| call.authorization.is_none()));
}
