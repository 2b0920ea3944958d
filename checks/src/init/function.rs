//! Going through one function.

use cudap_ptx::analysis::Access;

use super::calls::Slots;
use super::routines::USE;
use super::shadow::{self, AREA, BASE, LIMIT, SCRATCH};
use super::tokens::Tokens;
use super::{Layout, UninitializedRead, Use, origins, unseen};
use crate::editor::{At, Editor};
use crate::thread_state::STATE;
use crate::{Check, Plan, Violation};

/// A function that is being given the check's code.
pub struct Function<'a, 'b> {
    pub editor: &'b mut Editor<'a>,
    pub layout: Layout,
    pub slots: &'b Slots<'a>,
    pub index: usize,
    pub tokens: Tokens<'a>,
    /// How many loads of the module have been given a class.
    pub loads: &'b mut u32,
    /// Whether its own code uses [`AREA`], and whether it uses [`BASE`] and [`LIMIT`].
    pub needs_area: bool,
    pub needs_block: bool,
}

impl<'a, 'b> Function<'a, 'b> {
    pub fn new(
        editor: &'b mut Editor<'a>,
        layout: Layout,
        slots: &'b Slots<'a>,
        index: usize,
        loads: &'b mut u32,
    ) -> Self {
        let is_kernel = editor.graph.module.functions()[index].is_kernel;
        // A kernel's own parameters are loaded outside the braces of any call.
        let tokens =
            Tokens::of(&editor.graph.bodies[index], |load| !(is_kernel && load.has("param") && load.scope == 0));
        Self { editor, layout, slots, index, tokens, loads, needs_area: false, needs_block: false }
    }

    pub fn instrument(mut self) {
        let (body, count) = (&self.editor.graph.bodies[self.index], self.tokens.count());
        if count > 0 {
            let zeros = (0..count).map(|number| format!("mov.u32 {}{number}, 0;", Tokens::FAMILY));
            self.editor.declare(self.index, &format!(".reg .b32 {}<{count}>;", Tokens::FAMILY));
            self.editor.at_entry(self.index, &String::from_iter(zeros));
        }
        self.take_arguments();
        for (number, statement) in body.statements.iter().enumerate() {
            let at = At { function: self.index, statement };
            if let Some(token) = statement.predicate.and_then(|name| self.tokens.get(statement, name)) {
                let code = self.report(at, &token, Use::Branch);
                self.editor.always_before(at, &code);
            }
            let mut code = match Access::of(statement, body) {
                _ if statement.call().is_some() || statement.has("param") => self.pass(number),
                Ok(accesses) if !accesses.is_empty() => self.access(at, &accesses),
                _ => self.flow(at),
            };
            if unseen::writes_global(self.editor, at) {
                self.needs_area = true;
                code += &shadow::spoil();
            }
            if !code.is_empty() {
                self.editor.before(at, &code);
            }
        }
        self.find_shadows();
    }

    fn find_shadows(&mut self) {
        if self.needs_area || self.needs_block {
            let block = if self.needs_block { shadow::find_block() } else { String::new() };
            self.editor.declare(self.index, &format!(".reg .b64 {AREA}, {BASE}; .reg .b32 {LIMIT};"));
            self.editor.at_entry(self.index, &format!("{SCRATCH} {} {block}", shadow::find_area()));
        }
    }

    /// Code that reports a use of the value with this token, unless that is sound. It then counts as sound.
    pub fn report(&mut self, at: At, token: &str, usage: Use) -> String {
        let decoder = move |[note, line, _]: [u64; 3], plan: &Plan| {
            let (origin, computed_at) = (origins::decode(note, plan), plan.place(line));
            Violation::UninitializedRead(UninitializedRead { usage, origin, computed_at })
        };
        let (site, sound) = (self.editor.site(Check::Init, at, decoder), self.editor.label());
        format!(
            "{{ .reg .pred %cdiu; setp.eq.u32 %cdiu, {token}, 0; @%cdiu bra {sound};
            call {USE}, ({token}, {site}, {STATE}); mov.u32 {token}, 0; {sound}: }}"
        )
    }
}
