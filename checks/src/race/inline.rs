//! The code that checks a usual access with no call: one of an optimised build, to a known space, with no part in synchronisation.
//!
//! It leaves its stamp as [the routines](super::shadow) do, and goes to those if any other stamp is concurrent.
//!
//! All threads that use one shadow of shared memory are on one SM, whose cache takes their accesses in order. So that shadow does
//! without atomics: a thread stores its stamp and loads it again, by an address that ptxas cannot tell to be the same. Two warps
//! that do so within a few cycles can miss each other.

use cudap_agent::shadow_header::race_arena::{PAGE_BITS, PAGES_AT, SLOTS, SLOTS_AT};
use cudap_ptx::StateSpace;
use cudap_ptx::analysis::AccessKind;
use cudap_ptx::token::{elements, type_size};

use super::layout::{self, Layout, Memory, READER, SECOND_READER};
use super::roles::Checked;
use super::stamp::*;
use super::thread::*;
use crate::address::{self, RESERVED_SHARED, SHARED_MASK};
use crate::editor::{At, Editor};

/// The register in which a write passes on the stamp that it has replaced.
pub(super) const REPLACED: &str = "%cdyreplaced";
/// The registers that [`Inline::load_state`] sets, and that one.
pub(super) const REGISTERS: &str = ".reg .b32 %cdylow, %cdyhigh, %cdyblock, %cdythreads, %cdyfloor, %cdysynced, %cdyflags, %cdylimit; \
    .reg .b64 %cdyshared, %cdyreplaced;";
const SCRATCH: &str = ".reg .pred %cdyp, %cdyq; .reg .b32 %cdya, %cdyb, %cdyl, %cdyh, %cdyown, %cdyfirst, %cdycount; \
    .reg .b64 %cdycell, %cdyagain, %cdymine, %cdyx, %cdyy;";
/// The most words that one read may have.
const MAX_WORDS: u64 = 4;
/// The upper halves of the stamps of one thread differ by less than this, and those of one warp by less than the second.
const THREAD_SPAN: u32 = 1 << SERIAL_SHIFT;
const WARP_SPAN: u32 = 32 * THREAD_SPAN;

/// The check of one access. Its code has the address of the thread's state in `%cdxs`.
#[derive(Clone, Copy)]
pub(super) struct Inline<'a> {
    pub at: At<'a>,
    pub checked: Checked<'a>,
    layout: Layout,
    memory: Memory,
    pub is_shared: bool,
}

impl<'a> Inline<'a> {
    /// None if only a routine can check it.
    pub fn of(at: At<'a>, checked @ Checked { access, size, kind, .. }: Checked<'a>, layout: Layout) -> Option<Self> {
        let is_shared = access.space == StateSpace::Shared;
        let own =
            Self { at, checked, layout, memory: if is_shared { layout.shared } else { layout.global }, is_shared };
        let word_size = u64::from(own.memory.word_size);
        let is_data = matches!(kind, Kind::Plain | Kind::Volatile);
        let fits = match access.kind {
            AccessKind::Read => is_data && (size >= word_size || own.memory.has_whole_writes),
            AccessKind::Write => is_data && size == word_size && at.statement.operation() == "st",
            AccessKind::Atomic => kind == Kind::DeviceAtomic && size == word_size && checked.operand.is_none(),
        };
        let is_usual = !checked.observes && !checked.is_async && access.lanes.is_none() && access.unless.is_none();
        // Another thread may act on such a write at once, and so has to find its stamp there already.
        let is_signal = layout.has_acquires && access.kind != AccessKind::Read && kind != Kind::Plain;
        (fits && !is_signal && is_usual && access.space != StateSpace::Generic && own.words() <= MAX_WORDS)
            .then_some(own)
    }

    pub fn words(&self) -> u64 {
        self.checked.size.div_ceil(self.memory.word_size.into())
    }

    /// Loads what holds until the thread's next barrier. `%cdylimit` is the size of shared memory, or 0 if routines have to do all.
    pub fn load_state(layout @ Layout { clock, .. }: Layout) -> String {
        let mut code = format!(
            "ld.local.v4.u32 {{%cdyhigh, %cdylow, %cdxw, %cdxh}}, [%cdxs+{SERIAL}]; mov.b64 %cdyshared, {{%cdxw, %cdxh}};
mov.u32 %cdylimit, %total_smem_size; add.u32 %cdylimit, %cdylimit, {RESERVED_SHARED}; setp.eq.u64 %cdxq, %cdyshared, 0; @%cdxq mov.u32 %cdylimit, 0;
ld.local.v2.u32 {{%cdyblock, %cdythreads}}, [%cdxs+{BLOCK}]; shl.b32 %cdyblock, %cdyblock, {SERIAL_SHIFT}; shl.b32 %cdythreads, %cdythreads, {SERIAL_SHIFT};
and.b32 %cdyfloor, %cdylow, {}; shl.b32 %cdyfloor, %cdyfloor, {CLOCK_SHIFT}; {} shl.b32 %cdylow, %cdylow, {CLOCK_SHIFT};
mad.lo.u32 %cdyhigh, %cdyhigh, {THREAD_SPAN}, {}; mov.u32 %cdyflags, 0;",
            clock.high(),
            clock.for_stamp("%cdylow", "%cdxw"),
            THREAD_SPAN - 1
        );
        code.extend((clock.low != 0).then(|| {
            format!("ld.local.u32 %cdysynced, [%cdxs+{WARP_SYNCED}]; shl.b32 %cdysynced, %cdysynced, {CLOCK_SHIFT};")
        }));
        code.extend(layout.has_releases.then(|| {
            format!("ld.local.u32 %cdyflags, [%cdxs+{FLAGS}]; setp.gt.u32 %cdxq, %cdyflags, {HAS_ACQUIRED}; @%cdxq mov.u32 %cdylimit, 0;")
        }));
        code
    }

    /// Sets `%cdyp` if `stamp` is concurrent, and leaves its halves in `%cdyl` and `%cdyh`.
    fn is_concurrent(&self, stamp: &str) -> String {
        let mut code = format!(
            "mov.b64 {{%cdyl, %cdyh}}, {stamp}; sub.u32 %cdya, %cdyh, %cdyblock; setp.lt.u32 %cdyq, %cdya, %cdythreads;"
        );
        code += match self.is_shared {
            true => "setp.ge.and.u32 %cdyp, %cdyl, %cdyfloor, %cdyq;",
            false => {
                "sub.u32 %cdya, %cdyh, %cdyfirst; setp.lt.u32 %cdyp, %cdya, %cdycount; @%cdyq setp.ge.u32 %cdyp, %cdyl, %cdyfloor;"
            }
        };
        code += &format!("xor.b32 %cdya, %cdyh, %cdyhigh; setp.ge.u32 %cdyq, %cdya, {THREAD_SPAN};");
        if self.layout.has_copies {
            code += &format!("setp.ge.or.u32 %cdyq, %cdyl, {}, %cdyq;", IN_FLIGHT << CLOCK_SHIFT);
        }
        code += "and.pred %cdyp, %cdyp, %cdyq;";
        if self.layout.clock.low != 0 {
            code += &format!(
                "setp.ge.u32 %cdyq, %cdya, {WARP_SPAN}; setp.ge.or.u32 %cdyq, %cdyl, %cdysynced, %cdyq; and.pred %cdyp, %cdyp, %cdyq;"
            );
        }
        code
    }

    /// Sets `%cdycell` and `%cdyagain` to the address of the first word's stamps.
    fn locate(&self, editor: &Editor, slow: &str) -> String {
        let (access, named) = (&self.checked.access, editor.named_space(self.at, &self.checked.access));
        if self.is_shared {
            return format!(
                "{} and.b32 %cdyb, %cdyb, {SHARED_MASK}; setp.ge.u32 %cdyp, %cdyb, %cdylimit; @%cdyp bra {slow}; {} {}
and.b64 %cdyagain, %cdyshared, 8; add.u64 %cdyagain, %cdyagain, %cdycell;",
                address::narrow(access, named, "%cdyb"),
                self.memory.scale("%cdyb", 32),
                layout::cell("%cdycell", "%cdyshared", "%cdyb", "%cdya")
            );
        }
        format!(
            "ld.local.v2.u64 {{%cdycell, %cdyy}}, [%cdxs+{ARENA}]; setp.eq.u64 %cdyp, %cdycell, 0; setp.gt.or.u32 %cdyp, %cdyflags, {HAS_ACQUIRED}, %cdyp;
@%cdyp bra {slow}; {} {} cvt.u32.u64 %cdyb, %cdyx; shr.u64 %cdyx, %cdyx, {PAGE_BITS}; cvt.u32.u64 %cdyown, %cdyx;
and.b32 %cdya, %cdyown, {}; mad.wide.u32 %cdyx, %cdya, 8, %cdycell; ld.global.v2.u32 {{%cdyl, %cdyh}}, [%cdyx+{SLOTS_AT}];
mov.b64 {{%cdycount, %cdyfirst}}, %cdyy; sub.u32 %cdya, %cdyl, %cdyfirst; setp.ge.u32 %cdyp, %cdya, %cdycount; setp.ne.or.u32 %cdyp, %cdyh, %cdyown, %cdyp;
@%cdyp bra {slow}; sub.u32 %cdya, %cdycount, 1; and.b32 %cdya, %cdya, %cdyl; bfi.b32 %cdyb, %cdya, %cdyb, {PAGE_BITS}, {};
add.u64 %cdycell, %cdycell, {PAGES_AT}; {} mov.u64 %cdyagain, %cdycell;
ld.local.v2.u32 {{%cdyfirst, %cdycount}}, [%cdxs+{LAUNCH}]; shl.b32 %cdyfirst, %cdyfirst, {SERIAL_SHIFT}; shl.b32 %cdycount, %cdycount, {SERIAL_SHIFT};",
            address::generic(access, named, "%cdya", "%cdyx"),
            self.memory.scale("%cdyx", 64),
            SLOTS - 1,
            32 - PAGE_BITS,
            layout::cell("%cdycell", "%cdycell", "%cdyb", "%cdya")
        )
    }

    /// The load of a stamp that other threads may be changing.
    fn load(&self, stamp: &str, offset: u32) -> String {
        format!("ld.global{}.u64 {stamp}, [%cdyagain+{offset}];", if self.is_shared { "" } else { ".cg" })
    }

    fn read(&self, editor: &mut Editor, word: u32, slow: &str) -> String {
        let ([other, recorded], reader) = ([editor.label(), editor.label()], word + READER);
        let (load, is_concurrent) = (self.load("%cdyx", reader), self.is_concurrent("%cdyx"));
        let (replace, far, cache) = match self.is_shared {
            true => (format!("@!%cdyp st.global.u64 [%cdycell+{reader}], %cdymine; {load}"), String::new(), ""),
            false => (
                format!(
                    "@%cdyp bra {other}; setp.eq.u64 %cdyp, %cdyx, %cdymine; @%cdyp bra {recorded}; mov.u64 %cdyy, %cdyx;
atom.global.cas.b64 %cdyx, [%cdycell+{reader}], %cdyy, %cdymine; setp.eq.u64 %cdyp, %cdyx, %cdyy; @%cdyp bra {recorded};"
                ),
                format!("sub.u32 %cdya, %cdyh, %cdyblock; setp.ge.u32 %cdyp, %cdya, %cdythreads; @%cdyp mov.u32 %cdyb, {IN_GRID};"),
                ".cg",
            ),
        };
        format!(
            "ld.global{cache}.u64 %cdyx, [%cdycell+{reader}]; {is_concurrent} {replace}
{other}: mov.b64 {{%cdyl, %cdyh}}, %cdyx; xor.b32 %cdya, %cdyh, %cdyhigh; setp.lt.u32 %cdyp, %cdya, {THREAD_SPAN}; @%cdyp bra {recorded};
setp.lt.u32 %cdyp, %cdya, {WARP_SPAN}; selp.b32 %cdyb, {IN_WARP}, {IN_BLOCK}, %cdyp; {far} {} {}
bfe.u32 %cdyl, %cdyl, {TAG_SHIFT}, {TAG_BITS}; add.u32 %cdya, %cdyb, %cdyflags; setp.le.and.u32 %cdyp, %cdya, %cdyl, %cdyp;
mad.lo.u32 %cdya, %cdyb, {}, %cdyown; mov.b64 %cdyy, {{%cdya, %cdyhigh}}; @!%cdyp st.global.u64 [%cdycell+{second}], %cdyy;
{recorded}: {} {} @%cdyp bra {slow};",
            self.load("%cdyy", word + SECOND_READER),
            self.is_concurrent("%cdyy"),
            1 << TAG_SHIFT,
            self.load("%cdyx", word),
            self.is_concurrent("%cdyx"),
            second = word + SECOND_READER,
        )
    }

    /// Puts the hash of the value that is stored in `%cdyown`, as the routine does.
    fn tag(&self, editor: &Editor) -> String {
        let (statement, size) = (self.at.statement, self.checked.size);
        let Some(value) = statement.operands.get(1).filter(|_| statement.operation() == "st") else {
            return String::new();
        };
        let is_word =
            |name: &&str| editor.graph.bodies[self.at.function].declaration(0, name).is_some_and(|it| it.size == 4);
        let (parts, has_words) = (elements(value), statement.modifiers().rev().find_map(type_size) == Some(4));
        let (mut code, pieces) = match has_words && parts.iter().all(is_word) {
            true => (String::new(), Vec::from_iter(parts.iter().map(|part| format!("mov.b32 %cdya, {part};")))),
            false => {
                let load = |at| format!("ld.local.u{} %cdya, [%cdxs+{}];", 8 * size.min(4), u64::from(VALUE) + at);
                (super::sites::keep_value(self.at), (0..size).step_by(4).map(load).collect())
            }
        };
        code += "mov.u32 %cdyb, 0;";
        code.extend(
            pieces.iter().map(|piece| format!("{piece} add.u32 %cdyb, %cdyb, %cdya; mul.lo.u32 %cdyb, %cdyb, {HASH};")),
        );
        code + &format!(
            "shr.u32 %cdyb, %cdyb, {}; mad.lo.u32 %cdyown, %cdyb, {}, %cdyown;",
            32 - TAG_BITS,
            1 << TAG_SHIFT
        )
    }

    fn write(&self, editor: &mut Editor, slow: &str) -> String {
        let (kind, done) = (self.checked.kind, editor.label());
        let unless_atomic = match kind {
            Kind::Plain | Kind::Volatile => String::new(),
            _ => format!("and.b32 %cdyl, %cdyl, {KIND_MASK}; setp.ne.and.u32 %cdyp, %cdyl, {}, %cdyp;", kind as u32),
        };
        let check_write = |stamp| format!("{} {unless_atomic} @%cdyp bra {slow};", self.is_concurrent(stamp));
        let check_reader = format!("{} @%cdyp bra {slow};", self.is_concurrent("%cdyy"));
        let (first, second) = (self.load("%cdyy", READER), self.load("%cdyy", SECOND_READER));
        let first = if self.memory.has_reads { first } else { String::new() };
        let mut code = match self.is_shared {
            true => format!(
                "ld.global.u64 {REPLACED}, [%cdycell]; st.global.u64 [%cdycell], %cdymine; {} {} {first} {}",
                check_write(REPLACED),
                self.load("%cdyx", 0),
                check_write("%cdyx")
            ),
            false => {
                format!("atom.global.exch.b64 {REPLACED}, [%cdycell], %cdymine; {first} {}", check_write(REPLACED))
            }
        };
        if self.memory.has_reads {
            // A word has no second reader that is later than its first.
            let is_old = if self.is_shared { "%cdyl, %cdyfloor" } else { "%cdyh, %cdyfirst" };
            code += &format!(
                "{check_reader} setp.lt.u32 %cdyp, {is_old}; @%cdyp bra {done}; {second} {check_reader} {done}:"
            );
        }
        code
    }

    /// The code, which goes to `slow` for a routine to check the access.
    pub fn code(&self, editor: &mut Editor, slow: &str) -> String {
        let is_read = self.checked.access.kind == AccessKind::Read;
        let own = format!(
            "{} setp.gt.u32 %cdyp, %cdya, {MAX_PLACE}; @%cdyp mov.u32 %cdya, 0; mad.lo.u32 %cdyown, %cdya, {}, %cdylow; add.u32 %cdyown, %cdyown, {}; {}",
            editor.load_place(self.at, "%cdya"),
            1 << PLACE_SHIFT,
            self.checked.kind as u32,
            self.tag(editor)
        );
        let (start, check) = match is_read {
            true => (String::new(), (0..self.words() as u32).map(|word| self.read(editor, 8 * word, slow)).collect()),
            false => (format!("mov.u64 {REPLACED}, 0;"), self.write(editor, slow)),
        };
        format!(
            "{SCRATCH} {start} {} {own} mov.b64 %cdymine, {{%cdyown, %cdyhigh}}; {check}",
            self.locate(editor, slow)
        )
    }
}
