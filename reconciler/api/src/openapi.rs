//! The OpenAPI description of the operations.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::operation::{BASE, Content, Operation, Parameter, Right};
use crate::types::{Line, TOKEN_HEADER};

/// Makes the whole OpenAPI document.
pub(crate) fn describe(operations: &[Operation]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = json!({});
    for operation in operations {
        let method = operation.method.as_str().to_lowercase();
        paths[format!("{BASE}{}", operation.path)][method] = describe_operation(operation, &mut generator);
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

fn describe_operation(operation: &Operation, generator: &mut SchemaGenerator) -> Value {
    let variables = operation.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let variable = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
    let mut parameters = Vec::from_iter(variables.map(variable));
    for Parameter { name, kind, description } in &operation.query {
        let mut parameter = json!({"name": name, "in": "query", "schema": {"type": kind}, "description": description});
        if operation.required.contains(name) {
            parameter["required"] = true.into();
        }
        parameters.push(parameter);
    }
    let message = json!({"type": "object", "properties": {"message": {"type": "string"}}});
    let Right { verb, resource } = operation.right;
    let mut described = json!({
        "operationId": operation.id,
        "summary": operation.summary,
        "description": format!("The caller must be allowed to {verb} {resource}."),
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", "content": content(operation.response, generator)},
            "default": {"description": "Why not.", "content": {"application/json": {"schema": message}}},
        },
    });
    if !matches!(operation.request, Content::Empty) {
        described["requestBody"] = json!({"required": true, "content": content(operation.request, generator)});
    }
    described
}

fn content(content: Content, generator: &mut SchemaGenerator) -> Value {
    match content {
        Content::Empty => json!({}),
        Content::Json(schema) => json!({"application/json": {"schema": schema(generator)}}),
        Content::Lines => json!({"application/x-ndjson": {"schema": generator.subschema_for::<Line>()}}),
        Content::Bytes => json!({"application/octet-stream": {}}),
    }
}
