//! From a line or a name to instructions of the host.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::super::SourceLine;
use super::super::names::Pattern;
use super::unit::{self, Row, Unit};
use super::{Callee, Debug, HostFile};
use crate::ids::FileAddr;
use crate::image::x86::Destination;

/// What the compilers add to a file has lines all over it.
const GENERATED: [&str; 5] = ["_GLOBAL__", "__static_initialization", "__cxx_global", "__sti__", "__nv_"];

/// An instruction to stop at.
#[derive(Debug, Clone)]
pub struct HostSite {
    /// The instruction.
    pub at: FileAddr,
    /// How many inlined calls deep the user's line is.
    pub depth: usize,
    /// That line. Optimised code can start several at one instruction.
    pub source: Option<SourceLine>,
}

impl HostFile {
    /// Its debug information, if `word` is anywhere in one of these sections. That is much quicker to tell than to read it.
    fn debug_with(&self, word: &[u8], sections: &[&str]) -> Option<&Debug> {
        let image = self.described()?;
        let has = |name: &&str| memchr::memmem::find(&image.debug_section(name), word).is_some();
        (self.debug.get().is_some() || sections.iter().any(has)).then(|| self.debug())?
    }

    /// Those of its source files that have the name of `path`.
    pub fn namesakes(&self, path: &Path) -> BTreeSet<PathBuf> {
        let real = path.canonicalize().unwrap_or_default();
        let names: Vec<_> = [path, &real].into_iter().filter_map(Path::file_name).collect();
        let sections = [".debug_line_str", ".debug_line"];
        let is_named = names.iter().any(|name| self.debug_with(name.as_bytes(), &sections).is_some());
        let all = is_named.then(|| self.sources()).into_iter().flatten();
        all.filter(|file| file.file_name().is_some_and(|name| names.contains(&name))).collect()
    }

    /// Each statement of the files at `paths`, with its unit and the statement before it.
    fn statements(&self, paths: &[PathBuf]) -> Vec<(&Unit, Row, Option<Row>)> {
        let Some(debug) = self.debug() else { return Vec::new() };
        let has = |index: &usize| unit::files(&debug.info, *index).iter().any(|file| paths.contains(&file.path));
        let mut found = Vec::new();
        for unit in (0..debug.units.len()).filter(has).map(|index| debug.unit(index)) {
            let ours: Vec<_> = unit.files.iter().map(|file| paths.contains(&file.path)).collect();
            let mut before = None;
            for row in unit.rows.iter().filter(|row| row.is_statement && row.line != 0) {
                found.extend((ours.get(row.file as usize) == Some(&true)).then_some((unit, *row, before)));
                before = Some(*row);
            }
        }
        found
    }

    /// How deep the call is that a statement belongs to, what tells that from its other copies, and its function.
    fn call_of(&self, row: &Row, paths: &[PathBuf]) -> Option<(usize, (FileAddr, u64), Arc<str>)> {
        let (places, (_, function)) = (self.places(row.at), self.function_at(row.at)?);
        let is_ours = |line: &&SourceLine| paths.contains(&line.file.path);
        let lines = || places.iter().map(|place| place.source.as_ref().filter(is_ours).map(|it| it.line));
        let depth =
            lines().position(|line| line == Some(row.line)).or_else(|| lines().rposition(|line| line.is_some()));
        let depth = depth.unwrap_or(places.len() - 1);
        let copy = (FileAddr(function.ranges[0].start), places[depth].copy);
        (!self.is_for_gpu(row.at, depth)).then(|| (depth, copy, places[depth].function.clone()))
    }

    /// The lines that each of the user's functions has in the files at `paths`.
    pub fn function_lines(&self, paths: &[PathBuf]) -> HashMap<Arc<str>, BTreeSet<u32>> {
        let mut functions = HashMap::<_, BTreeSet<_>>::new();
        for (_, row, _) in self.statements(paths) {
            let name = self.call_of(&row, paths).map(|(.., name)| name);
            if let Some(name) = name.filter(|name| !GENERATED.iter().any(|mark| name.contains(mark))) {
                functions.entry(name).or_default().insert(row.line);
            }
        }
        functions
    }

    /// Where `line` of the files at `paths` starts, in each function and each inlined copy.
    ///
    /// Plain code comes to a line by its first statement. The optimiser copies statements, as when it peels a loop, so
    /// there each run of them counts.
    pub fn line_sites(&self, paths: &[PathBuf], line: u32) -> Vec<HostSite> {
        let (mut sites, mut seen) = (Vec::new(), HashSet::new());
        for (unit, row, before) in self.statements(paths).into_iter().filter(|(_, row, _)| row.line == line) {
            let Some((depth, copy, _)) = self.call_of(&row, paths) else { continue };
            // The statements of a call that is inlined in the line do not end its run.
            let goes_on = |before: Row| {
                let caller = || self.places(before.at).into_iter().nth(depth).filter(|it| it.copy == copy.1)?.source;
                let is_callee = || before.file != row.file || self.places(before.at).len() > depth + 1;
                (before.file, before.line) == (row.file, line) || is_callee() && caller() == unit.source(&row)
            };
            let is_run = unit.is_optimised && !before.is_some_and(goes_on);
            if seen.insert(copy) || is_run {
                let at = if row.at == copy.0 && depth == 0 { self.body_start(row.at) } else { row.at };
                sites.push(HostSite {
                    at,
                    depth,
                    source: if at == row.at { unit.source(&row) } else { self.line_at(at) },
                });
            }
        }
        sites
    }

    /// The start of each function that `pattern` names, and of each inlined copy.
    pub fn function_sites(&self, pattern: &Pattern) -> Vec<HostSite> {
        // The part of a function that seldom runs has its name, and an ending.
        let is_meant =
            |name: &str| !name.contains(".cold") && name.split('.').next().is_some_and(|it| pattern.matches(it));
        let real = self.symbols().iter().filter(|(_, name)| std::str::from_utf8(name).is_ok_and(is_meant));
        let mut starts: BTreeSet<_> = real.map(|(range, _)| (self.body_start(FileAddr(range.start)), 0)).collect();
        let debug = self.debug_with(pattern.identifier().as_bytes(), &[".debug_str"]);
        let units = debug.iter().flat_map(|debug| (0..debug.units.len()).map(|index| debug.unit(index)));
        for die in units.flat_map(|unit| &unit.inlined) {
            if die.mangled_name().or_else(|| die.scoped_name()).is_some_and(|name| pattern.matches(&name))
                && let Some(at) = unit::ranges(die).first().map(|range| FileAddr(range.start))
            {
                let depth = self.places(at).iter().position(|place| place.copy == die.offset.0 as u64);
                starts.extend(depth.map(|depth| (at, depth)));
            }
        }
        let site = |(at, depth)| HostSite {
            at,
            depth,
            source: self.places(at).into_iter().nth(depth).and_then(|it: super::Place| it.source),
        };
        starts.into_iter().filter(|(at, depth)| !self.is_for_gpu(*at, *depth)).map(site).collect()
    }

    /// The stubs through which it calls the functions of other files that `pattern` names.
    pub fn stubs(&self, pattern: &Pattern) -> Vec<FileAddr> {
        let table = [".plt.sec", ".plt"].into_iter().find(|name| !self.image.section(name).is_empty());
        let tables = table.map(|name| (name, 16)).into_iter().chain([(".plt.got", 8)]);
        let entries = tables.filter_map(|(name, size)| {
            let start = self.image.section_address(name)?;
            Some((start..start + self.image.section(name).len() as u64).step_by(size))
        });
        let is_meant =
            |at: &u64| matches!(self.callee(Destination::Fixed(*at)), Callee::Imported(name) if name == pattern.text());
        entries.flatten().filter(is_meant).map(FileAddr).collect()
    }

    /// The start of each function whose symbol `wanted` picks, before any prologue.
    pub fn entries(&self, wanted: impl Fn(&str) -> bool) -> BTreeSet<FileAddr> {
        let picked = self.symbols().iter().filter(|(_, name)| std::str::from_utf8(name).is_ok_and(&wanted));
        picked.map(|(range, _)| FileAddr(range.start)).collect()
    }
}
