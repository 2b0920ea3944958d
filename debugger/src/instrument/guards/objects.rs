//! The things in a module whose bounds are known from its text: variables, shared arrays and frames.

use std::collections::HashMap;

use super::accesses::{space_named, vector, width};
use super::statements::number;
use crate::ids::Space;
use crate::symbols::names;

/// One of them.
#[derive(Debug, Clone)]
pub struct Object {
    /// Its name in the source. None for a whole frame.
    pub name: Option<String>,
    /// The memory that it is in.
    pub space: Space,
    /// None for dynamic shared memory, whose size the launch gives.
    pub size: Option<u64>,
    /// The variable of the PTX that has it, and where in that it starts.
    pub(super) symbol: String,
    pub(super) offset: u64,
}

/// What a declaration declares, if that is a variable of a known size.
fn declared(text: &str) -> Option<Object> {
    let head = text.split(['=', ';']).next()?;
    let (front, lengths) = head.split_at(head.find('[').unwrap_or(head.len()));
    let (directives, symbol) = front.trim_end().rsplit_once(char::is_whitespace)?;
    let words = || directives.split(|c: char| c.is_whitespace() || c == '.');
    let space = words().find_map(space_named).filter(|space| *space != Space::Parameter && !head.contains(','))?;
    let element = words().find_map(width)? * words().find_map(vector).unwrap_or(1);
    let mut lengths = lengths.split(']').filter_map(|length| length.trim().strip_prefix('['));
    let size = match words().any(|word| word == "extern") {
        true if space == Space::Shared => None,
        true => return None,
        false => Some(lengths.try_fold(element, |size, length| size.checked_mul(number(length)? as u64))?),
    };
    let name = (!symbol.starts_with("__local_depot")).then(|| names::unqualified(symbol));
    Some(Object { name, space, size, symbol: symbol.into(), offset: 0 })
}

/// The objects among `declarations` that are in one of `spaces`, by their symbols. They are added to `all`.
pub(super) fn collect<'a>(
    declarations: impl Iterator<Item = &'a str>,
    spaces: &[Space],
    all: &mut Vec<Object>,
) -> HashMap<String, usize> {
    let found = declarations.filter_map(declared).filter(|object| spaces.contains(&object.space));
    found.map(|object| (object.symbol.clone(), (all.len(), all.push(object)).0)).collect()
}
