//! Finding the text of a wrapper's graph. Inductor keeps it in the program's memory, and in a pickle in its cache.
//!
//! Both are only searched as bytes.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memchr::memmem;

use super::graph::{Graph, Node, START};
use crate::backend::host::Memory;
use crate::ids::HostAddr;
use crate::image;

/// The folders of the cache that have compiled graphs, and how deep their files are.
const CACHES: [(&str, usize); 2] = [("fxgraph", 3), ("aotautograd", 2)];
/// How many bytes of the cache are searched, and as many of the program's memory.
const BUDGET: u64 = 2 << 30;
/// How much memory is read at once, and the limit on a graph's text.
const PIECE: usize = 16 << 20;

/// The text of each graph in `bytes`.
fn texts(bytes: &[u8]) -> impl Iterator<Item = &str> {
    memmem::find_iter(bytes, START).filter_map(|start| {
        let rest = &bytes[start..];
        Some(rest[..memchr::memchr(0, rest).unwrap_or(rest.len())].utf8_chunks().next()?.valid())
    })
}

fn files(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    if depth == 1 { entries.collect() } else { entries.flat_map(|path| files(&path, depth - 1)).collect() }
}

/// The graph of `wrapper` in the cache that this is in, and when it was compiled. The newest entries are searched first.
pub(super) fn in_cache(wrapper: &Path, nodes: &[Node]) -> Option<(String, SystemTime)> {
    let (key, root) = (wrapper.file_stem()?.as_encoded_bytes(), wrapper.parent()?.parent()?);
    let about = |path: PathBuf| path.metadata().ok().and_then(|it| Some((it.modified().ok()?, it.len(), path)));
    let mut entries: Vec<_> =
        CACHES.iter().flat_map(|(name, depth)| files(&root.join(name), *depth)).filter_map(about).collect();
    entries.sort_by_key(|(written, ..)| Reverse(*written));
    let mut spent = 0;
    let is_affordable = |(_, size, _): &(_, u64, _)| {
        spent += size;
        spent <= BUDGET
    };
    entries.into_iter().take_while(is_affordable).find_map(|(written, _, path)| {
        let bytes = image::open(&path)
            .and_then(|file| image::map(&file))
            .ok()
            .filter(|bytes| memmem::find(bytes, key).is_some())?;
        // An entry may have both the forward and the backward graph.
        let all: Vec<_> = texts(&bytes).filter(|text| Graph::parse(text).has_lines()).collect();
        let own = all.iter().find(|text| all.len() == 1 || Graph::parse(text).has_all(nodes))?;
        Some((own.to_string(), written))
    })
}

/// A graph in the program's heap that has all of `nodes`, for one that Inductor has not cached.
pub(super) fn in_memory(memory: &Memory, nodes: &[Node]) -> Option<String> {
    let pieces = memory
        .heap_ranges()
        .into_iter()
        .filter(|_| !nodes.is_empty())
        .flat_map(|range| (range.start.0..range.end.0).step_by(PIECE).map(move |start| (start, range.end.0)));
    let read = |start: u64, end: u64, most: usize| {
        let mut bytes = vec![0; most.min((end - start) as usize)];
        memory.read(HostAddr(start), &mut bytes).ok().map(|()| bytes)
    };
    let mut spent = 0;
    let is_affordable = |(start, end): &(u64, u64)| {
        spent += (end - start).min(PIECE as u64);
        spent <= BUDGET
    };
    pieces.take_while(is_affordable).find_map(|(start, end)| {
        // A text may go on in the next piece.
        memmem::find(&read(start, end, PIECE + START.len())?, START.as_bytes())?;
        texts(&read(start, end, 2 * PIECE)?).find(|text| Graph::parse(text).has_all(nodes)).map(String::from)
    })
}
