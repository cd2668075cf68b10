//! The start and the end of a process.

use std::io::{self, IsTerminal};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// Makes ring the provider of TLS. Call it before any use of TLS.
pub fn choose_cryptography() {
    // Fails only if a provider is installed already.
    #[expect(deprecated, reason = "kube uses ring, and aws-lc would be a second cryptography library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Runs a command on a new runtime, and stops the tasks that it leaves.
pub fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // Tasks are dropped, which ends their processes. A fetch cannot be interrupted, and must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(500));
    result
}

/// Starts logging, and makes a panic end the process. It returns the token of [`on_termination`].
pub fn become_server() -> io::Result<CancellationToken> {
    start_logging();
    // A component with one of its tasks dead could pass its probes and do nothing.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
    on_termination()
}

/// Returns a token that SIGTERM or SIGINT cancels.
pub fn on_termination() -> io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = CancellationToken::new();
    let guard = shutdown.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(guard);
    });
    Ok(shutdown)
}

/// Text for a person at a terminal, JSON for a log collector.
fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    // Its warnings quote whole answers of the API server, with any tenant's objects. Callers log its errors anyway.
    let filter = filter.add_directive("kube_client::client=error".parse().expect("the directive is valid"));
    // The MCP SDK logs several lines for each request, with what the client sent.
    let filter = filter.add_directive("rmcp=error".parse().expect("the directive is valid"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    if io::stderr().is_terminal() { logs.init() } else { logs.json().flatten_event(true).with_span_list(false).init() }
}
