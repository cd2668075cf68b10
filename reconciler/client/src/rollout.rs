//! Reading and steering a Repository's rollout, in a cluster or in `meitner dev`.

use http::Method;
use kube::{Client, ResourceExt};
use meitner_api::types::Steering;
use meitner_crds::{Repository, RolloutAction, RolloutRequest, RolloutState};

use crate::controller::read_json;
use crate::rollback::username;
use crate::{Error, Progress, dev, repositories};

/// Where a Repository is.
pub enum Place {
    /// In the client's default namespace.
    Cluster {
        /// The cluster's client.
        client: Client,
        /// The Repository's name.
        name: String,
    },
    /// In the `meitner dev` that has its page on this port of this machine.
    Dev(u16),
}

impl Place {
    /// Reads the Repository as it is now.
    pub async fn repository(&self) -> Result<Repository, Error> {
        match self {
            Self::Cluster { client, name } => repositories::find(client, Some(name)).await,
            Self::Dev(port) => dev::repository(*port).await,
        }
    }

    /// Asks for something to be done to the rollout that is under way.
    pub async fn steer(&self, action: RolloutAction, reason: String) -> Result<RolloutRequest, Error> {
        let repository = self.repository().await?;
        match self {
            Self::Cluster { client, name } => {
                let request = repository.steer(action, username(client).await, reason).map_err(Error::Invalid)?;
                repositories::patch(client, name, request.as_patch()).await?;
                Ok(request)
            }
            Self::Dev(port) => {
                let namespace = repository.namespace().unwrap_or_default();
                let path = format!("namespaces/{namespace}/repositories/{}/rollout", repository.name_any());
                let body = serde_json::to_vec(&Steering { action, reason })?;
                read_json(dev::send(*port, Method::POST, &path, body).await?).await
            }
        }
    }
}

/// How far the reconciler has come with a request, judged from the Repository.
pub fn progress(repository: &Repository, request: &RolloutRequest) -> Progress {
    let rollout = repository.status.as_ref().and_then(|status| status.rollout.as_ref());
    let Some(rollout) = rollout.filter(|rollout| request.is_for(rollout)) else {
        return Progress::Failed(format!("another rollout has taken the place of {}'s", request.release));
    };
    let is_done = match request.action {
        RolloutAction::Pause => rollout.state == RolloutState::Paused,
        RolloutAction::Advance if rollout.is_under_way() => rollout.weight != request.weight,
        RolloutAction::Advance => rollout.state == RolloutState::Completed,
        RolloutAction::Abort => !rollout.is_under_way() && rollout.state != RolloutState::Completed,
    };
    if rollout.is_under_way() {
        let message = format!("{}: {}", rollout.release, rollout.message);
        return if is_done { Progress::Done(message) } else { Progress::Waiting(message) };
    }
    let message = format!("{}: {}", rollout.summary, rollout.message);
    if is_done { Progress::Done(message) } else { Progress::Failed(format!("it came too late; {message}")) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_is_done_once_the_status_shows_it_and_fails_if_the_rollout_ends_otherwise() {
        for (action, state, weight, expected) in [
            (RolloutAction::Pause, "Progressing", 10, "waiting"),
            (RolloutAction::Pause, "Paused", 50, "done"),
            (RolloutAction::Advance, "Waiting", 10, "waiting"),
            (RolloutAction::Advance, "Progressing", 50, "done"),
            (RolloutAction::Advance, "Withdrawn", 50, "failed"),
            (RolloutAction::Abort, "Withdrawn", 10, "done"),
            (RolloutAction::Abort, "Completed", 100, "failed"),
        ] {
            let status = json!({"rollout": {"release": "shop-2", "state": state, "weight": weight}});
            let repository = serde_json::from_value(json!({"metadata": {}, "spec": {}, "status": status})).unwrap();
            let request = RolloutRequest { action, release: "shop-2".into(), weight: 10, ..RolloutRequest::default() };
            assert_eq!(json!(progress(&repository, &request))["result"], expected, "{action} {state}");
        }
    }
}
