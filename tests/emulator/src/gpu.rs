//! The state of the one GPU. Each allocation, copy, fill and launch of the program's comes through here.

use std::collections::HashMap;
use std::sync::Arc;

use cudap_checks::Check;

use crate::error::{Error, Result};
use crate::grid::{self, Random};
use crate::loading::{Loaded, Variant};
use crate::machine::{Launch, Shape};
use crate::memory::{Kind, Memory};
use crate::shadow::Shadow;
use crate::{log, settings};

/// A symbol of the module with this index.
pub type Symbol = (usize, String);

pub struct Gpu {
    pub memory: Memory,
    /// The kernels and the variables, by their addresses in the host's code.
    pub symbols: HashMap<u64, Symbol>,
    /// The error of a launch that has failed.
    pub failure: Option<Error>,
    /// The PTX of each module, and the module once it has been used.
    modules: Vec<(&'static [u8], Option<Arc<Loaded>>)>,
    checks: Vec<Check>,
    shadow: Shadow,
    random: Option<Random>,
    launches: u64,
    /// What has been launched for each kernel.
    launched: HashMap<Symbol, Arc<Loaded>>,
}

impl Gpu {
    pub fn new() -> Self {
        let (mut memory, checks) = (Memory::new(), settings::checks());
        Self {
            shadow: Shadow::new(&mut memory, &checks).expect("the shadow memory does not fit"),
            memory,
            symbols: HashMap::new(),
            failure: None,
            modules: Vec::new(),
            checks,
            random: settings::number(settings::SEED).filter(|seed| *seed != 0).map(Random),
            launches: 0,
            launched: HashMap::new(),
        }
    }

    /// Gives the module's index.
    pub fn add_module(&mut self, ptx: &'static [u8]) -> usize {
        self.modules.push((ptx, None));
        self.modules.len() - 1
    }

    pub fn module(&mut self, index: usize) -> Result<Arc<Loaded>> {
        let (ptx, loaded) = &mut self.modules[index];
        if let Some(loaded) = loaded {
            return Ok(loaded.clone());
        }
        let new = Loaded::new(index, ptx, None, &mut self.memory)?;
        Ok(loaded.insert(Arc::new(new)).clone())
    }

    /// The module in which a kernel runs. With checks, that is its own variant, as in a real run.
    fn code_for(&mut self, symbol @ (index, kernel): &Symbol) -> Result<Arc<Loaded>> {
        let original = self.module(*index)?;
        if let Some(known) = self.launched.get(symbol).or(self.checks.is_empty().then_some(&original)) {
            return Ok(known.clone());
        }
        let variant = Variant { original: &original, kernel, checks: &self.checks, shadow: &self.shadow };
        let new = Arc::new(Loaded::new(*index, self.modules[*index].0, Some(&variant), &mut self.memory)?);
        let unchecked = new.plan.unchecked.get(kernel).into_iter().flatten();
        unchecked.for_each(|entry| log::write(log::UNCHECKED, &[kernel, &format!("{entry:?}")]));
        self.launched.insert(symbol.clone(), new.clone());
        Ok(new)
    }

    /// The address of the variable that the host knows by `symbol`.
    pub fn variable(&mut self, symbol: u64) -> Result<u64> {
        let Some((module, name)) = self.symbols.get(&symbol).cloned() else {
            // The host has the address of a managed variable itself.
            return self.memory.find(symbol).map(|_| symbol).ok_or(Error::InvalidSymbol);
        };
        self.module(module)?.storage(&name).ok_or(Error::InvalidSymbol)
    }

    pub fn allocate(&mut self, size: u64, kind: Kind) -> Result<u64> {
        let start = self.memory.allocate(size, kind)?;
        (size > 0).then(|| self.shadow.table.add(start..start + size));
        (kind == Kind::Device).then(|| self.shadow.follow(|state| state.allocate(start..start + size)));
        Ok(start)
    }

    pub fn free(&mut self, address: u64) -> Result {
        let range = address..address + self.memory.free(address)?.size;
        self.shadow.follow(|state| state.release(&range));
        (!range.is_empty()).then(|| self.shadow.table.remove(range));
        Ok(())
    }

    /// # Safety
    /// A side that is not the GPU's is valid for `size` bytes.
    pub unsafe fn copy(&mut self, to: u64, from: u64, size: u64) -> Result {
        if size == 0 {
            return Ok(());
        }
        for side in [to, from].into_iter().filter(|side| *side == 0 || Memory::is_reserved(*side)) {
            self.memory.bytes(side, size)?;
        }
        self.shadow.follow(|state| state.copy(from, &(to..to + size)));
        // SAFETY: The GPU's sides have been checked, and the caller vouches for the others.
        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, size as usize) };
        Ok(())
    }

    pub fn fill(&mut self, address: u64, byte: u8, size: u64) -> Result {
        self.shadow.follow(|state| state.write(&(address..address.saturating_add(size))));
        if size == 0 { Ok(()) } else { self.memory.bytes(address, size).map(|bytes| bytes.fill(byte)) }
    }

    /// Runs a kernel to its end. `argument` is given the index of each parameter, and its bytes to fill.
    pub fn launch(&mut self, function: u64, shape: Shape, argument: impl Fn(usize, &mut [u8])) -> Result {
        let symbol = self.symbols.get(&function).cloned().ok_or(Error::InvalidDeviceFunction)?;
        let (module, kernel) = (self.code_for(&symbol)?, &*symbol.1);
        let shape = Shape { cluster: module.required_cluster(kernel).or(shape.cluster), ..shape };
        shape.check()?;
        let layout = module.program.parameters(kernel).map_err(|error| {
            log::write(log::FAILURE, &[kernel, &error.to_string()]);
            Error::InvalidDeviceFunction
        })?;
        let mut parameters = vec![0; layout.last().map_or(0, |last| last.end)];
        layout.iter().enumerate().for_each(|(index, bytes)| argument(index, &mut parameters[bytes.clone()]));
        self.shadow.before_launch(&mut self.memory)?;
        self.launches += 1;
        let id = if settings::number(settings::REPEAT_GRID_ID) == Some(1) { 1 } else { self.launches };
        let workspace = if shape.is_cooperative { self.memory.allocate(8, Kind::Internal)? } else { 0 };
        let mut launch = Launch::new(&module, kernel, shape, id, workspace, parameters, &mut self.memory);
        if let Err(failure) = grid::run(&mut launch, self.random.as_mut()) {
            log::write(log::FAILURE, &[kernel, &failure.text]);
            self.failure = Some(failure.error);
        }
        if shape.is_cooperative {
            self.memory.free(workspace)?;
        }
        self.shadow.after_launch(&mut self.memory)
    }
}
