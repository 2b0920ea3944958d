//! The commands that set and change breakpoints.

use cudap_debugger::breakpoints::{BindState, Data, Request, Status};
use cudap_debugger::control::Catches;
use cudap_debugger::text::{counted, file_name};

use crate::console::command::{Arguments, Command, Invocation, split_word, usage};
use crate::console::location::split_condition;
use crate::console::reply::{Reply, lines};
use crate::session::ConsoleBreakpoint;
use crate::{CommandError, Error, ExpressionError, Refusal, Session};

pub(super) const COMMANDS: &[Command] = &[
    Command::new(
        &["break", "b", "br"],
        &[("break [LOCATION] [if CONDITION]", "stop at FILE:LINE, LINE, FUNCTION or *ADDRESS")],
        |it| set(it, false),
    )
    .takes(Arguments::Location),
    Command::new(&["tbreak", "tb"], &[("tbreak ...", "the same, once")], |it| set(it, true)).takes(Arguments::Location),
    Command::new(&["dprintf"], &[("dprintf LOCATION,\"FORMAT\",VALUE...", "print there, and run on")], dprintf)
        .takes(Arguments::Location),
    Command::new(&["watch"], &[("watch EXPRESSION [if CONDITION]", "stop when its memory is written")], |it| {
        watch(it, false, true)
    })
    .takes(Arguments::Expression),
    Command::new(&["rwatch"], &[("rwatch ...", "when it is read, on the GPU")], |it| watch(it, true, false))
        .takes(Arguments::Expression),
    Command::new(&["awatch"], &[("awatch ...", "when it is read or written")], |it| watch(it, true, true))
        .takes(Arguments::Expression),
    Command::new(&["catch"], &[("catch throw|catch|signal|none", "stop at these too, or no longer")], catch)
        .takes(Arguments::Keywords(|_| CATCHES.into()))
        .for_terminal(),
    Command::new(&["condition", "cond"], &[("condition N [CONDITION]", "change or remove a condition")], condition)
        .takes(Arguments::Expression),
    Command::new(&["ignore"], &[("ignore N COUNT", "let that many hits pass")], ignore),
    Command::new(&["delete", "d", "del"], &[("delete [N...]", "delete these, such as 1 3-5, or all")], delete),
    Command::new(&["disable", "dis"], &[("disable [N...]", "turn them off")], |it| enable(it, false)),
    Command::new(&["enable", "en"], &[("enable [N...]", "turn them on")], |it| enable(it, true)),
    Command::info(
        &["breakpoints", "break", "b", "watchpoints"],
        &[("info breakpoints", "their status, and where conditions are tested")],
        list,
    ),
];

const CATCHES: [&str; 4] = ["throw", "catch", "signal", "none"];

/// A breakpoint's number and place, and what the user should know of it.
fn announce(session: &Session, breakpoint: &ConsoleBreakpoint) -> String {
    let status = breakpoint.id.and_then(|id| session.inspect().breakpoints().status(id));
    let place = match (&breakpoint.request, status.and_then(|status| status.position.as_ref())) {
        (Request::Data(data), _) => format!("on {}", data.location.describe()),
        (Request::Function(name), Some((path, line))) => format!("in {} at {}:{line}", name.text(), file_name(path)),
        (_, Some((path, line))) => format!("at {}:{line}", file_name(path)),
        (request, None) => format!("at {request}"),
    };
    let state = match status.map(|status| status.bind_state) {
        Some(BindState::Bound) => "",
        Some(BindState::Pending) => " is pending",
        Some(BindState::Failed) => " has a problem",
        None => " is disabled",
    };
    let message = status.and_then(|status| status.message.clone());
    lines([format!("{} {place}{state}.", breakpoint.title())].into_iter().chain(message))
}

impl Session {
    /// What to tell the user of a new status, if one of the console's breakpoints has bound or has failed.
    pub fn breakpoint_news(&mut self, status: &Status) -> Option<String> {
        let state = self.inspect().breakpoints().status(status.id)?.bind_state;
        let own = self.console_breakpoint_mut(status.id).filter(|_| state != BindState::Pending)?;
        let own = (own.bind_state.replace(state) != Some(state)).then(|| own.clone())?;
        Some(announce(self, &own))
    }

    /// The reason why a breakpoint cannot hit, as an error.
    fn require_usable(&self, breakpoint: &ConsoleBreakpoint) -> Result<(), Error> {
        match breakpoint.id.and_then(|id| self.inspect().breakpoints().status(id)) {
            Some(Status { bind_state: BindState::Failed, message, rule_error, .. }) => {
                Err(Refusal::BreakpointFailed(rule_error.as_ref().or(message.as_ref()).cloned().unwrap_or_default())
                    .into())
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn add(it: Invocation, breakpoint: ConsoleBreakpoint) -> Result<Reply, Error> {
    let added = it.session.add_breakpoint(breakpoint, it.task);
    it.session.require_usable(&added).inspect_err(|_| it.session.undo_add_breakpoint(it.task))?;
    Ok(Reply::Text(announce(it.session, &added)))
}

fn set(it: Invocation, is_temporary: bool) -> Result<Reply, Error> {
    let (place, condition) = split_condition(it.arguments);
    let mut breakpoint = ConsoleBreakpoint::new(it.location(place)?, condition);
    breakpoint.is_temporary = is_temporary;
    add(it, breakpoint)
}

fn watch(it: Invocation, reads: bool, writes: bool) -> Result<Reply, Error> {
    // Memory is what is watched in any case.
    let text = ["-location ", "-l "].iter().find_map(|flag| it.arguments.strip_prefix(flag)).unwrap_or(it.arguments);
    let (text, condition) = split_condition(text);
    if text.is_empty() {
        return Err(usage("Name what to watch, as in `watch out[5]`."));
    }
    let value = it.session.operand(text, it.frame()?, ExpressionError::SummaryWatched, it.task)?;
    let location = it.session.watch_value(value.clone(), text, None)?;
    if location.is_on_host() && !writes {
        return Err(usage("The host's processor cannot watch for reads alone. Use `awatch`."));
    }
    let watched = location.is_on_host().then_some(value.value);
    let mut breakpoint = ConsoleBreakpoint::new(Request::Data(Data { location, reads, writes }), condition);
    breakpoint.watched = watched;
    add(it, breakpoint)
}

/// The parts of `text` between commas that are outside brackets and quotation marks.
pub(super) fn split_commas(text: &str) -> Vec<&str> {
    let (mut depth, mut quote, mut is_escaped) = (0, None, false);
    let parts = text.split(|c| {
        match (std::mem::take(&mut is_escaped), quote, c) {
            (true, ..) => {}
            (_, Some(_), '\\') => is_escaped = true,
            (_, Some(open), _) => quote = quote.filter(|_| c != open),
            (_, None, '"' | '\'') => quote = Some(c),
            (_, None, '(' | '[') => depth += 1,
            (_, None, ')' | ']') => depth -= 1,
            (_, None, _) => return c == ',' && depth == 0,
        }
        false
    });
    parts.map(str::trim).collect()
}

/// The log message that prints `values` in the places of the conversions of a `printf` format.
fn log_message(format: &str, values: &[&str]) -> Option<String> {
    let (mut message, mut values) = (String::new(), values.iter());
    let mut chars = format.strip_prefix('"')?.strip_suffix('"')?.chars();
    while let Some(c) = chars.next() {
        match c {
            '{' | '}' => message.extend([c, c]),
            '\\' => message.push(match chars.next()? {
                'n' => '\n',
                't' => '\t',
                other => other,
            }),
            '%' => match chars.find(|c| !c.is_ascii_digit() && !"-+ #.hlLzjt".contains(*c))? {
                '%' => message.push('%'),
                'x' | 'X' => {
                    message = format!("{}{{{},x}}", message.strip_suffix("0x").unwrap_or(&message), values.next()?)
                }
                'd' | 'i' | 'u' | 'f' | 'e' | 'g' | 'c' | 's' | 'p' => message += &format!("{{{}}}", values.next()?),
                _ => return None,
            },
            _ => message.push(c),
        }
    }
    // A blank message would make it an ordinary breakpoint.
    (values.next().is_none() && !message.trim().is_empty()).then(|| message.trim_end_matches('\n').into())
}

fn dprintf(it: Invocation) -> Result<Reply, Error> {
    let misuse = || usage("Write `dprintf ops.cu:40,\"i is %d\\n\",i`, with one value for each conversion.");
    let [place, format, values @ ..] = &split_commas(it.arguments)[..] else { return Err(misuse()) };
    let mut breakpoint = ConsoleBreakpoint::new(it.location(place)?, None);
    breakpoint.message = Some(log_message(format, values).ok_or_else(misuse)?);
    add(it, breakpoint)
}

fn condition(it: Invocation) -> Result<Reply, Error> {
    let (number, text) = split_word(it.arguments);
    let number = number.parse().map_err(|_| usage("Write `condition 1 i == 5`, or `condition 1` to remove it."))?;
    let condition = Some(text.to_string()).filter(|text| !text.is_empty());
    let old = it.session.console_breakpoints()[it.session.breakpoint_position(number)?].clone();
    let was_usable = it.session.require_usable(&old).is_ok();
    let changed = it.session.change_breakpoint(number, |breakpoint| breakpoint.condition = condition, it.task)?;
    if let (true, Err(why)) = (was_usable, it.session.require_usable(&changed)) {
        it.session.change_breakpoint(number, |breakpoint| breakpoint.condition = old.condition, it.task)?;
        return Err(why);
    }
    Ok(Reply::Text(announce(it.session, &changed)))
}

fn catch(it: Invocation) -> Result<Reply, Error> {
    if !it.session.console.is_terminal {
        return Err(usage("In an editor, choose these in its list of exception breakpoints."));
    }
    let mut catches = it.session.console.catches;
    match it.arguments {
        "throw" => catches.throws = true,
        "catch" => catches.handlers = true,
        "signal" => catches.signals = true,
        "none" => catches = Catches::default(),
        word => {
            return Err(CommandError::UnknownWord { word: word.into(), after: "catch", known: CATCHES.into() }.into());
        }
    }
    it.session.console.catches = catches;
    it.session.set_catchpoints(catches, false);
    Ok(Reply::Text(String::new()))
}

fn ignore(it: Invocation) -> Result<Reply, Error> {
    let (number, count) = split_word(it.arguments);
    let (number, count) = number.parse().ok().zip(count.parse::<u32>().ok()).ok_or(usage("Write `ignore 1 100`."))?;
    // Removing a rule resets its count of hits.
    it.session.change_breakpoint(number, |breakpoint| breakpoint.ignored = 0, it.task)?;
    let changed = it.session.change_breakpoint(number, |breakpoint| breakpoint.ignored = count.into(), it.task)?;
    Ok(Reply::Text(format!("{} lets its next {} pass.", changed.title(), counted(count.into(), "hit"))))
}

/// The breakpoints that the arguments name, or with none all of the console's. A range may have gaps.
fn numbers(it: &Invocation) -> Result<Vec<u32>, Error> {
    let all = || it.session.console_breakpoints().iter().map(|breakpoint| breakpoint.number);
    let parse = |word: &str| word.parse::<u32>().map_err(|_| usage("Name breakpoints by number, as in `1 3-5`."));
    let words: Vec<_> = it.arguments.trim_start_matches("breakpoints").split_whitespace().collect();
    let mut ranges = Vec::new();
    for word in &words {
        ranges.push(match word.split_once('-') {
            Some((first, last)) => parse(first)?..=parse(last)?,
            None => it.session.breakpoint_position(parse(word)?).and(parse(word)).map(|number| number..=number)?,
        });
    }
    Ok(all().filter(|number| words.is_empty() || ranges.iter().any(|range| range.contains(number))).collect())
}

fn delete(it: Invocation) -> Result<Reply, Error> {
    numbers(&it)?.into_iter().try_for_each(|number| it.session.delete_breakpoint(number, it.task))?;
    Ok(Reply::Text(String::new()))
}

fn enable(it: Invocation, is_enabled: bool) -> Result<Reply, Error> {
    for number in numbers(&it)? {
        it.session.change_breakpoint(number, |breakpoint| breakpoint.is_enabled = is_enabled, it.task)?;
    }
    Ok(Reply::Text(String::new()))
}

fn list(it: Invocation) -> Result<Reply, Error> {
    let (session, breakpoints) = (&*it.session, it.session.inspect().breakpoints());
    let foreign = breakpoints.ids().filter(|id| session.breakpoint_number(*id).is_none() && !session.is_internal(*id));
    let foreign = foreign.filter_map(|id| Some(format!("{id}. {}", breakpoints.describe(id)?)));
    let own = session.console_breakpoints().iter().map(|own| {
        let condition = own.condition.as_ref().map(|condition| format!(" if {condition}")).unwrap_or_default();
        let text = own.id.and_then(|id| breakpoints.describe(id));
        let marks = [
            (!own.is_enabled, "(disabled) "),
            (own.is_temporary, "(temporary) "),
            (own.message.is_some(), "(dprintf) "),
            (matches!(own.request, Request::Data(_)), "(watch) "),
        ];
        let marks: String = marks.into_iter().filter_map(|(applies, mark)| applies.then_some(mark)).collect();
        let stops =
            if own.stops > 0 { format!("\n   It has made {}.", counted(own.stops, "stop")) } else { String::new() };
        let ignores = match session.hits_to_ignore(own) {
            0 => String::new(),
            left => format!("\n   It lets its next {} pass.", counted(left, "hit")),
        };
        format!(
            "{}. {marks}{}{stops}{ignores}",
            own.number,
            text.unwrap_or_else(|| format!("{}{condition}", own.request))
        )
    });
    let text = lines(foreign.chain(own));
    Ok(Reply::Text(if text.is_empty() { "There are no breakpoints.".into() } else { text }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_printf_format_becomes_a_log_message() {
        let convert = |text| split_commas(text).split_first().and_then(|(format, values)| log_message(format, values));
        let whole = r#""{%5.2f}, \"0x%lx\" 100%%\n", max(a, b), c[','] "#;
        assert_eq!(convert(whole).as_deref(), Some(r#"{{{max(a, b)}}}, "{c[','],x}" 100%"#));
        for wrong in [r#""%d""#, r#""%d", a, b"#, r#""%n", a"#, r#""\n""#, "text", r#""%"#] {
            assert_eq!(convert(wrong), None, "{wrong}");
        }
    }
}
