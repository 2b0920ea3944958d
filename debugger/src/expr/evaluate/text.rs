//! Strings, which can be compared with a literal, and the keys of maps.

use super::{Evaluator, Operand, Outcome, unreadable};
use crate::expr::operators::Typed;
use crate::expr::syntax::{Form, Node};
use crate::expr::{Error, Scope, Span};
use crate::symbols::{AnyThread, Kind, Thread, Unavailable};
use crate::value::{MAX_ENTRIES, Value};

/// The bytes of a node that is a string literal.
pub(super) fn literal(node: &Node) -> Option<Vec<u8>> {
    let Form::Literal(value) = &node.form else { return None };
    let Kind::Array(_, Some(length)) = value.ty.kind else { return None };
    let mut bytes = vec![0; length as usize - 1];
    value.location.read(&AnyThread, &mut bytes).ok().map(|()| bytes)
}

/// Whether a string of any kind has just this text. None if it is no string.
fn has_text(value: &Value, thread: &dyn Thread, text: &[u8]) -> Option<Result<bool, Unavailable>> {
    let counted = value.as_array(thread);
    let ends_at_nul = counted.is_none();
    let (first, room) = match counted.unwrap_or_else(|| Ok(value.clone())) {
        Ok(array) if let Kind::Array(_, length) = array.ty.kind => (array.element(0)?, length),
        Ok(pointer) if matches!(pointer.raw(thread), Ok((0, _))) => return pointer.ty.target().map(|_| Ok(false)),
        Ok(pointer) => match pointer.target(thread)? {
            Ok(first) => (first, None),
            Err(why) => return Some(Err(why)),
        },
        Err(why) => return Some(Err(why)),
    };
    let compare = || {
        let (length, room) = (text.len() as u64, room.unwrap_or(u64::MAX));
        let wanted = text.iter().chain((ends_at_nul && length < room).then_some(&0));
        for (index, wanted) in (0..room).zip(wanted) {
            let mut byte = [0];
            first.location.plus(index).read(thread, &mut byte)?;
            if byte != [*wanted] {
                return Ok(false);
            }
        }
        Ok(if ends_at_nul { length <= room } else { length == room })
    };
    (first.ty.size == 1).then(compare)
}

impl<S: Scope> Evaluator<'_, S> {
    /// `string == "text"`, or with `is_equal` false its opposite.
    pub(super) fn compare_text(&self, string: &Node, text: &[u8], is_equal: bool) -> Outcome<Operand<S>> {
        let Operand { value, scope } = self.operand(string)?;
        let other = || Error::new(&string.span, format!("`{}` is not a string.", value.ty.name));
        let same = !self.reads
            || has_text(&value, &scope, text).ok_or_else(other)?.map_err(|why| unreadable(&string.span, why))?;
        Ok(self.own(Typed::truth(same == is_equal).into_value()))
    }

    /// `map["key"]`.
    pub(super) fn entry_named(&self, map: Operand<S>, key: &[u8], span: &Span) -> Outcome<Operand<S>> {
        let entries = map.value.entries(&map.scope, MAX_ENTRIES);
        let entries = entries.ok_or_else(|| Error::new(span, "Only a map takes a string as its index."))?;
        let is_it = |own: &Value| has_text(own, &map.scope, key) == Some(Ok(true));
        let found = entries
            .map_err(|why| unreadable(span, why))?
            .first
            .into_iter()
            .find(|(own, _)| own.as_ref().is_some_and(is_it));
        let none = || Error::new(span, format!("There is no such key among its first {MAX_ENTRIES}."));
        Ok(Operand { value: found.ok_or_else(none)?.1, scope: map.scope.clone() })
    }
}
