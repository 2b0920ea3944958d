//! The code before each access to memory. For global and shared memory it handles sound values itself, and calls a
//! [routine](super::routines) only for others.

use cudap_ptx::StateSpace;
use cudap_ptx::analysis::{Access, AccessKind, Size};

use super::Use;
use super::function::Function;
use super::routines::{COPY, READ, WRITE, shape};
use super::shadow::{self, SCRATCH};
use super::tokens::{CLASSES, data};
use crate::definitions::results;
use crate::editor::At;
use crate::thread_state::STATE;
use crate::{Check, address};

/// The widest access to a shadow.
const WIDEST: u64 = 16;

/// The types of the accesses to the shadow of `size` bytes, each with its offset and its number of words.
fn shadow_parts(size: u64) -> impl Iterator<Item = (String, u64, usize)> {
    let part = size.min(WIDEST);
    let ty = if part > 4 { format!("v{}.u32", part / 4) } else { format!("u{}", 8 * part) };
    (0..size).step_by(WIDEST as usize).map(move |offset| (ty.clone(), offset, part.div_ceil(4) as usize))
}

fn vector(parts: Vec<String>) -> String {
    if parts.len() == 1 { parts.concat() } else { format!("{{{}}}", parts.join(", ")) }
}

/// Goes to `written` if all of the shadow at `%cdis` is zeros.
fn skip_if_written(size: u64, written: &str) -> String {
    let load = |(ty, offset, count): (String, u64, usize)| {
        let words: Vec<_> = (0..count).map(|index| format!("%cdiz{index}")).collect();
        let all: String = words.iter().map(|word| format!("or.b32 %cdiw, %cdiw, {word};")).collect();
        format!("ld.global.{ty} {}, [%cdis+{offset}]; {all}", vector(words))
    };
    let loads: String = shadow_parts(size).map(load).collect();
    format!(".reg .b32 %cdiz<4>; mov.u32 %cdiw, 0; {loads} setp.eq.u32 %cdip, %cdiw, 0; @%cdip bra {written};")
}

fn mark_written(size: u64) -> String {
    let store = |(ty, offset, count)| format!("st.global.{ty} [%cdis+{offset}], {};", vector(vec!["0".into(); count]));
    shadow_parts(size).map(store).collect()
}

impl<'a> Function<'a, '_> {
    /// Code that puts the generic address in `%cdia`.
    fn address(&self, at: At, access: &Access) -> String {
        address::generic(access, self.editor.named_space(at, access), "%cdiw", "%cdia")
    }

    /// Code that puts the address of the shadow in `%cdis`, or goes to `none`. None if only a routine can find that.
    fn locate(&mut self, at: At, access: &Access, size: u64, none: &str) -> Option<String> {
        let named = self.editor.named_space(at, access);
        match named.unwrap_or(access.space) {
            _ if !size.is_power_of_two() => None,
            StateSpace::Global => {
                self.needs_area = true;
                Some(self.address(at, access) + &shadow::of_global(size, none))
            }
            StateSpace::Shared if self.layout.follows_shared => {
                self.needs_block = true;
                Some(address::narrow(access, named, "%cdiw") + &shadow::of_shared(size, none))
            }
            StateSpace::Shared | StateSpace::Const => Some(format!("bra {none};")),
            _ => None,
        }
    }

    fn next_class(&mut self) -> u32 {
        *self.loads += 1;
        1 + *self.loads % CLASSES
    }

    /// Code that puts a token for each of `count` elements in the bytes of `%cdix`. It may go to `sound` instead.
    fn read(&mut self, at: At, access: &Access, (size, count): (u64, usize), sound: &str) -> String {
        let filter = self.locate(at, access, size, sound).map(|code| code + &skip_if_written(size, sound));
        let (shape, place) = (shape(size, count, self.next_class()), self.editor.load_place(at, "%cdiw"));
        let (filter, address) = (filter.unwrap_or_default(), self.address(at, access));
        format!("{filter} {address} {place} call (%cdix), {READ}, (%cdia, {shape}, %cdiw, {STATE});")
    }

    fn load(&mut self, at: At<'a>, access: &Access, size: u64, done: &str) -> String {
        let registers = data(at.statement).unwrap_or_default();
        let take = registers.iter().zip(0..).filter_map(|(name, index)| {
            let token = self.tokens.get(at.statement, name)?;
            Some(format!("bfe.u64 %cdiy, %cdix, {}, 8; cvt.u32.u64 {token}, %cdiy;", 8 * index))
        });
        match String::from_iter(take) {
            take if take.is_empty() => take,
            take => self.read(at, access, (size, registers.len()), done) + &take,
        }
    }

    fn store(&mut self, at: At<'a>, access: &Access, size: u64, done: &str) -> String {
        let operands = data(at.statement).filter(|_| at.statement.operation() == "st").unwrap_or_default();
        let tokens =
            operands.iter().zip(0..).filter_map(|(it, at_byte)| Some((self.tokens.stored(at.statement, it)?, at_byte)));
        let tokens: Vec<(String, u32)> = tokens.collect();
        let marks = self.locate(at, access, size, done).map(|code| code + &mark_written(size));
        if let (Some(marks), []) = (&marks, &*tokens) {
            return marks.clone();
        }
        let (other, address, shape) =
            (self.editor.label(), self.address(at, access), shape(size, operands.len().max(1), 0));
        let any: String = tokens.iter().map(|(token, _)| format!("or.b32 %cdiw, %cdiw, {token};")).collect();
        let sound = marks.map(|marks| {
            format!(
                "mov.u32 %cdiw, 0; {any} setp.ne.u32 %cdip, %cdiw, 0; @%cdip bra {other}; {marks} bra {done}; {other}:"
            )
        });
        let pack = tokens
            .iter()
            .map(|(it, at_byte)| format!("cvt.u64.u32 %cdiy, {it}; bfi.b64 %cdix, %cdiy, %cdix, {}, 8;", 8 * at_byte));
        let report = if tokens.is_empty() { String::new() } else { self.report(at, "%cdiv", Use::Result) };
        format!(
            "{} {address} mov.u64 %cdix, 0; {} call (%cdiv), {WRITE}, (%cdia, {shape}, %cdix, {STATE}); {report}",
            sound.unwrap_or_default(),
            String::from_iter(pack)
        )
    }

    /// An exchange needs no earlier value, and nor does one that sets or clears bits.
    fn atomic(&mut self, at: At<'a>, access: &Access, size: u64, done: &str) -> String {
        let statement = at.statement;
        if ["exch", "and", "or"].into_iter().any(|operation| statement.has(operation)) {
            return self.store(at, access, size, done);
        }
        let (read, report) = (self.read(at, access, (size, 1), done), self.report(at, "%cdiv", Use::Atomic));
        let shape = shape(size, 1, 0);
        format!(
            "{read} cvt.u32.u64 %cdiv, %cdix; {report} mov.u64 %cdix, 0;
            call (%cdiv), {WRITE}, (%cdia, {shape}, %cdix, {STATE});"
        )
    }

    /// A copy has its shadow moved as it is issued. It carries the state only if it reads as much as it writes.
    fn copy(&mut self, at: At, source: Option<&Access>, target: &Access) -> String {
        let text = |size| match size {
            Size::Fixed(size) => size.to_string(),
            Size::In(register) => register.to_string(),
        };
        let source = source.map(|source| {
            let unless = source.unless.map(|unless| format!("@{unless} mov.u64 %cdix, 0;")).unwrap_or_default();
            format!(
                "{} mov.u32 %cdiw, {}; setp.eq.u32 %cdip, %cdiw, %cdiv; selp.u64 %cdix, %cdia, 0, %cdip; {unless}",
                self.address(at, source),
                text(source.size)
            )
        });
        let (size, address, class) = (text(target.size), self.address(at, target), self.next_class());
        format!(
            "mov.u32 %cdiv, {size}; mov.u64 %cdix, 0; {} {address} {} call {COPY}, (%cdia, %cdix, %cdiv, {class}, %cdiw, {STATE});",
            source.unwrap_or_default(),
            self.editor.load_place(at, "%cdiw")
        )
    }

    /// The code for a statement with these accesses.
    pub fn access(&mut self, at: At<'a>, accesses: &[Access<'a>]) -> String {
        let (statement, operation, done) = (at.statement, at.statement.operation(), self.editor.label());
        let bases =
            accesses.iter().filter(|it| it.lanes.is_none() && operation != "cp").map(|it| (it.base, Use::Address));
        let values = statement.operands.iter().skip_while(|it| !it.starts_with('[')).skip(1);
        let values = values.filter(|_| matches!(operation, "atom" | "red")).map(|it| (*it, Use::Atomic));
        let uses = bases.chain(values).filter_map(|(name, usage)| Some((self.tokens.get(statement, name)?, usage)));
        let uses: String = Vec::from_iter(uses).iter().map(|(token, usage)| self.report(at, token, *usage)).collect();
        let work = match (operation, accesses) {
            ("cp", [source, target, ..]) if source.kind == AccessKind::Read => {
                self.copy(at, Some(source).filter(|_| target.kind == AccessKind::Write), target)
            }
            (_, [own @ Access { size: Size::Fixed(size), .. }, ..]) => match operation {
                "ld" | "ldu" => self.load(at, own, *size, &done),
                "atom" | "red" => self.atomic(at, own, *size, &done),
                "st" | "stmatrix" | "mbarrier" if operation != "mbarrier" || statement.has("init") => {
                    address::skip_if_absent(own, ["%cdip", "%cdiw"], &done) + &self.store(at, own, *size, &done)
                }
                "ldmatrix" => {
                    self.editor.leave_out(Check::Init, at, "a load of a matrix fragment");
                    String::new()
                }
                _ => String::new(),
            },
            _ => String::new(),
        };
        let work = if work.is_empty() { work } else { format!("{SCRATCH} {work} {done}:") };
        let rest = self.clear(statement) + &work;
        // The program's own load goes first if it leaves its address alone, so that the two loads overlap.
        if operation == "ld" && !rest.is_empty() && !results(statement).any(|it| it == accesses[0].base) {
            self.editor.after(at, &rest);
            return uses;
        }
        uses + &rest
    }
}
