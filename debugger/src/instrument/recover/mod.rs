//! Recovering a module's PTX from its cubin.
//!
//! With `-G` or `-lineinfo`, ptxas keeps a listing of its input in the cubin. The listing has every declaration and
//! instruction, so it is the code that the cubin was compiled from. It lacks the `.file` and `.loc` directives and the
//! DWARF, and those are translated back from the cubin's tables. The machine code itself is not read, so the driver's
//! relocated copy of a cubin serves as well as the compiler's.

mod debug_info;
mod device_runtime;
mod error;
mod files;
mod items;
mod labels;
mod link;
mod options;
mod section;
mod source_lines;
mod text;
mod unit;

use cudap_ptx::Module;

pub use error::RecoverError;

use super::ptxas::Ptxas;
use super::skip::Skip;
use crate::symbols::{DebugLevel, Symbols};
use crate::task::Task;
use files::Files;
use link::Plan;
use options::Options;
use text::Text;
use unit::Unit;

/// The PTX of a cubin, and how to compile it.
pub(super) struct Recovered {
    pub ptx: Module,
    /// For ptxas.
    pub options: Vec<String>,
    /// Whether the cubin says what options it was compiled with.
    pub are_options_known: bool,
    /// Whether the cubin was linked from relocatable units.
    pub is_linked: bool,
}

/// Recovers the PTX of the cubin that `symbols` has, and makes that its listing. It runs no tool, unless the cubin has
/// the device runtime in it.
pub(super) fn recover(symbols: &mut Symbols, ptxas: &Ptxas, task: &dyn Task) -> Result<Recovered, Skip> {
    let units = Unit::read_all(symbols)?;
    let is_linked = units.first().ok_or(Skip::NoPtxWithLines)?.is_relocatable;
    let plan = if is_linked { Plan::link(symbols, &units)? } else { Plan::whole(&units[0]) };
    let Options { words: mut options, are_known: are_options_known } = Options::of(symbols, &units, &plan.target)?;
    if !plan.missing.is_empty() {
        options.extend(device_runtime::options(symbols.cubin(), &plan, ptxas, task)?);
    }

    let files = Files::of(symbols.lines());
    let Text { mut code, lines } = Text::print(symbols, &units, &plan, &files)?;
    let listing_end = code.len();
    if symbols.debug_level() == DebugLevel::Full {
        debug_info::print(symbols, &units, &plan, &files, &mut code)?;
    }
    symbols.replace_listing(&code[..listing_end], lines);
    Ok(Recovered { ptx: Module::parse(code), options, are_options_known, is_linked })
}
