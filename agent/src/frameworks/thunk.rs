//! The thunks that cudap redirects the functions of frameworks to.
//!
//! Those functions throw C++ exceptions, which must not pass through Rust. So the original is called from assembly, between
//! two calls of handlers.

use std::arch::naked_asm;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use crate::directory::CUDAP_DIRECTORY;
use crate::shared::{Hook, MAX_HOOKS};
use crate::state;

/// An intercepted call. None of the functions takes a floating-point number.
#[repr(C, align(16))]
pub struct Frame {
    /// Those in registers. The original gets them as the handler has left them.
    pub arguments: [u64; 6],
    /// For the handler's own use.
    pub saved: [u64; 3],
    /// The function's trampoline.
    pub original: u64,
    /// What that has returned.
    pub result: u64,
    slot: usize,
    on_stack: *const u64,
}

impl Frame {
    /// # Safety
    /// The function must have so many arguments beyond those in registers.
    pub unsafe fn stack_argument(&self, index: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.on_stack.add(index).read() }
    }

    fn hook(&self) -> Hook {
        Hook::ALL[CUDAP_DIRECTORY.hooks[self.slot][0].load(Relaxed) as usize]
    }
}

/// How a call goes on after its first handler.
#[repr(u32)]
pub enum Action {
    /// The original does not run.
    Return,
    /// It runs, and returns to its caller.
    Jump,
    /// It runs, and then the second handler does. It must have no argument on the stack.
    Wrap,
}

/// # Safety
/// `frame` must be what [`cudap_hook`] has made.
unsafe extern "C" fn before(frame: &mut Frame) -> Action {
    frame.original = CUDAP_DIRECTORY.hooks[frame.slot][1].load(Relaxed);
    // SAFETY: cudap has stored which function the slot is for.
    if state::is_forked_child() { Action::Jump } else { unsafe { super::before(frame.hook(), frame) } }
}

/// # Safety
/// The same as for [`before`].
unsafe extern "C" fn after(frame: &mut Frame) {
    // SAFETY: cudap has stored which function the slot is for.
    unsafe { super::after(frame.hook(), frame) }
}

/// # Safety
/// It is jumped to in the place of a function, with that one's slot in r11.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn cudap_hook() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "sub rsp, {size}",
        "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx; mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
        "mov [rsp + {slot}], r11",
        "lea rax, [rbp + 16]; mov [rsp + {on_stack}], rax",
        "xor eax, eax; mov [rsp + {saved}], rax; mov [rsp + {saved} + 8], rax; mov [rsp + {saved} + 16], rax",
        "mov [rsp + {original}], rax; mov [rsp + {result}], rax",
        "mov rdi, rsp; call {before}",
        "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]; mov rcx, [rsp + 24]; mov r8, [rsp + 32]; mov r9, [rsp + 40]",
        "mov r11, [rsp + {original}]",
        "cmp eax, {jump}; jb 3f; ja 2f",
        ".cfi_remember_state; leave; .cfi_def_cfa rsp, 8; jmp r11; .cfi_restore_state",
        "2: call r11",
        "mov [rsp + {result}], rax",
        "mov rdi, rsp; call {after}",
        "3: mov rax, [rsp + {result}]",
        "leave; .cfi_def_cfa rsp, 8; ret",
        ".cfi_endproc",
        size = const size_of::<Frame>(),
        slot = const offset_of!(Frame, slot),
        on_stack = const offset_of!(Frame, on_stack),
        saved = const offset_of!(Frame, saved),
        original = const offset_of!(Frame, original),
        result = const offset_of!(Frame, result),
        jump = const Action::Jump as u32,
        before = sym before,
        after = sym after,
    )
}

/// # Safety
/// It is jumped to in the place of the function that has this slot.
#[unsafe(naked)]
unsafe extern "C" fn thunk<const SLOT: usize>() {
    naked_asm!("mov r11d, {slot}", "jmp {hook}", slot = const SLOT, hook = sym cudap_hook)
}

macro_rules! thunks {
    ($($slot:literal)*) => { [$(thunk::<$slot>),*] };
}

#[unsafe(no_mangle)]
static CUDAP_HOOK_THUNKS: [unsafe extern "C" fn(); MAX_HOOKS] =
    thunks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);
