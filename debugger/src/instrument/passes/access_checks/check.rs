//! The code that stands before one access. Every name that is added has `cudap` or `cdg` in it.

use cudap_checks::{address, allocations};
use cudap_ptx::StateSpace;
use cudap_ptx::analysis::{Access, AccessKind, Base, Derivation, Object, ParameterWord, Size};

use super::layout::*;
use super::pointers;
use super::request::Bounds;
use super::routine::SLOT_SHIFT;
use crate::instrument::shared_memory::SHARED_MASK;
use crate::symbols::INJECTED_ROUTINE;

/// The names of the two parameters that bring the bounds of parameter `index`.
pub(crate) fn hidden_parameters(index: usize) -> [String; 2] {
    ["start", "extent"].map(|part| format!("__cudap_{part}_{index}"))
}

/// Puts the generic start and the extent of `base` in two registers. `words` are the function's pointers, if it is a kernel.
pub(crate) fn load_bounds(
    base: Option<Base>,
    objects: &[Object],
    words: &[ParameterWord],
    [start, extent]: [&str; 2],
) -> String {
    let number = match base {
        None => return format!("mov.u64 {start}, 0; mov.u64 {extent}, 0;"),
        Some(Base::Passed(index)) => {
            let [own_start, own_extent] = hidden_parameters(index);
            return format!("ld.param.b64 {start}, [{own_start}]; ld.param.b64 {extent}, [{own_extent}];");
        }
        Some(Base::Pointer(number)) => {
            let (load, end) = (allocations::load(words[number], start), pointers::end(number));
            let tag = ALLOCATION << OBJECT_SHIFT;
            return format!(
                "{load} sub.u64 {extent}, {end}, {start}; or.b64 {extent}, {extent}, {tag:#x}; \
                 {{ .reg .pred %cdgq; setp.eq.u64 %cdgq, {end}, 0; selp.b64 {extent}, 0, {extent}, %cdgq; }}"
            );
        }
        Some(Base::Object(number)) => number,
    };
    let (Object { space, size, symbol, offset, .. }, tag) = (&objects[number], (number as u64 + 1) << OBJECT_SHIFT);
    let size = match size {
        Some(size) => format!("mov.u64 {extent}, {};", tag | size),
        None => format!(
            "{{ .reg .b32 %cdgz; mov.u32 %cdgz, %dynamic_smem_size; cvt.u64.u32 {extent}, %cdgz; }} or.b64 {extent}, {extent}, {tag};"
        ),
    };
    let space = space.name();
    format!("mov.u64 {start}, {symbol}; cvta.{space}.u64 {start}, {start}; add.u64 {start}, {start}, {offset}; {size}")
}

fn skip_unless(predicate: &str, label: &str) -> String {
    match predicate.strip_prefix('!') {
        Some(plain) => format!("@{plain} bra {label};"),
        None => format!("@!{predicate} bra {label};"),
    }
}

/// One access, and what is known of it.
pub struct Check<'a> {
    pub access: Access<'a>,
    /// The predicate of its instruction.
    pub predicate: Option<&'a str>,
    pub derivation: Derivation,
    /// The space of the variable that the address names, if it names one and no register.
    pub named: Option<StateSpace>,
    pub objects: &'a [Object],
    pub pointers: &'a [ParameterWord<'a>],
    /// The spaces whose bounds are checked.
    pub bounds: Bounds,
}

impl Check<'_> {
    fn base(&self) -> Option<Base> {
        let Derivation::Of(base, _) = self.derivation else { return None };
        let space = match base {
            Base::Object(object) => self.objects[object].space,
            Base::Pointer(_) => StateSpace::Global,
            Base::Passed(_) => self.access.space,
        };
        // An instruction for one space cannot be meant for an object in another.
        [StateSpace::Generic, space].contains(&self.access.space).then_some(base)
    }

    fn object(&self) -> Option<&Object> {
        if let Some(Base::Object(number)) = self.base() { Some(&self.objects[number]) } else { None }
    }

    fn space(&self) -> StateSpace {
        self.object().map(|object| object.space).or(self.named).unwrap_or(self.access.space)
    }

    fn can_be_watched(&self) -> bool {
        !matches!(self.space(), StateSpace::Local | StateSpace::Const)
    }

    /// Whether it is inside its object whatever happens. The compiler may widen a read at the end of one.
    fn is_always_in_bounds(&self) -> bool {
        let (Derivation::Of(_, Some(offset)), Size::Fixed(size)) = (self.derivation, self.access.size) else {
            return false;
        };
        let start = u64::try_from(offset.wrapping_add(self.access.offset)).ok();
        let needed = if self.named.is_some() && self.access.kind == AccessKind::Read { 1 } else { size };
        start
            .zip(self.object().and_then(|object| object.size))
            .is_some_and(|(start, room)| start.saturating_add(needed) <= room)
    }

    /// Whether there is nothing to check and nothing to watch.
    pub fn is_idle(&self) -> bool {
        self.access.size == Size::Fixed(0)
            || !self.can_be_watched() && (self.base().is_none() || self.is_always_in_bounds())
    }

    /// Goes to `done` if `%cdgp` holds and nothing is watched.
    fn pass(&self, done: &str) -> String {
        let gate = format!("ld.global.u32 %cdgz, [{VARIABLE}+{WATCHING_AT}]; setp.eq.and.u32 %cdgp, %cdgz, 0, %cdgp;");
        format!("{} @%cdgp bra {done};", if self.can_be_watched() { &gate } else { "" })
    }

    /// For an address in `%cdga` whose object is not known.
    fn without_object(&self, done: &str) -> String {
        let is_local = format!("isspacep.local %cdgp, %cdga; @%cdgp bra {done};");
        let look_up = format!(
            "ld.global.v2.u64 {{%cdgt, %cdgv}}, [{VARIABLE}+{QUICK_TABLE_AT}]; shr.u64 %cdgu, %cdga, {SLOT_SHIFT}; and.b64 %cdgu, %cdgu, %cdgv; \
             mov.u64 %cdgv, {VARIABLE}; add.u64 %cdgt, %cdgt, %cdgv; add.u64 %cdgt, %cdgt, %cdgu; ld.global.v2.u64 {{%cdgu, %cdgv}}, [%cdgt]; \
             cvt.u64.u32 %cdgt, %cdgn; add.u64 %cdgt, %cdgt, %cdga; setp.ge.u64 %cdgp, %cdga, %cdgu; setp.le.and.u64 %cdgp, %cdgt, %cdgv, %cdgp; \
             @%cdgp bra {done};"
        );
        let inside = format!(
            "cvt.u32.u64 %cdgw, %cdga; and.b32 %cdgw, %cdgw, {SHARED_MASK}; add.u32 %cdgw, %cdgw, %cdgn; \
             mov.u32 %cdgz, %total_smem_size; setp.le.u32 %cdgp, %cdgw, %cdgz;"
        );
        match self.space() {
            StateSpace::Local | StateSpace::Const => format!("bra {done};"),
            StateSpace::Shared if self.bounds.shared => inside + &self.pass(done),
            StateSpace::Global if self.bounds.global => look_up,
            StateSpace::Generic if self.bounds.global || self.bounds.shared => is_local + &look_up,
            _ => format!("setp.eq.u32 %cdgp, 0, 0; {}", self.pass(done)),
        }
    }

    /// All that comes before the call, which takes `%cdga`, `%cdgs` and `%cdgx`.
    fn checks(&self, done: &str, slow: &str) -> String {
        let (address, bounds) = (
            address::generic(&self.access, self.named, "%cdgw", "%cdga"),
            load_bounds(self.base(), self.objects, self.pointers, ["%cdgs", "%cdgx"]),
        );
        let within = format!(
            "sub.u64 %cdgt, %cdga, %cdgs; and.b64 %cdgu, %cdgx, {}; setp.le.u64 %cdgp, %cdgt, %cdgu; sub.u64 %cdgu, %cdgu, %cdgt; \
             cvt.u64.u32 %cdgv, %cdgn; setp.ge.and.u64 %cdgp, %cdgu, %cdgv, %cdgp; {}",
            (1u64 << OBJECT_SHIFT) - 1,
            self.pass(done)
        );
        let if_unknown =
            || format!("setp.ne.u64 %cdgp, %cdgx, 0; @%cdgp bra {slow}; {} {slow}:", self.without_object(done));
        match (self.base(), self.object()) {
            (None, _) => format!("{address} {} {bounds}", self.without_object(done)),
            (Some(Base::Pointer(number)), _) => {
                let (load, end) = (allocations::load(self.pointers[number], "%cdgs"), pointers::end(number));
                format!(
                    "{address} {load} cvt.u64.u32 %cdgt, %cdgn; add.u64 %cdgt, %cdgt, %cdga; setp.ge.u64 %cdgp, %cdga, %cdgs; \
                     setp.le.and.u64 %cdgp, %cdgt, {end}, %cdgp; {} {bounds} {}",
                    self.pass(done),
                    if_unknown()
                )
            }
            (_, None) => format!("{address} {bounds} {within} {}", if_unknown()),
            // The routine is told of an object that is just as large as the access.
            _ if self.is_always_in_bounds() => format!(
                "setp.eq.u32 %cdgp, 0, 0; {} {address} mov.u64 %cdgs, %cdga; cvt.u64.u32 %cdgx, %cdgn;",
                self.pass(done)
            ),
            (_, Some(_)) if matches!(self.access.space, StateSpace::Generic | StateSpace::Global) => {
                format!("{address} {bounds} {within}")
            }
            (_, Some(Object { symbol, offset, size, .. })) => {
                let test = match (*size, self.access.size) {
                    (Some(room), Size::Fixed(size)) => {
                        format!("setp.lt.u32 %cdgp, %cdgw, {};", room.saturating_add(1).saturating_sub(size))
                    }
                    (room, _) => format!(
                        "mov.u32 %cdgz, {}; setp.le.u32 %cdgp, %cdgw, %cdgz; sub.u32 %cdgz, %cdgz, %cdgw; setp.ge.and.u32 %cdgp, %cdgz, %cdgn, %cdgp;",
                        room.map_or("%dynamic_smem_size".into(), |room| room.to_string())
                    ),
                };
                format!(
                    "{} mov.u32 %cdgz, {symbol}; sub.u32 %cdgw, %cdgw, %cdgz; sub.u32 %cdgw, %cdgw, {offset}; {test} {} \
                     {bounds} cvt.s64.s32 %cdga, %cdgw; add.u64 %cdga, %cdga, %cdgs;",
                    address::narrow(&self.access, self.named, "%cdgw"),
                    self.pass(done)
                )
            }
        }
    }

    /// The code, on one line. `serial` makes its labels unique.
    pub fn text(&self, site: u32, serial: usize) -> String {
        let [done, slow] = ["done", "slow"].map(|name| format!("$cudap_{name}_g{serial}"));
        let mut entry: String = self.predicate.iter().map(|predicate| skip_unless(predicate, &done)).collect();
        entry += &address::skip_if_absent(&self.access, ["%cdgp", "%cdgw"], &done);
        entry += &match self.access.size {
            Size::Fixed(size) => format!("mov.u32 %cdgn, {size};"),
            Size::In(size) => format!("cvt.u32.u32 %cdgn, {size}; setp.eq.u32 %cdgp, %cdgn, 0; @%cdgp bra {done};"),
        };
        let direction = match self.access.kind {
            AccessKind::Read => READS,
            AccessKind::Write => WRITES,
            AccessKind::Atomic => READS | WRITES,
        };
        let how = site << SITE_SHIFT | direction | if self.space() == StateSpace::Shared { SHARED } else { 0 };
        format!(
            "{{ .reg .pred %cdgp; .reg .b32 %cdgn, %cdgw, %cdgz; .reg .b64 %cdga, %cdgs, %cdgx, %cdgt, %cdgu, %cdgv; {entry} {} \
             mov.u32 %cdgw, {how}; call {INJECTED_ROUTINE}, (%cdga, %cdgs, %cdgx, %cdgn, %cdgw); {done}: }} ",
            self.checks(&done, &slow)
        )
    }
}
