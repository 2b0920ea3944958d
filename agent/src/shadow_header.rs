//! The words on the GPU by which the checks of a context's kernels find their shadow memory.
//!
//! The header stays at one address for as long as its context. A kernel reads it once, as each thread starts.

/// The address of the race check's [arena](race_arena), or 0 while there is none.
pub const RACE_ARENA_AT: u64 = 0;
/// How many pages that has, as a power of two of 32 bits.
pub const RACE_PAGES_AT: u64 = 8;
/// A word of 32 bits in which kernels set a bit for each way in which they have had to check less.
pub const SHORTFALLS_AT: u64 = 12;
/// The address of the [area](init_area) of the check for uninitialised reads, or 0 while there is none.
pub const INIT_AREA_AT: u64 = 16;
/// A word of 32 bits that is set before the first launch of a graph. From then on, two launches may have one `%gridid`.
pub const HAS_REPLAYS_AT: u64 = 24;
/// How many bytes the header has. It starts as zeros.
pub const SIZE: u64 = 64;

/// A launch has touched more global memory than the arena has pages for.
pub const OUT_OF_PAGES: u32 = 1;
/// A launch has had no arena, no serial numbers for its threads, or no word of its own in the control block.
pub const LAUNCH_LEFT_OUT: u32 = 2;
/// A thread has passed more barriers than its clock can count.
pub const CLOCK_FULL: u32 = 4;
/// Another block has taken the shadow that tells which of a block's shared memory is unwritten.
pub const GRANULE_LOST: u32 = 1 << 16;

/// The layout of the race check's shadow memory. It starts as zeros, and only kernels write to it.
pub mod race_arena {
    /// A page is the shadow of so many bits of addresses.
    pub const PAGE_BITS: u32 = 16;
    /// Each 4 bytes of the program's have three words of 64 bits.
    pub const PAGE_SIZE: u64 = 6 << PAGE_BITS;
    /// Each thread of each launch takes one serial number, with its block rounded up to whole warps. Before they run out, the
    /// arena has to be made zeros again, while no kernel uses it.
    pub const SERIALS: u64 = 1 << 28;

    /// How many serial numbers have been taken, in 64 bits.
    pub const TAKEN_AT: u64 = 0;
    /// How many bytes of the ring have been handed out, in 64 bits.
    pub const RING_TAKEN_AT: u64 = 8;
    /// How many pages have been handed out, in 32 bits. They are taken in turn.
    pub const TICKETS_AT: u64 = 16;
    /// What warps and blocks have released, by their serial numbers.
    pub const RELEASES_AT: u64 = 256;
    /// How many records of that there are.
    pub const RELEASES: u64 = 1 << 16;
    /// The size of one.
    pub const RELEASE_SIZE: u64 = 64;
    /// A hash table with a word for each of the program's pages, which says where its shadow is.
    pub const SLOTS_AT: u64 = RELEASES_AT + RELEASES * RELEASE_SIZE;
    /// How many words that has.
    pub const SLOTS: u64 = 1 << 18;
    /// The pages come here. After them is the ring, at which blocks take turns for their shared memory.
    pub const PAGES_AT: u64 = SLOTS_AT + 8 * SLOTS;
    /// The fewest pages that an arena may have.
    pub const MIN_PAGES: u64 = 16;
    /// The most.
    pub const MAX_PAGES: u64 = 1 << 15;
    /// The ring is as large as the pages, up to so many. That is twice the shared memory of a large GPU.
    pub const RING_PAGES: u64 = 1024;

    /// The size of an arena with so many pages. The last bytes are for a misaligned access.
    pub const fn size(pages: u64) -> u64 {
        PAGES_AT + (pages + if pages < RING_PAGES { pages } else { RING_PAGES }) * PAGE_SIZE + 256
    }
}

/// The layout of what the check for uninitialised reads has besides the pages of its shadow.
pub mod init_area {
    /// A page is the shadow of so many bits of addresses. It has a byte for each of their bytes.
    pub const PAGE_BITS: u32 = 21;
    /// The shadow of a byte that nothing has written. That of one which is written is 0.
    pub const UNWRITTEN: u8 = 0xff;

    /// A slot for each page, by the low bits of its number. It has that number, and then the address of its shadow.
    pub const TABLE_AT: u64 = 0;
    /// How many slots there are.
    pub const SLOTS: u64 = 1 << 16;
    /// The size of one.
    pub const SLOT_SIZE: u64 = 16;
    /// A word of 32 bits that is set once global memory has been written with no mark in its shadow. All then counts as written.
    pub const SPOILED_AT: u64 = TABLE_AT + SLOTS * SLOT_SIZE;
    /// Where threads note the unwritten memory that they have read, in case they use the value.
    pub const ORIGINS_AT: u64 = SPOILED_AT + 256;
    /// How many such notes there are.
    pub const ORIGINS: u64 = 1 << 18;
    /// The size of one.
    pub const ORIGIN_SIZE: u64 = 16;
    /// A word of 64 bits for each granule, which names the block that has it.
    pub const OWNERS_AT: u64 = ORIGINS_AT + ORIGINS * ORIGIN_SIZE;
    /// The granules, which blocks take in turn as the shadow of their shared memory. All before these starts as zeros.
    pub const GRANULES_AT: u64 = OWNERS_AT + 8 * (GRANULES + BLOCK_GRANULES);
    /// At how many of them a block's may start.
    pub const GRANULES: u64 = 1 << 18;
    /// The most that one block takes.
    pub const BLOCK_GRANULES: u64 = 2048;
    /// One is the shadow of so many bits of addresses.
    pub const GRANULE_BITS: u32 = 8;
    /// The size of the whole area.
    pub const SIZE: u64 = GRANULES_AT + ((GRANULES + BLOCK_GRANULES) << GRANULE_BITS);
}
