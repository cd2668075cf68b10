//! Objects for this crate's tests. The Repository is `shop`.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::condition::Health;
use meitner_crds::track::Track;
use meitner_crds::{
    Phase, Preview, PreviewSpec, PreviewStatus, Release, ReleaseSpec, ReleaseStatus, Repository, RepositoryStatus,
};

pub fn release(track: &str, sequence: u32, commit: &str, phase: Phase) -> Release {
    let health = match phase {
        Phase::Live => Health::Ready,
        Phase::Failed => Health::Stalled,
        Phase::Building | Phase::Warming => Health::Reconciling,
        Phase::Superseded | Phase::Cancelled => Health::Retired,
    };
    let mut status = ReleaseStatus { phase, ..ReleaseStatus::default() };
    health.state(&mut status.conditions, "Test", &phase.to_string(), None, Timestamp::UNIX_EPOCH);
    let spec = ReleaseSpec { repository: track.into(), sequence, commit: commit.into(), ..ReleaseSpec::default() };
    Release { status: Some(status), ..Release::new(&format!("{track}-{sequence}"), spec) }
}

pub fn production(fetched: &str, live: Option<&Release>) -> Track {
    let status = RepositoryStatus {
        fetched_commit: fetched.into(),
        live_release: live.map(ResourceExt::name_any).unwrap_or_default(),
        live_commit: live.map(|release| release.spec.commit.clone()).unwrap_or_default(),
        ..RepositoryStatus::default()
    };
    Track::Production(Arc::new(Repository { status: Some(status), ..Repository::new("shop", Default::default()) }))
}

pub fn preview(name: &str, head: &str, live: Option<&Release>) -> Track {
    let spec = PreviewSpec { repository: "shop".into(), commit: head.into(), ..PreviewSpec::default() };
    let status = PreviewStatus {
        url: format!("http://{name}.test"),
        fetched_commit: head.into(),
        live_release: live.map(ResourceExt::name_any).unwrap_or_default(),
        live_commit: live.map(|release| release.spec.commit.clone()).unwrap_or_default(),
        ..PreviewStatus::default()
    };
    let preview = Preview { status: Some(status), ..Preview::new(&format!("shop-{name}"), spec) };
    Track::Preview(Arc::default(), Arc::new(preview))
}
