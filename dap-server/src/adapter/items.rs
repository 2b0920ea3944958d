//! The tree of values that a client shows: its lines, and what opens under each.

use std::ops::Range;

use cudap_debugger::control::Debugger;
use cudap_debugger::expr::Extent;
use cudap_debugger::inspect::{MemoryRef, Summary};
use cudap_debugger::symbols::{Kind, Thread, Unavailable};
use cudap_debugger::value::{Parts, Radix, Value, try_display};
use dap::types::ValueFormat;

use super::handles::Handles;
use super::scopes::Scope;
use super::stack::FrameRef;
use super::threads::Who;
use crate::protocol::types::Details;

/// A value, and what it takes to show it.
#[derive(Clone)]
pub struct Shown {
    pub value: Value,
    /// The thread whose value it is.
    pub who: Who,
    /// An expression for it.
    pub path: Option<String>,
    /// Its radix, if that is not the client's to choose.
    pub radix: Option<Radix>,
}

/// An expression across threads. It is evaluated again in those that the client opens.
#[derive(Clone)]
pub struct Across {
    pub expression: String,
    pub extent: Extent,
    pub radix: Option<Radix>,
}

#[derive(Clone)]
pub enum Contents {
    Scope(Scope),
    Members(Vec<(String, Shown)>),
    Elements(Shown, Range<u64>),
    Threads(Across, Range<u64>),
}

/// What a `variablesReference` stands for.
#[derive(Clone)]
pub struct Container {
    /// The frame that it was reached from.
    pub frame: FrameRef,
    pub contents: Contents,
}

/// One line of the tree.
pub enum Item {
    Value(Shown),
    Text(String),
    Summary(Summary, Across),
    /// A part of a list that is too long to show whole.
    Range(Contents),
}

pub fn radix_of(format: Option<ValueFormat>) -> Radix {
    if format.is_some_and(|format| format.hex == Some(true)) { Radix::Hexadecimal } else { Radix::Decimal }
}

/// `path` in a form that `.` or `[` can follow.
fn operand(path: &str) -> String {
    let is_plain = path.replace("->", ".").chars().all(|c| c.is_alphanumeric() || "_.[]:".contains(c));
    if is_plain { path.into() } else { format!("({path})") }
}

impl Shown {
    pub fn named(name: impl Into<String>, value: Value, who: impl Into<Who>) -> Self {
        Self { value, who: who.into(), path: Some(name.into()), radix: None }
    }

    fn child(&self, value: Value, path: impl FnOnce(&str) -> String) -> Self {
        Self { value, who: self.who, path: self.path.as_deref().map(path), radix: self.radix }
    }

    pub fn element(&self, index: u64) -> Option<Self> {
        Some(self.child(self.value.element(index)?, |path| format!("{}[{index}]", operand(path))))
    }

    /// The text of the value, or why none of it can be read.
    pub fn text(&self, view: &dyn Thread, radix: Radix) -> Result<String, Unavailable> {
        try_display(&self.value, view, self.radix.unwrap_or(radix))
    }

    fn contents(&self, view: &dyn Thread) -> Option<Contents> {
        let plain = self.value.as_pointer().unwrap_or_else(|| self.value.clone());
        let pointee = if let Kind::Pointer(target) = &plain.ty.kind { Some(target.ty()) } else { None };
        let record = plain.target(view).and_then(Result::ok).map_or(self.value.ty.clone(), |target| target.ty);
        let object = |path: &str| if pointee.is_some() { format!("*{}", operand(path)) } else { path.into() };
        let members = |(name, value): (String, Value)| {
            let (is_unnamed, ty) = (name == value.ty.name, value.ty.clone());
            // The members of an anonymous union are the record's own.
            if is_unnamed && record.member(&name).is_none() {
                let inner = self.child(value, object).contents(view);
                return if let Some(Contents::Members(members)) = inner { members } else { Vec::new() };
            }
            let is_number = |key: &str| key.strip_suffix(']').is_some_and(|key| key.parse::<i128>().is_ok());
            if name.strip_prefix('[').is_some_and(|key| !is_number(key)) {
                return vec![(name, Shown { path: None, ..self.child(value, str::to_string) })];
            }
            let shown = self.child(value, |path| match &*name {
                _ if name.starts_with('[') => format!("{}{name}", operand(&object(path))),
                "*" => format!("*{}", operand(path)),
                _ if is_unnamed => format!("({}){}", ty.name, operand(&object(path))),
                _ => format!("{}{}{name}", operand(path), if pointee.is_some() { "->" } else { "." }),
            });
            vec![(name, shown)]
        };
        // A method's own object is one, whatever follows it.
        if let Some((array, length)) =
            self.value.elements_in_buffer(view).filter(|_| self.path.as_deref() != Some("this"))
        {
            return Some(Contents::Elements(self.child(array, str::to_string), 0..length));
        }
        match self.value.parts(view) {
            Parts::None => None,
            Parts::Named(named) => Some(Contents::Members(named.into_iter().flat_map(members).collect())),
            Parts::Indexed(array, length) => Some(Contents::Elements(self.child(array, object), 0..length)),
        }
    }

    /// Where a pointer points, or where anything else lies.
    fn memory(&self, debugger: &Debugger, view: &dyn Thread) -> Option<MemoryRef> {
        let array = self.value.as_array(view).and_then(Result::ok);
        let object = self.value.target(view).transpose().ok()?.or(array);
        let address = object.as_ref().unwrap_or(&self.value).location.address()?;
        Some(if let Who::Gpu(thread) = &self.who {
            MemoryRef::new(debugger.gpu().ok()?, thread, address)
        } else {
            address.into()
        })
    }
}

impl Item {
    /// Its text, and what goes with that. What opens under it gets a handle.
    pub fn present(
        self,
        debugger: &Debugger,
        frame: &FrameRef,
        radix: Radix,
        containers: &mut Handles<Container>,
    ) -> (String, Details) {
        let (text, ty, contents, memory) = match self {
            Self::Text(text) => (text, None, None, None),
            Self::Range(contents) => (String::new(), None, Some(contents), None),
            Self::Summary(summary, across) => {
                (summary.text, summary.type_name, Some(Contents::Threads(across, 0..summary.threads)), None)
            }
            Self::Value(shown) => match shown.who.sight(debugger) {
                Ok(view) => {
                    let text = shown.text(&*view, radix).unwrap_or_else(|why| format!("<{why}>"));
                    (text, Some(shown.value.ty.name.clone()), shown.contents(&*view), shown.memory(debugger, &*view))
                }
                Err(why) => (format!("<{why}>"), None, None, None),
            },
        };
        let indexed_variables = match &contents {
            Some(Contents::Elements(_, range) | Contents::Threads(_, range)) => Some(range.end - range.start),
            _ => None,
        };
        let details = Details {
            ty,
            indexed_variables: indexed_variables.filter(|length| *length <= i32::MAX as u64),
            memory_reference: memory.map(|memory| memory.to_string()),
            variables_reference: contents
                .map_or(0, |contents| containers.add(Container { frame: frame.clone(), contents })),
        };
        (text, details)
    }
}
