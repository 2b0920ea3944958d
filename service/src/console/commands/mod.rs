//! The table of commands, a file for each family. Parsing, `help` and completions all read it.

mod breakpoints;
mod code;
mod cuda;
mod data;
mod execution;
mod memory;
mod stack;
mod trace;

use super::command::{Arguments, Command, Invocation, split_word};
use super::reply::{Reply, lines};
use crate::{CommandError, Error};

/// In the order of `help`.
const FAMILIES: &[(&str, &[Command])] = &[
    ("Running", execution::COMMANDS),
    ("Breakpoints", breakpoints::COMMANDS),
    ("Stack and threads", stack::COMMANDS),
    ("Values", data::COMMANDS),
    ("Memory", memory::COMMANDS),
    ("Code", code::COMMANDS),
    ("GPU", cuda::COMMANDS),
    ("Whole launches", trace::COMMANDS),
    ("Help", HELP),
];

const HELP: &[Command] = &[
    Command::new(&["help", "h"], &[("help [COMMAND]", "all of this, or one command's part")], help)
        .takes(Arguments::Keywords(|_| names(true))),
    Command::new(&["cuda"], &[], help).followed_by(&["help"]),
];

/// The commands that may be written in capitals. The names of the others are common for constants.
const ANY_CASE: [&str; 5] = ["cuda", "info", "help", "print", "set"];

const EXPRESSION_HELP: &[(&str, &str)] = &[
    ("x = 5", "change a value"),
    ("*p@n   p,100", "an array"),
    ("x,x   x,b", "in hexadecimal, in binary"),
    ("@warp x   @block x   @grid x", "x in every resident thread, with the outliers"),
    ("@at(3; 9) x", "x in block 3, thread 9; also @at(1,1,0; 5,1,0)"),
    ("(@at(3; 9) x) - x", "without the parentheses, @at takes all that follows"),
];

fn all() -> impl Iterator<Item = &'static Command> {
    FAMILIES.iter().flat_map(|(_, commands)| *commands)
}

fn named(word: &str) -> impl Iterator<Item = &'static Command> {
    all().filter(move |command| {
        let any_case = ANY_CASE.contains(&command.name()) && word != "I" && word != "H";
        command.names.iter().any(|name| *name == word || any_case && name.eq_ignore_ascii_case(word))
    })
}

pub(super) fn starts_command(word: &str) -> bool {
    named(word).next().is_some()
}

/// The first words of the commands, each once.
pub(super) fn names(is_terminal: bool) -> Vec<&'static str> {
    let mut names: Vec<_> = all().filter(|it| is_terminal || !it.is_for_terminal).map(Command::name).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// The second words of the commands that start with `name`.
pub(super) fn subcommands(name: &str) -> Vec<&'static str> {
    named(name)
        .filter(|command| !command.is_for_terminal)
        .filter_map(|command| command.subcommand.first().copied())
        .collect()
}

/// The name of the command that `word` is, or is the start of.
fn resolve(word: &str) -> Result<&'static str, CommandError> {
    let candidates: Vec<_> = names(true).into_iter().filter(|name| name.starts_with(word)).collect();
    match (named(word).next(), &candidates[..]) {
        (Some(command), _) => Ok(command.name()),
        (None, [only]) => Ok(only),
        (None, []) => Err(CommandError::Unknown { word: word.into(), known: names(true) }),
        (None, _) => Err(CommandError::Ambiguous { word: word.into(), candidates }),
    }
}

/// The command of `line`, and its arguments. One of two words outranks one of one. A terminal takes any start of a
/// word that fits only one.
pub(super) fn find(line: &str, is_terminal: bool) -> Result<(&'static Command, &str), CommandError> {
    let (first, rest) = split_word(line);
    let (name, (second, operand)) = (resolve(first)?, split_word(rest));
    let mut usable = named(name).filter(|command| is_terminal || !command.is_for_terminal);
    let long = usable.find(|command| command.subcommand.iter().any(|word| word.eq_ignore_ascii_case(second)));
    let short = || Some((named(name).find(|command| command.subcommand.is_empty())?, rest));
    let begun = || {
        let fitting: Vec<_> = named(name).filter(|it| it.subcommand.iter().any(|it| it.starts_with(second))).collect();
        (is_terminal && fitting.len() == 1).then(|| (fitting[0], operand))
    };
    let unknown = || CommandError::UnknownSubcommand { prefix: name, word: second.into(), known: subcommands(name) };
    long.map(|command| (command, operand)).or_else(short).or_else(begun).ok_or_else(unknown)
}

fn help_line((form, meaning): &(&str, &str)) -> String {
    if form.len() < 28 { format!("  {form:<28}{meaning}") } else { format!("  {form}\n{:30}{meaning}", "") }
}

fn help(it: Invocation) -> Result<Reply, Error> {
    let (word, _) = split_word(it.arguments);
    if !word.is_empty() {
        let commands: Vec<_> = named(resolve(word)?).collect();
        let short = Some(&commands[0].names[1..]).filter(|names| !names.is_empty());
        let short = short.map(|names| format!("Also written {}.", names.join(", ")));
        return Ok(Reply::Text(lines(commands.iter().flat_map(|command| command.help).map(help_line).chain(short))));
    }
    let mut text = Vec::new();
    for (title, commands) in FAMILIES {
        let shown = commands.iter().filter(|command| it.session.console.is_terminal || !command.is_for_terminal);
        text.extend([title.to_string(), lines(shown.flat_map(|command| command.help).map(help_line))]);
    }
    text.push("Expressions are C++, with threadIdx, blockIdx, blockDim, gridDim, warpSize,".into());
    text.push("$R5, $P0, $UR4, $pc, $errorpc, $sm, $warp and $lane".into());
    text.extend(EXPRESSION_HELP.iter().map(help_line));
    Ok(Reply::Text(lines(text)))
}
