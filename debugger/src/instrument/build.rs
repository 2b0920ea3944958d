//! From a module's PTX to a variant: running the passes, compiling, and verifying the result.

use std::sync::Arc;

use bytes::Bytes;
use twox_hash::XxHash3_128;

use super::keep_alive;
use super::output::Output;
use super::pass::{Pass, Unit};
use super::ptxas::PtxasError;
use super::rounding::unfused_products;
use super::skip::Skip;
use super::source::Source;
use super::variant::Variant;
use super::yields;
use crate::symbols::{Symbols, normalize};

/// With this many registers, an SM still holds as many threads as it can.
const FULL_OCCUPANCY: u32 = 32;
/// With this many, a block of 1,024 threads still fits.
pub(super) const ANY_BLOCK_FITS: u32 = 64;

/// A kernel's symbol, and the most registers that it may have.
type RegisterCap<'a> = (&'a str, u32);

/// A module with the edits of the passes.
pub(super) struct Rewritten<'a> {
    unit: &'a Unit<'a>,
    passes: &'a [&'a dyn Pass],
    out: Output<'a>,
}

/// Records each source file as it was built. Left to itself ptxas would record it as it is now, and hide an edit.
fn stamp_files(source: &Source, out: &mut Output) {
    for (line, file) in out.ptx.files() {
        let path = normalize(file.path.as_ref());
        if let Some(built) = source.symbols.lines().files().find(|built| built.path == path) {
            let (number, path) = (file.number, file.path);
            out.rewriter.replace_line(line, format!(".file {number} \"{path}\", {}, {}", built.modified, built.size));
        }
    }
}

/// Makes the barrier of cooperative groups in a `-G` build an aligned one.
///
/// The code that ptxas makes of it lets a part of a warp through alone, and a probe that waits can split its warp.
/// With `-G` all lanes come to this one instruction, and so the form that first gathers them does the same job.
fn align_barriers(source: &Source, out: &mut Output) {
    const OPCODE: &str = "barrier.sync";
    let ptx = out.ptx;
    let wrappers = ptx.functions().iter().filter(|it| it.name().contains("__barrier_sync") && !source.is_optimised());
    for line in wrappers.flat_map(|function| function.body.clone()) {
        if ptx.line(line).strip_prefix(OPCODE).is_some_and(|operands| operands.starts_with(' ')) {
            out.rewriter.insert(ptx.position(line, OPCODE.len()), ".aligned");
        }
    }
}

impl<'a> Rewritten<'a> {
    /// Runs `passes` in their order. None if they have nothing for this module, or for the one kernel.
    pub fn new(unit: &'a Unit<'a>, passes: &'a [&'a dyn Pass]) -> Result<Option<Self>, Skip> {
        let extract = unit.config.only.map(|kernel| unit.source.extract(kernel)).transpose()?;
        let mut out = Output::new(&unit.source.ptx, extract);
        passes.iter().for_each(|pass| pass.rewrite(unit, &mut out));
        if out.control_blocks.is_empty() {
            return Ok(None);
        }
        stamp_files(unit.source, &mut out);
        align_barriers(unit.source, &mut out);
        keep_alive::variables(unit.source, &mut out);
        if let Some(extract) = extract {
            extract.finish(&mut out.rewriter);
        }
        Ok(Some(Self { unit, passes, out }))
    }

    /// Each kernel that has been changed, with the registers that it had, or `least` if that is more.
    fn caps(&self, least: u32) -> Vec<RegisterCap<'a>> {
        let symbols = &self.unit.source.symbols;
        let kernels = symbols.cubin().functions().iter().filter(|function| function.is_kernel);
        let kernels = kernels.filter(|kernel| self.unit.config.only.is_none_or(|only| *only == *kernel.name));
        let changed = kernels.filter(|kernel| {
            self.out.changes_all_kernels
                || self.unit.source.may_gain_registers
                || symbols.reaches(kernel.range.start, self.out.changed.iter().copied())
        });
        let had = changed.filter_map(|it| Some((&*it.name, symbols.cubin().register_count(it.range.start)?)));
        // A Triton kernel has one size of block, and so ptxas knows how many registers fit.
        if symbols.points().is_some() {
            return Vec::new();
        }
        let with_spare = |count: u32| (count + self.out.spare_registers).min(ANY_BLOCK_FITS).max(count);
        // Registers are given out by eights.
        had.map(|(name, count)| (name, with_spare(count.min(255)).next_multiple_of(8).clamp(least, 255))).collect()
    }

    /// The PTX with these caps, and the hash that the names of its control blocks end in.
    fn print(&mut self, caps: &[RegisterCap]) -> (String, String) {
        let (ptx, rewriter) = (self.out.ptx, &mut self.out.rewriter);
        let uncapped = rewriter.checkpoint();
        for function in ptx.functions().iter().filter(|it| !ptx.heading(it).any(|line| line.contains(".maxnreg"))) {
            if let Some((_, cap)) = caps.iter().find(|(name, _)| *name == function.name()) {
                rewriter.insert_lines(function.body.start, format!(".maxnreg {cap}\n"));
            }
        }
        let text = rewriter.print_compact();
        rewriter.roll_back(uncapped);
        let hash = format!("{:032x}", XxHash3_128::oneshot(text.as_bytes()));
        (self.out.control_blocks.iter().fold(text, |text, name| text.replace(name, &format!("{name}{hash}"))), hash)
    }

    /// The PTX and the passes' plans, for a test that interprets it.
    #[cfg(test)]
    pub(crate) fn uncompiled(mut self) -> (String, super::type_map::TypeMap) {
        (self.print(&[]).0, self.out.plans)
    }

    /// Starts in the background the compilation that [`Rewritten::compile`] tries first.
    pub(crate) fn start_compiling(mut self) {
        let (text, _) = self.print(&self.caps(FULL_OCCUPANCY));
        self.unit.ptxas.start(text, &self.unit.source.options_for(self.unit.config.only));
    }

    /// Compiles it with as few registers as will do. `source` is the unit's.
    pub fn compile(mut self, source: Arc<Source>) -> Result<Variant, Skip> {
        let mut variant = Variant {
            source,
            kernel: self.unit.config.only.map(Arc::from),
            imports: self.out.extract.map(|extract| extract.imported_symbols().collect()).unwrap_or_default(),
            cubin: Bytes::new(),
            may_round_differently: false,
            needs: self.out.needs,
            control_blocks: self.out.control_blocks.clone(),
            hash: String::new(),
            plans: std::mem::take(&mut self.out.plans),
            #[cfg(test)]
            text: self.print(&[]).0,
        };
        match self.compile_into(&mut variant, FULL_OCCUPANCY) {
            result @ (Ok(()) | Err(Skip::Ptxas(PtxasError::Cancelled))) => result?,
            Err(_) => self.compile_into(&mut variant, ANY_BLOCK_FITS)?,
        }
        Ok(variant)
    }

    /// Gives `variant` its cubin, and makes sure that this can stand in for the original.
    fn compile_into(&mut self, variant: &mut Variant, least_registers: u32) -> Result<(), Skip> {
        let (Unit { source, ptxas, task, .. }, caps) = (self.unit, self.caps(least_registers));
        let (text, hash) = self.print(&caps);
        (variant.cubin, variant.hash) =
            (ptxas.compile(&text, &source.options_for(self.unit.config.only), *task)?, hash);
        let compiled = Symbols::parse(variant.cubin.clone()).map_err(|error| Skip::BadCubin(error.into()))?;
        if let Some(cubin) = self.out.has_needless_yields.then(|| yields::remove(&compiled, &source.symbols)).flatten()
        {
            variant.cubin = cubin;
        }
        self.passes.iter().try_for_each(|pass| pass.verify(variant, &compiled))?;
        let cubin = compiled.cubin();
        let registers = |name| cubin.register_count(cubin.kernel_named(name)?.range.start);
        if caps.iter().any(|(name, cap)| registers(name).is_none_or(|count| count > *cap)) {
            return Err(Skip::TooManyRegisters);
        }
        variant.may_round_differently = source.is_optimised()
            && source.symbols.points().is_none()
            && unfused_products(&compiled, |_| true)
                != unfused_products(&source.symbols, |line| self.out.line(line).is_some());
        if variant.may_round_differently && !self.out.accepts_rounding { Err(Skip::Rounding) } else { Ok(()) }
    }
}
