//! The OpenAPI description of the operations.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::routes::{BASE, Content, Operation};
use crate::types::{Line, TOKEN_HEADER};

pub(crate) fn describe(operations: &[Operation]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let (mut generator, mut paths) = (settings.into_generator(), json!({}));
    for operation in operations {
        paths[format!("{BASE}{}", operation.path)][operation.method.as_str().to_lowercase()] =
            one(operation, &mut generator);
    }
    let schemes = json!({
        "bearer": {"type": "http", "scheme": "bearer", "description": "A token that the Kubernetes API server accepts."},
        "proxied": {"type": "apiKey", "in": "header", "name": TOKEN_HEADER, "description": "The same, through its proxy."},
    });
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Meitner", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "security": [{"bearer": []}, {"proxied": []}],
        "components": {"schemas": generator.take_definitions(true), "securitySchemes": schemes},
    })
}

fn one(operation: &Operation, generator: &mut SchemaGenerator) -> Value {
    let variables = operation.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let variable = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
    let mut parameters = Vec::from_iter(variables.map(variable));
    if matches!(operation.gives, Content::Lines) {
        let query =
            |name, kind, text| json!({"name": name, "in": "query", "schema": {"type": kind}, "description": text});
        parameters.push(query("follow", "boolean", "Go on as lines are written."));
        parameters.push(query("tail", "integer", "Begin with this many of each pod's last lines. Default: 1000."));
    }
    let message = json!({"type": "object", "properties": {"message": {"type": "string"}}});
    let (verb, resource) = operation.right;
    let mut described = json!({
        "operationId": operation.id,
        "summary": operation.summary,
        "description": format!("The caller must be allowed to {verb} {resource}."),
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", "content": content(operation.gives, generator)},
            "default": {"description": "Why not.", "content": {"application/json": {"schema": message}}},
        },
    });
    if !matches!(operation.takes, Content::Nothing) {
        described["requestBody"] = json!({"required": true, "content": content(operation.takes, generator)});
    }
    described
}

fn content(content: Content, generator: &mut SchemaGenerator) -> Value {
    match content {
        Content::Nothing => json!({}),
        Content::Json(schema) => json!({"application/json": {"schema": schema(generator)}}),
        Content::Lines => json!({"application/x-ndjson": {"schema": generator.subschema_for::<Line>()}}),
        Content::Bytes => json!({"application/octet-stream": {}}),
    }
}
