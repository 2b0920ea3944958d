//! Holds each message that cudap sends against the protocol's JSON schema.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use jsonschema::Validator;
use serde_json::{Value, json};

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let text = std::fs::read(crate::paths::tools().join("debugAdapterProtocol.json"));
    serde_json::from_slice(&text.expect("the DAP schema is missing: scripts/install-tools fetches it")).unwrap()
});
static VALIDATORS: LazyLock<Mutex<HashMap<String, Arc<Validator>>>> = LazyLock::new(Mutex::default);

fn is_own(command: &str) -> bool {
    command.starts_with("cudap/") || command == "changeCudaFocus"
}

pub fn check(message: &Value) {
    let capitalised = |key: &str| {
        let word = message[key].as_str().unwrap();
        word[..1].to_uppercase() + &word[1..]
    };
    let definition = match message["type"].as_str() {
        Some("event") if message["event"] == "changedCudaFocus" => "Event".into(),
        Some("response") if message["success"] == true && message["command"].as_str().is_some_and(is_own) => {
            "Response".into()
        }
        Some("event") => capitalised("event") + "Event",
        Some("response") if message["success"] == true => capitalised("command") + "Response",
        Some("response") => "ErrorResponse".into(),
        Some("request") => capitalised("command") + "Request",
        _ => panic!("not a message: {message}"),
    };
    let compile = || {
        let schema = json!({"definitions": SCHEMA["definitions"], "$ref": format!("#/definitions/{definition}")});
        Arc::new(jsonschema::draft4::new(&schema).unwrap())
    };
    let validator = VALIDATORS.lock().unwrap().entry(definition.clone()).or_insert_with(compile).clone();
    if let Err(error) = validator.validate(message) {
        panic!("not a valid {definition}: {error}: {message}");
    }
}
