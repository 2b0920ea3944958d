//! Modules whose functions are decoded as they are needed.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use super::decode;
use super::error::ErrorKind;
use super::instruction::Routine;
use crate::module::Module;

struct Definition {
    module: usize,
    function: usize,
    decoded: OnceLock<Result<Routine, ErrorKind>>,
}

/// One module, or several that are linked.
pub struct Program {
    modules: Vec<Module>,
    /// Several modules may each have a function of one name.
    definitions: HashMap<String, Vec<Definition>>,
}

impl Program {
    /// Links `modules`. A call goes to the function in the caller's own module, or else to the first of its name.
    pub fn new(modules: Vec<Module>) -> Self {
        let mut definitions = HashMap::<_, Vec<_>>::new();
        for (module, text) in modules.iter().enumerate() {
            for (function, it) in text.functions().iter().enumerate() {
                let definition = Definition { module, function, decoded: OnceLock::new() };
                definitions.entry(it.name().to_string()).or_default().push(definition);
            }
        }
        Self { modules, definitions }
    }

    /// Those that it was made of.
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// The bytes that each parameter of a kernel takes in the `.param` space.
    pub fn parameters(&self, kernel: &str) -> Result<&[Range<usize>], ErrorKind> {
        Ok(&self.routine(kernel, 0)?.layout.kernel_parameters)
    }

    /// The function that `name` means in the module with the index `caller`.
    pub(super) fn routine(&self, name: &str, caller: usize) -> Result<&Routine, ErrorKind> {
        let all = self.definitions.get(name).ok_or_else(|| ErrorKind::UndefinedFunction(name.into()))?;
        let own = all.iter().find(|it| it.module == caller).unwrap_or(&all[0]);
        let module = &self.modules[own.module];
        let decoded =
            own.decoded.get_or_init(|| decode::routine(module, own.module, &module.functions()[own.function]));
        decoded.as_ref().map_err(ErrorKind::clone)
    }
}
