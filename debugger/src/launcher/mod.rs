//! Jobs of srun, mpirun and torchrun: a process's place in one, the files that each rank writes, and sets of ranks.

mod files;
mod placement;
mod process_set;
mod roster;

pub use files::{RankFile, is_folder, is_rank_file};
pub use placement::{Placement, host_name, milliseconds, wait_for_other_ranks};
pub use process_set::{JobRanks, ProcessSet, RankRanges, gaps, ranges, run_name};
pub use roster::{JobRun, JobRuns, Member, MemberId, Roster};
