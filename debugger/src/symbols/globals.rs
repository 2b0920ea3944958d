//! The global variables, types and enumerators of a module.

use std::collections::HashSet;
use std::sync::Arc;

use super::dwarf::Die;
use super::{Original, Storage, Symbols, Type, TypeKind, Variable, names};
use crate::ids::ImageAddr;

#[derive(Default)]
pub(super) struct Globals {
    variables: Vec<Variable>,
    types: Vec<(String, Die)>,
    /// Each enumerator's name, its enumeration and its bits.
    enumerators: Vec<(String, Arc<Type>, u64)>,
}

impl Symbols {
    fn globals(&self) -> &Globals {
        self.globals.get_or_init(|| {
            // `_ZZ` marks a function's static locals, and `_ZT` virtual tables and type information.
            let is_global =
                |die: &&Die| !die.linkage_name().is_some_and(|n| n.starts_with("_ZZ") || n.starts_with("_ZT"));
            let variables = self.scopes().globals.iter().filter(is_global).filter_map(|die| Variable::read(die, false));
            let mut globals = Globals { variables: variables.collect(), ..Globals::default() };
            // The standard library defines dozens of empty objects.
            globals.variables.retain(
                |variable| !matches!(&variable.ty.kind, TypeKind::Record(_) if variable.ty.member_names().is_empty()),
            );
            for die in &self.scopes().types {
                let is_defined = die.tag() == gimli::DW_TAG_typedef || die.number(gimli::DW_AT_byte_size).is_some();
                globals
                    .types
                    .extend(die.name().filter(|_| is_defined).map(|name| (names::qualified(&name), die.clone())));
                let enumeration = (die.tag() == gimli::DW_TAG_enumeration_type).then(|| Type::read(Some(die)));
                if let Some((ty, TypeKind::Enum(_, members))) = enumeration.as_ref().map(|ty| (ty, &ty.kind)) {
                    globals.enumerators.extend(members.iter().map(|(name, bits)| (name.clone(), ty.clone(), *bits)));
                }
            }
            globals
        })
    }

    /// The variables outside any function.
    pub fn global_variables(&self) -> &[Variable] {
        &self.globals().variables
    }

    /// The symbols of those variables.
    pub(crate) fn global_symbols(&self) -> impl Iterator<Item = String> {
        self.global_variables().iter().filter_map(|variable| variable.linkage_name())
    }

    /// The symbols of the globals that the unit of the function at `at` declares. A variant has all units in one.
    fn symbols_in_unit(&self, at: ImageAddr) -> HashSet<String> {
        let Some(Original { symbols: original, .. }) = self.original() else {
            let unit = self.scopes().unit_at(at);
            let own = self.global_variables().iter().filter(|variable| variable.die().map(|die| die.unit) == unit);
            return own.filter_map(|variable| variable.linkage_name()).collect();
        };
        let name = self.cubin.function_at(at).map(|function| &function.name);
        match original.cubin.functions().iter().filter(|function| Some(&function.name) == name).collect::<Vec<_>>()[..]
        {
            [function] => original.symbols_in_unit(function.range.start),
            _ => HashSet::new(),
        }
    }

    /// The globals that `typed` can refer to in the code at `at`: exact matches if there are any, or else those in any
    /// namespace. A variable of that code's own file hides those of the same name in other files.
    pub(crate) fn globals_named(&self, typed: &str, at: ImageAddr) -> Vec<&Variable> {
        let mut found: Vec<_> = self.global_variables().iter().filter(|v| names::ends_with(&v.name, typed)).collect();
        if found.iter().any(|variable| variable.name == typed) {
            found.retain(|variable| variable.name == typed);
        }
        if found.len() > 1 {
            let own = self.symbols_in_unit(at);
            let is_own = |variable: &Variable| variable.linkage_name().is_some_and(|symbol| own.contains(&symbol));
            let hiding: Vec<_> = found.iter().filter(|variable| is_own(variable)).map(|it| &it.name).collect();
            found.retain(|variable| is_own(variable) || !hiding.contains(&&variable.name));
        }
        // Each file that declares an `extern` variable has its own entry for it.
        let is_extern = |it: &Variable| {
            it.storage == Storage::Shared || it.die().is_some_and(|die| die.attribute(gimli::DW_AT_external).is_some())
        };
        let mut symbols = HashSet::new();
        found.retain(|variable| !is_extern(variable) || symbols.insert(variable.linkage_name()));
        found
    }

    /// The type called `typed`. nvcc records no scope for a type, so any qualifier is accepted. `None` if the name
    /// matches types with different layouts.
    pub fn type_named(&self, typed: &str) -> Option<Arc<Type>> {
        let mut named = self.globals().types.iter().filter(|(name, _)| names::ends_with(typed, name)).peekable();
        if named.peek().is_none() {
            return self.original()?.symbols.type_named(typed);
        }
        let mut types = named.map(|(_, die)| Type::read(Some(die)));
        let shape = |ty: &Type| match ty.kind {
            TypeKind::Scalar(scalar) => (ty.size, Some(scalar), Vec::new()),
            TypeKind::Pointer(ref target) => (ty.size, None, vec![target.ty().name.clone()]),
            _ => (ty.size, None, ty.member_names()),
        };
        types.next().filter(|first| types.all(|other| shape(&other) == shape(first)))
    }

    /// The class whose full name is `name`.
    pub(crate) fn class_named(&self, name: &str) -> Option<Arc<Type>> {
        let named = self.globals().types.iter().filter(|(own, _)| names::identifier(own) == names::identifier(name));
        let mut types = named.map(|(_, die)| Type::read(Some(die)));
        let own = types.find(|ty| ty.class.as_ref().is_some_and(|class| names::ends_with(name, class.name())));
        own.or_else(|| self.original()?.symbols.class_named(name))
    }

    /// The enumeration and the value of the enumerator called `typed`, if that is unambiguous.
    pub fn enumerator(&self, typed: &str) -> Option<(Arc<Type>, u64)> {
        let is_meant = |name: &str, ty: &Type| {
            names::ends_with(name, typed)
                || names::ends_with(typed, &format!("{}::{}", ty.name, names::unqualified(name)))
        };
        let mut found = self.globals().enumerators.iter().filter(|(name, ty, _)| is_meant(name, ty));
        let (_, ty, bits) = found.next().filter(|first| found.all(|other| other.2 == first.2))?;
        Some((ty.clone(), *bits))
    }

    /// The name of each enumerator.
    pub(crate) fn enumerators(&self) -> impl Iterator<Item = &str> {
        self.globals().enumerators.iter().map(|(name, ..)| &**name)
    }
}
