//! Expanding scopes, records, arrays and lists of threads.

use std::ops::Range;

use cudap_debugger::backend::Gpu;
use cudap_debugger::control::Inspector;
use cudap_debugger::ids::Dim3;

use super::scopes;
use super::tree::{Children, Container, GroupQuery, Item, ScopeKind, ThreadValue};
use crate::{Error, ExpressionError};

/// The most elements in one answer: all the threads of the largest block. A request for more gets ranges.
const PAGE: u64 = 1024;
/// Each of those ranges has a power of this many elements.
const RANGE: u64 = 1000;

/// A range that is too long for one answer, in parts.
fn split(range: Range<u64>, part: impl Fn(Range<u64>) -> (String, Children)) -> Vec<(String, Item)> {
    let step = RANGE.pow((range.end - range.start - 1).ilog(RANGE));
    let parts =
        range.clone().step_by(step as usize).map(|first| part(first..first.saturating_add(step).min(range.end)));
    parts.map(|(name, children)| (name, Item::Range(children))).collect()
}

impl Container {
    /// At most `count` of its items with their names, from `start` on.
    pub fn items(&self, inspector: Inspector, start: u64, count: u64) -> Result<Vec<(String, Item)>, Error> {
        let page = |items: Vec<_>| items.into_iter().skip(start as usize).take(count as usize).collect();
        let within = |range: &Range<u64>| {
            let first = range.start.saturating_add(start).min(range.end);
            first..first.saturating_add(count).min(range.end)
        };
        Ok(match &self.children {
            Children::Scope(ScopeKind::Gpu) if let Some(thread) = self.frame.gpu_thread() => {
                let launch = inspector.launched_from(&thread);
                let mut items = scopes::items(ScopeKind::Gpu, inspector, &self.frame)?;
                items.extend(launch.map(|call| ("launched from".into(), Item::Text(call))));
                page(items)
            }
            Children::Scope(kind) => page(scopes::items(*kind, inspector, &self.frame)?),
            Children::Members(members) => {
                page(members.iter().map(|(name, value)| (name.clone(), Item::Value(value.clone()))).collect())
            }
            Children::Threads(group, range) => self.threads(inspector.gpu()?, group, within(range))?,
            Children::Elements(array, range) => match within(range) {
                range if range.end - range.start > PAGE => split(range, |part| {
                    (format!("[{}..{}]", part.start, part.end - 1), Children::Elements(array.clone(), part))
                }),
                range => {
                    range.filter_map(|index| Some((format!("[{index}]"), Item::Value(array.element(index)?)))).collect()
                }
            },
        })
    }

    fn threads(&self, gpu: &dyn Gpu, group: &GroupQuery, range: Range<u64>) -> Result<Vec<(String, Item)>, Error> {
        let scope = self.frame.gpu_scope(gpu)?;
        let set = scope.thread_set(group.extent);
        if range.end - range.start > PAGE {
            let name = |index| set.name(&set.threads[index as usize]);
            return Ok(split(range, |part| {
                (format!("{} to {}", name(part.start), name(part.end - 1)), Children::Threads(group.clone(), part))
            }));
        }
        let query = scope.parse(&group.expression).map_err(|error| ExpressionError::Evaluation(error.kind.into()))?;
        let items = set.threads[range.start as usize..range.end as usize].iter().map(|thread| {
            let bare = |dim: Dim3| format!("{},{},{}", dim.x, dim.y, dim.z);
            let expression = Some(format!("@at({}; {}) {}", bare(thread.block), bare(thread.thread), group.expression));
            let item = match query.evaluate(&scope.visit(*thread, true)) {
                Ok(operand) => {
                    let thread = operand.scope.thread().into();
                    Item::Value(ThreadValue { value: operand.value, thread, expression, radix: group.radix })
                }
                Err(error) => Item::Text(error.as_value()),
            };
            (set.name(thread), item)
        });
        Ok(items.collect())
    }

    /// The item called `name`.
    pub fn item(&self, inspector: Inspector, name: &str) -> Result<Option<Item>, Error> {
        let index = match &self.children {
            Children::Scope(_) | Children::Members(_) => {
                let mut items = self.items(inspector, 0, u64::MAX)?.into_iter();
                return Ok(items.find(|(other, _)| other == name).map(|(_, item)| item));
            }
            Children::Elements(_, range) => {
                name.trim_matches(['[', ']']).parse::<u64>().ok().and_then(|index| index.checked_sub(range.start))
            }
            Children::Threads(group, range) => {
                let set = self.frame.gpu_scope(inspector.gpu()?)?.thread_set(group.extent);
                let index = set.threads[range.start as usize..].iter().position(|thread| set.name(thread) == name);
                index.map(|index| index as u64)
            }
        };
        let Some(index) = index else { return Ok(None) };
        Ok(self.items(inspector, index, 1)?.pop().map(|(_, item)| item))
    }
}
