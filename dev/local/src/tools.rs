//! Tells the user where an MCP client finds the tools of a Release that has gone live.

use kube::ResourceExt;
use meitner_crds::Bundle;
use meitner_crds::track::Track;

use crate::message::Message;

/// The message about the tools of `after`, unless it has none or `before` had the same. `port` is the page's.
pub(crate) fn of_switch(track: &Track, before: Option<&Bundle>, after: &Bundle, port: u16) -> Option<Message> {
    let names_in = |bundle: &Bundle| {
        let tools = bundle.functions.iter().filter(|function| function.spec.is_tool());
        Vec::from_iter(tools.map(|function| function.spec.tool_name(track.namespace(), &function.name_any())))
    };
    let names = names_in(after);
    if names.is_empty() || before.is_some_and(|before| names_in(before) == names) {
        return None;
    }
    let host = track.preview().map_or("127.0.0.1", |preview| preview.spec.host.as_str());
    Some(Message::Tools { url: format!("http://{host}:{port}{}", meitner_mcp::PATH), names })
}
