//! Requests about data breakpoints.

use cudap_debugger::breakpoints::{Data, Datum, Group, Request, Rule};
use cudap_debugger::inspect::MemoryRef;
use cudap_debugger::symbols::Kind;
use cudap_debugger::target::ThreadView;

use super::evaluate::Typed;
use super::items::{Item, Shown};
use super::threads::Who;
use super::{Adapter, Error};
use crate::protocol::arguments::{DataBreakpointInfo, SetDataBreakpoints};
use crate::protocol::responses;

const ACCESS_TYPES: [&str; 3] = ["write", "read", "readWrite"];

impl Adapter {
    /// The variable or the expression that the client names.
    fn named_value(&mut self, arguments: &DataBreakpointInfo) -> Result<Shown, Error> {
        let typed = Typed { text: &arguments.name, in_console: false };
        if let Some(container) = arguments.variables_reference.filter(|id| *id > 0) {
            return match self.container(container)?.item(self.debugger.gpu()?, typed.text)? {
                Some(Item::Value(shown)) => Ok(shown),
                _ => Err(Error::NotPossible(format!("`{:.80}` is not a value of the program.", typed.text))),
            };
        }
        let scope = self.frame_or_focus(arguments.frame_id)?.scope(self.debugger.gpu()?)?;
        let query = scope.parse(typed.text).map_err(|error| typed.fault(error))?;
        if query.extent.is_some() || query.is_assignment() {
            return Err(Error::Expression("A data breakpoint is on a plain expression, such as `out[5]`.".into()));
        }
        let found = query.evaluate(&scope).map_err(|error| typed.fault(error))?;
        Ok(Shown::named(query.bare(typed.text), found.value, found.scope.thread()))
    }

    fn datum(&mut self, arguments: &DataBreakpointInfo) -> Result<Datum, Error> {
        let (thread, address, size, label) = if arguments.as_address == Some(true) {
            let place = MemoryRef::parse(&arguments.name).ok_or_else(|| {
                Error::NotPossible(format!("`{:.80}` is not an address. Write one such as 0x7f10.", arguments.name))
            })?;
            let Who::Gpu(thread) = self.frame_or_focus(arguments.frame_id)?.who else {
                return Err(cudap_debugger::control::Error::NoFocus.into());
            };
            (
                place.thread(self.debugger.gpu()?, Some(thread)).map_err(cudap_debugger::control::Error::from)?,
                place.address,
                1,
                format!("{:#x}", place.address.offset),
            )
        } else {
            let Shown { value, thread, path, .. } = self.named_value(arguments)?;
            let (view, label) =
                (ThreadView { gpu: self.debugger.gpu()?, lane: thread.lane }, path.unwrap_or(arguments.name.clone()));
            let target =
                matches!(value.ty.kind, Kind::Reference(_)).then(|| value.target(&view)).flatten().and_then(Result::ok);
            let value = target.unwrap_or(value);
            let address = value.location.address().ok_or_else(|| {
                let cure = if let Kind::Pointer(_) = value.ty.kind {
                    format!(" For its target, write `*{label:.80}`.")
                } else {
                    String::new()
                };
                Error::NotPossible(format!(
                    "`{label:.80}` is not in memory. Only global and shared memory can be watched.{cure}"
                ))
            })?;
            (
                thread,
                address,
                value.bits.map_or(value.ty.size, |(lowest, width)| (lowest + width).div_ceil(8).into()),
                label,
            )
        };
        let size = arguments.bytes.unwrap_or(size);
        self.debugger
            .breakpoints()
            .datum(self.debugger.gpu()?, &thread, address, size, label)
            .map_err(Error::NotPossible)
    }

    /// The protocol has a refusal be an answer with no id.
    pub(super) fn data_breakpoint_info(
        &mut self,
        arguments: DataBreakpointInfo,
    ) -> Result<responses::DataBreakpointInfo, Error> {
        let datum = self.datum(&arguments);
        Ok(responses::DataBreakpointInfo {
            data_id: datum.as_ref().ok().map(Datum::to_string),
            description: datum.as_ref().map_or_else(Error::to_string, Datum::describe),
            access_types: if datum.is_ok() { &ACCESS_TYPES } else { &[] },
            can_persist: datum.is_ok_and(|datum| datum.lasts()),
        })
    }

    pub(super) fn set_data_breakpoints(
        &mut self,
        arguments: SetDataBreakpoints,
    ) -> Result<responses::Breakpoints, Error> {
        let requests = arguments.breakpoints.into_iter().map(|wanted| {
            let datum = Datum::parse(&wanted.data_id).ok_or_else(|| {
                Error::NotPossible(format!(
                    "`{:.80}` is not a `dataId` of cudap's. Get one from `dataBreakpointInfo`.",
                    wanted.data_id
                ))
            })?;
            let (reads, writes) = match wanted.access_type.as_deref().unwrap_or("write") {
                "write" => (false, true),
                "read" => (true, false),
                "readWrite" => (true, true),
                _ => {
                    return Err(Error::NotPossible(format!(
                        "`accessType` must be one of {}.",
                        ACCESS_TYPES.join(", ")
                    )));
                }
            };
            Ok((Request::Data(Data { datum, reads, writes }), Rule::new(wanted.condition, wanted.hit_condition, None)))
        });
        self.replace(&Group::Data, requests.collect::<Result<_, Error>>()?)
    }
}
