//! The values that may differ from cuda-gdb's, and why.

use std::ops::RangeInclusive;

const ANYWHERE: RangeInclusive<u64> = 0..=u64::MAX;

/// The program (`*` for all), the paths (a trailing `*` matches a prefix), the lines, and the value that cudap must
/// show if the source determines it.
type KnownDifference = (&'static str, &'static str, RangeInclusive<u64>, Option<&'static str>);

#[rustfmt::skip]
const KNOWN_DIFFERENCES: &[KnownDifference] = &[
    // A cooperative group is a union. A block sets only `group`, and leaves the rest of `coalesced` uninitialised.
    ("*", "cta._data.coalesced.* block._data.coalesced.* threadBlockGroup._data.coalesced.*", ANYWHERE, None),
    // A grid keeps an address in those bytes, and a tile never sets this padding.
    ("*", "grid._data.coalesced.* tile32._data.coalesced._res", ANYWHERE, None),

    // All threads push and pop one stack, in no fixed order.
    ("newdelete", "s_data[* v", 124..=142, None),

    // The other warps of the block write these, and run on to their barrier while the debugger attaches.
    ("fp16ScalarProduct", "shArray[*", ANYWHERE, None),
    ("matrixMul_clang", "As[* Bs[*", ANYWHERE, None),

    // In this -rdc build cuda-gdb misreads the structs on the stack. `main` passes `Parameters(8, 16)`.
    ("cdpQuadtree", "params.max_depth", ANYWHERE, Some("8")),
    ("cdpQuadtree", "params.min_points_per_node", ANYWHERE, Some("16")),
    ("cdpQuadtree", "params.num_nodes_at_this_level", ANYWHERE, Some("1")),
    // The root's box is the unit square.
    ("cdpQuadtree", "center.x center.y", ANYWHERE, Some("0.5")),
    // The header gives a block the type 4, and a tile the type 1. This one is the first of four whole warps.
    ("cdpQuadtree", "cta._data.group.type tile32._data.coalesced.metaGroupSize", ANYWHERE, Some("4")),
    ("cdpQuadtree", "tile32._data.group.* tile32._data.coalesced.type tile32._data.coalesced.is_tiled", ANYWHERE, Some("1")),
    ("cdpQuadtree", "tile32._data.coalesced.size", ANYWHERE, Some("32")),
    ("cdpQuadtree", "tile32._data.coalesced.mask", ANYWHERE, Some("4294967295")),
    // These are declared without a value, and are first assigned in lines 323 and 324.
    ("cdpQuadtree", "range_begin", 314..=323, None),
    ("cdpQuadtree", "range_end", 314..=324, None),
];

/// Whether a scalar at a line may be shown as `ours`, though cuda-gdb has another value.
pub fn is_known_difference(program: &str, path: &str, line: u64, ours: &str) -> bool {
    let is_path = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == path, |start| path.starts_with(start));
    KNOWN_DIFFERENCES.iter().any(|(programs, paths, lines, right)| {
        ["*", program].contains(programs)
            && paths.split(' ').any(is_path)
            && lines.contains(&line)
            && right.map_or(ours != "missing", |right| right == ours)
    })
}
