//! The bodies of responses.

use serde::Serialize;

use super::types;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capabilities {
    pub supports_configuration_done_request: bool,
    pub supports_function_breakpoints: bool,
    pub supports_exception_info_request: bool,
    pub supports_terminate_request: bool,
    pub supports_cancel_request: bool,
    pub supports_delayed_stack_trace_loading: bool,
    pub supports_value_formatting_options: bool,
    pub supports_stepping_granularity: bool,
}

#[derive(Debug, Serialize)]
pub struct Breakpoints {
    pub breakpoints: Vec<types::Breakpoint>,
}

#[derive(Debug, Serialize)]
pub struct Threads {
    pub threads: Vec<types::Thread>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StackTrace {
    pub stack_frames: Vec<types::StackFrame>,
    pub total_frames: usize,
}

#[derive(Debug, Serialize)]
pub struct Scopes {
    pub scopes: Vec<types::Scope>,
}

#[derive(Debug, Serialize)]
pub struct Variables {
    pub variables: Vec<types::Variable>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Continue {
    pub all_threads_continued: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExceptionInfo {
    pub exception_id: &'static str,
    pub description: String,
    pub break_mode: &'static str,
    pub details: ExceptionDetails,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExceptionDetails {
    pub message: String,
    pub type_name: String,
    pub stack_trace: String,
}

#[derive(Debug, Serialize)]
pub struct Error {
    pub error: types::ErrorMessage,
}
