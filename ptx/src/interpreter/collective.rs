//! Instructions that the lanes of a warp run together.

use super::instruction::{EvaluateLane, LANES, Values};
use super::integer;
use super::types::{Modifiers, Type};

/// The lanes that take part and whose first operand `test` accepts.
fn lanes_where(all: &[Option<Values>; LANES], test: impl Fn(u64) -> bool) -> u64 {
    (0..LANES).filter(|lane| all[*lane].is_some_and(|[value, ..]| test(value))).map(|lane| 1 << lane).sum()
}

/// How many operands `operation` reads, with its mask, and what it gives.
pub fn semantics(operation: &str, modifiers: &mut Modifiers) -> Option<(usize, EvaluateLane)> {
    if operation == "elect" && modifiers.take("sync") {
        let elect = |lane: usize, all: &[Option<Values>; LANES]| {
            all.iter().position(Option::is_some).map(|leader| [leader as u64, (leader == lane).into(), 0, 0])
        };
        return Some((1, Box::new(elect)));
    }
    let ty = modifiers.take("sync").then(|| modifiers.ty())??;
    Some(match operation {
        "vote" => {
            let mode = modifiers.one_of(&["all", "any", "uni", "ballot"])?;
            let vote = move |_, all: &_| {
                let [ayes, noes] = [1, 0].map(|answer| lanes_where(all, |value| value & 1 == answer));
                let result = match mode {
                    "all" => (noes == 0).into(),
                    "any" => (ayes != 0).into(),
                    "uni" => (ayes == 0 || noes == 0).into(),
                    _ => ayes,
                };
                Some([result, 0, 0, 0])
            };
            (2, Box::new(vote))
        }
        "shfl" if ty == Type::Bits(32) => {
            let mode = modifiers.one_of(&["up", "down", "bfly", "idx"])?;
            (4, Box::new(move |lane, all| shuffle(mode, lane, all)))
        }
        "match" => {
            let needs_all = modifiers.one_of(&["all", "any"])? == "all";
            let matching = move |lane: usize, all: &[Option<Values>; LANES]| {
                let own = ty.integer(all[lane]?[0]);
                let same = lanes_where(all, |value| ty.integer(value) == own);
                Some(if needs_all && same != lanes_where(all, |_| true) { [0; 4] } else { [same, 1, 0, 0] })
            };
            (2, Box::new(matching))
        }
        "redux" if ty.format().is_none() => {
            let combine = integer::atomic(modifiers.one_of(&["add", "min", "max", "and", "or", "xor"])?, ty)?.evaluate;
            let reduce = move |_, all: &[Option<Values>; LANES]| {
                let mut values = all.iter().flatten();
                let first = *values.next()?;
                values.try_fold(first, |total, next| combine([total[0], next[0], 0, 0]))
            };
            (2, Box::new(reduce))
        }
        _ => return None,
    })
}

fn shuffle(mode: &str, lane: usize, all: &[Option<Values>; LANES]) -> Option<Values> {
    let ([own, b, c, _], lane) = (all[lane]?, lane as i64);
    let [distance, clamp, segment] = [b, c, c >> 8].map(|field| (field & 31) as i64);
    let bound = lane & segment | clamp & !segment;
    let source = match mode {
        "up" => lane - distance,
        "down" => lane + distance,
        "bfly" => lane ^ distance,
        _ => lane & segment | distance & !segment,
    };
    let is_inside = if mode == "up" { source >= bound } else { source <= bound };
    Some([if is_inside { all[source as usize]?[0] } else { own }, is_inside.into(), 0, 0])
}
