//! The names that host code sees beyond its frame: global variables, types and enumerators.

use std::collections::HashMap;
use std::sync::Arc;

use super::super::dwarf::Die;
use super::super::scopes::source_line;
use super::super::{Type, names};
use super::unit::Unit;
use super::{HostFile, HostVariable, is_library_source};
use crate::ids::FileAddr;

/// The last word of a name such as `space::Ring<int>`.
fn plain(name: &str) -> &str {
    name.split('<').next().and_then(|name| name.rsplit("::").next()).unwrap_or(name).trim()
}

/// How well `name` answers to `typed` in `function`. Less is better: first the scopes around the function from the inside
/// out, and then any other, which a `using` may have opened.
fn distance(name: &str, typed: &str, function: &str) -> (bool, isize) {
    let named = |text: &str| text.replace("(anonymous namespace)::", "");
    let (name, left_out) =
        (named(name), |name: &str| name.matches("::").count().saturating_sub(typed.matches("::").count()));
    let scope: String = name.split_inclusive("::").take(left_out(&name)).collect();
    if named(function).starts_with(&scope) { (false, -(scope.len() as isize)) } else { (true, name.len() as isize) }
}

/// The one that `typed` means in `function`.
fn nearest<T>(typed: &str, function: &str, named: impl Iterator<Item = (String, T)>) -> Option<T> {
    let fitting = named.filter(|(name, _)| names::ends_with(name, typed));
    fitting.min_by_key(|(name, _)| distance(name, typed, function)).map(|(_, found)| found)
}

impl Unit {
    fn global(&self, typed: &str, function: &str) -> Option<HostVariable> {
        let named = self.globals.iter().filter(|die| die.name().is_some_and(|name| plain(&name) == plain(typed)));
        nearest(typed, function, named.filter_map(|die| HostVariable::read(die, false)).map(|it| (it.name.clone(), it)))
    }

    /// The types and the enumerators whose last word is that of `typed`. An enumerator stands as its type.
    fn types_near(&self, typed: &str) -> &[Die] {
        let all = self.type_names.get_or_init(|| {
            let mut all = HashMap::<_, Vec<_>>::new();
            for die in &self.types {
                let is_enumeration = die.tag() == gimli::DW_TAG_enumeration_type;
                let own = is_enumeration.then(|| die.children()).into_iter().flatten().chain([die.clone()]);
                own.filter_map(|it| it.name())
                    .for_each(|name| all.entry(plain(&name).into()).or_default().push(die.clone()));
            }
            all
        });
        all.get(plain(typed)).map_or(&[], |dies| dies)
    }
}

impl HostFile {
    /// The user's own variables outside any function, in the unit that has `at`.
    pub fn globals_at(&self, at: FileAddr) -> Vec<HostVariable> {
        let Some(unit) = self.unit_at(at) else { return Vec::new() };
        let is_own = |die: &&Die| {
            let line = source_line(die, gimli::DW_AT_decl_file, gimli::DW_AT_decl_line, &unit.files);
            line.is_some_and(|line| !is_library_source(&line.file.path))
        };
        let all = unit.globals.iter().filter(is_own).filter_map(|die| HostVariable::read(die, false));
        all.filter(|variable| !variable.name.starts_with("__")).collect()
    }

    /// The global variable that `typed` means in `function`, among those of the unit that has `at`.
    pub fn global_at(&self, at: FileAddr, typed: &str, function: &str) -> Option<HostVariable> {
        self.unit_at(at)?.global(typed, function)
    }

    /// The same in any unit. Its symbols tell whether those are worth reading.
    pub fn global(&self, typed: &str, function: &str) -> Option<HostVariable> {
        let is_meant =
            |symbol: &str| symbol.contains(plain(typed)) && names::ends_with(&names::qualified(symbol), typed);
        let debug = self.described().filter(|image| image.has_variable(is_meant)).and_then(|_| self.debug())?;
        let found = (0..debug.units.len()).filter_map(|index| debug.unit(index).global(typed, function));
        nearest(typed, function, found.map(|it| (it.name.clone(), it)))
    }

    /// The type called `typed` in the unit that has `at`.
    pub fn type_at(&self, at: FileAddr, typed: &str, function: &str) -> Option<Arc<Type>> {
        let named = self.unit_at(at)?.types_near(typed).iter().filter_map(|die| Some((die.scoped_name()?, die)));
        nearest(typed, function, named).map(|die| Type::read(Some(die)))
    }

    /// The enumeration and the bits of the enumerator called `typed` there.
    pub fn enumerator_at(&self, at: FileAddr, typed: &str, function: &str) -> Option<(Arc<Type>, u64)> {
        let types =
            self.unit_at(at)?.types_near(typed).iter().filter(|die| die.tag() == gimli::DW_TAG_enumeration_type);
        let (mut seen, mut unseen) = (Vec::new(), Vec::new());
        for ty in types.map(|die| Type::read(Some(die))) {
            let super::super::Kind::Enum(_, members) = &ty.kind else { continue };
            let Some((own, bits)) = members.iter().find(|(name, _)| plain(name) == plain(typed)) else { continue };
            let named = |scope: &str| (format!("{scope}::{}", plain(own)), (ty.clone(), *bits));
            if own.contains("::") && !typed.contains("::") {
                unseen.push((ty.clone(), *bits));
            } else {
                // A plain enumeration's are in the scope around it too.
                seen.extend([&*ty.name, ty.name.rsplit_once("::").map_or("", |(outer, _)| outer)].map(named));
            }
        }
        // That of an `enum class` may go without its scope where no other can be meant.
        nearest(typed, function, seen.into_iter()).or_else(|| unseen.pop().filter(|_| unseen.is_empty()))
    }
}
