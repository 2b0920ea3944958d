//! The metrics that `--metrics` always reads, by CUPTI's names. Nsight Compute has the same names.

pub const TIME: &str = "gpu__time_duration.sum";
pub const COMPUTE: &str = "sm__throughput.avg.pct_of_peak_sustained_elapsed";
pub const MEMORY: &str = "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed";
pub const DRAM: &str = "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed";
pub const L1: &str = "l1tex__throughput.avg.pct_of_peak_sustained_elapsed";
pub const L2: &str = "lts__throughput.avg.pct_of_peak_sustained_elapsed";
pub const OCCUPANCY: &str = "sm__warps_active.avg.pct_of_peak_sustained_active";
pub const L1_HITS: &str = "l1tex__t_sector_hit_rate.pct";
pub const L2_HITS: &str = "lts__t_sector_hit_rate.pct";

/// Each pair is for loads and for stores. A request is one instruction of one warp, and a sector has 32 bytes.
pub const GLOBAL_REQUESTS: [&str; 2] =
    ["l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum", "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum"];
pub const GLOBAL_SECTORS: [&str; 2] =
    ["l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum", "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"];
pub const LOCAL_SECTORS: [&str; 2] =
    ["l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum", "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum"];
/// Stores have no such count: on sm_90, CUPTI gives this same number for theirs.
pub const LOADED_BYTES: &str = "smsp__sass_data_bytes_mem_global_op_ld.sum";

/// A wavefront is one cycle of the shared memory banks. A conflict is a cycle beyond what an access should need.
pub const SHARED_CONFLICTS: &str = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum";
pub const SHARED_WAVEFRONTS: &str = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum";
pub const SHARED_LOAD: &str = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum.pct_of_peak_sustained_elapsed";

pub fn usual() -> Vec<String> {
    let single = [
        TIME,
        COMPUTE,
        MEMORY,
        DRAM,
        L1,
        L2,
        OCCUPANCY,
        L1_HITS,
        L2_HITS,
        SHARED_CONFLICTS,
        SHARED_WAVEFRONTS,
        SHARED_LOAD,
        LOADED_BYTES,
    ];
    let pairs = [GLOBAL_REQUESTS, GLOBAL_SECTORS, LOCAL_SECTORS];
    single.iter().chain(pairs.as_flattened()).map(|name| name.to_string()).collect()
}
