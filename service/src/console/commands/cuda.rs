//! The commands for the GPU's threads.

use cudap_debugger::backend::GpuThread;
use cudap_debugger::control::{self, StepUnit};
use cudap_debugger::inspect::{COORDINATES, Selector, Table, describe_focus};
use cudap_debugger::text::{counted, parse_seconds};

use crate::console::command::{Arguments, Command, Invocation, split_word};
use crate::console::reply::Reply;
use crate::session::DUMP_LIMIT;
use crate::values::Expression;
use crate::{CommandError, Error};

const CUDA: &[&str] = &["cuda"];

pub(super) const COMMANDS: &[Command] = &[
    Command::new(
        CUDA,
        &[
            ("cuda", "show the focus"),
            ("cuda block 3 thread 9", "move it; also cuda block (1,1,0) thread (5,1,0)"),
            ("cuda sm 5 warp 2 lane 7", "move it by hardware"),
            ("cuda kernel 1", "move it to a launch; also cuda grid 4, cuda device 0"),
        ],
        focus,
    )
    .takes(Arguments::Keywords(|_| COORDINATES.into())),
    Command::new(
        CUDA,
        &[("cuda find CONDITION", "list the threads where it holds, and focus the first")],
        find_threads,
    )
    .followed_by(&["find"])
    .takes(Arguments::Expression),
    Command::info(
        CUDA,
        &[("info cuda devices|kernels|blocks|threads|sms|warps|lanes", "a table; coordinates after it narrow it")],
        info_cuda,
    )
    .takes(Arguments::Keywords(|given| if given == 0 { table_names() } else { COORDINATES.into() })),
    Command::new(CUDA, &[("cuda step block|warp", "choose who moves in a step")], step_unit)
        .followed_by(&["step"])
        .takes(Arguments::Keywords(|_| STEP_UNITS.into())),
    Command::new(
        CUDA,
        &[("cuda continue launch", "run to the end of this launch, past its breakpoints")],
        continue_launch,
    )
    .followed_by(&["continue"])
    .takes(Arguments::Keywords(|_| vec!["launch"])),
    Command::new(CUDA, &[("cuda why", "say why the program has stopped, and what is wrong")], why)
        .followed_by(&["why"]),
    Command::new(
        CUDA,
        &[("cuda dump FILE [nomemory] [SECONDS]", "save this stop as a core dump; quote a name with spaces")],
        dump,
    )
    .followed_by(&["dump"]),
];

const STEP_UNITS: [&str; 2] = ["warp", "block"];

fn why(it: Invocation) -> Result<Reply, Error> {
    Ok(Reply::Text(it.session.inspect().why()?))
}

fn focus(it: Invocation) -> Result<Reply, Error> {
    let word = split_word(it.arguments).0.to_lowercase();
    let selector = match word.trim_end_matches("idx") {
        _ if word.is_empty() => Selector::default(),
        coordinate if COORDINATES.contains(&coordinate) => Selector::parse(it.arguments).map_err(CommandError::from)?,
        _ => {
            let all = COMMANDS.iter().chain(super::trace::COMMANDS);
            let subcommands = all.filter(|it| it.names == CUDA).flat_map(|it| it.subcommand);
            let known = COORDINATES.iter().chain(subcommands).chain(&["help"]).copied().collect();
            return Err(CommandError::UnknownWord { word, after: "cuda", known }.into());
        }
    };
    if selector.is_empty() {
        let gpu = it.session.stopped_gpu()?;
        return Ok(Reply::Text(describe_focus(gpu, &it.gpu_thread().ok_or(control::Error::NoFocus)?)));
    }
    let thread = it.session.find_thread(selector, it.gpu_thread())?;
    move_focus(it, thread, "")
}

/// Moves the focus from the user's frame, unless it is there already, and says so after `preface`.
fn move_focus(it: Invocation, thread: GpuThread, preface: &str) -> Result<Reply, Error> {
    let is_there = it.frame.is_some_and(|frame| frame.follows_focus && frame.gpu_thread() == Some(thread))
        && it.session.focused_thread() == Some(thread);
    let change = (!is_there).then(|| it.session.move_focus(thread, it.frame, None)).transpose()?;
    let text = format!("{preface}Focus on {}", describe_focus(it.session.inspect().gpu()?, &thread));
    Ok(match change {
        Some(change) => Reply::FocusMoved(text, change),
        None => Reply::Text(text),
    })
}

fn find_threads(it: Invocation) -> Result<Reply, Error> {
    if it.arguments.is_empty() {
        return Err(CommandError::Usage("`cuda find` needs a condition, as in `cuda find i == 777`.").into());
    }
    let matches = it.session.find(Expression::console(it.arguments), it.frame.ok_or(Error::NoFrame)?, it.task)?;
    match matches.first {
        Some(thread) => move_focus(it, thread, &format!("{}\n", matches.text)),
        None => Ok(Reply::Text(matches.text)),
    }
}

fn table_names() -> Vec<&'static str> {
    Table::ALL.map(|(name, _)| name).into()
}

fn info_cuda(it: Invocation) -> Result<Reply, Error> {
    let (word, filter) = split_word(it.arguments);
    let word = word.to_lowercase();
    let table = Table::ALL.into_iter().find(|(name, _)| *name == word || name.strip_suffix('s') == Some(&word));
    let (_, table) =
        table.ok_or_else(|| CommandError::UnknownWord { word, after: "info cuda", known: table_names() })?;
    let selector = Selector::parse(filter).map_err(CommandError::from)?;
    Ok(Reply::Text(table.print(it.session.stopped_gpu()?, selector, it.gpu_thread())))
}

fn step_unit(it: Invocation) -> Result<Reply, Error> {
    match &*it.arguments.to_lowercase() {
        "" => {}
        "warp" => it.session.set_step_unit(StepUnit::Warp),
        "block" => it.session.set_step_unit(StepUnit::Block),
        word => {
            let (word, known) = (word.into(), STEP_UNITS.into());
            return Err(CommandError::UnknownWord { word, after: "cuda step", known }.into());
        }
    }
    let text = match it.session.inspect().step_unit() {
        StepUnit::Warp => "Each step moves the focused warp, and others only as far as a barrier needs.",
        StepUnit::Block => "Each step moves the whole block of the focused thread.",
    };
    Ok(Reply::Text(text.into()))
}

fn continue_launch(it: Invocation) -> Result<Reply, Error> {
    if !it.arguments.eq_ignore_ascii_case("launch") {
        return Err(CommandError::Usage("Write `cuda continue launch`. To just continue, write `continue`.").into());
    }
    if let Some(thread) = it.gpu_thread() {
        it.session.set_focus(thread);
    }
    it.session.resume_past_launch()?;
    Ok(Reply::Resumed("Running past the breakpoints of this launch.".into()))
}

fn dump(it: Invocation) -> Result<Reply, Error> {
    let usage =
        || CommandError::Usage("Write `cuda dump FILE`, then if you like `nomemory`, and a time limit in seconds.");
    let parts = match it.arguments.chars().next() {
        Some(quote @ ('"' | '\'')) => it.arguments[1..].split_once(quote),
        _ => it.arguments.split_once(char::is_whitespace).or(Some((it.arguments, ""))),
    };
    let (path, options) = parts.filter(|(path, _)| !path.is_empty()).ok_or_else(usage)?;
    let (mut with_memory, mut limit) = (true, DUMP_LIMIT);
    for word in options.split_whitespace() {
        match word.eq_ignore_ascii_case("nomemory") {
            true => with_memory = false,
            false => limit = parse_seconds(word).ok_or_else(usage)?,
        }
    }
    let path = it.session.output_path(path);
    let size = it.session.save_dump(&path, with_memory, limit)?;
    Ok(Reply::Text(format!("Saved {} ({}).", path.display(), counted(size, "byte"))))
}
