//! The protocol's two methods: `tools/list` and `tools/call`.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use meitner_catalog::{ServedFunction, ToolCache, Tools};
use meitner_router::{Router, ToolClient, ToolError};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::access::Rights;
use crate::result;
use crate::shares::Shares;

/// How long a call may take, with its waits.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How many calls run at once. Each may hold a whole answer.
const MAX_CALLS: usize = 64;
/// How many of them may be of one namespace's tools.
const MAX_NAMESPACE_CALLS: usize = 16;
/// How many threads may compile and apply schemas, so that the router keeps the rest of its CPU.
const MAX_SCHEMA_THREADS: usize = 2;
/// How many deploys may overtake one call.
const MAX_LOOKUPS: usize = 5;
const TOOLS_PER_PAGE: usize = 500;

/// What all requests share.
pub(crate) struct Shared {
    pub router: Arc<Router>,
    compiled: Arc<ToolCache>,
    calls: Shares,
    schema_threads: Arc<Semaphore>,
}

/// Answers the request of one client.
#[derive(Clone)]
pub(crate) struct Handler {
    pub shared: Arc<Shared>,
    pub client: Arc<ToolClient>,
    pub rights: Arc<Rights>,
}

impl Shared {
    pub fn new(router: Arc<Router>) -> Self {
        Self {
            router,
            compiled: Arc::default(),
            calls: Shares::new(MAX_CALLS, MAX_NAMESPACE_CALLS),
            schema_threads: Arc::new(Semaphore::new(MAX_SCHEMA_THREADS)),
        }
    }

    /// Does work on schemas in a thread that carries no requests.
    async fn with_schemas<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ToolCache) -> T + Send + 'static,
    ) -> Result<T, ErrorData> {
        let permit = self.schema_threads.clone().acquire_owned().await.map_err(internal)?;
        let compiled = self.compiled.clone();
        let task = spawn_blocking(move || {
            let _permit = permit;
            work(&compiled)
        });
        task.await.map_err(internal)
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let server = Implementation::new("meitner", env!("CARGO_PKG_VERSION"));
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build()).with_server_info(server)
    }

    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let (tools, rights) = (self.tools().await?, self.rights.clone());
        let cursor = request.and_then(|request| request.cursor).unwrap_or_default();
        self.shared.with_schemas(move |compiled| page(&tools, &rights, &cursor, compiled)).await
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Arc::new(Value::Object(request.arguments.unwrap_or_default()));
        let call = timeout(CALL_TIMEOUT, self.call(&request.name, arguments));
        let result = match context.ct.run_until_cancelled(call).await {
            Some(Ok(result)) => result?,
            Some(Err(_)) => result::failure(format!("the call did not end in {} s", CALL_TIMEOUT.as_secs())),
            None => result::failure("the call was cancelled".to_owned()),
        };
        Ok(result.into())
    }
}

impl Handler {
    async fn tools(&self) -> Result<Arc<Tools>, ErrorData> {
        self.shared.router.tools_for(&self.client).await.map_err(internal)
    }

    /// Checks the arguments against the schema of the function that will get them, and calls it.
    async fn call(&self, name: &str, arguments: Arc<Value>) -> Result<CallToolResult, ErrorData> {
        // A tool that the client may not use looks like one that does not exist.
        let missing = || ErrorData::invalid_params(format!("tool not found: {name:.128}"), None);
        for _ in 0..MAX_LOOKUPS {
            let tools = self.tools().await?;
            let served = tools.get(name).filter(|served| may_use(&self.rights, served)).cloned().ok_or_else(missing)?;
            let _running = self.shared.calls.acquire(served.owner_namespace()).await.map_err(internal)?;
            let (function, arguments) = (served.function.clone(), arguments.clone());
            let checked = self.shared.with_schemas(move |compiled| {
                let tool = compiled.get(&function).ok()?;
                Some(tool.input_schema.check(&arguments).map(|()| Bytes::from(arguments.to_string())))
            });
            let body = match checked.await?.ok_or_else(missing)? {
                Ok(body) => body,
                // As a result, and not as an error of the protocol, this reaches the model, which can try again.
                Err(mistakes) => return Ok(result::failure(mistakes)),
            };
            match self.shared.router.call_tool(&self.client, served, body).await {
                Ok(answer) => return Ok(result::of_answer(&answer)),
                Err(ToolError::Failed(_, message)) => return Ok(result::failure(message)),
                Err(ToolError::Replaced) => {}
            }
        }
        Ok(result::failure(ToolError::Replaced.to_string()))
    }
}

/// A preview's tool is open to the tokens for its Repository's namespace, and to those for its own.
fn may_use(rights: &Rights, served: &ServedFunction) -> bool {
    rights.allow(served.owner_namespace()) || rights.allow(&served.target.namespace)
}

/// The valid tools that a client may use, from after the name `cursor`.
fn page(tools: &Tools, rights: &Rights, cursor: &str, compiled: &ToolCache) -> ListToolsResult {
    let following = tools.range::<str, _>((Bound::Excluded(cursor), Bound::Unbounded));
    let listed = following.filter(|(_, served)| may_use(rights, served)).filter_map(|(name, served)| {
        let tool = compiled.get(&served.function).ok()?;
        Some(Tool::new(name.clone(), tool.description.clone(), tool.input_schema.to_object()))
    });
    let mut page = ListToolsResult::with_all_items(listed.take(TOOLS_PER_PAGE).collect());
    if page.tools.len() == TOOLS_PER_PAGE {
        page.next_cursor = page.tools.last().map(|tool| tool.name.to_string());
    }
    page
}

fn internal(error: impl std::fmt::Display) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

#[cfg(test)]
mod tests {
    use meitner_catalog::Catalog;
    use meitner_crds::Function;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn pages_hold_each_valid_tool_of_the_clients_namespaces_once() {
        let mut catalog = Catalog::default();
        let mut add = |namespace: &str, name: &str, description: &str| {
            let spec = json!({"tool": {"description": description}});
            let function = json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec});
            catalog.add_function(from_value::<Function>(function).unwrap());
        };
        for number in 0..=TOOLS_PER_PAGE {
            add("shop", &format!("f{number:03}"), "Finds.");
        }
        add("shop", "malformed", "");
        add("theirs", "f", "Finds.");

        let (tools, compiled) = (catalog.tools(), ToolCache::default());
        let rights = Rights { subject: None, namespaces: vec!["shop".into()] };
        let first = page(&tools, &rights, "", &compiled);
        assert_eq!(first.tools.len(), TOOLS_PER_PAGE);
        let second = page(&tools, &rights, &first.next_cursor.unwrap(), &compiled);
        assert_eq!(Vec::from_iter(second.tools.iter().map(|tool| tool.name.to_string())), ["shop-f500"]);
        assert_eq!(second.next_cursor, None);
    }
}
