//! What `meitner.yaml` may hold. The doc comments of the fields are what an editor shows.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use meitner_crds::{InvocationSettings, Kind, StateSettings, ToolSettings};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::kind::{self, DocumentKind};

/// The keys of a route that are fields of its HTTPTrigger, each with that field's name.
pub(super) const TRIGGER_FIELDS: [(&str, &str); 3] =
    [("auth", "auth"), ("rateLimit", "rateLimit"), ("cors", "corsConfig")];

const FUNCTION: &str = "/properties/functions/additionalProperties";
const ROUTE: &str = "/properties/functions/additionalProperties/properties/routes/items";

/// The apps and functions of a repository that Meitner deploys.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(title = "meitner.yaml")]
pub(super) struct AppFile {
    /// The functions, by name. A name has lower-case letters, digits and dashes.
    pub functions: BTreeMap<String, FunctionEntry>,
    /// The functions to call once for each Release, in order, before anything of it serves, such as migrations.
    pub before: Vec<String>,
    /// The functions to call next, in previews too. A failure keeps the Release from going live.
    pub checks: Vec<String>,
}

/// An app, a static site or a handler. With no `run`, `static` or `handler`, its files decide which.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct FunctionEntry {
    /// Its directory, from this file's. Default: this file's.
    pub path: Option<String>,
    /// The shell command that starts a server on $PORT.
    pub run: Option<String>,
    /// The directory of files to serve, from `path`, after `build` if there is one.
    #[serde(rename = "static")]
    pub static_directory: Option<String>,
    /// The function to call for each request, as `file.export`. For the runtime `binary`, a file.
    pub handler: Option<String>,
    /// The shell command that builds it, in place of the detected one. The empty text asks for no build.
    pub build: Option<String>,
    /// `node`, `python`, `go`, `binary`, or the name of an Environment. Default: detected.
    pub runtime: Option<String>,
    /// More files and directories of the repository, from this file's directory. They keep their relative paths.
    pub include: Vec<String>,
    /// The requests that it answers, such as `/api/*` or `POST /hooks/{id}`. With none, it is private.
    pub routes: Vec<RouteEntry>,
    /// The variables that it runs with.
    pub env: BTreeMap<String, String>,
    /// The names of Secrets. Each of their keys is a variable.
    pub secrets: Vec<String>,
    /// When it is called: five cron fields, `@daily`, or `@every 10m`.
    pub schedule: Option<String>,
    /// The topics whose events it is called with, one at a time and in order.
    pub topics: Vec<String>,
    /// How its background calls are tried, and where their results go.
    #[schemars(with = "InvocationSettings")]
    pub invocation: Option<Value>,
    /// The settings of its keys and values. It has them without this too.
    #[schemars(with = "StateSettings")]
    pub state: Option<Value>,
    /// Offers it to MCP clients as a tool, whose arguments it gets as the JSON body of a POST.
    pub tool: Option<ToolSettings>,
    /// Any other field of its Function, such as `functionTimeout`.
    pub spec: Map<String, Value>,
}

/// A route with settings.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct RouteEntry {
    /// The path. `{name}` matches one segment, and `/*` at the end all that follows.
    pub path: String,
    /// Matches only this Host header. Default: any.
    pub host: String,
    /// The methods that match. Default: any.
    pub methods: Vec<String>,
    /// Answers 202 at once, and calls the function in the background, with retries.
    #[serde(rename = "async")]
    pub is_async: bool,
    /// The keys of [`TRIGGER_FIELDS`], whose schemas are the HTTPTrigger's.
    #[serde(flatten)]
    #[schemars(skip)]
    pub trigger_fields: Map<String, Value>,
}

/// The schema that the reader fits the file to, once every route is a map.
pub(super) fn for_reading() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
        let mut schema = kind::of::<AppFile>();
        kind::mark_free_text(&mut schema, "");
        add_resource_fields(&mut schema, |kind| DocumentKind::from(kind).schema().clone());
        schema
    });
    &SCHEMA
}

/// The JSON Schema of `meitner.yaml`, for editors.
pub fn json_schema() -> Value {
    let generator = || SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut schema = generator().into_root_schema_for::<AppFile>().to_value();
    add_resource_fields(&mut schema, |kind| kind.schema(generator()).to_value());
    schema["anyOf"] = json!([{"required": ["functions"]}, {"required": ["before"]}, {"required": ["checks"]}]);

    let route = part(&mut schema, ROUTE);
    route["required"] = json!(["path"]);
    route["properties"]["auth"]["type"] = "object".into();
    route["properties"]["auth"]["minProperties"] = 1.into();
    let text =
        json!({"type": "string", "description": "A path, after its methods if not all match: `POST /hooks/{id}`."});
    *route = json!({"anyOf": [text, route.take()]});

    let function = part(&mut schema, FUNCTION);
    function["type"] = json!(["object", "null"]);
    function["properties"]["env"]["additionalProperties"] = json!({"type": ["string", "number", "boolean", "null"]});
    let exclude =
        json!({"description": "Patterns of files to leave out.", "type": "array", "items": {"type": "string"}});
    function["properties"]["spec"]["properties"]["package"] =
        json!({"type": "object", "properties": {"exclude": exclude}});
    function["properties"]["spec"]["properties"]["environment"] =
        json!({"description": "An Environment that the cluster has.", "type": ["string", "object"]});
    close(&mut schema);
    schema
}

/// Describes `spec` and a route's settings as their resources do.
fn add_resource_fields(schema: &mut Value, schema_of: impl Fn(Kind) -> Value) {
    let spec = &mut part(schema, FUNCTION)["properties"]["spec"];
    let fields = schema_of(Kind::Function)["properties"]["spec"]["properties"].take();
    *spec = json!({"description": spec["description"], "type": "object", "properties": fields});
    let trigger = schema_of(Kind::HTTPTrigger);
    for (key, field) in TRIGGER_FIELDS {
        part(schema, ROUTE)["properties"][key] = trigger["properties"]["spec"]["properties"][field].clone();
    }
}

fn part<'a>(schema: &'a mut Value, pointer: &str) -> &'a mut Value {
    schema.pointer_mut(pointer).expect("the schema follows the types above")
}

/// Makes an unknown key a mistake at every level, as the reader does, and drops defaults, which are all empty.
fn close(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.remove("default");
    if keywords.contains_key("properties") {
        keywords.insert("additionalProperties".into(), false.into());
    }
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(close),
            ("anyOf", Value::Array(choices)) => choices.iter_mut().for_each(close),
            ("items" | "additionalProperties", inner) => close(inner),
            _ => {}
        }
    }
}
