//! A process's `/proc/PID/maps`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::ids::{HostAddr, HostThreadId};

/// One line of it.
#[derive(Debug, PartialEq)]
pub(super) struct Mapping {
    pub range: Range<HostAddr>,
    /// Such as `rw-p`.
    pub permissions: [u8; 4],
    pub offset: u64,
    pub file: Option<PathBuf>,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let (fields, path) = line.split_at(line.iter().position(|byte| *byte == b'/').unwrap_or(line.len()));
        let mut fields = fields.split(|byte| *byte == b' ').filter_map(|field| str::from_utf8(field).ok());
        let number = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = fields.next()?.split_once('-')?;
        Some(Self {
            range: HostAddr(number(start)?)..HostAddr(number(end)?),
            permissions: fields.next()?.as_bytes().try_into().ok()?,
            offset: number(fields.next()?)?,
            file: (!path.is_empty()).then(|| OsStr::from_bytes(path).into()),
        })
    }
}

/// The mappings by address, each read when it is asked for. There are none if the process has ended or is another user's.
pub(super) fn mappings(process: HostThreadId) -> impl Iterator<Item = Mapping> {
    let read = |thread: std::fs::DirEntry| {
        let file = BufReader::new(File::open(thread.path().join("maps")).ok()?);
        let mut lines = file.split(b'\n').map_while(Result::ok).peekable();
        lines.peek().is_some().then_some(lines)
    };
    // Any thread will do, and the first may have exited.
    let lines = std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten().find_map(read);
    lines.into_iter().flatten().filter_map(|line| Mapping::parse(&line))
}

/// The files that a process has mapped.
pub fn mapped_files(process: HostThreadId) -> Vec<PathBuf> {
    let mut files: Vec<_> = mappings(process).filter_map(|mapping| mapping.file).collect();
    files.dedup();
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_have_spaces_and_memory_may_have_none() {
        let (range, file) = (HostAddr(0x7f00)..HostAddr(0x8f00), Some("/my lib/a-b.so".into()));
        let line = b"7f00-8f00 r-xp 0000a000 fe:01 77      /my lib/a-b.so";
        assert_eq!(Mapping::parse(line), Some(Mapping { range, permissions: *b"r-xp", offset: 0xa000, file }));
        assert_eq!(Mapping::parse(b"7f00-8f00 rw-p 00000000 00:00 0   [heap]").unwrap().file, None);
    }
}
