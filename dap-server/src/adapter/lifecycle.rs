//! From `initialize` to `disconnect`.

use cudap_debugger::control::{self, OnApiError};
use serde_json::{Map, Value};

use super::configuration::{Configuration, Subject};
use super::threads::FOCUS;
use super::{Adapter, Error};
use crate::protocol::arguments::{self, Ignored};
use crate::protocol::events::Category;
use crate::protocol::types::ExceptionFilter;
use crate::protocol::{Event, responses};

/// How far the opening exchange has come. Clients send `launch` and `configurationDone` in either order.
#[derive(Default)]
pub struct Setup {
    pub initialized: bool,
    configured: bool,
    /// Once launched: whether to stop before the first instruction.
    stop_on_entry: Option<bool>,
    /// The arguments of the last launch.
    launched: Option<Map<String, Value>>,
    pub terminated: bool,
    asked_to_end: bool,
    on_api_error: OnApiError,
    /// Whether the exception filter for failed calls is on. It outranks the launch key.
    stops_at_failed_calls: bool,
}

const FAILED_CALLS: ExceptionFilter = ExceptionFilter {
    filter: "api-error",
    label: "Failed CUDA calls",
    description: "Stop when a CUDA call returns an error",
    default: false,
};

impl Adapter {
    pub(super) fn initialize(&mut self, arguments: arguments::Initialize) -> Result<responses::Capabilities, Error> {
        if std::mem::replace(&mut self.setup.initialized, true) {
            return Err(Error::Repeated("initialize"));
        }
        self.client.introduce(&arguments);
        self.after_response.push(Event::Initialized);
        Ok(responses::Capabilities {
            supports_configuration_done_request: true,
            supports_function_breakpoints: true,
            supports_conditional_breakpoints: true,
            supports_hit_conditional_breakpoints: true,
            supports_log_points: true,
            supports_exception_info_request: true,
            supports_terminate_request: true,
            supports_restart_request: true,
            supports_cancel_request: true,
            supports_delayed_stack_trace_loading: true,
            supports_value_formatting_options: true,
            supports_stepping_granularity: true,
            supports_evaluate_for_hovers: true,
            supports_set_variable: true,
            supports_set_expression: true,
            supports_completions_request: true,
            supports_read_memory_request: true,
            supports_write_memory_request: true,
            supports_disassemble_request: true,
            supports_instruction_breakpoints: true,
            supports_data_breakpoints: true,
            supports_data_breakpoint_bytes: true,
            supports_modules_request: true,
            supports_loaded_sources_request: true,
            completion_trigger_characters: &[".", ">", "$", "@"],
            exception_breakpoint_filters: &[FAILED_CALLS],
        })
    }

    pub(super) fn launch(&mut self, arguments: Map<String, Value>) -> Result<(), Error> {
        let Configuration {
            subject,
            stop_on_entry,
            no_debug,
            sources,
            kernels,
            break_on_launch,
            techniques,
            on_api_error,
            memory,
            ignored,
        } = Configuration::read(arguments.clone())?;
        self.debugger.set_kernels(kernels, break_on_launch)?;
        self.debugger.set_techniques(techniques);
        self.debugger.set_memory(memory);
        self.setup.on_api_error = on_api_error;
        self.apply_api_errors();
        match subject {
            Subject::Dump(path) => self.debugger.open(&path, sources, &self.job)?,
            Subject::Program(command) => {
                self.debugger.launch(&command, !no_debug, sources, &self.job)?;
                self.after_response.extend(self.debugger.pid().map(|pid| Event::Process {
                    name: command.program.to_string_lossy().into(),
                    system_process_id: pid.0,
                    is_local_process: true,
                    start_method: "launch",
                }));
            }
        }
        if self.setup.launched.replace(arguments.clone()) != Some(arguments) && !ignored.is_empty() {
            self.client
                .say(Category::Console, &format!("These settings have no effect in cudap: {}.", ignored.join(", ")));
        }
        self.setup.stop_on_entry = Some(stop_on_entry && !no_debug);
        self.start_when_ready()
    }

    pub(super) fn set_exception_breakpoints(
        &mut self,
        arguments: Option<arguments::ExceptionFilters>,
    ) -> Result<responses::Breakpoints, Error> {
        let filters = arguments.and_then(|arguments| arguments.filters);
        self.setup.stops_at_failed_calls =
            filters.is_some_and(|all| all.as_array().is_some_and(|all| all.contains(&FAILED_CALLS.filter.into())));
        self.apply_api_errors();
        Ok(responses::Breakpoints { breakpoints: Vec::new() })
    }

    fn apply_api_errors(&mut self) {
        let action = if self.setup.stops_at_failed_calls { OnApiError::Stop } else { self.setup.on_api_error };
        self.debugger.set_on_api_error(action, &self.job);
    }

    /// The client may send the configuration as it is now. A wrong one leaves the present run as it is.
    pub(super) fn restart(&mut self, arguments: Option<arguments::Restart>) -> Result<(), Error> {
        let last = self.setup.launched.clone().ok_or(control::Error::NotStarted)?;
        let configuration =
            arguments.and_then(|arguments| arguments.arguments).filter(|new| !new.is_empty()).unwrap_or(last);
        Configuration::read(configuration.clone())?;
        let was_stopped = self.debugger.stop().is_ok();
        self.debugger.start_over();
        self.view.expire();
        (self.setup.terminated, self.setup.asked_to_end) = (false, false);
        self.after_response
            .extend(was_stopped.then_some(Event::Continued { thread_id: FOCUS, all_threads_continued: true }));
        self.launch(configuration)
    }

    pub(super) fn attach(&mut self, arguments: Map<String, Value>) -> Result<(), Error> {
        if arguments.get("core").is_none_or(|core| core.is_null() || core == "") {
            return Err(Error::Configuration(
                "cudap cannot attach to a running process. Use `launch`, or set `core` to a GPU core dump.".into(),
            ));
        }
        self.launch(arguments)
    }

    pub(super) fn configuration_done(&mut self, _: Ignored) -> Result<(), Error> {
        if std::mem::replace(&mut self.setup.configured, true) {
            return Err(Error::Repeated("configurationDone"));
        }
        self.start_when_ready()
    }

    fn start_when_ready(&mut self) -> Result<(), Error> {
        match self.setup.stop_on_entry.filter(|_| self.setup.configured) {
            Some(stop_on_entry) => Ok(self.debugger.start(stop_on_entry)?),
            None => Ok(()),
        }
    }

    /// The first request lets a running program end in its own way; a second does not.
    pub(super) fn terminate(&mut self, _: Ignored) -> Result<(), Error> {
        match std::mem::replace(&mut self.setup.asked_to_end, true) {
            false => self.debugger.terminate(),
            true => self.debugger.kill(),
        }
        if self.debugger.pid().is_none() && !std::mem::replace(&mut self.setup.terminated, true) {
            self.after_response.push(Event::Terminated {});
        }
        Ok(())
    }

    pub(super) fn disconnect(&mut self, _: Ignored) -> Result<(), Error> {
        self.debugger.kill();
        self.forward_events();
        Ok(())
    }
}
