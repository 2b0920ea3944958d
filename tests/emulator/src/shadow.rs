//! The checks' shadow memory, which the agent keeps in a real run.

use cudap_agent::shadow_header::{self, race_arena};
use cudap_agent::table::{self, HostTable};
use cudap_agent::unwritten::Unwritten;
use cudap_checks::Check;

use crate::error::Result;
use crate::init_shadow::InitShadow;
use crate::memory::{Kind, Memory};
use crate::{log, settings};

pub struct Shadow {
    /// The address of the header.
    pub header: u64,
    /// The program's allocations, and where kernels find them.
    pub table: HostTable,
    pub table_at: u64,
    /// The bits of shortfalls that have been logged.
    shortfalls: u32,
    init: Option<InitShadow>,
}

impl Shadow {
    pub fn new(memory: &mut Memory, checks: &[Check]) -> Result<Self> {
        let header = memory.allocate(shadow_header::SIZE, Kind::Internal)?;
        let table_at = memory.allocate(table::SIZE, Kind::Internal)?;
        let pages = settings::number(settings::RACE_PAGES).unwrap_or(1024);
        if checks.contains(&Check::Race) && pages > 0 {
            let arena = memory.allocate(race_arena::size(pages), Kind::Internal)?;
            memory.write(header + shadow_header::RACE_ARENA_AT, &arena.to_le_bytes())?;
            memory.write(header + shadow_header::RACE_PAGES_AT, &(pages as u32).to_le_bytes())?;
            let has_replays = settings::number(settings::REPEAT_GRID_ID) == Some(1);
            memory.write(header + shadow_header::HAS_REPLAYS_AT, &[has_replays.into()])?;
        }
        let init = checks.contains(&Check::Init).then(|| InitShadow::new(memory, header)).transpose()?;
        Ok(Self { header, table: HostTable::default(), table_at, shortfalls: 0, init })
    }

    /// Changes what is known of unwritten memory, if that is checked for.
    pub fn follow(&mut self, change: impl FnOnce(&mut Unwritten)) {
        if let Some(init) = &mut self.init {
            change(&mut init.state);
        }
    }

    pub fn before_launch(&mut self, memory: &mut Memory) -> Result {
        for start in self.table.flush().into_iter().map(|chunk| chunk * table::CHUNK) {
            let bytes = self.table.words()[start..][..table::CHUNK].iter().flat_map(|word| word.to_le_bytes());
            memory.write(self.table_at + 8 * start as u64, &Vec::from_iter(bytes))?;
        }
        self.init.as_mut().map_or(Ok(()), |init| init.before_launch(memory))
    }

    pub fn after_launch(&mut self, memory: &mut Memory) -> Result {
        let mut bytes = [0; 4];
        bytes.copy_from_slice(memory.bytes(self.header + shadow_header::SHORTFALLS_AT, 4)?);
        let bits = u32::from_le_bytes(bytes);
        if std::mem::replace(&mut self.shortfalls, bits) != bits {
            log::write(log::SHORTFALLS, &[&bits.to_string()]);
        }
        Ok(())
    }
}
