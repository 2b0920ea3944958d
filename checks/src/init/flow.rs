//! The code by which tokens follow values from register to register.

use super::Use;
use super::function::Function;
use super::tokens::{COPIED, Rule};
use crate::definitions::results;
use crate::editor::At;
use crate::thread_state::STATE;

/// Code that puts the largest or the smallest of `tokens` in `%cdiw`.
fn combine(operation: &str, tokens: impl Iterator<Item = String>) -> String {
    let step = |(index, token)| match index {
        0 => format!("mov.u32 %cdiw, {token};"),
        _ => format!("{operation}.u32 %cdiw, %cdiw, {token};"),
    };
    tokens.enumerate().map(step).collect()
}

impl<'a> Function<'a, '_> {
    /// The code for a statement that accesses no memory. It runs before that, while the operands are as they were.
    pub fn flow(&mut self, at: At<'a>) -> String {
        let statement = at.statement;
        if let ("brx", [index, ..]) = (statement.operation(), &*statement.operands) {
            let token = self.tokens.get(statement, index);
            return token.map(|token| self.report(at, &token, Use::Branch)).unwrap_or_default();
        }
        let own: Vec<_> = results(statement).filter_map(|it| self.tokens.get(statement, it)).collect();
        if own.is_empty() {
            return String::new();
        }
        let note = self.note_line(at);
        let token = |name: &&'a str| self.tokens.get(statement, name).unwrap_or("0".into());
        let computed = format!("and.b32 %cdiw, %cdiw, {};", COPIED - 1);
        // `a` if the predicate holds, and else `b`.
        let choose = |result: &str, predicate: &str, a: &str, b: &str| match predicate.strip_prefix('!') {
            Some(opposite) => format!("selp.u32 {result}, {b}, {a}, {opposite};"),
            None => format!("selp.u32 {result}, {a}, {b}, {predicate};"),
        };
        let code = match Rule::of(statement) {
            Rule::Sound | Rule::Loaded => "mov.u32 %cdiw, 0;".into(),
            Rule::Copy(only) => combine("max", [token(&only)].into_iter()),
            Rule::Blend(sources) => combine("min", sources.iter().map(token)),
            Rule::Compute(sources) => {
                let mut tokens: Vec<_> = sources.iter().filter_map(|it| self.tokens.get(statement, it)).collect();
                tokens.dedup();
                tokens.extend(tokens.is_empty().then(|| "0".into()));
                combine("max", tokens.into_iter()) + &note + &computed
            }
            Rule::Select([one, other, which]) => {
                let (chosen, which) = (choose("%cdiw", which, &token(&one), &token(&other)), token(&which));
                format!(
                    "{chosen} mov.u32 %cdiv, {which}; and.b32 %cdiv, %cdiv, {}; max.u32 %cdiw, %cdiw, %cdiv;",
                    COPIED - 1
                )
            }
            Rule::Logic(_, sources) if sources.iter().any(|it| !it.starts_with(['%', '!']) && token(it) == "0") => {
                "mov.u32 %cdiw, 0;".into()
            }
            // Each counts unless the other is sound and decides.
            Rule::Logic(decisive, [one, other]) => {
                let [first, second] = [one, other].each_ref().map(token);
                let unless = |result, predicate, token: &str| match decisive {
                    true => choose(result, predicate, "0", token),
                    false => choose(result, predicate, token, "0"),
                };
                format!(
                    "{} {} max.u32 %cdiw, %cdiw, %cdiv; mov.u32 %cdiv, {first}; min.u32 %cdiv, %cdiv, {second};
                    max.u32 %cdiw, %cdiw, %cdiv;",
                    unless("%cdiw", other, &first),
                    unless("%cdiv", one, &second)
                )
            }
            Rule::Shuffle(value) => return self.shuffle(at, value),
        };
        let copies = own.iter().map(|token| format!("mov.u32 {token}, %cdiw;"));
        format!(".reg .b32 %cdiw, %cdiv; {code} {}", String::from_iter(copies))
    }

    /// Code that notes the user's line, if the token in `%cdiw` is that of a value which has only been copied so far.
    fn note_line(&mut self, at: At) -> String {
        let is_wanted = |_: &u32| matches!(Rule::of(at.statement), Rule::Compute(_));
        let Some(offset) = self.layout.computed_at.filter(is_wanted) else { return String::new() };
        let Some(line) = self.editor.own_place(at).map(|place| self.editor.number(place)) else { return String::new() };
        format!(
            "{{ .reg .pred %cdip; setp.ge.u32 %cdip, %cdiw, {COPIED}; @%cdip st.local.u32 [{STATE}+{offset}], {line}; }}"
        )
    }

    /// What a lane gets from one that takes no part is undefined. So the tokens are exchanged only if some lane has one.
    fn shuffle(&mut self, at: At<'a>, value: &'a str) -> String {
        let (statement, sound) = (at.statement, self.editor.label());
        let mut own = results(statement).map(|name| self.tokens.get(statement, name));
        let (result, flag) = (own.next().flatten(), own.next().flatten());
        let flag = flag.map(|token| format!("mov.u32 {token}, 0;")).unwrap_or_default();
        let (Some(result), [_, _, lane, clamp, mask]) = (result, &*statement.operands) else { return flag };
        let Some(token) = self.tokens.get(statement, value) else { return format!("mov.u32 {result}, 0; {flag}") };
        let opcode = statement.opcode;
        format!(
            ".reg .pred %cdip; .reg .b32 %cdiw; mov.u32 %cdiw, {token}; setp.ne.u32 %cdip, %cdiw, 0;
            vote.sync.any.pred %cdip, %cdip, {mask}; @!%cdip bra {sound};
            {opcode} %cdiw, %cdiw, {lane}, {clamp}, {mask}; and.b32 %cdiw, %cdiw, 255;
            {sound}: mov.u32 {result}, %cdiw; {flag}"
        )
    }
}
