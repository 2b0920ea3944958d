//! The commands that show and change values.

use std::sync::Arc;

use cudap_debugger::expr::{self, Query, parse_type};
use cudap_debugger::symbols::{Scalar, Type, TypeKind};
use cudap_debugger::text::grouped;
use cudap_debugger::value::{Number, is_table_pointer};

use crate::console::command::{Arguments, Command, Invocation, Repeat, split_format, split_word, usage};
use crate::console::printing;
use crate::console::reply::{Listing, Reply, lines};
use crate::session::AutoDisplay;
use crate::values::{Children, Container, ScopeKind};
use crate::{Error, ExpressionError, FrameRef, Refusal, Session};

pub(super) const COMMANDS: &[Command] = &[
    Command::new(
        &["print", "p", "call"],
        &[("print[/x|o|t|d|u|c] EXPRESSION", "its value, even if it looks like a command")],
        print,
    )
    .takes(Arguments::Expression)
    .repeats(Repeat::Line),
    Command::new(&["set"], &[("set var NAME = EXPRESSION", "change a value")], set).takes(Arguments::Expression),
    Command::new(&["display"], &[("display[/FORMAT] [EXPRESSION]", "print it at each stop")], display)
        .takes(Arguments::Expression),
    Command::new(&["undisplay"], &[("undisplay [N...]", "stop printing these, or all")], undisplay),
    Command::new(&["ptype"], &[("ptype EXPRESSION|TYPE", "a type, with its members")], |it| {
        Ok(Reply::Text(format!("type = {}", definition(&type_of(&it)?))))
    })
    .takes(Arguments::Expression),
    Command::new(&["whatis"], &[("whatis EXPRESSION", "the name of its type")], |it| {
        Ok(Reply::Text(format!("type = {}", type_of(&it)?.name)))
    })
    .takes(Arguments::Expression),
    Command::new(&["cuda"], &[("cuda save ARRAY FILE.npy", "save an array, a vector or a view for NumPy")], save)
        .followed_by(&["save"])
        .takes(Arguments::Expression),
    Command::info(&["display"], &[("info display", "print all of those now")], |it| {
        it.require_no_arguments().and_then(|()| display(it))
    }),
    Command::new(&["echo"], &[("echo TEXT", "print it, with \\n for a line break")], |it| {
        let text = it.arguments.replace("\\n", "\n").replace("\\t", "\t");
        Ok(Reply::Text(text.strip_suffix('\n').unwrap_or(&text).into()))
    })
    .for_terminal(),
    Command::info(&["locals"], &[("info locals", "the frame's local variables")], |it| variables(it, false)),
    Command::info(&["args"], &[("info args", "its arguments")], |it| variables(it, true)),
    Command::info(&["registers", "reg", "r"], &[("info registers [NAME...]", "its registers")], registers),
];

/// gdb's settings that scripts often start with, and that describe how cudap works anyway.
const ALWAYS_SO: [&str; 5] = ["pagination off", "confirm off", "breakpoint pending on", "height 0", "width 0"];

fn print(it: Invocation) -> Result<Reply, Error> {
    match split_format(it.arguments) {
        (format, "") if it.session.console.is_terminal => printing::print(Invocation { arguments: "$", ..it }, format),
        (_, "") => Err(usage("Name what to print, as in `print x`.")),
        (format, arguments) => printing::print(Invocation { arguments, ..it }, format),
    }
}

fn set(it: Invocation) -> Result<Reply, Error> {
    let arguments = match split_word(it.arguments) {
        _ if ALWAYS_SO.contains(&it.arguments) => return Ok(Reply::Text(String::new())),
        (word, rest) if matches!(&*word.to_lowercase(), "var" | "variable") && !rest.is_empty() => rest,
        _ => it.arguments,
    };
    if !it.session.console.is_terminal && !arguments.is_empty() {
        return printing::print(Invocation { arguments, ..it }, "");
    }
    if !arguments.contains('=') {
        return Err(usage("Write `set var x = 5`. Settings are options of `cudap debug`, which `--help` lists."));
    }
    let evaluation = it.session.evaluate_as(arguments, "", it.frame()?, it.radix, it.task)?;
    let assignment = evaluation.assignment.ok_or(usage("That assigns nothing. Write `set var x = 5`."))?;
    Ok(Reply::Text(assignment.side_effect.map(|effect| effect.to_string()).unwrap_or_default()))
}

/// Parses `text` in `frame`, and evaluates nothing.
fn parse(session: &Session, frame: Option<&FrameRef>, text: &str) -> Option<Query> {
    Query::parse(text, &|name| type_named(session, frame?, name)).ok()
}

fn type_named(session: &Session, frame: &FrameRef, name: &str) -> Option<Arc<Type>> {
    match frame.host_scope(session.inspect()).ok()? {
        Some(scope) => expr::Scope::type_named(&scope, name),
        None => expr::Scope::type_named(&frame.gpu_scope(session.inspect().gpu().ok()?).ok()?, name),
    }
}

fn display(it: Invocation) -> Result<Reply, Error> {
    let (session, frame) = (it.session, it.frame.ok_or(Error::NoFrame)?);
    if it.arguments.is_empty() {
        let all = session.console.displays.clone().into_iter().map(|display| {
            let line = session.display_line(&display, frame, it.task);
            line.unwrap_or_else(|_| format!("{}: {} has no value here", display.number, display.expression))
        });
        return Ok(Reply::Text(lines(all)));
    }
    if parse(session, it.frame, split_format(it.arguments).1).is_some_and(|query| query.is_assignment()) {
        return Err(usage("A display cannot assign. To compare, write `==`."));
    }
    let display = AutoDisplay { number: session.console.last_display + 1, expression: it.arguments.into() };
    let line = session.display_line(&display, frame, it.task)?;
    session.console.last_display = display.number;
    session.console.displays.push(display);
    Ok(Reply::Text(line))
}

fn undisplay(it: Invocation) -> Result<Reply, Error> {
    let displays = &mut it.session.console.displays;
    let numbers = it.arguments.split_whitespace().map(|word| match word.parse() {
        Ok(number) if displays.iter().any(|display| display.number == number) => Ok(number),
        Ok(number) => Err(Refusal::NoSuchNumber { what: "display", number, listed_by: "display" }.into()),
        Err(_) => Err(usage("Name displays by number, as in `undisplay 1 2`.")),
    });
    let numbers = numbers.collect::<Result<Vec<u32>, Error>>()?;
    displays.retain(|display| !numbers.is_empty() && !numbers.contains(&display.number));
    Ok(Reply::Text(String::new()))
}

fn save(it: Invocation) -> Result<Reply, Error> {
    let parts = match it.arguments.chars().next_back() {
        Some(quote @ ('"' | '\'')) => it.arguments[..it.arguments.len() - 1].rsplit_once(quote),
        _ => it.arguments.rsplit_once(char::is_whitespace),
    };
    let (text, path) = (parts.filter(|(text, path)| !text.trim().is_empty() && path.ends_with(".npy")))
        .ok_or(usage("Write `cuda save ARRAY FILE.npy`. Quote a name that has spaces."))?;
    let path = it.session.output_path(path);
    let shape: Vec<_> =
        it.session.save_array(text.trim(), it.frame()?, &path, it.task)?.into_iter().map(grouped).collect();
    Ok(Reply::Text(format!("Saved {} numbers in {}.", shape.join(" x "), path.display())))
}

fn type_of(it: &Invocation) -> Result<Arc<Type>, Error> {
    let frame = it.frame()?;
    match parse_type(it.arguments, &|name| type_named(it.session, frame, name)) {
        Some(ty) => Ok(ty),
        None if it.arguments.is_empty() => Err(usage("Name an expression or a type.")),
        None => Ok(it.session.operand(it.arguments, frame, ExpressionError::SummaryAsOperand, it.task)?.value.ty),
    }
}

/// A type's name without typedefs, with the members or the enumerators of what it is, points at or is an array of.
fn definition(ty: &Arc<Type>) -> String {
    let inner = std::iter::successors(Some(ty), |ty| match &ty.kind {
        TypeKind::Array(element, _) => Some(element),
        _ => ty.target(),
    });
    // Debug information that is damaged may have a pointer to itself.
    let (name, own) = (ty.resolved_name(), inner.take(16).last().unwrap_or(ty));
    let body = match &own.kind {
        TypeKind::Record(members) => {
            let bases: Vec<_> = members.iter().filter(|it| it.is_base).map(|it| &*it.ty.name).collect();
            let fields = members.iter().filter(|it| !it.is_base && !is_table_pointer(&it.name)).map(|it| {
                let width = it.bits.map(|(_, width)| format!(" : {width}")).unwrap_or_default();
                format!("    {}{width};\n", it.ty.declaration(&it.name).trim_end())
            });
            let bases = if bases.is_empty() { String::new() } else { format!(" : {}", bases.join(", ")) };
            format!("{bases} {{\n{}}}", fields.collect::<String>())
        }
        TypeKind::Enum(signed, names) => format!(" {{{}}}", enumerators(names, *signed, own.width()).join(", ")),
        _ => return name,
    };
    let own = own.resolved_name();
    match name.split_once(&own) {
        Some((before, after)) => format!("{before}{own}{body}{after}"),
        None => format!("{name}, of {own}{body}"),
    }
}

/// Each enumerator, with its value unless that follows from the one before.
fn enumerators(names: &[(String, u64)], signed: bool, width: u32) -> Vec<String> {
    let (scalar, mut next) = (Scalar::Integer { signed, character: false }, 0);
    let enumerator = |(name, bits): &(String, u64)| {
        let value = Number::decode(scalar, ((*bits).into(), width)).integer();
        if std::mem::replace(&mut next, value + 1) == value { name.clone() } else { format!("{name} = {value}") }
    };
    names.iter().map(enumerator).collect()
}

fn variables(it: Invocation, parameters: bool) -> Result<Reply, Error> {
    let frame = it.require_no_arguments().and(it.frame())?;
    let variables = it.session.list_variables(frame, parameters)?;
    Ok(match variables.is_empty() {
        true => Reply::Text(if parameters { "No arguments." } else { "No locals." }.into()),
        false => Reply::Listing(Listing::Variables(variables)),
    })
}

fn registers(it: Invocation) -> Result<Reply, Error> {
    let frame = it.frame()?;
    let named = it.arguments.split_whitespace().map(|word| word.trim_start_matches('$')).map(|name| {
        Ok((name.to_string(), it.session.evaluate_as(&format!("${name},x"), "", frame, it.radix, it.task)?.item))
    });
    let mut items = named.collect::<Result<Vec<_>, Error>>()?;
    if items.is_empty() {
        let container = Container { frame: frame.clone(), children: Children::Scope(ScopeKind::Registers) };
        items = container.items(it.session.inspect(), 0, u64::MAX)?;
    }
    Ok(Reply::Listing(Listing::Variables(
        items.into_iter().map(|(name, item)| it.session.in_brief(name, item)).collect(),
    )))
}
