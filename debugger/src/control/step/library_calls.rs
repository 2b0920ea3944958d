//! Finding the user's code that a library function may call, such as a lambda, so that a step into can end there.

use std::collections::{HashSet, VecDeque};

use cuda_calls::{Matcher, Tag, api_function};

use crate::arch::{Destination, Flow};
use crate::ids::FileAddr;
use crate::symbols::host::{HostCallee, HostFile};
use crate::symbols::libraries::{is_library_source, library_of_function};
use crate::symbols::{InlineFrame, SourceLine, names};

/// How many functions one search reads. The nearest come first.
pub(super) const MAX_FUNCTIONS: usize = 1000;

/// A way from library code into the user's.
pub(super) enum WayOut {
    /// A statement of the user's, this many inlined calls deep.
    Statement(usize),
    /// An indirect call or jump, such as that of a `std::function`.
    Indirect,
    /// A call that launches a kernel, which may call the user's device code.
    Launch,
}

fn is_users_line(source: &SourceLine) -> bool {
    !is_library_source(&source.file.path)
}

/// Whether the function with this symbol launches the kernel whose host stub is its first argument.
pub(super) fn launches_stub(symbol: &str) -> bool {
    static MATCHER: Matcher = Matcher::new(Tag::StepsIntoStub);
    MATCHER.matches(names::unqualified(symbol).trim_start_matches('_'))
}

/// Whether it launches kernels that its arguments do not name.
pub(super) fn launches_any_kernel(symbol: &str) -> bool {
    static MATCHER: Matcher = Matcher::new(Tag::StepsIntoAnyKernel);
    api_function(symbol).is_some_and(|name| MATCHER.matches(name))
}

/// The depth of the first of `places` from `depth` on that is the user's. Optimised code gives one instruction several lines,
/// so a library's inlined function may seem to be at the line that has called it.
pub(super) fn first_users(places: &[InlineFrame], depth: usize) -> Option<usize> {
    let is_own = |index: &usize| {
        places[*index].is_users() && (*index == 0 || library_of_function(&places[*index].function).is_none())
    };
    (depth..places.len()).find(is_own)
}

/// The ways out of the function at `entry`, and of the library functions of `file` that it calls. Only code with lines is
/// followed. `is_new` tells whether a function has yet to be searched.
pub(super) fn ways_out(
    file: &HostFile,
    entry: FileAddr,
    is_new: &mut impl FnMut(FileAddr) -> bool,
) -> Vec<(FileAddr, WayOut)> {
    let (mut work, mut imports, mut found) = (VecDeque::from([entry]), HashSet::new(), Vec::new());
    let mut left = MAX_FUNCTIONS;
    while let Some(entry) = work.pop_front().filter(|_| left > 0) {
        let entry = file.behind_thunk(entry).unwrap_or(entry);
        let Some((_, range)) = file.symbol_at(entry).filter(|(_, range)| is_new(range.start)) else { continue };
        let body = file.body_start(entry);
        let Some(line) = file.inline_frames(body).into_iter().next().and_then(|place| place.source) else { continue };
        left -= 1;
        if file.is_for_gpu(body, 0) {
            found.extend(file.is_stub(body).then_some((entry, WayOut::Launch)));
            continue;
        }
        if is_users_line(&line) {
            found.push((body, WayOut::Statement(0)));
            continue;
        }
        for instruction in file.instructions(range.start).take_while(|it| it.range().start < range.end.0) {
            let at = FileAddr(instruction.range().start);
            if file.starts_statement(at) && file.line_at(at).is_some_and(|line| is_users_line(&line)) {
                found.extend(first_users(&file.inline_frames(at), 0).map(|depth| (at, WayOut::Statement(depth))));
            }
            let destination = match instruction.flow() {
                Flow::Call(to) | Flow::Jump(to) => to,
                Flow::Branch(to) => Destination::Fixed(to),
                _ => continue,
            };
            let is_launch = |symbol: &str| launches_stub(symbol) || launches_any_kernel(symbol);
            match file.callee(destination) {
                HostCallee::Own(to) if file.is_stub(to) || file.symbol_at(to).is_some_and(|it| is_launch(it.0)) => {
                    found.push((at, WayOut::Launch))
                }
                HostCallee::Imported(name) if is_launch(name) => found.push((at, WayOut::Launch)),
                HostCallee::Own(to) => work.extend(Some(to).filter(|to| !range.contains(to))),
                // A shared library calls its own copies of templates through the PLT.
                HostCallee::Imported(name) => {
                    work.extend(imports.insert(name).then(|| file.function_called(name)).flatten())
                }
                HostCallee::Unknown => found.push((at, WayOut::Indirect)),
            }
        }
    }
    found
}
