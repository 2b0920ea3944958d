//! The signatures of host functions, and how each is called.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::super::dwarf::Die;
use super::super::types::alignment;
use super::super::{Class, FunctionResult, Passing, Signature, Type, TypeKind, UnknownResult, names};
use super::{HostFile, HostLayout, HostModule, covering};
use crate::ids::FileAddr;

/// How a mangled name spells an unnamed namespace.
const ANONYMOUS_NAMESPACE: &str = "_GLOBAL__N_";

/// The functions of one name in a file, each with its address.
type Overloads = Rc<[(FileAddr, Signature)]>;

/// A function's name, and the index of a unit.
type NameInUnit = (String, usize);

/// What has been looked up in a file. A condition asks again at each hit.
#[derive(Default)]
pub(super) struct SignatureCache {
    by_name: RefCell<HashMap<(String, Option<String>), Overloads>>,
    inlined: RefCell<HashMap<NameInUnit, Rc<[Signature]>>>,
    by_symbol: RefCell<HashMap<String, Option<FileAddr>>>,
}

/// How a function takes its arguments and returns its result.
pub(crate) struct Convention {
    /// For each parameter but `this`: how it is passed, if that is known, and its alignment.
    pub parameters: Vec<(Option<Passing>, u64)>,
    pub result: Option<FunctionResult>,
}

/// The entries of a function's `this`, and of its other parameters.
///
/// A definition may lack those that it does not use, and gcc lists those of a pack twice. So the declaration is
/// preferred, and the mangled name checks the count.
fn parameter_entries(function: &Die) -> Option<(Option<Die>, Vec<Die>)> {
    let mangled = function.mangled_name().filter(|symbol| symbol.starts_with("_Z"));
    // The mangled name of a template has its packs unexpanded.
    let declared = mangled.map(|symbol| names::parameter_types(&symbol)).filter(|all| !all.concat().contains("..."));
    let listed = |function: Die| {
        let unpacked = |child: Die| match child.tag() {
            gimli::DW_TAG_formal_parameter => vec![child],
            gimli::DW_TAG_GNU_formal_parameter_pack => child.children(),
            _ => Vec::new(),
        };
        let mut all: Vec<_> = function.children().into_iter().flat_map(unpacked).collect();
        let has_this = all.first().is_some_and(|first| first.attribute(gimli::DW_AT_artificial).is_some());
        (has_this.then(|| all.remove(0)), all)
    };
    let lists: Vec<_> = function.clone().with_origins().map(listed).collect();
    lists.into_iter().rfind(|(_, all)| declared.as_ref().is_none_or(|declared| declared.len() == all.len()))
}

impl Signature {
    fn on_host(die: &Die, symbol: Option<&str>) -> Option<Self> {
        let (this, parameters) = parameter_entries(die)?;
        let type_of = |die: &Die| Type::read(die.type_entry().as_ref());
        let symbol = symbol.map(String::from).or_else(|| die.linkage_name())?;
        Some(Self {
            name: names::qualified(&symbol),
            symbol,
            class: if let Some(this) = this { Some(type_of(&this).target()?.clone()) } else { None },
            parameters: parameters.iter().map(type_of).collect(),
            copied: Vec::new(),
            result: type_of(die),
            result_argument: None,
            entry: None,
            die: die.clone(),
        })
    }

    /// For a virtual method of a host class: its index in the virtual table.
    pub(crate) fn virtual_slot(&self) -> Option<u64> {
        let expression = self.die.attribute(gimli::DW_AT_vtable_elem_location)?.exprloc_value()?;
        match expression.operations(self.die.unit().encoding()).next() {
            Ok(Some(gimli::Operation::UnsignedConstant { value })) => Some(value),
            _ => None,
        }
    }

    /// Whether only its own translation unit can name it.
    fn is_internal(&self) -> bool {
        self.die.attribute(gimli::DW_AT_external).is_none() || self.symbol.contains(ANONYMOUS_NAMESPACE)
    }

    /// That of a host function.
    pub(crate) fn convention(&self) -> Result<Convention, UnknownResult> {
        let (_, entries) = parameter_entries(&self.die).ok_or(UnknownResult::Undescribed)?;
        // Without a prototype, C passes a `float` as a `double`. Compilers disagree on an `__int128` that spills.
        let is_c = self.die.declaration().is_some_and(|line| line.file.path.extension().is_some_and(|it| it == "c"));
        let is_old = is_c && self.die.mangled_name().is_none() && self.die.attribute(gimli::DW_AT_prototyped).is_none();
        let is_known = |entry: &Die| {
            let ty = Type::read(Some(entry));
            !(is_old || matches!(ty.kind, TypeKind::Scalar(_)) && ty.size > 8)
        };
        let passing =
            |it: &Die| (it.type_entry().filter(is_known).as_ref().and_then(Passing::of), alignment(it.type_entry(), 0));
        Ok(Convention {
            parameters: entries.iter().map(passing).collect(),
            result: FunctionResult::on_host(&self.die)?,
        })
    }
}

impl Class {
    /// Whether two host classes are one. A class with no name can be told only within its unit.
    pub(crate) fn is(&self, other: &Self) -> bool {
        let (one, two) = (&self.die, &other.die);
        match Arc::ptr_eq(&one.info, &two.info) && one.unit == two.unit {
            true => one.offset == two.offset,
            false => {
                one.name().is_some()
                    && self.name() == other.name()
                    && self.die.number(gimli::DW_AT_byte_size) == other.die.number(gimli::DW_AT_byte_size)
            }
        }
    }

    fn method_entries(&self, name: &str) -> impl Iterator<Item = Die> {
        self.die.children().into_iter().filter(move |it| it.tag() == gimli::DW_TAG_subprogram && is_named(it, name))
    }

    /// Whether a host class declares a method called `name`.
    pub(crate) fn declares(&self, name: &str) -> bool {
        self.method_entries(name).next().is_some()
    }

    /// The methods called `name` that a host class declares, whether or not they were compiled.
    pub(crate) fn methods_named(&self, name: &str) -> Vec<Signature> {
        self.method_entries(name).filter_map(|it| Signature::on_host(&it, None)).collect()
    }
}

fn is_named(function: &Die, name: &str) -> bool {
    function.name().is_some_and(|own| names::identifier(&own) == names::identifier(name))
}

impl HostFile {
    fn signature_at(&self, at: FileAddr) -> Option<Signature> {
        // A symbol with a suffix is a copy that the optimiser has changed.
        let (symbol, _) = self.symbol_at(at).filter(|(symbol, range)| range.start == at && !symbol.contains('.'))?;
        Signature::on_host(&self.function_at(at)?.1.die, Some(symbol))
    }

    /// Whether the optimiser may have fitted the function at `at` to the arguments that its callers pass. It can where
    /// it sees all of them: in a function that is `static`, and at link time.
    pub(crate) fn may_be_specialised(&self, at: FileAddr) -> bool {
        self.function_at(at).is_some_and(|(unit, function)| {
            let is_from_link = function.die.clone().with_origins().any(|origin| origin.unit != function.die.unit);
            unit.is_optimised && (is_from_link || function.die.attribute(gimli::DW_AT_external).is_none())
        })
    }

    /// The function with this symbol at `at`. If gcc has merged it with an identical one, its entry has no address.
    fn signature_of(&self, symbol: &str, at: FileAddr) -> Option<Signature> {
        let is_it =
            |die: &Die| die.mangled_name().map_or_else(|| is_named(die, &names::qualified(symbol)), |it| it == symbol);
        let merged = || {
            let debug = self.debug()?;
            let (_, unit) = covering(&debug.ranges, at)?;
            let all = debug.info.tagged(*unit, |tag| tag == gimli::DW_TAG_subprogram);
            all.into_iter().find(|die| die.mangled_name().is_some_and(|own| own == symbol))
        };
        // The symbol of an IFUNC leads to its resolver, which has another name.
        let own = self.function_at(at).map(|(_, function)| function.die.clone()).filter(is_it);
        Signature::on_host(&own.or_else(merged)?, Some(symbol))
    }

    /// `class` is the identifier of their class, if that is known. It saves reading the units of all others.
    fn signatures_named(&self, name: &str, class: Option<&str>) -> Overloads {
        let find = || {
            let mangled = match name {
                "operator()" => "cl".into(),
                "operator[]" => "ix".into(),
                "operator->" => "pt".into(),
                _ => format!("{}{name}", name.len()),
            };
            let finder = memchr::memmem::Finder::new(&mangled);
            let is_meant = |symbol: &&str| {
                let qualified = names::qualified(symbol);
                let scope = names::split_scope(&qualified).0;
                names::identifier(&qualified) == name && class.is_none_or(|class| names::identifier(scope) == class)
            };
            let near = self.symbols().iter().filter(|(_, it)| it == name.as_bytes() || finder.find(it).is_some());
            let signature = |(range, symbol): &(Range<u64>, Bytes)| {
                let symbol = str::from_utf8(symbol).ok().filter(|it| !it.contains('.')).filter(is_meant)?;
                Some((FileAddr(range.start), self.signature_of(symbol, FileAddr(range.start))?))
            };
            near.filter_map(signature).collect()
        };
        let key = (name.into(), class.map(String::from));
        self.signatures.by_name.borrow_mut().entry(key).or_insert_with(find).clone()
    }

    /// The functions called `name` that the unit at `at` has inlined. They have no entry.
    fn inlined_signatures(&self, name: &str, at: FileAddr) -> Option<Rc<[Signature]>> {
        let debug = self.debug()?;
        let (_, index) = covering(&debug.ranges, at)?;
        let find = || {
            let copies = debug.unit(*index).inlined.iter().filter(|copy| is_named(copy, name));
            let named = copies.filter_map(|copy| Some((copy.mangled_name().or_else(|| copy.scoped_name())?, copy)));
            let mut seen = HashSet::new();
            let distinct =
                named.filter(|(symbol, copy)| seen.insert((symbol.clone(), copy.number(gimli::DW_AT_decl_line))));
            distinct.filter_map(|(symbol, copy)| Signature::on_host(copy, Some(&symbol))).collect()
        };
        Some(self.signatures.inlined.borrow_mut().entry((name.into(), *index)).or_insert_with(find).clone())
    }

    fn is_in_same_unit(&self, one: FileAddr, other: FileAddr) -> bool {
        self.unit_at(one).zip(self.unit_at(other)).is_some_and(|(one, other)| std::ptr::eq(one, other))
    }
}

impl HostModule {
    /// The function that starts at `at`, if it is described.
    pub(crate) fn signature_at(&self, at: FileAddr) -> Option<Signature> {
        Some(Signature { entry: Some(self.address(at)), ..self.file.signature_at(at)? })
    }
}

impl HostLayout {
    /// The described functions that have this unqualified name, as the code at `from` sees them. Those that are internal
    /// to another unit are listed only if there are no others, and if they are no methods.
    pub(crate) fn functions_named(
        &self,
        name: &str,
        class: Option<&str>,
        from: Option<(&HostModule, FileAddr)>,
    ) -> Vec<Signature> {
        let modules = self.0.iter().filter(|it| !it.file.is_system_library() && it.file.has_debug_info());
        let (mut visible, mut hidden) = (Vec::new(), Vec::new());
        for module in modules {
            let from = from.filter(|(own, _)| own.range == module.range).map(|(_, at)| at);
            let compiled = module.file.signatures_named(name, class);
            // A call must not go to another overload because its own has no code.
            let inlined =
                from.filter(|_| !compiled.is_empty()).and_then(|from| module.file.inlined_signatures(name, from));
            visible.extend(inlined.iter().flat_map(|all| all.iter()).map(|it| ((true, true, true), it.clone())));
            for (at, function) in compiled.iter() {
                let function = Signature { entry: Some(module.address(*at)), ..function.clone() };
                // A library that calls its own function through the loader gets that of the executable, if it has one.
                let is_bound =
                    from.is_some() && (function.is_internal() || !module.file.imports_symbol(&function.symbol));
                match function.is_internal() && !from.is_some_and(|from| module.file.is_in_same_unit(from, *at)) {
                    true => hidden.extend(function.class.is_none().then_some(function)),
                    false => visible.push(((false, !is_bound, module.file.is_library()), function)),
                }
            }
        }
        visible.sort_by_key(|(order, _)| *order);
        let (all, mut seen) = (visible.into_iter().map(|(_, function)| function), HashSet::new());
        let all: Vec<_> = all.filter(|it| seen.insert((it.name.clone(), it.parameter_list()))).collect();
        if all.is_empty() { hidden } else { all }
    }

    /// The types of the parameters of the kernel with this symbol, as its host stub has them. There are none if several
    /// files have a `static` kernel that it could be.
    pub(crate) fn kernel_parameters(&self, symbol: &str) -> Option<Vec<Arc<Type>>> {
        let own = (names::qualified(symbol), names::parameter_types(symbol));
        let mut stubs = self.functions_named(names::identifier(&own.0), None, None);
        stubs.retain(|stub| stub.name == own.0 && names::parameter_types(&stub.symbol) == own.1);
        stubs.pop().filter(|_| stubs.is_empty()).map(|stub| stub.parameters)
    }

    /// Gives a declared function its code, which may be in a library that has no debug information.
    pub(crate) fn linked(&self, function: Signature) -> Option<Signature> {
        let symbol = function.die.mangled_name().filter(|symbol| !symbol.contains(ANONYMOUS_NAMESPACE))?;
        let entry = self.0.iter().find_map(|module| {
            let mut known = module.file.signatures.by_symbol.borrow_mut();
            known
                .entry(symbol.clone())
                .or_insert_with(|| module.file.function_called(&symbol))
                .map(|at| module.address(at))
        });
        Some(Signature { entry: Some(entry?), ..function })
    }
}
