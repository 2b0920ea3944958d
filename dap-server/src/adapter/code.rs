//! Requests about the code that is loaded: disassembly, modules and source files.

use cudap_debugger::ids::{CodeAddr, INSTRUCTION};
use cudap_debugger::image::nvdisasm;
use cudap_debugger::inspect::{Line, ModuleInfo, source_files};
use cudap_debugger::symbols::DebugLevel;
use cudap_debugger::task::Task;

use super::memory::place;
use super::{Adapter, Error};
use crate::protocol::arguments::{DisassembleArguments, Ignored, ModulesArguments};
use crate::protocol::{responses, types};

/// The most instructions in one answer.
const MAX_INSTRUCTIONS: i64 = 20_000;

pub fn code_address(reference: &str, offset: Option<i64>) -> Result<CodeAddr, Error> {
    Ok(CodeAddr(place(reference, offset)?.address.offset))
}

impl Adapter {
    /// The protocol wants just as many instructions as were asked for, so what lies outside the function is filler.
    pub(super) fn disassemble(&mut self, arguments: DisassembleArguments) -> Result<responses::Disassemble, Error> {
        let count = Some(arguments.instruction_count).filter(|count| (0..=MAX_INSTRUCTIONS).contains(count));
        let count = count.ok_or_else(|| {
            Error::NotPossible(format!("One request takes from 0 to the limit of {MAX_INSTRUCTIONS} instructions."))
        })?;
        let (reference, pc) = (
            code_address(&arguments.memory_reference, None)?,
            code_address(&arguments.memory_reference, arguments.offset)?,
        );
        let anchor = self.debugger.code().and_then(|gpu| {
            let focused = self.debugger.focus().map(|focus| focus.thread.lane.warp.device);
            let mut devices = focused.into_iter().chain(gpu.devices().iter().map(|device| device.id));
            devices.find_map(|device| gpu.code_at(device, pc).or_else(|| gpu.code_at(device, reference)))
        });
        let anchor = anchor.ok_or_else(|| {
            Error::NotPossible(format!(
                "No GPU code is loaded at {pc}. Use the `instructionPointerReference` of a GPU frame."
            ))
        })?;
        let first = (pc.0 / INSTRUCTION).wrapping_add_signed(arguments.instruction_offset.unwrap_or(0));
        let addresses: Vec<_> =
            (0..count as u64).map(|index| CodeAddr(first.wrapping_add(index).wrapping_mul(INSTRUCTION))).collect();
        let lines = self.disassembler.lines(&anchor, &addresses, &self.job).map_err(|error| match error {
            nvdisasm::Error::Cancelled(_) => Error::Cancelled,
            other => Error::Configuration(other.to_string()),
        })?;
        let instructions = addresses.into_iter().zip(lines).map(|(pc, line)| self.instruction(pc, line));
        Ok(responses::Disassemble { instructions: instructions.collect() })
    }

    fn instruction(&self, pc: CodeAddr, line: Option<Line>) -> types::Instruction {
        let (address, sources) = (pc.to_string(), self.debugger.breakpoints().sources());
        let Some(Line { text, bytes, function, source }) = line else {
            return types::Instruction {
                address,
                instruction: "??".into(),
                presentation_hint: Some("invalid"),
                ..Default::default()
            };
        };
        types::Instruction {
            address,
            instruction: text,
            instruction_bytes: bytes.map(|bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect()),
            symbol: function,
            location: source.as_ref().map(|source| self.client.source(&sources.local(&source.file.path))),
            line: source.map(|source| self.client.line_out(source.line)),
            presentation_hint: None,
        }
    }

    pub(super) fn modules(&mut self, arguments: ModulesArguments) -> Result<responses::Modules, Error> {
        let Some(gpu) = self.debugger.code() else {
            return Ok(responses::Modules { modules: Vec::new(), total_modules: 0 });
        };
        let (total_modules, mut modules) = (gpu.modules().len(), Vec::new());
        let count = arguments.module_count.filter(|count| *count > 0).map_or(total_modules, |count| count as usize);
        for module in gpu.modules().values().skip(arguments.start_module.unwrap_or(0).max(0) as usize).take(count) {
            self.job.progress("Reading modules", modules.len() as u64, count as u64)?;
            let ModuleInfo { name, symbols, is_user_code } = ModuleInfo::of(gpu, module);
            let symbol_status = match symbols {
                Ok(DebugLevel::Full) => "Lines and variables (-G)".into(),
                Ok(DebugLevel::Lines) => "Lines only (-lineinfo)".into(),
                Ok(DebugLevel::None) => "No debug information".into(),
                Err(why) => format!("Cannot be read: {why}"),
            };
            modules.push(types::Module { id: module.id.to_string(), name, is_user_code, symbol_status });
        }
        Ok(responses::Modules { modules, total_modules })
    }

    pub(super) fn loaded_sources(&mut self, _: Ignored) -> Result<responses::LoadedSources, Error> {
        let files = self.debugger.code().map(|gpu| source_files(gpu, &self.job)).transpose()?.unwrap_or_default();
        let local = files.iter().map(|file| self.debugger.breakpoints().sources().local(file));
        Ok(responses::LoadedSources { sources: local.map(|file| self.client.source(&file)).collect() })
    }
}
