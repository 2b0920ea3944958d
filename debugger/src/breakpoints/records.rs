//! Reading what probes have recorded, and printing it as the debugger would have.

use std::collections::HashMap;
use std::io;

use super::rule::{self, Piece};
use super::tester::MAX_LOGGED;
use super::{Breakpoint, Breakpoints};
use crate::backend::live::{LaunchKey, Record, RecordKind, Ring};
use crate::ids::LANES;
use crate::inspect::{Series, WarpHit};
use crate::symbols::NullThread;
use crate::value::{Value, display};

/// The rings of the program's contexts.
#[derive(Default)]
pub(super) struct Rings {
    pub used: Vec<Ring>,
    /// The one that each context gets, unless it has one.
    spare: HashMap<u64, Ring>,
    /// How many threads have ended in each launch that records that.
    exits: HashMap<LaunchKey, u64>,
    /// Whether the last look has found any record.
    is_busy: bool,
}

impl Breakpoints {
    /// The file descriptor of a ring that is for `context` alone.
    pub(crate) fn spare_ring(&mut self, context: u64) -> io::Result<u64> {
        let spare = &mut self.rings.get_mut().spare;
        let ring = spare.remove(&context).map_or_else(Ring::new, Ok)?;
        Ok(spare.entry(context).or_insert(ring).descriptor())
    }

    /// Notes that a context has the ring with this file descriptor.
    pub(crate) fn use_ring(&mut self, descriptor: u64) {
        let rings = self.rings.get_mut();
        rings.used.extend(rings.spare.extract_if(|_, spare| spare.descriptor() == descriptor).map(|(_, ring)| ring));
    }

    /// None if no probe can record. Otherwise whether some are doing that now.
    pub(crate) fn is_recording(&self) -> Option<bool> {
        let rings = self.rings.borrow();
        (!rings.used.is_empty()).then_some(rings.is_busy)
    }

    /// Takes in the new records. `is_suspended` says that warps may be standing in the middle of one.
    pub(crate) fn read_records(&self, is_suspended: bool) {
        let Rings { used, exits, is_busy, .. } = &mut *self.rings.borrow_mut();
        *is_busy = false;
        for ring in used {
            let take = |record: &Record| self.take_record(record, exits);
            if is_suspended { ring.drain_all(take) } else { *is_busy |= ring.drain(take) }
        }
    }

    /// Prints what there is of the launches that are still open, when the program has ended or its GPU has failed.
    pub(crate) fn close_all_launches(&mut self, has_failed: bool) {
        self.read_records(true);
        let unfinished = std::mem::take(&mut self.rings.get_mut().exits);
        self.close_launches(&|launch| has_failed || unfinished.contains_key(&launch), false);
        self.close_launches(&|_| true, true);
    }

    fn take_record(&self, record: &Record, exits: &mut HashMap<LaunchKey, u64>) {
        if record.kind == RecordKind::Exit {
            let ended = exits.entry(record.launch).or_default();
            *ended += record.lanes.count();
            if *ended >= record.grid_dim.volume().saturating_mul(record.block_dim.volume()) {
                exits.remove(&record.launch);
                self.close_launches(&|launch| launch == record.launch, true);
            }
            return;
        }
        // A rule that has been edited or removed has no tag any more.
        let has_tag = |it: &&Breakpoint| it.counts.borrow().formats.iter().any(|format| format.tag == record.tag);
        match self.all.iter().find(has_tag) {
            Some(breakpoint) if record.kind == RecordKind::Hit => self.log_record(breakpoint, record),
            Some(breakpoint) if record.width == 1 => {
                let told = &mut breakpoint.counts.borrow_mut().told;
                let (own, counts) =
                    (told.entry((record.launch, record.block, record.first)).or_default(), record.values(0));
                (0..LANES)
                    .filter(|lane| record.lanes.0 >> lane & 1 == 1)
                    .for_each(|lane| own[lane] = Some(counts[lane] as u32));
            }
            _ => {}
        }
    }

    fn log_record(&self, breakpoint: &Breakpoint, record: &Record) {
        let counts = &mut *breakpoint.counts.borrow_mut();
        let format = counts.formats.iter().find(|it| it.tag == record.tag && it.values.len() == record.width);
        let (Some(format), lanes) = (format, record.lanes) else { return };
        counts.recorded += lanes.count();
        if *counts.is_for_launch.get_or_insert_with(|| breakpoint.rule.is_for_launch()) {
            let radices = format.values.iter().map(|(_, radix)| *radix);
            let collector =
                counts.launches_running.collector(record.launch, [record.grid_dim, record.block_dim], radices);
            return collector.add(WarpHit { block: record.block, first: record.first, lanes }, |index, series| {
                let values = record.values(index);
                series.extend(&format.values[index].0, lanes.iter().map(|lane| values[lane.0 as usize]));
            });
        }
        let room = MAX_LOGGED.saturating_sub(counts.logged) as usize;
        counts.logged += lanes.count();
        let Some(Ok(pieces)) = breakpoint.rule.log.as_deref().filter(|_| room > 0).map(rule::pieces) else { return };
        for lane in lanes.iter().take(room) {
            let mut values = format.values.iter().enumerate().map(|(index, (ty, radix))| {
                let number = Series::decoder(ty)(record.values(index)[lane.0 as usize]);
                display(&Value::number(ty.clone(), number), &NullThread, *radix)
            });
            let text = Piece::fill(&pieces, &mut values);
            self.log.borrow_mut().push(format!("block {} thread {}: {text}", record.block, record.thread(lane)));
        }
    }
}
