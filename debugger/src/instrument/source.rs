//! The PTX of a module, together with the code that the driver would run for it.

use std::collections::HashSet;
use std::sync::Arc;

use cudap_ptx::{Function, Module, Target};

use super::ptxas::{Ptxas, is_link_option};
use super::recover::{RecoverError, Recovered, recover};
use super::rounding::unfused_products;
use super::skip::Skip;
use crate::ids::ImageAddr;
use crate::image::ImageError;
use crate::image::fatbin::{self, Entry, EntryKind};
use crate::symbols::{DebugLevel, LineTable, Symbols};
use crate::task::Task;

/// What a module can be compiled again from.
pub struct Source {
    /// The original machine code.
    pub symbols: Arc<Symbols>,
    pub(super) ptx: Module,
    /// Whether even a kernel that is left as it is may get more registers than it had.
    pub(super) may_gain_registers: bool,
    /// The architecture that the PTX is written for, which decides what instructions may be added to it.
    pub(super) target: u32,
    /// For ptxas.
    pub(super) options: Vec<String>,
    /// What variants of single kernels are made from, once one is asked for.
    pub(super) index: std::sync::OnceLock<super::extract::ModuleIndex>,
    /// Those of a Triton kernel that has been lowered again.
    pub(super) hooks: Vec<super::triton::Hook>,
}

/// A cubin with lines keeps the instructions of its PTX, each on the line that it had.
fn listing(symbols: &Symbols) -> Vec<String> {
    symbols.ptx_listing().split(|byte| *byte == 0).map(squeezed).collect()
}

fn squeezed(line: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(line.as_ref()).split("//").next().unwrap_or_default().split_whitespace().collect()
}

/// `options`, with `-fmad=false` if only that gives the products of `original`. Before CUDA 13 a cubin does not say.
fn with_fusion_of(
    original: &Symbols,
    ptx: &Module,
    options: Vec<String>,
    ptxas: &Ptxas,
    task: &dyn Task,
) -> Result<Vec<String>, Skip> {
    let products = unfused_products(original, |_| true);
    let keeps_them = |options: &[String]| {
        let compiled = Symbols::parse(ptxas.compile(ptx.code(), options, task)?);
        Ok::<_, Skip>(unfused_products(&compiled.map_err(|error| Skip::BadCubin(error.into()))?, |_| true) == products)
    };
    if products.is_empty() || keeps_them(&options)? {
        return Ok(options);
    }
    let unfused = [&options[..], &["-fmad=false".into()]].concat();
    if keeps_them(&unfused)? { Ok(unfused) } else { Err(RecoverError::Rounding.into()) }
}

impl Source {
    /// The entries of `forms` that may have the PTX of what `gpu` runs, with source lines. It takes no unpacking.
    pub(crate) fn candidates(forms: &[Entry], gpu: u32) -> impl Iterator<Item = &Entry> {
        Self::any_candidates(forms, gpu).filter(|entry| entry.has_lines())
    }

    /// The same, with lines or without. A cubin is one only if no PTX is.
    pub(super) fn any_candidates(forms: &[Entry], gpu: u32) -> impl Iterator<Item = &Entry> {
        let has_ptx = Self::embedded(forms, gpu).any(Entry::has_lines);
        let cubin = fatbin::chosen(forms, gpu).filter(|it| !has_ptx && it.kind == EntryKind::Cubin && it.has_lines());
        Self::embedded(forms, gpu).chain(cubin)
    }

    /// The PTX among `forms` that may be what `gpu` runs.
    fn embedded(forms: &[Entry], gpu: u32) -> impl Iterator<Item = &Entry> {
        let chosen = fatbin::chosen(forms, gpu);
        let may_match = move |ptx: &&Entry| {
            chosen.is_some_and(|chosen| {
                ptx.arch <= chosen.arch && (chosen.kind == EntryKind::Cubin || std::ptr::eq(chosen, *ptx))
            })
        };
        forms.iter().filter(move |entry| entry.kind == EntryKind::Ptx && entry.runs_on(gpu)).filter(may_match)
    }

    /// Reads the module that `forms` are. `asked` are the options that the program gives the driver's compiler.
    pub fn read(forms: &[Entry], gpu: u32, asked: &[String], ptxas: &Ptxas, task: &dyn Task) -> Result<Self, Skip> {
        let damaged = |error: ImageError| Skip::Damaged(error.into());
        let chosen = fatbin::chosen(forms, gpu).filter(|entry| entry.kind == EntryKind::Cubin);
        let built = chosen.map(|cubin| Symbols::parse(cubin.unpack()?)).transpose().map_err(damaged)?.map(Arc::new);
        let is_for_target = |ptx: &Entry| chosen.is_none_or(|cubin| ptx.has_target_of(cubin));
        let mut candidates: Vec<_> = Self::embedded(forms, gpu).collect();
        // A listing has only the instructions, so it cannot tell two texts apart that differ in their data.
        candidates.sort_by_key(|ptx| !is_for_target(ptx));
        for entry in candidates {
            let bytes = entry.unpack().map_err(damaged)?;
            let Target { arch: target, suffix, .. } = Target::find(&bytes).unwrap_or_default();
            let (ptx, arch) = (Module::parse(bytes), chosen.map_or(gpu, |cubin| cubin.arch));
            let mut options = entry.options();
            options.extend(asked.iter().filter(|_| chosen.is_none()).cloned());
            options.push(format!("-arch=sm_{arch}{suffix}"));
            let symbols = match &built {
                Some(built) => built.clone(),
                None => Symbols::parse(ptxas.compile(ptx.code(), &options, task)?).map_err(damaged)?.into(),
            };
            // PTX for another target may have taken other branches of an `#if`.
            let listing = listing(&symbols);
            let is_same = |(kept, line): (&String, &str)| kept.is_empty() || *kept == squeezed(line);
            let is_match = match listing.len() {
                0 | 1 => symbols.debug_level() == DebugLevel::None && is_for_target(entry),
                _ => listing.iter().zip(ptx.lines(0..ptx.line_count())).all(is_same),
            };
            if is_match {
                return Ok(Self::new(symbols, ptx, target, options));
            }
        }
        Self::recovered(built.and_then(Arc::into_inner).ok_or(Skip::NoPtxWithLines)?, ptxas, task)
    }

    pub(super) fn new(symbols: Arc<Symbols>, ptx: Module, target: u32, options: Vec<String>) -> Self {
        Self { symbols, ptx, may_gain_registers: false, target, options, index: Default::default(), hooks: Vec::new() }
    }

    /// Reads a module from its cubin alone.
    fn recovered(mut symbols: Symbols, ptxas: &Ptxas, task: &dyn Task) -> Result<Self, Skip> {
        let Recovered { ptx, mut options, are_options_known, is_linked } = recover(&mut symbols, ptxas, task)?;
        if !are_options_known && symbols.debug_level() < DebugLevel::Full {
            options = with_fusion_of(&symbols, &ptx, options, ptxas, task)?;
        }
        let target = Target::find(ptx.code().as_bytes()).unwrap_or_default().arch;
        let may_gain_registers = is_linked || !are_options_known;
        Ok(Self { may_gain_registers, ..Self::new(symbols.into(), ptx, target, options) })
    }

    /// The PTX, and the options with which ptxas makes the original's code of it.
    pub fn input(&self) -> (&str, &[String]) {
        (self.ptx.code(), &self.options)
    }

    /// The options for the whole module, or for a kernel that is taken out of it and so needs no library.
    pub(super) fn options_for(&self, kernel: Option<&str>) -> Vec<String> {
        self.options.iter().filter(|option| kernel.is_none() || !is_link_option(option)).cloned().collect()
    }

    /// The function of the PTX that has the instruction at `at`, and its line there.
    pub(super) fn ptx_line_of(&self, at: ImageAddr) -> Option<(&Function, usize)> {
        let line = (self.symbols.ptx_lines().number_at(at)? as usize).checked_sub(1)?;
        let function = self.ptx.function_at(line)?;
        Some((function, self.ptx.code_from(function, line)?))
    }

    /// The lines of the PTX that have instructions of their own. A module with no lines is compiled again to tell.
    pub(super) fn lines_with_code(&self, ptxas: &Ptxas, task: &dyn Task) -> Option<HashSet<usize>> {
        let lines = |table: &LineTable| {
            Some(table.numbers().filter_map(|number| (number as usize).checked_sub(1)).collect::<HashSet<_>>())
                .filter(|all| !all.is_empty())
        };
        lines(self.symbols.ptx_lines()).or_else(|| {
            let options = [&self.options[..], &["-lineinfo".into()]].concat();
            lines(Symbols::parse(ptxas.compile(self.ptx.code(), &options, task).ok()?).ok()?.ptx_lines())
        })
    }

    /// Whether it was built without `-G`.
    pub(crate) fn is_optimised(&self) -> bool {
        self.symbols.debug_level() < DebugLevel::Full
    }
}
