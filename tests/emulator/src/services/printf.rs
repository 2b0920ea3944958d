//! `printf` in a kernel. It prints through the C library, so that its text stays in order with the host's.

use super::Caller;
use crate::grid::Failure;

/// Takes the addresses of a format and of its values. A width of `*` is printed as it is written.
pub fn print(caller: &mut Caller, arguments: &[u64]) -> Result<u64, Failure> {
    let (format, mut next, mut count) = (caller.string(arguments[0])?, arguments[1], 0);
    let mut rest = &format[..];
    while let Some(first) = rest.first() {
        let flags = rest[1..].iter().take_while(|byte| b"-+ #.0123456789hlzjt".contains(byte)).count();
        let kind = rest.get(1 + flags).filter(|kind| *first == b'%' && b"cdiouxXpeEfFgGaAs".contains(kind));
        let Some(kind) = kind else {
            // SAFETY: This has no requirements.
            unsafe { libc::putchar((*first).into()) };
            rest = &rest[1 + usize::from(rest.starts_with(b"%%"))..];
            continue;
        };
        let conversion;
        (conversion, rest) = rest.split_at(flags + 2);
        let is_wide = conversion.iter().any(|byte| b"lzjtpeEfFgGaAs".contains(byte));
        let size = if is_wide { 8 } else { 4 };
        (next, count) = (next.next_multiple_of(size) + size, count + 1);
        let value = if is_wide {
            u64::from_le_bytes(caller.read(next - 8)?)
        } else {
            u32::from_le_bytes(caller.read(next - 4)?).into()
        };
        let string = if *kind == b's' { caller.string(value)? } else { Vec::new() };
        let [conversion, string] = [conversion, &string].map(|text| [text, &[0]].concat());
        // SAFETY: The format is one conversion, and it is given a value of its class. Both strings end in a zero.
        unsafe {
            match kind {
                b's' => libc::printf(conversion.as_ptr().cast(), string.as_ptr()),
                _ if b"eEfFgGaA".contains(kind) => libc::printf(conversion.as_ptr().cast(), f64::from_bits(value)),
                _ => libc::printf(conversion.as_ptr().cast(), value),
            }
        };
    }
    Ok(count)
}
