//! Decoding instructions.

use iced_x86::{Decoder, DecoderOptions, FastFormatter, FlowControl, Mnemonic, Register};

use crate::arch::flow::{Destination, Flow};

/// The length of the longest instruction, in bytes.
pub(crate) const MAX_INSTRUCTION_SIZE: usize = 15;

/// One instruction.
#[derive(Clone, Copy)]
pub(crate) struct Instruction(iced_x86::Instruction);

/// The instructions in `code`, which lies at `address`.
pub(crate) fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(Instruction)
}

impl Instruction {
    /// Its addresses.
    pub fn range(&self) -> std::ops::Range<u64> {
        self.0.ip()..self.0.next_ip()
    }

    /// Whether it only marks a valid target of an indirect branch.
    pub(crate) fn is_landing(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Endbr64
    }

    /// Whether, at a function's start, it would store the second argument, an `int`, through the first.
    pub(crate) fn stores_argument(&self) -> bool {
        let Self(it) = self;
        it.mnemonic() == Mnemonic::Mov && it.memory_base() == Register::RDI && it.op1_register() == Register::ESI
    }

    /// Its effect on the flow of control.
    pub fn flow(&self) -> Flow {
        let fixed = self.0.near_branch_target();
        let indirect = match self.0.is_ip_rel_memory_operand() {
            true => Destination::Through(self.0.ip_rel_memory_address()),
            false => Destination::Computed,
        };
        match self.0.flow_control() {
            _ if self.0.mnemonic() == Mnemonic::Syscall => Flow::System,
            FlowControl::ConditionalBranch => Flow::Branch(fixed),
            FlowControl::UnconditionalBranch => Flow::Jump(Destination::Fixed(fixed)),
            FlowControl::IndirectBranch => Flow::Jump(indirect),
            FlowControl::Call => Flow::Call(Destination::Fixed(fixed)),
            FlowControl::IndirectCall => Flow::Call(indirect),
            FlowControl::Return => Flow::Return,
            FlowControl::Exception => Flow::End,
            _ => Flow::Next,
        }
    }

    /// Its text, in Intel's syntax.
    pub fn text(&self) -> String {
        let (mut formatter, mut text) = (FastFormatter::new(), String::new());
        let options = formatter.options_mut();
        options.set_space_after_operand_separator(true);
        options.set_use_hex_prefix(true);
        options.set_uppercase_hex(false);
        formatter.format(&self.0, &mut text);
        text
    }
}
