//! Functions' calls to `MEITNER_URL`.

use meitner_wire::auth::Keyring;
use meitner_wire::calls::{Grant, preamble};

use super::fixtures::{catalog, function, preview, release};
use super::*;

pub(super) fn keyring() -> Keyring {
    Keyring::new(b"master", None)
}

pub(super) fn grant(namespace: &str, track: Option<&str>) -> String {
    let track = track.map(str::to_owned);
    Grant { namespace: namespace.into(), track, function: Some("web".into()) }.sign(&keyring())
}

/// A router with two Repositories, a preview and a plain function, and the address of its internal port.
fn start(refusal: Option<Refusal>) -> (Bench, SocketAddr) {
    let settings = Settings { keyring: Some(keyring()), ..Settings::default() };
    let bench = Setup { refusal, settings, ..Setup::default() }.start();
    let mut blog = release("blog-1", &[]).to_bundle();
    blog.functions = vec![function("post")];
    let blog = Arc::new(LoadedRelease::new(release("blog-1", &[]).release.clone(), blog));
    let mut catalog = catalog(&[&release("shop-1", &[]), &blog, &Arc::new(preview("shop.pr-1", "pr-1.localhost"))]);
    catalog.add_function(function("plain"));
    bench.router.switch_to(&catalog);
    let address = bench.serve_internal();
    (bench, address)
}

impl Bench {
    /// Opens the router's internal port, and returns its address.
    pub(super) fn serve_internal(&self) -> SocketAddr {
        let listener = self._runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        self._runtime.spawn(self.router.serve(listener, Port::Internal, CancellationToken::new()));
        address
    }
}

pub(super) fn send(address: SocketAddr, bytes: impl AsRef<[u8]>) -> Socket {
    let mut socket = Socket::connect(address);
    socket.write(bytes);
    socket
}

#[test]
fn a_grant_reaches_its_own_track_and_a_plain_functions_its_namespace() {
    let (bench, internal) = start(Some(Refusal::Broken));
    let (shop, plain) = (grant("shop", Some("shop")), grant("shop", None));
    let of_preview = grant("previews", Some("shop.pr-1"));
    for (grant, path, expected) in [
        (&shop, "/call/f", "shop-1"),
        (&shop, "/call/post", "404"),
        (&shop, "/call/plain", "404"),
        (&shop, "/fission-function/shop/post", "404"),
        (&shop, "/call/f/v2/specialize", "shop-1"),
        (&shop, "", "404"),
        (&shop, "?a=b", "404"),
        (&plain, "/call/post", "blog-1"),
        (&plain, "/call/plain", "502"),
        (&grant("bank", None), "/call/f", "404"),
        (&of_preview, "/call/f", "shop.pr-1"),
        (&of_preview, "/call/post", "404"),
        (&grant("previews", Some("shop.pr-2")), "/call/f", "404"),
        (&shop.replace("~shop~", "~~"), "/call/post", "401"),
    ] {
        let answer = send(internal, get(&format!("/grant/{grant}{path}"), "router")).read_answer("GET").unwrap();
        assert_eq!(answer.header("x-meitner-release").unwrap_or(&answer.start), expected, "{grant} {path}");
        assert!(!path.ends_with("specialize") || answer.start == "404");
    }
    for (address, path) in [(internal, "/call/f".to_owned()), (bench.address, format!("/grant/{shop}/call/f"))] {
        let answer = send(address, get(&path, "router")).read_answer("GET").unwrap();
        assert!(matches!(&*answer.start, "401" | "404") && answer.header("x-meitner-release").is_none(), "{path}");
    }
}

#[test]
fn the_called_function_learns_its_caller_and_never_the_grant() {
    let grant = grant("shop", Some("shop"));
    let rest = "/call/f/a%20b?c=d HTTP/1.1\r\nHost: x\r\nX-Fission-Timer-Name: forged\r\nContent-Length: 2\r\n\r\nhi";
    let relayed = [preamble(&grant), format!("POST {rest}").into_bytes()].concat();
    for bytes in [relayed, format!("POST /grant/{grant}{rest}").into_bytes()] {
        let (bench, internal) = start(None);
        let _caller = send(internal, bytes);
        let seen = bench.accept().read_request().unwrap();
        assert_eq!((&*seen.start, &seen.body[..]), ("POST /a%20b?c=d", &b"hi"[..]));
        assert_eq!((seen.header("x-meitner-auth"), seen.header("x-meitner-caller")), (Some("function"), Some("web")));
        assert!(seen.headers.iter().all(|(_, value)| !value.contains(&grant) && value != "forged"), "{seen:?}");
    }
}
