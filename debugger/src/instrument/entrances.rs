//! Where a thread first comes to a source line in optimised PTX.
//!
//! ptxas moves instructions out of branches and loops. So the first one that a line has in the machine code may stand
//! for PTX that only some of the line's threads run, and the text's own flow of control has to be followed.

use std::collections::{BTreeSet, HashMap};

use super::text::{self, Function, Text};

/// The file and the line of each inlined call that an instruction is inside, outermost first, and then its own.
type Chain = Vec<(u32, u32)>;

/// The chain of each line of the body.
fn chains(text: &Text, function: &Function) -> Vec<Chain> {
    let (mut by_place, mut current) = (HashMap::<Vec<&str>, Chain>::new(), Chain::new());
    let lines = text.lines[function.body.clone()].iter().map(|line| {
        if let Some((file, number, _)) = text::location(line) {
            let (own, call) = line.split_once("inlined_at").unwrap_or((line, ""));
            current = by_place.get(&call.split_whitespace().collect::<Vec<_>>()).cloned().unwrap_or_default();
            current.push((file, number));
            by_place.insert(
                own.split([',', ' ', '\t']).filter(|word| !word.is_empty()).skip(1).take(3).collect(),
                current.clone(),
            );
        }
        current.clone()
    });
    lines.collect()
}

/// The lines at which `function` first comes to the source line that its instruction at `line` has `depth` calls deep.
/// None if its flow of control cannot be followed.
pub(super) fn of(text: &Text, function: &Function, line: usize, depth: usize) -> Option<BTreeSet<usize>> {
    let (start, chains) = (function.body.start, chains(text, function));
    let wanted = chains[line - start].get(..=depth)?;
    let labels: HashMap<_, _> =
        function.body.clone().filter_map(|at| Some((text.lines[at].strip_suffix(':')?, at))).collect();
    let (mut found, mut seen, mut work) = (BTreeSet::new(), BTreeSet::new(), vec![start]);
    while let Some(from) = work.pop() {
        let Some(at) = text.code_from(function, from).filter(|at| seen.insert(*at)) else { continue };
        if chains[at - start].starts_with(wanted) {
            found.insert(at);
            continue;
        }
        let mut words = text.lines[at].split([' ', '\t', ';']).filter(|word| !word.is_empty()).peekable();
        let is_guarded = words.next_if(|word| word.starts_with('@')).is_some();
        let goes_on = match words.next().and_then(|opcode| opcode.split('.').next()) {
            // Labels in inline assembly are its own business.
            _ if text.is_nested(at) => true,
            Some("brx") => return None,
            Some("bra") => {
                work.push(*labels.get(words.next()?)?);
                is_guarded
            }
            Some("ret" | "exit") => is_guarded,
            _ => true,
        };
        work.extend(goes_on.then_some(at + 1));
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remainder_of_an_unrolled_loop_is_a_way_in() {
        let text = Text::parse(
            b".entry k()\n{\n.loc 1 4 1\n@%p1 bra $rest;\n$four:\n.loc 1 5 1\nadd a;\n.loc 1 4 1\nadd b;\n.loc 1 5 1\nadd c;\n\
              @%p2 bra $four;\n$rest:\n.loc 1 5 9\n.loc 1 1 1, function_name f, inlined_at 1 5 9\nadd d;\nret;\n}",
        );
        let found = |line, depth| {
            of(&text, &text.functions[0], line, depth).unwrap().iter().map(|at| &*text.lines[*at]).collect::<Vec<_>>()
        };
        assert_eq!((found(10, 0), found(15, 1)), (vec!["add a;", "add d;"], vec!["add d;"]));
    }
}
