//! Keeping the host's breakpoints and watchpoints in step with the user's, with a step, and with the mapped libraries.

use super::Inferior;
use super::host::Unwinding;
use crate::arch::MAX_WATCHPOINTS;
use crate::backend::host::Signals;
use crate::breakpoints::{Breakpoints, Data};
use crate::control::step::HostStep;
use crate::control::{Catches, SavedBytes, WatchedAccess};
use crate::ids::{BreakpointId, HostAddr};
use crate::symbols::host::{HostFile, HostLayout};
use crate::text::file_name;

/// As many bytes as the debug registers can watch. A client may name more.
const MAX_SAVED: u64 = 8 * MAX_WATCHPOINTS as u64;

impl Inferior {
    /// Brings them up to date. A breakpoint that cannot be set says so in its status.
    pub(crate) fn update_host_traps(&mut self, breakpoints: &mut Breakpoints, catches: Catches, is_unattended: bool) {
        let Catches { throws, handlers, signals } = catches;
        self.process.report_signals(Signals { crashes: true, termination: is_unattended, all: signals });
        let is_watching = throws || handlers || breakpoints.awaits_libraries();
        let was_watching = std::mem::replace(&mut self.image.host.is_watching, is_watching);
        if is_watching != was_watching {
            self.image.host.layout.take();
        }
        let layout = if is_watching || self.image.host.step.is_some() { self.layout() } else { HostLayout::default() };
        if is_watching {
            let old = std::mem::replace(&mut self.image.host.trapped, layout.clone());
            let gone = old.0.iter().filter(|old| {
                was_watching
                    && layout.starting_at(old.range.start).is_none_or(|new| new.file.path.as_os_str() != old.file.path)
            });
            gone.for_each(|module| self.process.forget_traps(&module.range));
        }
        let has_runtime = |file: &HostFile| {
            ["libstdc++", "libc++abi"].iter().any(|name| file_name(&file.path).starts_with(name))
                || file.has_debug_info()
        };
        let wanted = [
            (throws, "__cxa_throw", Unwinding::Throw),
            (throws, "__cxa_rethrow", Unwinding::Rethrow),
            (handlers, "__cxa_begin_catch", Unwinding::Catch),
        ];
        let found = wanted.into_iter().filter(|(is_wanted, ..)| *is_wanted).flat_map(|(_, name, what)| {
            layout.functions_called(name, has_runtime).into_iter().map(move |at| (at, what))
        });
        self.image.host.unwinding = found.collect();

        let mut stops = breakpoints.place_on_host(&layout);
        let loader = self.image.host.loader.get_or_init(|| self.process.loader()?.symbol("_dl_debug_state"));
        self.process.set_loader_hook(*loader);
        stops.extend(loader.iter().chain(&self.image.host.nvrtc).chain(self.image.host.unwinding.keys()));
        stops.extend(self.image.host.step.iter().flat_map(HostStep::stops));
        self.update_owners(breakpoints);
        stops.extend(self.image.host.owners.values().flatten().flat_map(|owner| owner.ends()));
        self.process.set_breakpoints(&stops).iter().for_each(|(at, error)| breakpoints.refused_on_host(*at, error));
        self.update_watchpoints(breakpoints);
    }

    fn update_watchpoints(&mut self, breakpoints: &mut Breakpoints) {
        let (ids, watches): (Vec<_>, Vec<_>) = breakpoints.host_watches().into_iter().unzip();
        for (id, data) in breakpoints.host_data().filter(|(id, _)| ids.contains(id)) {
            if !self.image.host.watched.contains_key(&id) {
                self.image.host.watched.extend(self.save_bytes(data).map(|bytes| (id, bytes)));
            }
        }
        if let Err(error) = self.process.set_watchpoints(&watches) {
            breakpoints.refused_host_watches(&error);
            let _ = self.process.set_watchpoints(&[]);
        }
    }

    fn save_bytes(&self, data: &Data) -> Option<SavedBytes> {
        let (address, mut bytes) =
            (HostAddr(data.location.address), vec![0; data.location.size.min(MAX_SAVED) as usize]);
        self.process.read_code(address, &mut bytes).ok().map(|()| SavedBytes { address, bytes })
    }

    /// For a resume: reads the watched bytes again, since the user's and the system's writes trigger no watchpoint.
    pub(crate) fn save_watched_bytes(&mut self, breakpoints: &Breakpoints) {
        let saved = breakpoints.host_data().filter_map(|(id, data)| Some((id, self.save_bytes(data)?)));
        self.image.host.watched = saved.collect();
    }

    /// What has become of the bytes of a data breakpoint that has been triggered, whether it is to stop or not.
    pub(crate) fn note_access(&mut self, id: BreakpointId, data: &Data) -> Option<WatchedAccess> {
        let new = self.save_bytes(data)?;
        Some(WatchedAccess { id, old: self.image.host.watched.insert(id, new.clone())?, new })
    }

    /// Takes in a change of the mapped libraries. Says false while the loader is still in the middle of it.
    pub(crate) fn update_libraries(&mut self) -> bool {
        let (host, process) = (&self.image.host, &self.process);
        if process.is_loading() {
            return false;
        }
        let before = host.layout.take().filter(|_| host.is_watching);
        host.layout.replace(before.map(|before| host.symbols.layout_of(process.memory(), &process.loaded(), &before)));
        self.find_nvrtc();
        true
    }
}
