//! What a probe can read where it stands, and the PTX that reads it.

use std::sync::Arc;

use cudap_ptx::analysis::Object;
use cudap_ptx::token::declared_name;
use cudap_ptx::{Function, StateSpace};

use super::layout::MAX_INPUTS;
use crate::expr::builtin_type;
use crate::expr::filter::{BuiltinDim3, CallableCode, FilterStep, LowerError, NameBinding, NameResolver};
use crate::ids::{ImageAddr, LANES, Space};
use crate::inspect::{bare_member, pick, template_value};
use crate::instrument::source::Source;
use crate::symbols::{Home, Pointee, PtxLocation, Registers, Slot, Storage, Type, TypeKind, Variable, names};
use crate::value::{Value, scalar_of};

/// An instruction of the original module, as one breakpoint sees it.
pub struct ProbeScope<'a> {
    /// The module.
    pub source: &'a Source,
    /// The instruction.
    pub at: ImageAddr,
    /// How many inlined calls deep the breakpoint is.
    pub depth: usize,
}

/// Stands for the number of one of the thread's elements, in the input for a tile.
pub(super) const ELEMENT: &str = "{element}";

/// The code that puts a register of this type in `{d}`, and how many bytes it has.
fn widened(name: &str, ty: &str) -> Option<(u64, String)> {
    Some(match ty {
        "pred" => (1, format!("selp.u64 {{d}}, 1, 0, {name};")),
        "b16" | "u16" | "s16" | "f16" => (2, format!("mov.b16 %cdph, {name}; cvt.u64.u16 {{d}}, %cdph;")),
        "b32" | "u32" | "s32" | "f32" => (4, format!("mov.b32 %cdpw, {name}; cvt.u64.u32 {{d}}, %cdpw;")),
        "b64" | "u64" | "s64" | "f64" => (8, format!("mov.b64 {{d}}, {name};")),
        _ => return None,
    })
}

fn address(space: &str, symbol: &str, offset: u64) -> Arc<str> {
    format!("mov.u64 {{d}}, {symbol}; cvta.{space}.u64 {{d}}, {{d}}; add.u64 {{d}}, {{d}}, {offset};").into()
}

impl ProbeScope<'_> {
    /// What a probe at `at` keeps ready for conditions that come later: what `compiled` needs, and then the
    /// variables that are there, the nearest first.
    pub(super) fn inputs(source: &Source, at: ImageAddr, compiled: Option<&[FilterStep]>) -> Vec<Arc<str>> {
        let (symbols, scope) = (&source.symbols, ProbeScope { source, at, depth: 0 });
        let needed = compiled
            .into_iter()
            .flatten()
            .filter_map(|step| if let FilterStep::Input(code) = step { Some(code.clone()) } else { None });
        let own = (0..symbols.inline_frames(at).len())
            .rev()
            .flat_map(|depth| symbols.frame_variables(at, depth).into_iter().rev());
        let near = own.chain(symbols.global_variables().iter().cloned()).filter_map(|variable| {
            match scope.variable(&variable)? {
                NameBinding::Held(_, code) | NameBinding::At(_, code) => Some(code),
                _ => None,
            }
        });
        let mut inputs = Vec::new();
        for code in needed.chain(near) {
            if inputs.len() == MAX_INPUTS {
                break;
            }
            inputs.extend((!inputs.contains(&code)).then_some(code));
        }
        inputs
    }

    fn register(&self, function: &Function, name: &str, size: u64) -> Option<Arc<str>> {
        let (width, code) = widened(name, self.source.ptx.register_type(function, name)?)?;
        (size <= width).then(|| code.into())
    }

    /// The registers of a tile that a Triton kernel has been lowered to test here. The filter is applied to each thread's own
    /// elements, so any other tile in it must have the same layout. That of the most is taken, and else that of the last.
    pub(super) fn tested_tile(&self) -> Option<Registers> {
        let variables = (0..=self.depth).flat_map(|depth| self.source.symbols.frame_variables(self.at, depth));
        let tiles = variables.filter(|it| matches!(it.ty.kind, TypeKind::Array(..)));
        let all: Vec<_> = tiles.filter_map(|it| it.in_triton()?.1).collect();
        all.iter().copied().max_by_key(|own| all.iter().filter(|other| other.layout == own.layout).count())
    }

    /// A variable at a point of a Triton kernel. One that the kernel has not been lowered for gets an input that no probe has
    /// been compiled with.
    fn at_point(&self, variable: &Variable, registers: Option<Registers>) -> Option<NameBinding> {
        let mut ty = &variable.ty;
        while let TypeKind::Array(element, _) = &ty.kind {
            ty = element;
        }
        let (is_tile, number) = (!Arc::ptr_eq(ty, &variable.ty), registers.map(|it| it.number.to_string()));
        let name = format!("%cdv{}_{}", number.unwrap_or_default(), if is_tile { ELEMENT } else { "0" });
        let (_, code) = widened(&name, &format!("b{}", ty.width().max(16)))?;
        let fits = registers.zip(self.tested_tile()).is_none_or(|(own, tested)| own.layout == tested.layout);
        match is_tile {
            true => fits.then(|| NameBinding::Tile(ty.clone(), code.into())),
            false => Some(NameBinding::Held(ty.clone(), code.into())),
        }
    }

    /// Whether a filter reads a tile.
    pub(crate) fn reads_tile(steps: &[FilterStep]) -> bool {
        steps.iter().any(|step| matches!(step, FilterStep::Input(code) if code.contains(ELEMENT)))
    }

    fn parameter(&self, function: &Function, offset: u64, ty: &Arc<Type>) -> Option<NameBinding> {
        let parameters = self.source.symbols.cubin().parameters(self.at.section());
        let index = parameters.iter().position(|parameter| parameter.offset == offset)?;
        let header = self.source.ptx.heading(function);
        let name = declared_name(header.filter(|line| line.starts_with(".param")).nth(index)?)?;
        let is_number =
            (scalar_of(ty).is_some() || matches!(ty.kind, TypeKind::Reference(_))) && matches!(ty.size, 1 | 2 | 4 | 8);
        Some(match is_number {
            true => NameBinding::Held(ty.clone(), format!("ld.param.u{} {{d}}, [{name}];", 8 * ty.size).into()),
            false => NameBinding::At(ty.clone(), address("param", name, 0)),
        })
    }

    fn variable(&self, variable: &Variable) -> Option<NameBinding> {
        if let Some((Home::Frame(_), registers) | (Home::TooLarge, registers @ Some(_))) = variable.in_triton() {
            return self.at_point(variable, registers);
        }
        let (ptx, ty) = (&self.source.ptx, variable.ty.clone());
        let (function, _) = self.source.ptx_line_of(self.at)?;
        let named = match variable.ptx_location(&self.source.symbols, self.at)? {
            PtxLocation::Constant(bytes) => NameBinding::Constant(Value::new(ty, Slot::Known(bytes))),
            PtxLocation::Register(name) => NameBinding::Held(ty, self.register(function, &name, variable.ty.size)?),
            PtxLocation::Parameter(offset) => self.parameter(function, offset, &ty)?,
            PtxLocation::Stack(offset) => {
                // A device function's own parameter can be on the stack too, and is then outside that array.
                let described = format!(".b64 {}_param_", function.name());
                if variable.storage == Storage::Parameter
                    && !function.is_kernel
                    && ptx.lines(0..ptx.line_count()).any(|line| line.starts_with(&described))
                {
                    return None;
                }
                let mut arrays = ptx.declarations(function, ".local").filter_map(declared_name);
                NameBinding::At(
                    ty,
                    address("local", arrays.find(|name| name.starts_with(Object::FRAME_PREFIX))?, offset),
                )
            }
            PtxLocation::Symbol(name) => {
                // To name another kernel's shared variable would give this kernel a copy.
                let space = ptx
                    .variables()
                    .get(&name)
                    .filter(|space| **space != StateSpace::Shared || ptx.mentions(function, &name))?;
                NameBinding::At(ty, address(space.name(), &name, 0))
            }
        };
        match (variable.aliased_target(), named) {
            (None, named) => Some(named),
            (Some(target), NameBinding::At(_, code)) => {
                let target = Pointee::new(target.clone(), Space::Generic);
                let kind = if matches!(variable.ty.kind, TypeKind::Reference(_)) {
                    TypeKind::Reference(target)
                } else {
                    TypeKind::Pointer(target)
                };
                Some(NameBinding::Held(Arc::new(Type { kind, ..Type::clone(&variable.ty) }), code))
            }
            _ => None,
        }
    }

    /// The outer `None` is for a name that the frame does not have.
    fn in_frame(&self, depth: usize, name: &str) -> Option<Option<NameBinding>> {
        let variables = self.source.symbols.frame_variables(self.at, depth);
        let member = || {
            bare_member(&variables, name)
                .map(|(it, _)| (depth == self.depth).then(|| NameBinding::MemberOf(it.name.clone())))
        };
        pick(&variables, name).filter(|it| it.capture.is_none()).map(|it| self.variable(it)).or_else(member)
    }

    fn global(&self, name: &str) -> Option<Option<NameBinding>> {
        match self.source.symbols.globals_named(name, self.at)[..] {
            [] => self
                .source
                .symbols
                .enumerator(name)
                .map(|(ty, bits)| Some(NameBinding::Constant(Value::known(ty, bits.into())))),
            [only] => Some(self.variable(only)),
            _ => Some(None),
        }
    }
}

fn built_in(name: &str) -> Option<NameBinding> {
    Some(match name {
        "threadIdx" => NameBinding::Coordinates(BuiltinDim3::ThreadIdx),
        "blockIdx" => NameBinding::Coordinates(BuiltinDim3::BlockIdx),
        "blockDim" => NameBinding::Coordinates(BuiltinDim3::BlockDim),
        "gridDim" => NameBinding::Coordinates(BuiltinDim3::GridDim),
        "$lane" => NameBinding::Lane,
        "warpSize" => NameBinding::Constant(Value::known(builtin_type("int")?, LANES as u128)),
        _ => return None,
    })
}

impl NameResolver for ProbeScope<'_> {
    /// Names are looked for in the same order as at a stop.
    fn resolve(&self, name: &str) -> Result<NameBinding, LowerError> {
        let constant = || template_value(&self.source.symbols, self.at, self.depth, name).map(NameBinding::Constant);
        let found = self.in_frame(self.depth, name).or_else(|| built_in(name).or_else(constant).map(Some));
        let found = found.or_else(|| self.global(name));
        let found = found.or_else(|| (0..self.depth).rev().find_map(|depth| self.in_frame(depth, name)));
        found
            .ok_or_else(|| LowerError::UnknownName(name.into()))?
            .ok_or_else(|| LowerError::UnreadableName(name.into()))
    }

    fn variable_with_symbol(&self, symbol: &str) -> Option<NameBinding> {
        let (symbols, wanted) = (&self.source.symbols, Some(PtxLocation::Symbol(symbol.into())));
        self.variable(symbols.global_variables().iter().find(|it| it.ptx_location(symbols, self.at) == wanted)?)
    }

    fn code(&self) -> Option<CallableCode<'_>> {
        let Source { symbols, ptx, .. } = Some(self.source).filter(|source| !source.is_optimised())?;
        let function = names::qualified(&symbols.inline_frames(self.at).get(self.depth)?.function);
        Some(CallableCode { symbols, ptx, function })
    }
}
