//! The MCP server of `meitner serve router`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use meitner_component::listen;
use meitner_mcp::Access;
use meitner_router::Router;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Mcp {
    /// Serve functions as MCP tools on this port, to the clients whose tokens MCP_SIGNING_KEY has signed.
    #[arg(long, value_name = "PORT")]
    mcp_port: Option<u16>,
    /// If MCP_SIGNING_KEY is not set, serve every tool to anyone.
    #[arg(long)]
    mcp_allow_insecure: bool,
}

impl Mcp {
    /// Starts the server, if it has a port. Its task ends after `shutdown`, once its calls have been answered.
    pub async fn start(
        &self,
        router: &Arc<Router>,
        drain_delay: Duration,
        shutdown: &CancellationToken,
    ) -> anyhow::Result<Option<JoinHandle<()>>> {
        let Some(port) = self.mcp_port else { return Ok(None) };
        let access = match std::env::var_os("MCP_SIGNING_KEY") {
            Some(key) if !key.is_empty() => Access::Tokens(key.into_encoded_bytes()),
            None if self.mcp_allow_insecure => Access::Open,
            _ => bail!("--mcp-port needs a key in MCP_SIGNING_KEY, or --mcp-allow-insecure"),
        };
        let routes = meitner_mcp::routes(router.clone(), access);
        Ok(Some(tokio::spawn(meitner_mcp::serve(listen(port).await?, routes, drain_delay, shutdown.clone()))))
    }
}
