//! What becomes of a module's variable in an extract.

use std::collections::HashSet;

use cudap_ptx::StateSpace;
use cudap_ptx::analysis::Object;
use cudap_ptx::token::{symbols, type_size};

/// How the names start of the strings, tables and initial values that nvcc and clang make.
pub(crate) const COMPILER_DATA: [&str; 7] =
    ["$str", "_$_str", "__unnamed_", "__cudart_", "__const_$", "__PRETTY_FUNCTION__", "__func__"];

/// How an extract gets a variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    /// It has its own: the variable is in shared memory, or nothing writes it.
    Copy,
    /// It uses the loaded module's.
    Import { size: u64, alignment: u64 },
    /// It cannot have it.
    Impossible,
}

/// One declaration.
pub(super) struct Variable {
    /// What it declares. Only one that cannot be shared has several.
    pub symbols: Vec<String>,
    pub space: StateSpace,
    pub sharing: Sharing,
    /// Whether it is dynamic shared memory.
    pub is_dynamic: bool,
    /// The symbols in its initial value, each with whether that has its generic address.
    pub initial: Vec<(String, bool)>,
}

/// The alignment that the part of a declaration before its initial value gives.
fn alignment(head: &str) -> u64 {
    let mut stated = head.split_whitespace().skip_while(|word| *word != ".align").skip(1);
    let natural = || head.split_whitespace().find_map(|word| type_size(word.strip_prefix('.')?));
    stated.next().and_then(|number| number.parse().ok()).or_else(natural).unwrap_or(1)
}

impl Variable {
    /// `functions` are the module's, and `can_be_found` the variables that the driver can give the address of.
    pub fn parse(declaration: &str, functions: &HashSet<&str>, can_be_found: &HashSet<&str>) -> Self {
        let (head, value) = declaration.split_once('=').unwrap_or((declaration, ""));
        let has = |directive| head.split_whitespace().any(|word| word == directive);
        let space = [(".shared", StateSpace::Shared), (".const", StateSpace::Const)].into_iter().find(|it| has(it.0));
        let space = space.map_or(StateSpace::Global, |(_, space)| space);
        // nvcc names the constants of a function after it, and numbers them.
        let is_compilers = |symbol: &str| {
            let numbered = symbol.rsplit_once('$').filter(|(_, number)| number.parse::<u32>().is_ok());
            COMPILER_DATA.iter().any(|start| symbol.starts_with(start))
                || numbered.is_some_and(|(function, _)| has(".weak") || functions.contains(function))
        };
        let sharing = match Object::declared(head) {
            _ if space == StateSpace::Shared => Sharing::Copy,
            Some(object) if is_compilers(&object.symbol) => Sharing::Copy,
            Some(Object { size: Some(size), symbol, .. }) if can_be_found.contains(&*symbol) => {
                Sharing::Import { size, alignment: alignment(head) }
            }
            _ => Sharing::Impossible,
        };
        let (mut initial, mut is_generic) = (Vec::new(), false);
        for word in symbols(value) {
            initial.extend((word != "generic").then(|| (word.into(), is_generic)));
            is_generic = word == "generic";
        }
        let is_dynamic = space == StateSpace::Shared && has(".extern");
        Self { symbols: symbols(head).map(String::from).collect(), space, sharing, is_dynamic, initial }
    }

    /// Whether it is a virtual table, or one of the tables of those that a constructor uses.
    pub fn is_virtual_table(&self) -> bool {
        self.symbols.iter().any(|symbol| ["_ZTV", "_ZTT", "_ZTC"].iter().any(|start| symbol.starts_with(start)))
    }
}
