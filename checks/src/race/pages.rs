//! Finding the page of the arena that has the shadow of a global address.
//!
//! Pages are handed out in turn, each under the next *ticket*. A slot of the table has the number of one of the program's pages and
//! its ticket. A launch has a *window* of as many tickets as there are pages, of which up to half were handed out before it began. So it
//! finds the pages of recent launches in place, and no two of the program's pages have one shadow for it.

use cudap_agent::shadow_header::OUT_OF_PAGES;
use cudap_agent::shadow_header::race_arena::{MAX_PAGES, SLOTS, SLOTS_AT, TICKETS_AT};

use super::stamp::HASH;
use crate::control::note_shortfall;

/// The ticket of a slot that is being filled.
const PENDING: u32 = 1;
/// The first real one. No window reaches back to a lower.
const FIRST_TICKET: u64 = MAX_PAGES;
/// How many slots are tried.
const PROBES: u32 = 16;

/// Code that puts the first ticket of a new launch's window in `%window`, for the arena at `%arena` with so many `%pages`. It uses `%a`.
pub(super) fn open_window() -> String {
    format!(
        "ld.volatile.global.u32 %window, [%arena+{TICKETS_AT}]; shr.u32 %a, %pages, 1; max.u32 %window, %window, %a; sub.u32 %window, %window, %a; add.u32 %window, %window, {FIRST_TICKET};"
    )
}

/// Code that replaces the number of one of the program's pages in `%index` by its ticket, or goes to `$out`. It has the arena in
/// `%cell`, and the window in `%window` and `%pages`. One lane takes a page for all of its warp that need it.
pub(super) fn find_ticket() -> String {
    let look = |how: &str| {
        format!(
            "ld.{how}.u64 %x, [%write+{SLOTS_AT}]; mov.b64 {{%c, %a}}, %x; sub.u32 %far, %c, %window; setp.lt.u32 %q, %far, %pages;
setp.eq.and.u32 %p, %a, %index, %q; @%p bra $found; @%q bra $taken;"
        )
    };
    format!(
        "mov.u32 %step, %index; and.b32 %apart, %index, {last}; mov.u32 %b, {PROBES};
$probe:
.pragma \"nounroll\";
mad.wide.u32 %write, %apart, 8, %cell; {cached}
$again:
{fresh} setp.eq.u32 %p, %c, {PENDING}; @%p bra $again;
ld.volatile.global.u32 %a, [%cell+{TICKETS_AT}]; add.u32 %a, %a, {FIRST_TICKET}; sub.u32 %a, %a, %window; setp.ge.u32 %p, %a, %pages; @%p bra $full;
activemask.b32 %a; match.any.sync.b64 %a, %write, %a; mov.u32 %c, %lanemask_lt; and.b32 %c, %c, %a; setp.eq.u32 %p, %c, 0;
@%p atom.global.cas.b64 %y, [%write+{SLOTS_AT}], %x, {PENDING}; @%p setp.eq.u64 %p, %y, %x;
@%p atom.global.add.u32 %c, [%cell+{TICKETS_AT}], 1; add.u32 %c, %c, {FIRST_TICKET}; mov.b64 %y, {{%c, %index}};
@%p st.volatile.global.u64 [%write+{SLOTS_AT}], %y; bra $again;
$taken:
mad.lo.u32 %step, %step, {HASH}, 1; shr.u32 %apart, %step, {spare_bits}; sub.u32 %b, %b, 1; setp.ne.u32 %p, %b, 0; @%p bra $probe;
$full:
{} bra $out;
$found:
mov.u32 %index, %c;",
        note_shortfall(OUT_OF_PAGES),
        cached = look("global"),
        fresh = look("volatile.global"),
        last = SLOTS - 1,
        spare_bits = 32 - SLOTS.ilog2(),
    )
}
