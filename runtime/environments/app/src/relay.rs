//! Relays connections to a server that does not listen where the router will call it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::output::say;

/// Makes `server` answer at `front`, which if unspecified stands for each address of the machine.
///
/// Only the addresses that the server does not hold get a relay. One on loopback alone leaves the pod's own free, and
/// one on the pod's address leaves loopback, where the fetcher looks for it.
pub(crate) async fn cover(front: SocketAddr, server: SocketAddr) -> io::Result<()> {
    for ip in addresses(front.ip())? {
        let address = SocketAddr::new(ip, front.port());
        if address == server || TcpStream::connect(address).await.is_ok() {
            continue;
        }
        match TcpListener::bind(address).await {
            Ok(listener) => drop(tokio::spawn(accept(listener, server))),
            // An interface that is down, or an IPv6 address that is still being checked.
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn addresses(host: IpAddr) -> io::Result<Vec<IpAddr>> {
    if !host.is_unspecified() {
        return Ok(vec![host]);
    }
    let interfaces = if_addrs::get_if_addrs()?.into_iter();
    Ok(interfaces.filter(|interface| !interface.is_link_local()).map(|interface| interface.ip()).collect())
}

async fn accept(listener: TcpListener, server: SocketAddr) {
    // Each connection takes two descriptors. Node and Go raise their own limit in the same way.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(relay(client, server))),
            Err(error) => {
                say(format_args!("cannot accept a connection: {error}"));
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Copies both ways, and ends the client's connection as the server ended its own.
///
/// The router sends a request again if it meets a close and then a reset, which shows that the server had hung up
/// before the request arrived. So a reset must follow a close here exactly when it did there.
async fn relay(mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
    client.set_nodelay(true)?;
    let Ok(mut server) = TcpStream::connect(server).await else {
        client.shutdown().await?;
        return client.set_zero_linger();
    };
    server.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let mut upload_error = None;
    let upload = async {
        upload_error = tokio::io::copy(&mut from_client, &mut to_server).await.err().map(|error| error.kind());
        to_server.shutdown().await.ok();
        // The answer may still be on its way.
        std::future::pending().await
    };
    let downloaded = tokio::select! {
        downloaded = tokio::io::copy(&mut from_server, &mut to_client) => downloaded,
        never = upload => never,
    };
    if downloaded.is_err() || upload_error == Some(io::ErrorKind::ConnectionReset) {
        return client.set_zero_linger();
    }
    client.shutdown().await?;
    if upload_error.is_some() || server.take_error()?.is_some() { client.set_zero_linger() } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::task::JoinHandle;

    use super::*;

    /// The two ends of a relayed connection, and the relay.
    async fn relayed() -> (TcpStream, TcpListener, JoinHandle<io::Result<()>>) {
        let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(front.local_addr().unwrap()).await.unwrap();
        let relay = tokio::spawn(relay(front.accept().await.unwrap().0, server.local_addr().unwrap()));
        (client, server, relay)
    }

    /// Reads to the end of a connection, and returns the error that the router would find on it then.
    async fn error_after_close(mut client: TcpStream, relay: JoinHandle<io::Result<()>>) -> Option<io::ErrorKind> {
        relay.await.unwrap().unwrap();
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
        client.take_error().unwrap().map(|error| error.kind())
    }

    #[tokio::test]
    async fn an_answer_passes_after_the_client_has_finished_sending() {
        let (mut client, server, _relay) = relayed().await;
        client.write_all(b"question").await.unwrap();
        client.shutdown().await.unwrap();
        let (mut server, _) = server.accept().await.unwrap();
        let mut text = String::new();
        server.read_to_string(&mut text).await.unwrap();
        server.write_all(b" answer").await.unwrap();
        drop(server);
        client.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "question answer");
    }

    #[tokio::test]
    async fn a_request_that_crosses_the_servers_close_is_seen_to_be_unread() {
        for _ in 0..20 {
            let (mut client, server, relay) = relayed().await;
            let (mut server, _) = server.accept().await.unwrap();
            server.write_all(b"1").await.unwrap();
            client.read_u8().await.unwrap();
            drop(server);
            client.try_write(b"request").unwrap();
            assert_eq!(error_after_close(client, relay).await, Some(io::ErrorKind::BrokenPipe));
        }
    }

    #[tokio::test]
    async fn a_request_that_the_server_read_is_not() {
        let (mut client, server, relay) = relayed().await;
        client.write_all(b"1").await.unwrap();
        server.accept().await.unwrap().0.read_u8().await.unwrap();
        assert_eq!(error_after_close(client, relay).await, None);
    }
}
