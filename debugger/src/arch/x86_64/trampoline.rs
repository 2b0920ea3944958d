//! Detours: patching a jump over the start of a function, and a trampoline through which the original stays callable.

use iced_x86::{BlockEncoder, BlockEncoderOptions, Decoder, DecoderOptions, FlowControl, InstructionBlock};

use crate::ids::HostAddr;

/// The size of `jmp rel32`.
const JUMP: usize = 5;

/// A relocated copy of a function's first instructions.
pub(crate) struct Trampoline {
    /// The address to call to run the original function.
    pub original: HostAddr,
    /// The first instruction of the function that the patch leaves in place.
    pub rest: HostAddr,
    /// The function, and the jump to write over its start.
    pub patch: Option<(HostAddr, [u8; JUMP])>,
}

/// `jmp [rip]`, and the address that it reads.
fn far_jump(to: u64) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0], &to.to_le_bytes()[..]].concat()
}

impl Trampoline {
    /// How far from a library its trampolines may be, so that the patch reaches them from anywhere in it.
    pub(crate) const MAX_DISTANCE: u64 = 1 << 30;
    /// How many bytes the code of one may take.
    pub const SIZE: u64 = 128;

    /// The trampoline of a function whose code begins with `start`, and the code to write `at` for it: a jump to the
    /// `replacement`, the instructions that the patch overwrites, and a jump back to those that follow.
    pub fn new(
        function: HostAddr,
        start: &[u8],
        at: HostAddr,
        replacement: Option<HostAddr>,
    ) -> Option<(Self, Vec<u8>)> {
        let (mut decoder, mut moved) = (Decoder::with_ip(64, start, function.0, DecoderOptions::NONE), Vec::new());
        while decoder.position() < JUMP {
            moved.push(Some(decoder.decode()).filter(|instruction| !instruction.is_invalid())?);
        }
        let mut code = far_jump(replacement.unwrap_or(function).0);
        let original = HostAddr(at.0 + code.len() as u64);
        let block = InstructionBlock::new(&moved, original.0);
        code.extend(BlockEncoder::encode(64, block, BlockEncoderOptions::NONE).ok()?.code_buffer);
        code.extend(far_jump(decoder.ip()));
        let [a, b, c, d] = i32::try_from(at.0.wrapping_sub(function.0 + JUMP as u64) as i64).ok()?.to_le_bytes();
        let patch = replacement.map(|_| (function, [0xe9, a, b, c, d]));
        (code.len() as u64 <= Self::SIZE).then_some((Self { original, rest: HostAddr(decoder.ip()), patch }, code))
    }

    /// A replacement for a short function with no jumps, whose code begins with `start`. If the second argument, an `int`,
    /// is one of `values`, it runs a copy of the function. Otherwise it runs the original, which so comes to [`Self::rest`].
    pub fn filter(&self, start: &[u8], values: &[u32]) -> Option<Vec<u8>> {
        const TEST_SIZE: usize = 8;
        let mut decoder = Decoder::new(64, start, DecoderOptions::NONE);
        let last = decoder.iter().find(|it| it.flow_control() != FlowControl::Next || it.is_ip_rel_memory_operand())?;
        (last.flow_control() == FlowControl::Return && last.ip() >= JUMP as u64).then_some(())?;
        let original = far_jump(self.original.0);
        // `cmp esi, value` and `je` to the copy.
        let test = |(later, value): (usize, &u32)| {
            [&[0x81, 0xfe], &value.to_le_bytes()[..], &[0x74, (later * TEST_SIZE + original.len()) as u8]].concat()
        };
        let tests: Vec<_> = values.iter().enumerate().rev().flat_map(test).collect();
        Some([&tests, &original, &start[..last.next_ip() as usize]].concat()).filter(|it| it.len() as u64 <= Self::SIZE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::{Flow, decode};

    #[test]
    fn a_filter_sends_only_its_values_to_a_whole_copy() {
        // `mov [rdi + 0x80], esi`, `ret` and padding.
        let start = [0x89, 0xb7, 0x80, 0, 0, 0, 0xc3, 0x90];
        let (trampoline, _) = Trampoline::new(HostAddr(0x1000), &start, HostAddr(0x2000), None).unwrap();
        let code = trampoline.filter(&start, &[0, 600]).unwrap();
        let copy = (code.len() - 7) as u64;
        let tests: Vec<_> = decode(&code, 0).take(4).collect();
        assert_eq!([tests[0].text(), tests[2].text()], ["cmp esi, 0x258", "cmp esi, 0x0"]);
        assert_eq!([tests[1].flow(), tests[3].flow()], [Flow::Branch(copy); 2]);
        assert_eq!(
            (&code[16..], trampoline.rest),
            (&[&far_jump(trampoline.original.0), &start[..7]].concat()[..], HostAddr(0x1006))
        );
        assert_eq!(trampoline.filter(&[0x89, 0x37, 0xc3], &[0]), None);
    }
}
