//! Telling whether the file that a user has open is the file that a program was built from.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::symbols::{SourceFile, normalize};

/// From the paths that the compiler recorded to the paths on this machine.
#[derive(Debug, Default)]
pub struct SourceMap {
    /// Longest prefix first.
    prefixes: Vec<(PathBuf, PathBuf)>,
    /// Where to look for a file that is not where it should be.
    folders: Vec<PathBuf>,
    /// What the user's breakpoints have shown, so that a stop names the file as the editor has it open.
    learnt: RefCell<HashMap<PathBuf, PathBuf>>,
    /// The file that has the text of each generated one, and how many lines further down.
    homes: RefCell<HashMap<PathBuf, (PathBuf, i64)>>,
}

impl SourceMap {
    /// Each pair is a folder of the build and the folder that stands for it here.
    pub fn new(prefixes: impl IntoIterator<Item = (PathBuf, PathBuf)>) -> Self {
        let mut prefixes: Vec<_> = prefixes.into_iter().map(|(built, local)| (normalize(&built), local)).collect();
        prefixes.sort_by_key(|(built, _)| std::cmp::Reverse(built.components().count()));
        Self { prefixes, ..Self::default() }
    }

    /// One of those pairs, from `BUILT=LOCAL`.
    pub fn pair(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
        let (built, local) = text.split_once('=').ok_or("write two paths with `=` between them")?;
        Ok((built.into(), std::path::absolute(local).unwrap_or(local.into())))
    }

    /// The map, with folders in which a missing file is looked for by the end of its path.
    pub fn with_folders(self, folders: Vec<PathBuf>) -> Self {
        Self { folders, ..self }
    }

    fn mapped(&self, built: &Path) -> PathBuf {
        let mapped =
            self.prefixes.iter().find_map(|(prefix, local)| Some(local.join(built.strip_prefix(prefix).ok()?)));
        let mapped = normalize(&mapped.unwrap_or_else(|| built.into()));
        if self.folders.is_empty() || mapped.exists() {
            return mapped;
        }
        let ends = (usize::from(mapped.has_root())..mapped.iter().count())
            .map(|cut| mapped.iter().skip(cut).collect::<PathBuf>());
        let mut places = ends.flat_map(|end| self.folders.iter().map(move |folder| folder.join(&end)));
        places.find(|place| place.is_file()).unwrap_or(mapped.clone())
    }

    /// Where a file of the build is on this machine.
    pub fn local(&self, built: &Path) -> PathBuf {
        self.learnt.borrow().get(built).cloned().unwrap_or_else(|| self.mapped(built))
    }

    pub(super) fn rehouse(&self, built: &Path, home: Option<(PathBuf, i64)>) {
        let mut homes = self.homes.borrow_mut();
        homes.remove(built);
        homes.extend(home.map(|home| (built.into(), home)));
    }

    /// Where a line of a generated file is, if its text has been found.
    pub fn home_of(&self, built: &Path, line: u32) -> Option<(PathBuf, u32)> {
        let (home, shift) = self.homes.borrow().get(built)?.clone();
        Some((home, shifted(line, shift)?))
    }

    /// Where a line of the build is on this machine.
    pub fn place(&self, built: &Path, line: u32) -> (PathBuf, u32) {
        self.home_of(built, line).unwrap_or_else(|| (self.local(built), line))
    }

    /// Those of `files` that are the user's file `wanted`.
    ///
    /// The same path is best. A file that is no longer where it was built is known by the end of its path, so a
    /// program from a container or another checkout works with no settings.
    pub(super) fn select<'a>(&self, wanted: &Path, files: impl Iterator<Item = &'a Path>) -> Vec<PathBuf> {
        let (asked, real) = (normalize(wanted), wanted.canonicalize().ok());
        let likeness = |built: &Path| {
            let here = self.mapped(built);
            let shared = here.iter().rev().zip(asked.iter().rev()).take_while(|(ours, theirs)| ours == theirs).count();
            match here.canonicalize() {
                found if here == asked || real.is_some() && found.as_ref().ok() == real.as_ref() => Some(usize::MAX),
                Ok(_) if !(asked.is_relative() && here.ends_with(&asked)) => None,
                _ => Some(shared).filter(|shared| *shared > 0),
            }
        };
        let names = [asked.file_name(), real.as_deref().and_then(Path::file_name)];
        let named_alike = files.filter(|built| names.contains(&self.mapped(built).file_name()));
        let scored: Vec<_> = named_alike.filter_map(|built| Some((likeness(built)?, built))).collect();
        let best = scored.iter().map(|(score, _)| *score).max();
        let chosen: Vec<PathBuf> =
            scored.iter().filter(|(score, _)| Some(*score) == best).map(|(_, built)| built.into()).collect();
        if asked.is_absolute() && real.is_some() {
            self.learnt.borrow_mut().extend(chosen.iter().map(|built| (built.clone(), wanted.into())));
        }
        chosen
    }
}

/// The line so many further down, if there is one.
pub(super) fn shifted(line: u32, shift: i64) -> Option<u32> {
    u32::try_from(i64::from(line) + shift).ok().filter(|line| *line > 0)
}

/// Whether the file at `local` has changed since `program` was built from it.
///
/// A checkout gives unchanged files a new time, so a new time alone counts only if it is after the program's.
pub(super) fn is_stale(local: &Path, built: &SourceFile, program: Option<&Path>) -> bool {
    let seconds = |path: &Path| Some(path.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs());
    let resized = local.metadata().is_ok_and(|now| built.size != 0 && now.len() != built.size);
    let newer = |(source, program): (u64, u64)| source > program && source != built.modified;
    resized || seconds(local).zip(program.and_then(seconds)).is_some_and(newer)
}

/// The first line from `line` on that is more than a comment, a directive or a `template` heading.
pub(super) fn next_declaration(local: &Path, line: u32) -> Option<u32> {
    let text = crate::image::map(&crate::image::open(local).ok()?).ok()?;
    let is_filler = |text: &[u8]| {
        let text = text.trim_ascii();
        let heading = text.starts_with(b"template") && text.ends_with(b">");
        text.is_empty() || heading || [&b"//"[..], b"/*", b"*", b"#"].iter().any(|start| text.starts_with(start))
    };
    (1..)
        .zip(text.split(|byte| *byte == b'\n'))
        .find(|(number, text)| *number >= line && !is_filler(text))
        .map(|found| found.0)
}

/// Whether a line starts with `}`.
pub(super) fn is_closing_brace(local: &Path, line: u32) -> bool {
    let text = crate::image::open(local).and_then(|file| crate::image::map(&file)).unwrap_or_default();
    let found = line.checked_sub(1).and_then(|index| text.split(|byte| *byte == b'\n').nth(index as usize));
    found.is_some_and(|text| text.trim_ascii().starts_with(b"}"))
}
