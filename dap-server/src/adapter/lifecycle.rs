//! From `initialize` to `disconnect`.

use std::collections::HashMap;

use cudap_debugger::control::{self, Catches, Child, OnApiError};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::target::host::command_line;
use serde_json::{Map, Value};

use super::configuration::{Configuration, Subject};
use super::threads::FOCUS;
use super::{Adapter, Error};
use crate::protocol::arguments::{self, Ignored};
use crate::protocol::events::Category;
use crate::protocol::types::ExceptionFilter;
use crate::protocol::{Event, responses};
use crate::terminal::Terminal;

/// How far the opening exchange has come. Clients send `launch` and `configurationDone` in either order.
#[derive(Default)]
pub struct Setup {
    pub initialized: bool,
    configured: bool,
    /// Once launched: whether to stop before the first instruction.
    stop_on_entry: Option<bool>,
    /// The arguments of the last launch.
    pub launched: Option<Map<String, Value>>,
    /// Whether those came with `attach`.
    attaches: bool,
    pub terminal: Option<Terminal>,
    /// The requests that the client has yet to answer, each with the child that it is about.
    pub asked: HashMap<i64, Option<Child>>,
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

const THROWS: ExceptionFilter = ExceptionFilter {
    filter: "throw",
    label: "C++: on throw",
    description: "Stop where host code throws an exception",
    default: false,
};
const HANDLERS: ExceptionFilter = ExceptionFilter {
    filter: "catch",
    label: "C++: on catch",
    description: "Stop where host code catches an exception",
    default: false,
};
const SIGNALS: ExceptionFilter = ExceptionFilter {
    filter: "signal",
    label: "All signals",
    description: "Stop also at signals that are no crash, or that the program handles",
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
            support_terminate_debuggee: true,
            supports_modules_request: true,
            supports_loaded_sources_request: true,
            completion_trigger_characters: &[".", ">", "$", "@"],
            exception_breakpoint_filters: &[FAILED_CALLS, THROWS, HANDLERS, SIGNALS],
        })
    }

    pub(super) fn launch(&mut self, arguments: Map<String, Value>) -> Result<(), Error> {
        self.begin(arguments, false)
    }

    fn begin(&mut self, arguments: Map<String, Value>, attaches: bool) -> Result<(), Error> {
        let Configuration {
            subject,
            console,
            follows_children,
            stop_on_entry,
            no_debug,
            sources,
            kernels,
            break_on_launch,
            techniques,
            on_api_error,
            memory,
            ignored,
        } = Configuration::read(arguments.clone(), attaches)?;
        self.debugger.set_kernels(kernels, break_on_launch)?;
        self.debugger.set_techniques(techniques);
        self.debugger.set_memory(memory);
        self.setup.on_api_error = on_api_error;
        self.apply_api_errors();
        self.debugger.follow_children(follows_children && self.client.starts_runs);
        let (name, start_method) = match subject {
            Subject::Dump(path) => (self.debugger.open(&path, sources, &self.job).map(|()| String::new())?, ""),
            Subject::Program(command) => {
                let terminal = self.open_terminal(console, &command)?;
                let launched = self.debugger.launch_in(&command, terminal, !no_debug, sources, &self.job);
                self.setup.terminal.take_if(|_| launched.is_err());
                launched?;
                self.setup.terminal.iter().zip(self.debugger.pid()).for_each(|(terminal, pid)| terminal.serve(pid.0));
                (command.program.to_string_lossy().into(), "launch")
            }
            Subject::Process(pid, origin) => {
                self.cancellations.expect_guest();
                self.debugger.attach_to(pid, origin, sources, &self.job)?;
                (command_line(pid).into_iter().next().unwrap_or_default(), "attach")
            }
        };
        let started =
            |pid: HostThreadId| Event::Process { name, system_process_id: pid.0, is_local_process: true, start_method };
        self.after_response.extend(self.debugger.pid().map(started));
        self.setup.attaches = attaches;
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
        let has = |one: ExceptionFilter| {
            filters.as_ref().and_then(Value::as_array).is_some_and(|all| all.contains(&one.filter.into()))
        };
        self.setup.stops_at_failed_calls = has(FAILED_CALLS);
        self.debugger.set_catches(Catches { throws: has(THROWS), handlers: has(HANDLERS), signals: has(SIGNALS) });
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
        if let Subject::Process(..) = Configuration::read(configuration.clone(), self.setup.attaches)?.subject {
            return Err(Error::Configuration(
                "cudap has not started this program, and cannot start it again. Disconnect, and attach anew.".into(),
            ));
        }
        let was_stopped = self.debugger.stop().is_ok();
        self.debugger.start_over();
        self.view.expire();
        (self.setup.terminated, self.setup.asked_to_end, self.setup.terminal) = (false, false, None);
        self.after_response
            .extend(was_stopped.then_some(Event::Continued { thread_id: FOCUS, all_threads_continued: true }));
        self.begin(configuration, self.setup.attaches)
    }

    pub(super) fn attach(&mut self, arguments: Map<String, Value>) -> Result<(), Error> {
        self.begin(arguments, true)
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

    pub(super) fn disconnect(&mut self, arguments: Value) -> Result<(), Error> {
        if arguments["terminateDebuggee"] == true {
            self.debugger.kill()
        } else {
            self.debugger.leave()
        }
        self.forward_events();
        Ok(())
    }
}
