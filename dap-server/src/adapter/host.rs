//! The scopes of a frame on the host, and the values in each.

use cudap_debugger::inspect::HostScope;
use cudap_debugger::symbols::distinct_names;
use cudap_debugger::symbols::host::HostVariable;
use cudap_debugger::value::{Radix, Value};

use super::items::{Item, Shown};
use super::scopes::Scope;
use super::threads::Who;

/// The scopes that it has.
pub fn scopes(scope: &HostScope) -> Vec<Scope> {
    let call = scope.call().map(|_| Scope::Call);
    call.into_iter().chain([Scope::Locals, Scope::Registers, Scope::Globals]).collect()
}

pub fn items(which: Scope, scope: &HostScope) -> Vec<(String, Item)> {
    let who = Who::Host(scope.view.thread);
    let named = |variables: Vec<(HostVariable, Value)>| {
        let names = distinct_names(variables.iter().map(|(it, _)| (&*it.name, it.line, it.undeclared)));
        let item = |((name, path), (_, value))| (name, Item::Value(Shown { value, who, path, radix: None }));
        names.into_iter().zip(variables).map(item).collect()
    };
    match which {
        Scope::Locals => {
            scope.variables().map_or_else(|why| vec![("(no variables)".into(), Item::Text(format!("<{why}>")))], named)
        }
        Scope::Globals => named(scope.globals()),
        Scope::Call => {
            let arguments = scope.call().into_iter().flat_map(|(_, arguments)| arguments);
            arguments.map(|(name, value)| (name, Item::Value(Shown { value, who, path: None, radix: None }))).collect()
        }
        Scope::Registers => {
            let shown = |name: &str, value| Shown {
                radix: Some(Radix::Hexadecimal),
                ..Shown::named(format!("${name}"), value, who)
            };
            scope
                .registers()
                .into_iter()
                .map(|(name, value)| (name.clone(), Item::Value(shown(&name, value))))
                .collect()
        }
        Scope::Shared | Scope::Gpu => Vec::new(),
    }
}
