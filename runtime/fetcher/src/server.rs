//! The sidecar's HTTP endpoints.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use meitner_wire::fetcher::{
    CLAIM_PATH, ClaimError, Fault, GRANT_PATH, HEALTH_PATH, KEY_ONLY, READINESS_PATH, RELEASE_PATH, STATE_PATH,
    STOPPING_PATH,
};
use meitner_wire::seal::MAX_SEALED_BYTES;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::http::read_start;
use crate::sidecar::Sidecar;

const MAX_CONNECTIONS: usize = 256;
const MAX_RENEWAL_BYTES: usize = 2048;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const READ_BUFFER_BYTES: usize = 32 << 10;

/// Answers on `listener` until dropped.
pub async fn serve(sidecar: Arc<Sidecar>, listener: TcpListener) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        let sidecar = sidecar.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| async { Ok::<_, Infallible>(answer(&sidecar, request).await) });
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(READ_BUFFER_BYTES);
            server.serve_connection(TokioIo::new(stream), service).await.ok();
            drop(slot);
        });
    }
}

async fn answer(sidecar: &Arc<Sidecar>, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let authorization = request.headers().get(header::AUTHORIZATION);
    let token = authorization.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    match (request.method(), request.uri().path()) {
        (_, HEALTH_PATH | "/wsevent/start" | "/wsevent/end") => text(StatusCode::OK, ""),
        (_, READINESS_PATH) => match sidecar.readiness().await {
            Ok(()) => text(StatusCode::OK, ""),
            Err(why) => text(StatusCode::SERVICE_UNAVAILABLE, why),
        },
        (_, STATE_PATH | CLAIM_PATH | GRANT_PATH | RELEASE_PATH)
            if !token.is_some_and(|token| sidecar.admits(token)) =>
        {
            refusal(&ClaimError::new(Fault::Refused, "this is not the pod that the token is for"))
        }
        (&Method::GET, STATE_PATH) if request.uri().query() == Some(KEY_ONLY) => json(StatusCode::OK, &sidecar.key()),
        (&Method::GET, STATE_PATH) => json(StatusCode::OK, &sidecar.state()),
        (&Method::POST, CLAIM_PATH) => match claim(sidecar, request.into_body()).await {
            Ok(()) => text(StatusCode::OK, ""),
            Err(failure) => refusal(&failure),
        },
        (&Method::POST, GRANT_PATH) => {
            let renewal = timeout(READ_TIMEOUT, read_start(request.into_body(), MAX_RENEWAL_BYTES)).await;
            if sidecar.calls.renew(&renewal.unwrap_or_default()) {
                text(StatusCode::OK, "")
            } else {
                refusal(&ClaimError::new(Fault::Refused, "the renewal is not for this pod's grant"))
            }
        }
        (&Method::POST, RELEASE_PATH) => {
            sidecar.released.set(()).ok();
            text(StatusCode::OK, "")
        }
        (_, path) => match path.strip_prefix(STOPPING_PATH).and_then(|seconds| seconds.parse().ok()) {
            Some(seconds) => {
                timeout(Duration::from_secs(seconds), sidecar.released.wait()).await.ok();
                text(StatusCode::OK, "")
            }
            None => text(StatusCode::NOT_FOUND, ""),
        },
    }
}

async fn claim(sidecar: &Arc<Sidecar>, body: Incoming) -> Result<(), ClaimError> {
    match timeout(READ_TIMEOUT, Limited::new(body, MAX_SEALED_BYTES).collect()).await {
        Ok(Ok(sealed)) => sidecar.claim(&sealed.to_bytes()).await,
        Ok(Err(error)) => Err(ClaimError::platform(format!("cannot read the claim: {error}"))),
        Err(_) => Err(ClaimError::platform("the claim did not arrive in time")),
    }
}

fn refusal(failure: &ClaimError) -> Response<Full<Bytes>> {
    json(failure.status(), failure)
}

fn json(status: StatusCode, value: &impl serde::Serialize) -> Response<Full<Bytes>> {
    let mut response = text(status, serde_json::to_vec(value).unwrap_or_default());
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
    response
}

fn text(status: StatusCode, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use meitner_cluster::{FetcherClient, PodAddress};
    use meitner_wire::auth::Keyring;
    use meitner_wire::claim::{Archive, Claim, FunctionClaim, Load, Location, Work};
    use meitner_wire::digest::sha256;
    use meitner_wire::fetcher::{CHILDREN_MARK, Flags, Phase};
    use tempfile::TempDir;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::unpack::tests::Entry::File;
    use crate::unpack::tests::zip_of;

    /// A sidecar beside a runtime that loads anything, and the platform's client for it.
    struct Pod {
        client: FetcherClient,
        address: PodAddress,
        code: TempDir,
        loads: Arc<AtomicU32>,
    }

    impl Pod {
        async fn start(infinite: bool) -> Self {
            let runtime = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let pod = Self {
                client: FetcherClient::new(&Keyring::new(b"master", None)),
                address: PodAddress { address: listener.local_addr().unwrap(), uid: "uid".into() },
                code: TempDir::new().unwrap(),
                loads: Arc::default(),
            };
            let flags = Flags {
                trusted: pod.client.public_keys(),
                infinite,
                code_dir: pod.code.path().into(),
                secrets_dir: pod.code.path().join("secrets"),
                configs_dir: pod.code.path().join("configs"),
                runtime_port: runtime.local_addr().unwrap().port(),
                ..Flags::default()
            };
            tokio::spawn(serve(Sidecar::start(flags, "uid").unwrap(), listener));
            tokio::spawn(count_loads(runtime, pod.loads.clone()));
            pod
        }

        async fn claim(&self, id: &str) -> Result<(), Fault> {
            self.send(id, id, Work::Function).await
        }

        async fn claim_with(&self, id: &str, variables: &[(&str, &str)]) -> Result<(), Fault> {
            let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
            let with_variables = |mut function: FunctionClaim| {
                function.load.variables = variables;
                Work::Function(function)
            };
            self.send(id, id, with_variables).await
        }

        async fn prove(&self, name: &str) -> Result<(), Fault> {
            self.send("proofs", name, Work::Proof).await
        }

        async fn prefetch(&self, dependencies: Archive) -> Result<(), Fault> {
            self.send("prefetch", "", |_| Work::Prefetch(dependencies)).await
        }

        /// Loads the function `app`, and returns the text of its one dependency.
        async fn dependency_after_loading(&self, dependencies: Archive) -> String {
            let code = Location::Literal(zip_of(&[File("index.js", 0o644, "")]).into());
            let archive = Archive { location: code, sha256: None };
            let work = |claim| Work::Function(FunctionClaim { archive, dependencies: Some(dependencies), ..claim });
            self.send("app", "app", work).await.unwrap();
            std::fs::read_to_string(self.code.path().join("app/dependency")).unwrap()
        }

        fn has_hidden_files(&self) -> bool {
            let mut names = std::fs::read_dir(self.code.path()).unwrap().map(|entry| entry.unwrap().file_name());
            names.any(|name| name.to_string_lossy().starts_with(".partial"))
        }

        /// Has the runtime start children, which say this in turn when they have ended. Returns their count of loads.
        async fn offer_children(&self, last_words: &'static [&'static str]) -> Arc<AtomicU32> {
            let parent = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let port = parent.local_addr().unwrap().port().to_string();
            std::fs::write(self.code.path().join(CHILDREN_MARK), port).unwrap();
            let loads = Arc::<AtomicU32>::default();
            let counted = loads.clone();
            tokio::spawn(async move {
                for words in last_words {
                    let (mut caller, _) = parent.accept().await.unwrap();
                    let child = TcpListener::bind("127.0.0.1:0").await.unwrap();
                    caller.write_all(format!("{}\n", child.local_addr().unwrap().port()).as_bytes()).await.unwrap();
                    tokio::spawn(count_loads(child, counted.clone()));
                    caller.read_to_end(&mut Vec::new()).await.unwrap();
                    caller.write_all(words.as_bytes()).await.unwrap();
                }
            });
            loads
        }

        async fn send(&self, id: &str, name: &str, work: impl FnOnce(FunctionClaim) -> Work) -> Result<(), Fault> {
            let work = work(FunctionClaim {
                archive: Archive { location: Location::Literal(name.into()), sha256: None },
                dependencies: None,
                keep_archive: false,
                target: Some(name.into()),
                secrets: [(format!("n/{name}/key"), "value".into())].into(),
                configs: Default::default(),
                beside_code: Default::default(),
                load: Load {
                    env_version: 1,
                    entrypoint: String::new(),
                    metadata: serde_json::Value::Null,
                    variables: Default::default(),
                },
                timeout_seconds: 60,
                calls: None,
            });
            let claim = Claim { id: id.into(), labels: Default::default(), work };
            self.client.claim(&self.address, &claim).await.map_err(|error| error.fault)
        }
    }

    async fn count_loads(listener: TcpListener, loads: Arc<AtomicU32>) {
        while let Ok((stream, _)) = listener.accept().await {
            loads.fetch_add(1, Ordering::Relaxed);
            let service = service_fn(|_| async { Ok::<_, Infallible>(text(StatusCode::OK, "")) });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    #[tokio::test]
    async fn a_pod_loads_one_claim_once_and_refuses_another() {
        let pod = Pod::start(false).await;
        let answers = [pod.claim("a").await, pod.claim("a").await, pod.claim("b").await];
        assert_eq!(answers, [Ok(()), Ok(()), Err(Fault::Taken)]);
        assert_eq!(pod.loads.load(Ordering::Relaxed), 1);
        assert_eq!(std::fs::read(pod.code.path().join("a")).unwrap(), b"a");
        let holds = pod.client.state(&pod.address).await.unwrap().holds;
        assert_eq!(Vec::from_iter(holds.iter().map(|held| (&*held.id, &held.phase))), [("a", &Phase::Done)]);
    }

    fn dependencies(text: &str) -> Archive {
        let zip = zip_of(&[File("dependency", 0o644, text)]);
        Archive { sha256: Some(sha256(&zip)), location: Location::Literal(zip.into()) }
    }

    fn out_of_reach(archive: Archive) -> Archive {
        Archive { location: Location::File("/no-such-file".into()), ..archive }
    }

    #[tokio::test]
    async fn prefetched_dependencies_are_not_fetched_again_and_the_pod_stays_free_until_a_function_comes() {
        let pod = Pod::start(false).await;
        pod.prefetch(dependencies("old")).await.unwrap();
        pod.prefetch(dependencies("new")).await.unwrap();
        assert_eq!(pod.client.state(&pod.address).await.unwrap().holds, []);
        assert_eq!(pod.dependency_after_loading(out_of_reach(dependencies("new"))).await, "new");
        assert_eq!(pod.prefetch(dependencies("late")).await, Err(Fault::Taken));
    }

    #[tokio::test]
    async fn a_prefetch_that_is_wrong_or_fails_changes_nothing_and_leaves_no_file() {
        for prefetched in [dependencies("other"), out_of_reach(dependencies("own"))] {
            let pod = Pod::start(false).await;
            pod.prefetch(prefetched).await.unwrap();
            assert_eq!(pod.dependency_after_loading(dependencies("own")).await, "own");
            let deleted = async {
                while pod.has_hidden_files() {
                    sleep(Duration::from_millis(10)).await;
                }
            };
            timeout(Duration::from_secs(60), deleted).await.unwrap();
        }
    }

    #[tokio::test]
    async fn a_pod_that_has_prefetched_can_still_give_proofs() {
        let pod = Pod::start(false).await;
        pod.offer_children(&["clean\n"]).await;
        pod.prefetch(dependencies("any")).await.unwrap();
        assert_eq!(pod.prove("a").await, Ok(()));
        assert!(!pod.has_hidden_files());
    }

    #[tokio::test]
    async fn each_proof_has_a_child_of_its_own_and_leaves_no_file_and_the_pod_then_serves_nothing() {
        let pod = Pod::start(false).await;
        let loads = pod.offer_children(&["clean\n"; 2]).await;
        assert_eq!([pod.prove("a").await, pod.prove("b").await], [Ok(()), Ok(())]);
        assert_eq!(loads.load(Ordering::Relaxed), 2);
        let left = std::fs::read_dir(pod.code.path()).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(Vec::from_iter(left), [CHILDREN_MARK]);
        assert_eq!(pod.claim("a").await, Err(Fault::Taken));
    }

    #[tokio::test]
    async fn no_proof_follows_one_that_left_something_behind_or_a_function_that_serves() {
        let pod = Pod::start(false).await;
        pod.offer_children(&["", "clean\n"]).await;
        assert_eq!([pod.prove("a").await, pod.prove("b").await], [Ok(()), Err(Fault::Taken)]);

        let pod = Pod::start(false).await;
        pod.offer_children(&["clean\n"]).await;
        assert_eq!([pod.claim("a").await, pod.prove("b").await], [Ok(()), Err(Fault::Taken)]);
    }

    #[tokio::test]
    async fn a_pod_whose_runtime_starts_no_children_stays_free() {
        let pod = Pod::start(false).await;
        assert_eq!([pod.prove("a").await, pod.claim("a").await], [Err(Fault::Unsupported), Ok(())]);
    }

    #[tokio::test]
    async fn a_pod_is_busy_while_its_runtime_keeps_the_mark() {
        let pod = Pod::start(false).await;
        assert!(!pod.client.state(&pod.address).await.unwrap().busy);
        std::fs::write(pod.code.path().join(meitner_wire::fetcher::BUSY_MARK), "").unwrap();
        assert!(pod.client.state(&pod.address).await.unwrap().busy);
    }

    #[tokio::test]
    async fn variables_go_only_to_a_runtime_that_has_said_that_it_takes_them() {
        let pod = Pod::start(false).await;
        assert_eq!(pod.claim_with("a", &[("A", "1")]).await, Err(Fault::Platform));
        let pod = Pod::start(false).await;
        std::fs::write(pod.code.path().join(meitner_wire::fetcher::VARIABLES_MARK), "").unwrap();
        assert_eq!(pod.claim_with("a", &[("A", "1")]).await, Ok(()));
    }

    #[tokio::test]
    async fn the_stop_hook_ends_when_the_pod_is_released() {
        let pod = Pod::start(false).await;
        let mut hook = tokio::net::TcpStream::connect(pod.address.address).await.unwrap();
        hook.write_all(b"GET /stopping/3600 HTTP/1.1\r\nHost: pod\r\n\r\n").await.unwrap();
        let mut status = [0; 12];
        let stranger = PodAddress { uid: "another".into(), ..pod.address.clone() };
        pod.client.release(&stranger).await.unwrap_err();
        timeout(Duration::from_millis(50), hook.read_exact(&mut status)).await.unwrap_err();
        pod.client.release(&pod.address).await.unwrap();
        hook.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
    }

    #[tokio::test]
    async fn claims_that_race_for_a_shared_pods_key_all_load() {
        let pod = Pod::start(true).await;
        assert_eq!(tokio::join!(pod.claim("a"), pod.claim("b"), pod.claim("c")), (Ok(()), Ok(()), Ok(())));
        assert_eq!(pod.loads.load(Ordering::Relaxed), 3);
    }

    #[tokio::test]
    async fn a_pod_that_has_taken_over_anothers_address_refuses_its_claim() {
        let mut pod = Pod::start(false).await;
        pod.address.uid = "the-earlier-pod".into();
        assert_eq!(pod.claim("a").await, Err(Fault::Refused));
    }
}
