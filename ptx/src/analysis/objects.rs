//! The memory whose bounds are known from a module's text: variables, shared arrays and stack frames.

use crate::token::{StateSpace, integer, type_size, vector_length};

/// One piece of such memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    /// The variable of the PTX that has it.
    pub symbol: String,
    /// Where in that it starts.
    pub offset: u64,
    /// The memory that it is in.
    pub space: StateSpace,
    /// None for dynamic shared memory, whose size the launch gives.
    pub size: Option<u64>,
    /// Its name in the source, if it was given as a [`FrameSlot`].
    pub slot_name: Option<String>,
}

/// A variable in a function's stack frame. PTX has a frame as one array, so only debug information knows of these.
#[derive(Debug, Clone)]
pub struct FrameSlot {
    /// Its name in the source.
    pub name: String,
    /// Where in the frame it starts.
    pub offset: u64,
    /// How many bytes it has.
    pub size: u64,
}

impl Object {
    /// How the name of the array starts that holds a function's stack frame.
    pub const FRAME_PREFIX: &str = "__local_depot";

    /// Whether it is a whole stack frame.
    pub fn is_frame(&self) -> bool {
        self.slot_name.is_none() && self.symbol.starts_with(Self::FRAME_PREFIX)
    }

    /// What a directive declares, if that is one variable and its size is known by the time of a launch.
    pub fn declared(directive: &str) -> Option<Self> {
        let head = directive.split(['=', ';']).next()?;
        let (front, lengths) = head.split_at(head.find('[').unwrap_or(head.len()));
        let (attributes, symbol) = front.trim_end().rsplit_once(char::is_whitespace)?;
        let words = || attributes.split(|c: char| c.is_whitespace() || c == '.');
        let space = words().find_map(StateSpace::named).filter(|it| *it != StateSpace::Param && !head.contains(','))?;
        let element = words().find_map(type_size)? * words().find_map(vector_length).unwrap_or(1);
        let mut lengths = lengths.split(']').filter_map(|length| length.trim().strip_prefix('['));
        let size = match words().any(|word| word == "extern") {
            true if space == StateSpace::Shared => None,
            true => return None,
            false => Some(lengths.try_fold(element, |size, length| size.checked_mul(integer(length)? as u64))?),
        };
        Some(Self { symbol: symbol.into(), offset: 0, space, size, slot_name: None })
    }
}
