//! Checking copies and fills. With a gap after each allocation the driver would no longer refuse one that is too long.

use crate::driver::{self, Call, FUNCTIONS, INVALID_VALUE, Status};
use crate::hooks::{agent, is_wished, report};
use crate::roles::Shape;
use crate::shared::{BOUNDS, FREES, Kind, Report, State};

/// The first address and the length from there to the last.
type Span = (u64, u64);

/// How far `count` pieces of `size` reach if they start `pitch` apart.
fn reach(count: u64, pitch: u64, size: u64) -> u64 {
    if count == 0 || size == 0 { 0 } else { (count - 1).saturating_mul(pitch).saturating_add(size) }
}

/// The pointer of one side of a descriptor, given its `CUmemorytype`. An array has none.
fn pointer(kind: u64, host: u64, device: u64) -> Option<u64> {
    match kind as u32 {
        1 => Some(host),
        2 | 4 => Some(device),
        _ => None,
    }
}

/// The source and the destination.
fn spans(call: &Call, shape: Shape) -> Option<[Option<Span>; 2]> {
    let arguments @ [first, ..] = call.arguments;
    Some(match shape {
        Shape::Line { source, size } => [arguments[source], first].map(|start| Some((start, arguments[size]))),
        Shape::Fill(unit) => [None, Some((first, arguments[2].saturating_mul(unit)))],
        Shape::FillRows(unit) => {
            [None, Some((first, reach(arguments[4], arguments[1], arguments[3].saturating_mul(unit))))]
        }
        Shape::Plane => {
            let [sides @ .., width, height]: [u64; 16] = driver::read(first)?;
            [0, 1].map(|side| {
                let [x, y, kind, host, device, _, pitch] = sides.as_chunks().0[side];
                let start = pointer(kind, host, device)?.wrapping_add(y.wrapping_mul(pitch)).wrapping_add(x);
                Some((start, reach(height, pitch, width)))
            })
        }
        Shape::Volume => {
            let [sides @ .., width, height, depth]: [u64; 25] = driver::read(first)?;
            [0, 1].map(|side| {
                let [x, y, z, _, kind, host, device, _, _, pitch, rows] = sides.as_chunks().0[side];
                let row = z.wrapping_mul(rows).wrapping_add(y);
                let start = pointer(kind, host, device)?.wrapping_add(row.wrapping_mul(pitch)).wrapping_add(x);
                Some((start, reach(depth, pitch.saturating_mul(rows), reach(height, pitch, width))))
            })
        }
    })
}

/// The stream of a call that names one, which is its last argument.
fn stream(call: &Call, shape: Shape) -> Option<u64> {
    let index = match shape {
        Shape::Line { size, .. } => size + 1,
        Shape::Plane | Shape::Volume => 1,
        Shape::Fill(_) => 3,
        Shape::FillRows(_) => 5,
    };
    FUNCTIONS[call.number].name.contains("Async").then(|| call.stream(call.arguments[index]))
}

/// The wish that a span goes against, if it does.
fn offence((start, size): Span, stream: Option<u64>) -> Option<u64> {
    let leaving = agent().ledger.owner(start).filter(|block| size > 0 && block.record.state == State::Leaving);
    if let Some(block) = leaving {
        let context = crate::contexts::current();
        let mut agent = agent();
        driver::aside(|| agent.settle(None));
        if stream.is_some_and(|stream| agent.is_leaving(block.record.start, stream, context)) {
            return Some(FREES);
        }
    }
    let ledger = &agent().ledger;
    let mut record = ledger.owner(start).filter(|block| size > 0 && block.record.kind != Kind::Registered)?.record;
    while record.kind == Kind::Mapped
        && record.is_usable()
        && record.end() < start.saturating_add(size)
        && let Some(next) = ledger.owner(record.end()).filter(|next| next.record.is_usable())
    {
        record = next.record;
    }
    match record.state {
        State::Held => Some(FREES),
        _ => (record.is_usable() && start.saturating_add(size) > record.end()).then_some(BOUNDS),
    }
}

/// A bad one fails, as it does with no checker.
pub fn check(call: &Call, shape: Shape) -> Status {
    for (what, span) in [Report::Read, Report::Write].into_iter().zip(spans(call, shape).unwrap_or_default()) {
        if let Some(((start, size), wish)) = span.zip(span.and_then(|span| offence(span, stream(call, shape)))) {
            if is_wished(wish) {
                report(what, start, size);
            }
            return INVALID_VALUE;
        }
    }
    call.forward()
}
