//! The methods of cooperative groups that follow from a thread's coordinates. Their own code is always inlined.

use super::{Query, builtin_type};
use crate::symbols::{Type, names};

const THREAD_IN_BLOCK: &str = "(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z))";
const BLOCK_SIZE: &str = "blockDim.x * blockDim.y * blockDim.z";
const BLOCK_IN_GRID: &str = "(blockIdx.x + gridDim.x * (blockIdx.y + 1ull * gridDim.y * blockIdx.z))";
const GRID_SIZE: &str = "1ull * gridDim.x * gridDim.y * gridDim.z";

/// What `group.method()` stands for, where `ty` is the group's type.
pub(super) fn method(ty: &Type, method: &str) -> Option<Query> {
    let tile = || names::literal_value(names::split_template(ty.class.as_ref()?.name())?.1.first()?);
    let text = match (ty.identifier(), method) {
        ("thread_block", "thread_rank") => THREAD_IN_BLOCK.into(),
        ("thread_block", "size" | "num_threads") => BLOCK_SIZE.into(),
        ("thread_block", "thread_index") => "threadIdx".into(),
        ("thread_block", "group_index") | ("grid_group", "block_index") => "blockIdx".into(),
        ("thread_block", "dim_threads" | "group_dim") => "blockDim".into(),
        ("thread_block_tile", "thread_rank") => format!("{THREAD_IN_BLOCK} % {}u", tile()?),
        ("thread_block_tile", "size" | "num_threads") => format!("{}u", tile()?),
        ("grid_group", "thread_rank") => format!("{BLOCK_IN_GRID} * ({BLOCK_SIZE}) + {THREAD_IN_BLOCK}"),
        ("grid_group", "size" | "num_threads") => format!("{GRID_SIZE} * ({BLOCK_SIZE})"),
        ("grid_group", "block_rank") => BLOCK_IN_GRID.into(),
        ("grid_group", "num_blocks") => GRID_SIZE.into(),
        ("grid_group", "dim_blocks" | "group_dim") => "gridDim".into(),
        _ => return None,
    };
    Query::parse(&text, &builtin_type).ok()
}
