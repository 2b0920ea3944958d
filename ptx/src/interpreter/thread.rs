//! One thread's stack, and the instructions that it runs by itself.

use super::error::{Error, ErrorKind};
use super::instruction::{
    Argument, Instruction, LANES, Matrices, Operation, Place, Register, Routine, Shared, Source, Values,
};
use super::machine::{Address, Machine, STACK};
use super::program::Program;
use super::types::{Type, from_bytes};
use crate::token::StateSpace;

/// One call.
pub struct Frame<'a> {
    pub routine: &'a Routine,
    /// The index of the next instruction. In a caller it is that of the call.
    pub pc: usize,
    pub registers: Vec<u64>,
    /// The local address of `memory`.
    base: u64,
    memory: Vec<u8>,
}

impl<'a> Frame<'a> {
    /// A call of `routine` whose memory is below the local address `top`.
    fn new(routine: &'a Routine, top: u64, arguments: &[Vec<u8>]) -> Result<Self, ErrorKind> {
        let layout = &routine.layout;
        // Each call takes some of the stack, so that any recursion has an end.
        let taken = (layout.size + 16 + layout.masks.len()) as u64;
        let base = top.saturating_sub(taken) & !(layout.alignment as u64 - 1);
        if base < STACK.start {
            return Err(ErrorKind::StackOverflow);
        }
        let (mut memory, bad) = (vec![0; (top - base) as usize], || ErrorKind::BadArguments(routine.name.clone()));
        if arguments.len() != layout.parameters.len() {
            return Err(bad());
        }
        for (bytes, argument) in layout.parameters.iter().zip(arguments) {
            memory[bytes.clone()].copy_from_slice(argument.get(..bytes.len()).ok_or_else(bad)?);
        }
        Ok(Self { routine, pc: 0, registers: vec![0; layout.masks.len()], base, memory })
    }

    pub fn instruction(&self) -> &'a Instruction {
        &self.routine.instructions[self.pc]
    }

    pub fn set(&mut self, register: Register, value: u64) {
        self.registers[register] = value & self.routine.layout.masks[register];
    }
}

/// What a step has come to.
pub enum Step<'a> {
    Done,
    /// The thread still stands at this instruction, which is for the caller to run.
    Shared(&'a Shared),
    /// The outermost function has returned these bytes.
    Returned(Vec<u8>),
}

pub struct Thread<'a> {
    program: &'a Program,
    /// Its number in its block.
    index: u32,
    /// The innermost call.
    pub frame: Frame<'a>,
    /// The others, outermost first.
    pub callers: Vec<Frame<'a>>,
}

impl<'a> Thread<'a> {
    pub fn new(program: &'a Program, index: u32, function: &str, arguments: &[Vec<u8>]) -> Result<Self, Error> {
        let frame = program.routine(function, 0).and_then(|routine| Frame::new(routine, STACK.end, arguments));
        let frame = frame.map_err(|kind| Error { kind, function: function.into() })?;
        Ok(Self { program, index, frame, callers: Vec::new() })
    }

    pub fn error(&self, kind: ErrorKind) -> Error {
        Error { kind, function: self.frame.routine.name.clone() }
    }

    pub fn value(&self, machine: &dyn Machine, source: &Source) -> Result<u64, ErrorKind> {
        match source {
            Source::Register(register) => Ok(self.frame.registers[*register]),
            Source::Constant(bits) => Ok(*bits),
            Source::Not(register) => Ok(self.frame.registers[*register] ^ 1),
            Source::Frame(offset) => Ok(self.frame.base + *offset as u64),
            Source::Special(name) => {
                machine.special_register(self.index, name).ok_or_else(|| ErrorKind::UnknownRegister(name.clone()))
            }
            Source::Symbol(name) => machine.symbol(name).ok_or_else(|| ErrorKind::UnknownSymbol(name.clone())),
        }
    }

    pub fn values(&self, machine: &dyn Machine, sources: &[Source]) -> Result<Values, ErrorKind> {
        let mut values = [0; 4];
        for (value, source) in values.iter_mut().zip(sources) {
            *value = self.value(machine, source)?;
        }
        Ok(values)
    }

    /// The results of the present instruction, or the machine's if it has no defined ones.
    fn defined(&self, machine: &dyn Machine, results: Option<Values>) -> Result<Values, ErrorKind> {
        let results = results.or_else(|| machine.unspecified().map(|value| [value; 4]));
        results.ok_or_else(|| ErrorKind::Unspecified(self.frame.instruction().opcode.clone()))
    }

    pub fn assign(&mut self, machine: &dyn Machine, to: &[Register], values: Option<Values>) -> Result<(), ErrorKind> {
        for (register, value) in to.iter().zip(self.defined(machine, values)?) {
            self.frame.set(*register, value);
        }
        Ok(())
    }

    fn address(&self, machine: &dyn Machine, place: &Place, size: usize) -> Result<Address, ErrorKind> {
        let offset = self.value(machine, &place.base)?.wrapping_add_signed(place.offset);
        let address = match place.space {
            StateSpace::Generic => machine.resolve(offset),
            space @ (StateSpace::Global | StateSpace::Const) => Address { space, offset },
            space => Address { space, offset: offset & 0xffff_ffff },
        };
        if offset.is_multiple_of(size as u64) { Ok(address) } else { Err(ErrorKind::Misaligned(address)) }
    }

    /// The bytes at `address`, if they are in one of its frames.
    pub fn stack(&mut self, address: Address, size: usize) -> Option<&mut [u8]> {
        let depth = self.callers.partition_point(|frame| frame.base > address.offset);
        let frame = self.callers.get_mut(depth).unwrap_or(&mut self.frame);
        let start = address.offset.checked_sub(frame.base).filter(|_| address.space == StateSpace::Local)?;
        frame.memory.get_mut(start as usize..)?.get_mut(..size)
    }

    fn read(&mut self, machine: &mut dyn Machine, address: Address, buffer: &mut [u8]) -> Result<(), ErrorKind> {
        match self.stack(address, buffer.len()) {
            Some(bytes) => buffer.copy_from_slice(bytes),
            None => machine.read(self.index, address, buffer).map_err(|_| ErrorKind::Read(address))?,
        }
        Ok(())
    }

    fn write(&mut self, machine: &mut dyn Machine, address: Address, bytes: &[u8]) -> Result<(), ErrorKind> {
        match self.stack(address, bytes.len()) {
            Some(room) => room.copy_from_slice(bytes),
            None => machine.write(self.index, address, bytes).map_err(|_| ErrorKind::Write(address))?,
        }
        Ok(())
    }

    fn load(
        &mut self,
        machine: &mut dyn Machine,
        results: &[Register],
        ty: Type,
        place: &Place,
    ) -> Result<(), ErrorKind> {
        let bytes = &mut [0; 64][..ty.size() * results.len()];
        let address = self.address(machine, place, bytes.len())?;
        self.read(machine, address, bytes)?;
        for (result, bytes) in results.iter().zip(bytes.chunks(ty.size())) {
            self.frame.set(*result, ty.integer(from_bytes(bytes)) as u64);
        }
        Ok(())
    }

    fn store(
        &mut self,
        machine: &mut dyn Machine,
        sources: &[Source],
        ty: Type,
        place: &Place,
    ) -> Result<(), ErrorKind> {
        let bytes = &mut [0; 64][..ty.size() * sources.len()];
        for (source, room) in sources.iter().zip(bytes.chunks_mut(ty.size())) {
            room.copy_from_slice(&self.value(machine, source)?.to_le_bytes()[..ty.size()]);
        }
        let address = self.address(machine, place, bytes.len())?;
        self.write(machine, address, bytes)
    }

    /// Writes `size` bytes, of which those after the first `taken` are zeros.
    fn copy(
        &mut self,
        machine: &mut dyn Machine,
        to: &Place,
        from: &Place,
        size: usize,
        taken: usize,
    ) -> Result<(), ErrorKind> {
        const CHUNK: usize = 16;
        let alignment = size.clamp(1, CHUNK);
        let (to, from) = (
            self.address(machine, to, alignment)?,
            self.address(machine, from, if taken == 0 { 1 } else { alignment })?,
        );
        for start in (0..size).step_by(CHUNK) {
            let [to, from] = [to, from].map(|it| Address { offset: it.offset.wrapping_add(start as u64), ..it });
            let bytes = &mut [0; CHUNK][..CHUNK.min(size - start)];
            if let count @ 1.. = taken.saturating_sub(start).min(bytes.len()) {
                self.read(machine, from, &mut bytes[..count])?;
            }
            self.write(machine, to, bytes)?;
        }
        Ok(())
    }

    /// Loads or stores its lane's elements of `matrices`. Each lane of `rows` has given the address of a row of 8 elements.
    pub fn transfer(
        &mut self,
        machine: &mut dyn Machine,
        matrices: &Matrices,
        rows: &[Option<Values>; LANES],
    ) -> Result<(), ErrorKind> {
        let lane = self.index as usize % LANES;
        for (matrix, register) in matrices.registers.iter().enumerate() {
            let mut bytes = (self.frame.registers[*register] as u32).to_le_bytes();
            for (half, bytes) in bytes.chunks_mut(2).enumerate() {
                let (row, column) = (lane / 4, lane % 4 * 2 + half);
                let (row, column) = if matrices.is_transposed { (column, row) } else { (row, column) };
                let base = Source::Constant(self.defined(machine, rows[matrix * 8 + row])?[0]);
                let start =
                    self.address(machine, &Place { space: matrices.space, base, offset: matrices.offset }, 16)?;
                let address = Address { offset: start.offset + 2 * column as u64, ..start };
                if matrices.is_store {
                    self.write(machine, address, bytes)?
                } else {
                    self.read(machine, address, bytes)?
                }
            }
            self.frame.set(*register, from_bytes(&bytes));
        }
        Ok(())
    }

    fn call(&mut self, machine: &dyn Machine, callee: &Source, arguments: &[Argument]) -> Result<(), ErrorKind> {
        let routine = match callee {
            Source::Symbol(name) => self.program.routine(name, self.frame.routine.module)?,
            pointer => {
                let address = self.value(machine, pointer)?;
                let name = machine.function_at(address).ok_or(ErrorKind::BadCallTarget(address))?;
                self.program.routine(&name, self.frame.routine.module)?
            }
        };
        let arguments = arguments.iter().map(|argument| match argument {
            Argument::Frame(bytes) => Ok(self.frame.memory[bytes.clone()].to_vec()),
            Argument::Value(source) => Ok(self.value(machine, source)?.to_le_bytes().to_vec()),
        });
        let frame = Frame::new(routine, self.frame.base, &arguments.collect::<Result<Vec<_>, ErrorKind>>()?)?;
        self.callers.push(std::mem::replace(&mut self.frame, frame));
        Ok(())
    }

    /// Hands the result of a call that has ended to the instruction that made it.
    fn receive(&mut self, callee: &Frame) -> Result<(), ErrorKind> {
        let bytes = &callee.memory[callee.routine.layout.result.clone()];
        let Operation::Call { result: Some(result), .. } = &self.frame.instruction().operation else { return Ok(()) };
        match result {
            Argument::Frame(room) if room.len() == bytes.len() => {
                self.frame.memory[room.clone()].copy_from_slice(bytes)
            }
            Argument::Value(Source::Register(to)) if bytes.len() <= 8 => self.frame.set(*to, from_bytes(bytes)),
            _ => return Err(ErrorKind::BadArguments(callee.routine.name.clone())),
        }
        Ok(())
    }

    /// Runs one instruction.
    pub fn step(&mut self, machine: &mut dyn Machine) -> Result<Step<'a>, ErrorKind> {
        let Instruction { predicate, operation, .. } = self.frame.instruction();
        let is_skipped = predicate.as_ref().map_or(Ok(1), |predicate| self.value(machine, predicate))? == 0;
        if !is_skipped && let Some(step) = self.run(machine, operation)? {
            return Ok(step);
        }
        self.frame.pc += 1;
        Ok(Step::Done)
    }

    /// Runs an operation. None if the next instruction is to follow.
    #[inline]
    pub fn run(&mut self, machine: &mut dyn Machine, operation: &'a Operation) -> Result<Option<Step<'a>>, ErrorKind> {
        match operation {
            Operation::Nothing => {}
            Operation::Compute { results, sources, evaluate } => {
                self.assign(machine, results, evaluate(self.values(machine, sources)?))?
            }
            Operation::Load { results, ty, place } => self.load(machine, results, *ty, place)?,
            Operation::Store { sources, ty, place } => self.store(machine, sources, *ty, place)?,
            Operation::Atomic { result, sources, ty, place, evaluate } => {
                let (address, old) = (self.address(machine, place, ty.size())?, &mut [0; 8][..ty.size()]);
                self.read(machine, address, old)?;
                let ([a, b, ..], old) = (self.values(machine, sources)?, from_bytes(old));
                let [new, value, ..] =
                    self.defined(machine, evaluate([old, a, b, (address.space == StateSpace::Global).into()]))?;
                self.write(machine, address, &new.to_le_bytes()[..ty.size()])?;
                self.frame.set(*result, value);
            }
            Operation::Copy { to, from, sizes, is_ignoring } => {
                let [size, taken, ..] = self.values(machine, sizes)?.map(|value| value as u32 as usize);
                self.copy(machine, to, from, size, if *is_ignoring { size * (taken ^ 1) } else { taken })?
            }
            Operation::ToGeneric(result, space, source) => {
                let address = Address { space: *space, offset: self.value(machine, source)? };
                self.frame.set(*result, machine.to_generic(address).ok_or(ErrorKind::NoGenericAddress(address))?);
            }
            Operation::FromGeneric(result, space, source) => {
                let address = Some(machine.resolve(self.value(machine, source)?)).filter(|it| it.space == *space);
                self.assign(machine, &[*result], address.map(|address| [address.offset; 4]))?
            }
            Operation::IsInSpace(result, space, source) => {
                self.frame.set(*result, (machine.resolve(self.value(machine, source)?).space == *space).into())
            }
            Operation::Branch(index, targets) => {
                let target = targets.get(self.value(machine, index)? as usize);
                self.frame.pc =
                    *target.ok_or_else(|| ErrorKind::Unspecified(self.frame.instruction().opcode.clone()))?;
                return Ok(Some(Step::Done));
            }
            Operation::Call { callee, arguments, .. } => {
                return self.call(machine, callee, arguments).map(|()| Some(Step::Done));
            }
            Operation::Return => {
                let Some(caller) = self.callers.pop() else {
                    return Ok(Some(Step::Returned(
                        self.frame.memory[self.frame.routine.layout.result.clone()].to_vec(),
                    )));
                };
                let callee = std::mem::replace(&mut self.frame, caller);
                self.receive(&callee)?
            }
            Operation::Shared(shared) => return Ok(Some(Step::Shared(shared))),
            Operation::Invalid(why) => return Err(why.clone()),
        }
        Ok(None)
    }
}
