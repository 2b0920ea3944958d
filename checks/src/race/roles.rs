//! What each statement means to the race check.

use cudap_ptx::analysis::{Access, AccessKind, Size, Unsupported};
use cudap_ptx::token::integer;
use cudap_ptx::{StateSpace, Statement};

use super::stamp::Kind;
use super::thread::MAX_VALUE;
use super::uses::Uses;
use crate::editor::{At, Editor};

/// Functions of the driver's that order nothing.
const PLAIN_CALLS: [&str; 2] = ["vprintf", "__assertfail"];
const WHOLE_WARP: &str = "0xffffffff";

/// Which threads a fence or an atomic is for. A cluster counts as the device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Block,
    Device,
}

/// An access that is checked.
#[derive(Debug, Clone, Copy)]
pub(super) struct Checked<'a> {
    pub access: Access<'a>,
    pub size: u64,
    pub kind: Kind,
    /// Whether the thread may act on what another has written there.
    pub observes: bool,
    /// Whether it may compare that with something.
    pub tests: bool,
    /// Whether it lands only at a later wait.
    pub is_async: bool,
    /// For an atomic that changes nothing if its operand is 0: the type and the operand. Programs read flags in that way.
    pub operand: Option<(&'a str, &'a str)>,
}

/// One thing that a statement does.
#[derive(Debug, Clone, Copy)]
pub(super) enum Role<'a> {
    Access(Checked<'a>),
    /// A barrier of all the block's threads, with its number.
    BlockBarrier(&'a str),
    /// A barrier of the lanes of this mask.
    WarpBarrier(&'a str),
    /// An instruction that a whole warp runs as one, and that is so between two barriers of the warp.
    WarpAccess,
    /// It publishes the thread's earlier accesses.
    Release(Scope),
    /// It waits for what others have released.
    Acquire,
    /// It exchanges values between lanes, and so may pass on what one has acquired.
    Exchange,
    /// A compare-and-swap, which may take a lock. It has the scope if it needs no fence after it.
    MayLock(Option<Scope>),
    CommitCopies,
    /// A wait for all asynchronous copies but those of so many last commits.
    AwaitCopies(Option<i64>),
    /// Something that cannot be modelled.
    Unchecked(Gap),
}

/// What the check cannot model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Gap {
    #[error("{0}")]
    Instruction(Unsupported),
    #[error("a bulk copy")]
    BulkCopy,
    #[error("an access to another block's shared memory")]
    DistributedShared,
    #[error("a store of more than 16 bytes")]
    WideStore,
    #[error("the time at which a copy lands that signals an mbarrier")]
    CopyToBarrier,
    #[error("the accesses of a function that is called through a pointer")]
    IndirectAccess,
    #[error("all of a kernel that synchronises in a function which is called through a pointer")]
    IndirectOrder,
    #[error("all of a kernel that cancels blocks")]
    CancelledBlocks,
}

impl Role<'_> {
    /// Whether leaving it out could make ordered accesses look concurrent.
    pub fn orders(&self) -> bool {
        match self {
            Self::Access(checked) => checked.observes && (checked.tests || checked.kind.is_atomic()),
            Self::Unchecked(_) | Self::MayLock(_) | Self::Exchange => false,
            _ => true,
        }
    }
}

fn scope_of(statement: &Statement) -> Scope {
    if statement.has("cta") { Scope::Block } else { Scope::Device }
}

/// For a barrier of the block that names how many threads take part: its number.
pub(super) fn counted_barrier<'a>(statement: &Statement<'a>) -> Option<&'a str> {
    let is_barrier = matches!(statement.operation(), "bar" | "barrier") && !statement.has("warp");
    let (number, others) = if statement.has("red") { (1, 3) } else { (0, 1) };
    (is_barrier && statement.operands.len() > others).then(|| statement.operands[number])
}

/// See [`Checked::operand`].
fn may_only_read<'a>(statement: &Statement<'a>) -> Option<(&'a str, &'a str)> {
    let ty = ["u32", "s32", "b32", "u64", "b64"].into_iter().find(|it| statement.has(it))?;
    let operand = statement.operands.get(2).filter(|it| integer(it).is_none_or(|number| number == 0))?;
    (statement.operation() == "atom" && (statement.has("add") || statement.has("or"))).then_some((ty, *operand))
}

fn accesses<'a>(editor: &Editor<'a>, at: At<'a>, uses: &Uses<'a>) -> Vec<Role<'a>> {
    let statement = at.statement;
    let has_any = |modifiers: &[&str]| modifiers.iter().any(|it| statement.has(it));
    let all = match Access::of(statement, &editor.graph.bodies[at.function]) {
        Ok(all) => all,
        Err(Unsupported::Texture) => return Vec::new(),
        Err(Unsupported::ClusterCancel) => return vec![Role::Unchecked(Gap::CancelledBlocks)],
        Err(what) => return vec![Role::Unchecked(Gap::Instruction(what))],
    };
    let role = |access: Access<'a>| {
        let access = access.narrowed(statement, uses.names(at.function));
        let (is_copy, is_write) = (statement.operation() == "cp", access.kind == AccessKind::Write);
        let size = match access.size {
            _ if statement.has("bulk") => return Role::Unchecked(Gap::BulkCopy),
            _ if statement.opcode.contains("shared::cluster") || statement.has("async") && !is_copy => {
                return Role::Unchecked(Gap::DistributedShared);
            }
            Size::Fixed(size) if is_write && size > MAX_VALUE => return Role::Unchecked(Gap::WideStore),
            Size::Fixed(size) => size,
            // A copy that may read less than it writes. Its first byte is checked.
            Size::In(_) => 1,
        };
        let is_volatile = !is_copy && has_any(&["volatile", "cg", "cv", "wt"]);
        let is_load = statement.operation() == "ld";
        let is_tested = is_volatile && is_load && uses.may_be_tested(at);
        let kind = match scope_of(statement) {
            _ if access.kind != AccessKind::Atomic && !has_any(&["relaxed", "acquire", "release"]) => {
                if is_load && (is_tested && !uses.is_element(at, access.base) || uses.is_expected_by_swap(at)) {
                    Kind::Flag
                } else if is_volatile {
                    Kind::Volatile
                } else {
                    Kind::Plain
                }
            }
            Scope::Block => Kind::BlockAtomic,
            Scope::Device => Kind::DeviceAtomic,
        };
        let observes = match statement.operation() {
            "atom" => uses.is_used(at) || has_any(&["acquire", "acq_rel"]),
            _ => is_load && (kind.is_atomic() || is_tested),
        };
        let tests = observes && uses.may_be_tested(at);
        Role::Access(Checked {
            access,
            size,
            kind,
            observes,
            tests,
            is_async: is_copy && is_write,
            operand: may_only_read(statement),
        })
    };
    let is_shared_by_threads = |access: &Access| {
        let space = editor.named_space(at, access).unwrap_or(access.space);
        matches!(space, StateSpace::Generic | StateSpace::Global | StateSpace::Shared) && access.size != Size::Fixed(0)
    };
    all.into_iter().filter(is_shared_by_threads).map(role).collect()
}

/// What a statement does, in order.
pub(super) fn of<'a>(editor: &Editor<'a>, at: At<'a>, uses: &Uses<'a>) -> Vec<Role<'a>> {
    let statement = at.statement;
    let (has, first) = (|modifier| statement.has(modifier), statement.operands.first().copied());
    let is_unknown = |callee| {
        let is_pointer = editor.graph.bodies[at.function].declaration(statement.scope, callee).is_some();
        !is_pointer && editor.graph.index_of(callee).is_none() && !PLAIN_CALLS.contains(&callee)
    };
    let arrival = Role::Release(if statement.opcode.contains("cluster") { Scope::Device } else { Scope::Block });
    match statement.operation() {
        "bar" if has("warp") => vec![Role::WarpBarrier(first.unwrap_or(WHOLE_WARP))],
        "bar" | "barrier" if has("arrive") => vec![arrival],
        "barrier" if has("cluster") => vec![Role::Acquire],
        "bar" | "barrier" if counted_barrier(statement).is_some() => vec![arrival, Role::Acquire],
        "bar" | "barrier" => {
            Vec::from_iter(statement.operands.get(usize::from(has("red"))).map(|it| Role::BlockBarrier(it)))
        }
        "membar" | "fence" if has("proxy") && !has("release") => Vec::new(),
        "membar" | "fence" => vec![Role::Release(scope_of(statement))],
        "mbarrier" => {
            let arrives = (has("arrive") || has("arrive_drop") || has("complete_tx")).then_some(arrival);
            let waits = (has("test_wait") || has("try_wait")).then_some(Role::Acquire);
            // Only its initialisation can race with its uses.
            let (direction, kind) =
                if has("init") { (AccessKind::Write, Kind::Plain) } else { (AccessKind::Read, Kind::BlockAtomic) };
            let own = accesses(editor, at, uses).into_iter().filter_map(|role| match role {
                Role::Access(it) => {
                    Some(Role::Access(Checked { access: Access { kind: direction, ..it.access }, kind, ..it }))
                }
                _ => None,
            });
            own.chain(arrives).chain(waits).collect()
        }
        "shfl" | "vote" | "match" | "redux" => vec![Role::Exchange],
        "mapa" => vec![Role::Unchecked(Gap::DistributedShared)],
        "cp" if has("bulk") && (has("commit_group") || has("wait_group")) => Vec::new(),
        "cp" if has("commit_group") => vec![Role::CommitCopies],
        "cp" if has("wait_group") || has("wait_all") => vec![Role::AwaitCopies(first.and_then(integer))],
        "cp" if has("mbarrier") && has("arrive") => {
            vec![Role::AwaitCopies(None), arrival, Role::Unchecked(Gap::CopyToBarrier)]
        }
        // The heap hands one thread's memory to another, for example.
        "call" if statement.call().is_some_and(|call| is_unknown(call.callee)) => {
            vec![Role::Release(Scope::Device), Role::Acquire]
        }
        operation => {
            let releases = (has("release") || has("acq_rel")).then(|| Role::Release(scope_of(statement)));
            let is_matrix = matches!(operation, "ldmatrix" | "stmatrix").then_some(Role::WarpAccess);
            let acquires = (has("acquire") || has("acq_rel")).then(|| scope_of(statement));
            let locks = (has("cas") && !has("b128") && uses.is_used(at)).then_some(Role::MayLock(acquires));
            releases.into_iter().chain(is_matrix).chain(accesses(editor, at, uses)).chain(locks).collect()
        }
    }
}
