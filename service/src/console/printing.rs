//! Values as text, for a console in which nothing can be expanded.

use cudap_debugger::expr;
use cudap_debugger::inspect::MemoryRef;
use cudap_debugger::symbols::{ThreadContext, TypeKind};
use cudap_debugger::task::Task;
use cudap_debugger::value::{Format, Number, Radix, Value, display_as_element, scalar_of, try_display};

use super::command::{Invocation, usage};
use super::history::NoProgram;
use super::reply::{Listing, NamedValue, Reply};
use crate::values::{Children, Container, Evaluation, Expression, Item, ThreadValue};
use crate::{Error, ExpressionError, FrameRef, Refusal, Session};

/// How many elements and members of one value are shown.
const MAX_PARTS: usize = 200;

/// Evaluates the arguments, and answers as `print/FORMAT` does.
pub(super) fn print(it: Invocation, format: &str) -> Result<Reply, Error> {
    if it.frame.is_none() && it.session.console.is_terminal {
        return print_constant(it, format);
    }
    let frame = it.frame()?;
    let evaluation = it.session.evaluate_as(it.arguments, format, frame, it.radix, it.task)?;
    if !it.session.console.is_terminal {
        return Ok(Reply::Value(evaluation.into(), frame.clone()));
    }
    evaluation.item.require_readable(it.session.inspect(), it.radix)?;
    let name = it.session.record(&evaluation.item);
    let remark = evaluation.assignment.and_then(|assignment| Some(assignment.side_effect?.to_string()));
    Ok(Reply::Listing(Listing::Value(it.session.in_full(name, evaluation.item, frame), remark)))
}

/// The same for an expression that needs no program.
fn print_constant(it: Invocation, format: &str) -> Result<Reply, Error> {
    let (radix, (value, own)) = (radix_of(format)?, it.session.constant(it.arguments).ok_or(Error::NoFrame)?);
    let text = try_display(&value, &NoProgram, radix.or(own).unwrap_or(Radix::Decimal)).or(Err(Error::NoFrame))?;
    let type_name = Some(value.ty.name.clone());
    it.session.console.history.push(Some(value));
    let name = format!("${}", it.session.console.history.len());
    Ok(Reply::Listing(Listing::Value(NamedValue { name, value: text, type_name }, None)))
}

fn radix_of(format: &str) -> Result<Option<Radix>, Error> {
    let forced = |format| Ok(Some(Radix::Forced(format)));
    match format {
        "" => Ok(None),
        "f" | "s" => Ok(Some(Radix::Decimal)),
        "x" | "z" | "a" => forced(Format::Hexadecimal),
        "o" => forced(Format::Octal),
        "t" => forced(Format::Binary),
        "d" => forced(Format::Signed),
        "u" => forced(Format::Unsigned),
        "c" => forced(Format::Character),
        _ => Err(usage("The formats are /x, /o, /t (binary), /d, /u, /c, /f and /s. For raw memory, use `x`.")),
    }
}

fn number_of(value: &Value, thread: &dyn ThreadContext) -> Result<Option<Number>, Error> {
    let Some(scalar) = scalar_of(&value.ty) else { return Ok(None) };
    let raw = value.raw(thread).map_err(|why| ExpressionError::Evaluation(expr::ErrorKind::Unavailable(why).into()))?;
    Ok(Some(Number::decode(scalar, raw)))
}

impl Session {
    /// Evaluates `text` for one of the formats of `print`.
    pub(super) fn evaluate_as(
        &self,
        text: &str,
        format: &str,
        frame: &FrameRef,
        radix: Radix,
        task: &dyn Task,
    ) -> Result<Evaluation, Error> {
        let chosen = radix_of(format)?;
        let mut evaluation = match self.evaluate_with_history(text, frame, task)? {
            Some(evaluation) => evaluation,
            None => self.evaluate(Expression::console(text), frame, chosen.unwrap_or(radix), task)?,
        };
        match &mut evaluation.item {
            Item::Value(own) => own.radix = chosen.or(own.radix),
            _ if matches!(format, "o" | "u" | "c") => {
                return Err(usage("/o, /u and /c are for the value in one thread."));
            }
            _ => {}
        }
        Ok(evaluation)
    }

    /// The value of `text` in one thread. A summary across threads is refused with `if_summary`.
    pub(super) fn operand(
        &self,
        text: &str,
        frame: &FrameRef,
        if_summary: ExpressionError,
        task: &dyn Task,
    ) -> Result<ThreadValue, Error> {
        match self.evaluate_with_history(text, frame, task)? {
            Some(Evaluation { item: Item::Value(value), .. }) => Ok(value),
            _ => self.value_of(text, frame, if_summary, task),
        }
    }

    /// The number that a scalar, an enumeration or a pointer is.
    pub(super) fn number_in(&self, value: &ThreadValue) -> Result<Option<Number>, Error> {
        number_of(&value.value, &*value.thread.view(self.inspect())?)
    }

    /// The address that `text` is or points at.
    pub(super) fn address_of(&self, text: &str, frame: Option<&FrameRef>, task: &dyn Task) -> Result<MemoryRef, Error> {
        if let Some(place) = MemoryRef::parse(text) {
            return Ok(place);
        }
        let value = self.operand(text, frame.ok_or(Error::NoFrame)?, ExpressionError::SummaryAsOperand, task)?;
        let place = match (&value.value.ty.kind, self.number_in(&value)?) {
            (_, Some(Number::Float(_))) => None,
            (TypeKind::Scalar(_) | TypeKind::Enum(..), Some(number)) => {
                MemoryRef::parse(&(number.integer() as u64).to_string())
            }
            _ => Item::Value(value).render(self.inspect(), Radix::Decimal).memory,
        };
        Ok(place.ok_or_else(|| Refusal::NotAnAddress(text.into()))?)
    }

    /// `item` with more of its elements and members than an editor's line has.
    pub(super) fn in_full(&self, name: String, item: Item, frame: &FrameRef) -> NamedValue {
        let (value, type_name) = self.expand(item, frame, &mut { MAX_PARTS });
        NamedValue { name, value, type_name }
    }

    /// `item` as on an editor's line.
    pub(super) fn in_brief(&self, name: String, item: Item) -> NamedValue {
        let rendered = item.render(self.inspect(), Radix::Decimal);
        NamedValue { name, value: rendered.text, type_name: rendered.type_name }
    }

    /// The short text of `item`, if it is a pointer.
    fn as_pointer_element(&self, item: &Item) -> Option<String> {
        let Item::Value(own) = item else { return None };
        let view =
            own.thread.view(self.inspect()).ok().filter(|_| matches!(own.value.ty.kind, TypeKind::Pointer(_)))?;
        display_as_element(&own.value, &*view, own.radix.unwrap_or(Radix::Decimal)).ok()
    }

    /// The text and the type of `item`. Each part that is shown comes off `budget`.
    fn expand(&self, item: Item, frame: &FrameRef, budget: &mut usize) -> (String, Option<String>) {
        let (is_value, rendered) = (matches!(item, Item::Value(_)), item.render(self.inspect(), Radix::Decimal));
        let is_cut = is_value && rendered.text.starts_with('{') && rendered.text.contains("...");
        let Some(children) = rendered.children.filter(|_| is_cut) else {
            *budget = budget.saturating_sub(1 + rendered.text.matches(", ").count());
            return (rendered.text, rendered.type_name);
        };
        let (is_named, limit) = (matches!(children, Children::Members(_)), *budget as u64 + 1);
        let items = Container { frame: frame.clone(), children }.items(self.inspect(), 0, limit).unwrap_or_default();
        // A corrupt container may contain itself.
        *budget = budget.saturating_sub(is_named.into());
        let mut parts = Vec::new();
        for (name, item) in items {
            if *budget == 0 {
                parts.push("...".into());
                break;
            }
            let pointer = self.as_pointer_element(&item).filter(|_| !is_named).inspect(|_| *budget -= 1);
            let text = pointer.unwrap_or_else(|| self.expand(item, frame, budget).0);
            parts.push(if is_named { format!("{name} = {text}") } else { text });
        }
        (format!("{{{}}}", parts.join(", ")), rendered.type_name)
    }
}
