//! The relay behind a pod's `MEITNER_URL`: it passes each connection to a router, with the function's grant before it.
//!
//! It reads no HTTP, so streams, WebSockets and kept connections pass as they are.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use meitner_wire::calls::{Access, HeldGrant, open_renewal, preamble};
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{sleep, timeout};

/// Further connections wait to be accepted. Each takes 16 KiB here.
const MAX_CONNECTIONS: usize = 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_TRIES: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(200);
const SHARED_POD: &str = "this pod is shared by functions of more than one owner, so its calls cannot be told apart";

/// One pod's relay. It listens from its first claim on.
#[derive(Default)]
pub(crate) struct Relay {
    /// That of each claim that the pod has taken, with no repeats. Calls pass only while there is one.
    granted: Mutex<Vec<Access>>,
    /// Where a router last took a connection, which saves each call a lookup.
    router: Mutex<Option<SocketAddr>>,
    listening: OnceCell<SocketAddr>,
}

impl Relay {
    /// Begins to relay the calls of a function that is about to be loaded, and returns where it listens.
    pub async fn open(self: &Arc<Self>, port: u16, access: &Access) -> io::Result<SocketAddr> {
        {
            let mut granted = self.granted.lock();
            if !granted.contains(access) {
                granted.push(access.clone());
            }
        }
        let listen = async || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
            let address = listener.local_addr();
            tokio::spawn(self.clone().serve(listener));
            address
        };
        self.listening.get_or_try_init(listen).await.copied()
    }

    /// Takes back the grants of the functions that it has relayed for, as they have ended.
    pub fn revoke(&self) {
        self.granted.lock().clear();
    }

    pub fn is_open(&self) -> bool {
        self.listening.initialized()
    }

    pub fn held(&self) -> Option<HeldGrant> {
        self.granted.lock().first().map(|access| HeldGrant::of(&access.grant))
    }

    /// Takes a new grant, and returns whether the renewal was made for the one that it held.
    pub fn renew(&self, renewal: &[u8]) -> bool {
        let mut granted = self.granted.lock();
        let Some(access) = granted.first_mut() else { return false };
        let Some(grant) = open_renewal(&access.grant, renewal) else { return false };
        access.grant = grant;
        true
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            let relay = self.clone();
            tokio::spawn(async move {
                // Each end sees a broken connection for itself.
                relay.pass(stream).await.ok();
                drop(slot);
            });
        }
    }

    async fn pass(&self, mut function: TcpStream) -> io::Result<()> {
        let granted = self.granted.lock().clone();
        let [access] = &granted[..] else { return refuse(function, SHARED_POD).await };
        let mut router = match self.connect(&access.router).await {
            Ok(router) => router,
            Err(error) => return refuse(function, &format!("cannot reach {}: {error}", access.router)).await,
        };
        function.set_nodelay(true)?;
        router.set_nodelay(true)?;
        router.write_all(&preamble(&access.grant)).await?;
        copy_bidirectional(&mut function, &mut router).await.map(drop)
    }

    async fn connect(&self, name: &str) -> io::Result<TcpStream> {
        for _ in 1..CONNECT_TRIES {
            if let Ok(stream) = self.connect_once(name).await {
                return Ok(stream);
            }
            *self.router.lock() = None;
            sleep(RETRY_DELAY).await;
        }
        self.connect_once(name).await
    }

    async fn connect_once(&self, name: &str) -> io::Result<TcpStream> {
        let known = *self.router.lock();
        let stream = match known {
            Some(address) => timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??,
            None => timeout(CONNECT_TIMEOUT, TcpStream::connect(name)).await??,
        };
        *self.router.lock() = stream.peer_addr().ok();
        Ok(stream)
    }
}

/// Answers whatever was asked with an error in the router's form.
async fn refuse(mut function: TcpStream, message: &str) -> io::Result<()> {
    let body = json!({"component": "fetcher", "reason": "call_not_relayed", "message": message}).to_string();
    let head = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nConnection: close";
    function.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
    function.shutdown().await?;
    // To close with the request unread would reset the connection, and lose the answer.
    timeout(CONNECT_TIMEOUT, copy(&mut function, &mut sink())).await?.map(drop)
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpSocket;

    use super::*;

    async fn ask(relay: SocketAddr) -> String {
        let mut stream = TcpStream::connect(relay).await.unwrap();
        stream.write_all(b"ask").await.unwrap();
        stream.shutdown().await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    }

    #[tokio::test]
    async fn the_grant_goes_first_until_a_second_owner_shares_the_pod() {
        let router = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let access = Access { router: router.local_addr().unwrap().to_string(), grant: "mine".into() };
        tokio::spawn(async move {
            let (mut stream, _) = router.accept().await.unwrap();
            let (mut reader, mut writer) = stream.split();
            copy(&mut reader, &mut writer).await.unwrap();
        });
        let relay = Arc::<Relay>::default();
        let address = relay.open(0, &access).await.unwrap();
        assert_eq!(relay.open(0, &access).await.unwrap(), address);
        assert_eq!(ask(address).await, "\0MGR\0\x04mineask");

        relay.open(0, &Access { grant: "theirs".into(), ..access }).await.unwrap();
        assert!(ask(address).await.contains(SHARED_POD));
    }

    #[tokio::test]
    async fn with_no_router_the_function_gets_an_answer_that_says_so() {
        let unused = TcpSocket::new_v4().unwrap();
        unused.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let access = Access { router: unused.local_addr().unwrap().to_string(), grant: "mine".into() };
        let answer = ask(Arc::<Relay>::default().open(0, &access).await.unwrap()).await;
        assert!(answer.starts_with("HTTP/1.1 503 ") && answer.contains("cannot reach 127.0.0.1:"), "{answer}");
    }
}
