//! Line tables, with NVIDIA's extension for inlined calls.

use std::collections::HashMap;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use gimli::{AttributeValue, DebugLineOffset, LineInstruction, LineProgramHeader, Reader};

use super::injected::{self, Mark};
use crate::ids::{ImageAddr, SiteId};
use crate::image::{Cursor, cursor, integer_at};

/// Two operands: the row of the call site within this sequence, counted from 1, and the callee's name.
const INLINED_CALL: u8 = 0x90;
/// One operand: the callee's name.
const FUNCTION_NAME: u8 = 0x91;

/// A source file, as the compiler saw it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SourceFile {
    /// Its path at compile time.
    pub path: PathBuf,
    /// When it was last changed, in seconds since 1970, or 0.
    pub modified: u64,
    /// Its size in bytes, or 0.
    pub size: u64,
}

/// A line of a source file.
#[derive(Debug, Clone, Eq)]
pub struct SourceLine {
    /// The file.
    pub file: Arc<SourceFile>,
    /// The line, counted from 1.
    pub line: u32,
}

impl PartialEq for SourceLine {
    fn eq(&self, other: &Self) -> bool {
        self.line == other.line && (Arc::ptr_eq(&self.file, &other.file) || self.file.path == other.file.path)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct LineTableRow {
    pub start: ImageAddr,
    pub end: ImageAddr,
    pub file: u32,
    pub line: u32,
    /// For inlined code: the row of the call site, and the callee's name.
    pub inlined: Option<(usize, Arc<str>)>,
    probe: Option<SiteId>,
}

/// The part of a table that one translation unit has brought.
#[derive(Debug, Clone)]
pub(crate) struct LineProgram {
    /// Where it starts in its section.
    pub offset: usize,
    /// Its files, from the one that it numbers 0.
    pub files: Range<usize>,
    pub rows: Range<usize>,
}

/// Maps each instruction of an image to its source line.
#[derive(Debug, Default)]
pub struct LineTable {
    pub(crate) files: Vec<Arc<SourceFile>>,
    pub(crate) rows: Vec<LineTableRow>,
    pub(crate) programs: Vec<LineProgram>,
    /// The rows that cover at least one instruction, in address order.
    by_address: Vec<usize>,
    /// The code of each injected site, in address order. A site's rows are merged into those of its line.
    pub(super) sites: Vec<(Range<ImageAddr>, SiteId)>,
}

/// Resolves `.` and `..` lexically, since the file may not exist on this machine.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if clean.file_name().is_some() => drop(clean.pop()),
            part => clean.push(part),
        }
    }
    clean
}

/// The files of a line program, by the numbers that rows and inlined calls use for them.
pub(super) fn files<R: Reader>(
    header: &LineProgramHeader<R>,
    string: impl Fn(AttributeValue<R>) -> Option<R>,
) -> Vec<Arc<SourceFile>> {
    let path = |value| Some(PathBuf::from(std::ffi::OsStr::from_bytes(&string(value)?.to_slice().ok()?)));
    let file = |number| {
        let entry = header.file(number)?;
        let folder = |number| header.directory(number).and_then(path).unwrap_or_default();
        let own = Some(entry.directory_index()).filter(|number| *number > 0).map(folder).unwrap_or_default();
        let path = normalize(&folder(0).join(own).join(path(entry.path_name())?));
        Some(SourceFile { path, modified: entry.timestamp(), size: entry.size() })
    };
    let unknown = || SourceFile { path: PathBuf::new(), modified: 0, size: 0 };
    (0..=header.file_names().len() as u64).map(|number| Arc::new(file(number).unwrap_or_else(unknown))).collect()
}

impl LineTable {
    /// Reads the table of a cubin or a host image, given its sections by name.
    pub fn parse<S: AsRef<[u8]>>(section: &dyn Fn(&str) -> S) -> Self {
        let mut table = Self::default();
        let lines = section(".debug_line");
        if lines.as_ref().is_empty() {
            return table;
        }
        let (strings, line_strings) = (section(".debug_str"), section(".debug_line_str"));
        let dwarf = gimli::Dwarf {
            debug_line: cursor(lines.as_ref()).into(),
            debug_str: cursor(strings.as_ref()).into(),
            debug_line_str: cursor(line_strings.as_ref()).into(),
            ..Default::default()
        };
        let mut offset = 0;
        while offset < lines.as_ref().len() {
            let (files, rows) = (table.files.len(), table.rows.len());
            match table.read_program(&dwarf, lines.as_ref(), offset) {
                Ok(size) => {
                    let (files, rows) = (files..table.files.len(), rows..table.rows.len());
                    table.programs.push(LineProgram { offset, files, rows });
                    offset += size;
                }
                Err(error) => {
                    tracing::warn!("a line table is damaged: {error}");
                    break;
                }
            }
        }
        table.by_address = (0..table.rows.len()).filter(|row| table.rows[*row].start < table.rows[*row].end).collect();
        table.by_address.sort_by_key(|row| table.rows[*row].start);
        table.merge_injected_rows();
        table
    }

    /// A table that names no files, from the code and the number of each line. They are in address order.
    pub(crate) fn of_numbers(lines: impl Iterator<Item = (Range<ImageAddr>, u32)>) -> Self {
        let row = |(Range { start, end }, line)| LineTableRow { start, end, file: 0, line, inlined: None, probe: None };
        let rows: Vec<_> = lines.map(row).collect();
        Self { by_address: (0..rows.len()).collect(), rows, ..Self::default() }
    }

    fn merge_injected_rows(&mut self) {
        let (rows, mut last) = (&mut self.rows, None::<usize>);
        self.by_address.retain(|&index| {
            let row = rows[index].clone();
            self.sites.extend(row.probe.map(|id| (row.start..row.end, id)));
            let continues = |before: &usize| {
                let call =
                    |row: &LineTableRow| row.inlined.as_ref().map(|(site, _)| (rows[*site].file, rows[*site].line));
                let before = &rows[*before];
                before.probe.or(row.probe).is_some()
                    && call(before) == call(&row)
                    && (before.end, before.file, before.line) == (row.start, row.file, row.line)
            };
            let Some(before) = last.filter(continues) else {
                last = Some(index);
                return true;
            };
            (rows[before].end, rows[before].probe) = (row.end, row.probe);
            false
        });
    }

    /// Blanks out the pseudo-files from `first` on that mark instrumentation. Returns the real file and the site for
    /// each.
    fn take_marks(&mut self, first: usize) -> HashMap<u32, (u32, Option<SiteId>)> {
        let mut marks = HashMap::new();
        for index in first..self.files.len() {
            let meaning = match injected::mark_of(&self.files[index].path) {
                None => continue,
                Some(Mark::Routine) => (u32::MAX, None),
                Some(Mark::Site(real, id)) => {
                    let real = (first..self.files.len()).find(|other| self.files[*other].path == real);
                    (real.map_or(u32::MAX, |real| real as u32), Some(id))
                }
            };
            marks.insert(index as u32, meaning);
            self.files[index] = Arc::new(SourceFile { path: PathBuf::new(), modified: 0, size: 0 });
        }
        marks
    }

    fn read_program(&mut self, dwarf: &gimli::Dwarf<Cursor>, section: &[u8], offset: usize) -> gimli::Result<usize> {
        let mut program = dwarf.debug_line.program(DebugLineOffset(offset), 8, None, None)?;
        let header = program.header().clone();
        let size = header.unit_length() + usize::from(header.format().initial_length_size());
        let first_file = self.files.len() as u64;
        self.files.extend(files(&header, |value| dwarf.attr_line_string(value).ok()));
        let marks = self.take_marks(first_file as usize);

        // A header that has inlined names ends in four extra bytes: the offset of those names in `.debug_str`.
        let names = integer_at(section, (offset + size - header.raw_program_buf().len()).saturating_sub(4), 4);
        let name = |offset: u64| -> Arc<str> {
            let offset = gimli::DebugStrOffset(names.unwrap_or(0).wrapping_add(offset) as usize);
            dwarf.debug_str.get_str(offset).map_or("??".into(), |name| name.to_string_lossy().into())
        };

        let (mut state, mut instructions) = (gimli::LineRow::new(&header), header.instructions());
        let (mut sequence, mut inlined) = (self.rows.len(), None);
        while let Some(instruction) = instructions.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(opcode, mut operands) = instruction {
                if opcode.0 == INLINED_CALL {
                    let (row, callee) = (operands.read_uleb128()? as usize, name(operands.read_uleb128()?));
                    let site = row.checked_sub(1).filter(|row| *row < self.rows.len() - sequence);
                    inlined = site.map(|row| (sequence + row, callee));
                } else if let (FUNCTION_NAME, Some((_, callee))) = (opcode.0, &mut inlined) {
                    *callee = name(operands.read_uleb128()?);
                }
            }
            if !state.execute(instruction, &mut program)? {
                continue;
            }
            let start = ImageAddr(state.address());
            if let Some(previous) = self.rows[sequence..].last_mut() {
                previous.end = start;
            }
            if state.end_sequence() {
                (sequence, inlined) = (self.rows.len(), None);
            } else {
                let file = first_file.saturating_add(state.file_index()) as u32;
                let (file, probe) = marks.get(&file).copied().unwrap_or((file, None));
                let line = state.line().map_or(0, |line| line.get() as u32 % injected::MARKER_LINES);
                self.rows.push(LineTableRow { start, end: start, file, line, inlined: inlined.clone(), probe });
            }
            state.reset(&header);
        }
        Ok(size)
    }

    fn source(&self, row: &LineTableRow) -> Option<SourceLine> {
        Some(SourceLine { file: self.files.get(row.file as usize).filter(|_| row.line != 0)?.clone(), line: row.line })
    }

    fn find(&self, at: ImageAddr) -> Option<&LineTableRow> {
        let after = self.by_address.partition_point(|row| self.rows[*row].start <= at);
        Some(&self.rows[*self.by_address[..after].last()?]).filter(|row| at < row.end)
    }

    /// The line of the instruction at `at`.
    pub fn line_at(&self, at: ImageAddr) -> Option<SourceLine> {
        self.source(self.find(at)?)
    }

    /// The line number of `at`, for a table that names no files.
    pub(crate) fn number_at(&self, at: ImageAddr) -> Option<u32> {
        self.find(at).map(|row| row.line)
    }

    /// The number of each row's line.
    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        self.by_address.iter().map(|row| self.rows[*row].line)
    }

    /// The address range of the row that contains `at`.
    pub(crate) fn row_at(&self, at: ImageAddr) -> Option<Range<ImageAddr>> {
        self.find(at).map(|row| row.start..row.end)
    }

    /// The source files that the table mentions.
    pub fn files(&self) -> impl Iterator<Item = &Arc<SourceFile>> {
        self.files.iter().filter(|file| !file.path.as_os_str().is_empty())
    }

    /// The first instruction and the line of each row in the files that `wanted` accepts.
    pub fn rows_in(&self, wanted: impl Fn(&SourceFile) -> bool) -> impl Iterator<Item = (ImageAddr, u32)> {
        let picked: Vec<bool> = self.files.iter().map(|file| wanted(file)).collect();
        let rows = self.rows.iter().filter(move |row| row.line != 0 && picked.get(row.file as usize) == Some(&true));
        rows.map(|row| (row.start, row.line))
    }

    /// The site and the callee of each inlined call that `at` is inside, outermost first.
    pub(super) fn inlined_calls_at(&self, at: ImageAddr) -> Vec<(Option<SourceLine>, Arc<str>)> {
        let first = self.find(at).and_then(|row| row.inlined.as_ref());
        let calls = std::iter::successors(first, |(site, _)| self.rows[*site].inlined.as_ref());
        let mut calls: Vec<_> = calls.map(|(site, callee)| (self.source(&self.rows[*site]), callee.clone())).collect();
        calls.reverse();
        calls
    }

    pub(super) fn inlined_calls(&self) -> impl Iterator<Item = (ImageAddr, &str, Option<SourceLine>)> {
        let rows = self.rows.iter().filter_map(|row| Some((row.start, row.inlined.as_ref()?)));
        rows.map(|(at, (site, callee))| (at, &**callee, self.source(&self.rows[*site])))
    }
}
