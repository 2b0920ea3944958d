//! The variables of the environment that the emulator reads.

use cudap_checks::Check;

/// The checks, with commas between them: `race`, `init`, `sync`, `nan` and `infinity`. The default is none.
pub const CHECKS: &str = "EMULATOR_CHECKS";
/// The seed of the scheduler. With 0, the default, warps take long turns in order.
pub const SEED: &str = "EMULATOR_SEED";
/// With 1 and a seed, random lanes fall behind the rest of their warp at any instruction.
pub const SPLIT_WARPS: &str = "EMULATOR_SPLIT_WARPS";
/// The file that the [log](crate::log) is added to. The default is the standard error.
pub const LOG: &str = "EMULATOR_LOG";
/// How many pages the race check's arena has. The default is 1024, and with 0 there is no arena.
pub const RACE_PAGES: &str = "EMULATOR_RACE_PAGES";
/// With 1, all launches have one `%gridid`, as the replays of a graph do.
pub const REPEAT_GRID_ID: &str = "EMULATOR_REPEAT_GRID_ID";
/// How many instructions the warps of a block may run before the launch fails. The default is 50 million.
pub const MAX_STEPS: &str = "EMULATOR_MAX_STEPS";
/// A folder that the PTX of each module and of each kernel's variant is written to.
pub const KEEP_PTX: &str = "EMULATOR_KEEP_PTX";

/// The number that a variable is set to.
pub(crate) fn number(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

pub(crate) fn checks() -> Vec<Check> {
    let named = |name: &str| {
        let found = Check::ALL.into_iter().find(|check| format!("{check:?}").eq_ignore_ascii_case(name));
        found.unwrap_or_else(|| panic!("{name} in {CHECKS} is not a check"))
    };
    std::env::var(CHECKS).unwrap_or_default().split(',').filter(|name| !name.is_empty()).map(named).collect()
}
