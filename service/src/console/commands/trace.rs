//! The command that keeps values from every thread of each launch, and shows and saves them.

use std::io::Write;

use super::breakpoints::{add, split_commas};
use crate::Error;
use crate::console::command::{Arguments, Command, Invocation, split_word, usage};
use crate::console::location::split_condition;
use crate::console::reply::Reply;
use crate::session::ConsoleBreakpoint;
use crate::values::save_file;

pub(super) const COMMANDS: &[Command] = &[Command::new(
    &["cuda"],
    &[
        ("cuda trace LOCATION VALUE,... [if CONDITION]", "keep these from every thread, and summarise each launch"),
        ("cuda trace show [N] [from ROW]", "a table of the last launch, at breakpoint N if there are several"),
        ("cuda trace save [N] FILE", "all launches, as .csv or .npy"),
    ],
    trace,
)
.followed_by(&["trace"])
.takes(Arguments::Location)];

fn trace(it: Invocation) -> Result<Reply, Error> {
    let (word, rest) = it.arguments.split_once(char::is_whitespace).unwrap_or((it.arguments, ""));
    let (first, after) = rest.trim().split_once(char::is_whitespace).unwrap_or((rest.trim(), ""));
    let (number, operand) = first.parse().map_or((None, rest), |number| (Some(number), after));
    match word {
        "show" => show(it, number, operand.trim()),
        "save" => save(it, number, operand.trim()),
        place => start(it, place, rest),
    }
}

fn start(it: Invocation, place: &str, rest: &str) -> Result<Reply, Error> {
    let (values, condition) = split_condition(rest);
    let values = split_commas(values);
    if values.iter().any(|value| value.is_empty() || value.contains(['{', '}'])) {
        return Err(usage("Write a location and some values, as in `cuda trace ops.cu:40 i, sum`."));
    }
    let parts: Vec<_> = values.iter().map(|value| format!("{value} = {{@launch {value}}}")).collect();
    let mut breakpoint = ConsoleBreakpoint::new(it.location(place.trim_end_matches(','))?, condition);
    breakpoint.message = Some(parts.join(" | "));
    add(it, breakpoint)
}

fn show(it: Invocation, number: Option<u32>, operand: &str) -> Result<Reply, Error> {
    let start = match split_word(operand) {
        _ if operand.is_empty() => Some(0),
        ("from", row) => row.parse().ok(),
        _ => None,
    };
    let start = start.ok_or(usage("Write `cuda trace show`, or for later rows `cuda trace show from 5000`."))?;
    Ok(Reply::Text(it.session.trace(number)?.table(start)))
}

fn save(it: Invocation, number: Option<u32>, operand: &str) -> Result<Reply, Error> {
    let name = operand.trim_matches(['"', '\'']);
    if !name.ends_with(".csv") && !name.ends_with(".npy") {
        return Err(usage("Write `cuda trace save FILE.csv` or `cuda trace save FILE.npy`."));
    }
    let (trace, path) = (it.session.trace(number)?, it.session.output_path(name));
    save_file(&path, |file: &mut dyn Write| match name.ends_with(".csv") {
        true => trace.write_csv(file, it.task),
        false => trace.write_npy(file, it.task),
    })?;
    Ok(Reply::Text(format!("Saved {} in {}.", trace.extent(), path.display())))
}
