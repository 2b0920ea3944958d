//! The list of threads, and each one's list of frames.

use std::iter::successors;

use crate::{Interpreter, Memory, lines};

/// The limit on a list of threads or frames, since memory may be damaged.
const MAX_LINKS: usize = 10_000;
/// Since 3.12: the owner of the frame that each call of the evaluator puts on the native stack.
const ENTRY_OWNER: u8 = 3;
/// In a frame of 3.11: whether it is the first that its call of the evaluator has run.
const IS_ENTRY: u64 = 68;
/// In a code object of 3.12 to 3.14: how far its version is past its first line.
const VERSION: u64 = 24;

/// A call of a Python function.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    /// The address of its code object.
    pub code: u64,
    /// The offset of its current instruction in that, in bytes.
    pub offset: u32,
}

/// An item of a thread's stack.
#[derive(Debug, Clone, Copy)]
pub enum Frame {
    /// A frame of Python code.
    Python(Call),
    /// The call of the [evaluator](crate::EVALUATOR) that runs the frames since the last such item. The address is in
    /// its frame on the native stack.
    Evaluator(u64),
    /// The last item of a stack that is deeper than the limit. It stands for the outer frames.
    Omitted,
}

impl<M: Memory> Interpreter<'_, M> {
    fn list(&self, first: Option<u64>, link: u64) -> impl Iterator<Item = u64> {
        successors(first, move |object| self.pointer(*object, link))
    }

    /// The main interpreter's state for the thread with this `pthread_t`, if that is running Python code. `runtime` is the
    /// address of `_PyRuntime`.
    pub fn thread(&self, runtime: u64, pthread: u64) -> Option<u64> {
        let layout = self.layout;
        // The main interpreter is in the word after the newest.
        let interpreter = self.pointer(runtime, layout.interpreters.checked_add(8)?)?;
        // The state for a thread that has yet to start has its parent's id.
        let is_own = |thread: &u64| {
            self.word(*thread, layout.thread_id) == Some(pthread)
                && self.frames(*thread).any(|frame| matches!(frame, Frame::Python(_)))
        };
        self.list(self.pointer(interpreter, layout.threads), layout.next).take(MAX_LINKS).find(is_own)
    }

    fn call(&self, frame: u64) -> Option<Call> {
        let (layout, code) = (self.layout, self.pointer(frame, self.layout.code)?);
        // A frame that has not started is before its first instruction.
        let offset = match layout.minor {
            10 => self.int(frame, layout.instruction)?.max(0) as u64 * lines::UNIT,
            _ => self.word(frame, layout.instruction)?.saturating_sub(code.checked_add(layout.instructions)?),
        };
        Some(Call { code, offset: offset.try_into().ok()? })
    }

    /// Gives `visit` two words for each of the thread's `most` innermost frames, which together no other stack has ever had.
    /// That is several times faster than reading the frames, and needs code objects with a version: those of Python 3.12 to 3.14.
    pub fn identify(&self, thread: u64, most: usize, mut visit: impl FnMut(u64, u64)) -> Option<()> {
        let layout = Some(self.layout).filter(|layout| (12..=14).contains(&layout.minor))?;
        let mut next = self
            .pointer(thread, layout.frame)
            .and_then(|it| if layout.minor == 12 { self.pointer(it, 0) } else { Some(it) });
        for _ in 0..most {
            let Some(frame) = next else { break };
            match self.byte(frame, layout.owner)? {
                ..ENTRY_OWNER => {
                    let version = self
                        .int(self.pointer(frame, layout.code)?, layout.first_line + VERSION)
                        .filter(|it| *it != 0)?;
                    visit(self.word(frame, layout.instruction)?, version as u64);
                }
                owner => visit(0, owner.into()),
            }
            next = self.pointer(frame, layout.previous);
        }
        Some(())
    }

    /// The stack of the thread with this state, innermost first.
    pub fn frames(&self, thread: u64) -> impl Iterator<Item = Frame> {
        let layout = self.layout;
        // Up to 3.12, each call of the evaluator links a record on the native stack into a list.
        let (innermost, mut record, older_record) = match (layout.minor, self.pointer(thread, layout.frame)) {
            (10, frame) => (frame, self.pointer(thread, 48), 8),
            (11, record) => (record.and_then(|it| self.pointer(it, 8)), record, 16),
            (12, record) => (record.and_then(|it| self.pointer(it, 0)), None, 0),
            (_, frame) => (frame, None, 0),
        };
        let items = move |(index, frame)| {
            if index == MAX_LINKS {
                return [Some(Frame::Omitted), None];
            }
            if layout.minor >= 12 {
                return match self.byte(frame, layout.owner) {
                    Some(..ENTRY_OWNER) => [self.call(frame).map(Frame::Python), None],
                    Some(ENTRY_OWNER) => [None, Some(Frame::Evaluator(frame))],
                    _ => [None, None],
                };
            }
            let own = record.filter(|_| layout.minor == 10 || self.byte(frame, IS_ENTRY) == Some(1));
            record = own.map_or(record, |own| self.pointer(own, older_record));
            [self.call(frame).map(Frame::Python), own.map(Frame::Evaluator)]
        };
        self.list(innermost, layout.previous).take(MAX_LINKS + 1).enumerate().flat_map(items).flatten()
    }
}
