//! Putting variants into executable graphs.
//!
//! A node of an executable graph can be given another kernel, but only by the handle that it has in the graph which the
//! executable was made from, and only with all of its parameters. So that graph is kept for as long as the executable,
//! and the agent has a copy of each kernel node's parameters.

use foldhash::{HashMap, HashSet};

use crate::call::{SUCCESS, Status};
use crate::directory::{epoch, note_gap};
use crate::driver::Context;
use crate::driver::graph::{self, Graph, KernelNodeParameters, Node};
use crate::driver::module::Function;
use crate::kernels::Kernel;
use crate::shared::{GRAPH_WITHOUT_CANARIES, Protection};
use crate::state::{Agent, agent};
use crate::tensors::GraphInput;
use crate::unwritten::Ranges;
use crate::{own_kernels, shadow, tensors, variants};

/// One kernel node, as the program has set it.
pub struct KernelNode {
    /// The nodes whose graphs it is in, outermost first, and then itself.
    path: Vec<Node>,
    /// Whether that last handle is one by which the executable knows it.
    can_change: bool,
    given: KernelNodeParameters,
    context: Context,
    /// The bytes of each parameter.
    values: Vec<Box<[u8]>>,
    /// What the executable has in the place of the kernel.
    variant: Option<Function>,
    protection: Protection,
    /// Whether what the executable has is sure to be checked.
    has_checks: bool,
    /// The tensors that it is given, and that the program has to keep.
    inputs: Vec<GraphInput>,
}

struct Executable {
    source: Graph,
    nodes: Vec<KernelNode>,
    /// The epoch for which its variants were chosen.
    epoch: u64,
}

#[derive(Default)]
pub struct Graphs {
    executables: HashMap<u64, Executable>,
    /// The sources of executables that the program has destroyed.
    released: HashSet<Graph>,
    /// The graphs of each conditional node. The driver tells them only when the node is made.
    pub bodies: HashMap<Node, Vec<Graph>>,
    /// The memory that copies and fills in any graph write to, if uninitialised reads are checked for.
    pub targets: Ranges,
    /// Whether some graph has a node of which it is not known where it writes.
    has_unknown_node: bool,
}

impl KernelNode {
    /// # Safety
    /// `given` must be what the driver has accepted for a node.
    pub unsafe fn new(path: Vec<Node>, given: KernelNodeParameters) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let context = if given.context == 0 { Context::current().ok()? } else { Context::from_raw(given.context) };
            (!own_kernels::is_own_kernel(given.function)).then_some(())?;
            let (can_change, protection) = (!path.last()?.is_device_updatable(), Protection::Table);
            let (values, variant, has_checks, inputs) = Default::default();
            let mut node = Self { path, can_change, given, context, values, variant, protection, has_checks, inputs };
            let signature = node.kernel()?.signature;
            let values = signature.values(given.parameters, given.extra);
            node.values = values.map(|value| value.map(Into::into)).collect::<Option<_>>()?;
            node.inputs = tensors::graph_inputs(signature, node.values.iter().map(|value| &**value));
            Some(node)
        }
    }

    fn kernel(&self) -> Option<Kernel> {
        let KernelNodeParameters { function, kernel, .. } = self.given;
        let handle = if function == 0 { kernel } else { function };
        // Only a `CUkernel` tells which library it is from.
        let owner = agent().kernels.libraries.get(&kernel).copied().filter(|_| function != 0);
        owner.into_iter().for_each(|library| _ = agent().kernels.parts.entry(function).or_insert(library));
        // SAFETY: the program has given it for a node, and has to keep it loaded for as long as it launches that.
        unsafe { Kernel::find(handle, self.context) }
    }

    /// Makes it run `variant`, or else its kernel, in its graph or in an `executable`.
    fn set(&mut self, executable: Option<u64>, variant: Option<Function>) -> Result<(), Status> {
        let values: Vec<_> = self.values.iter().map(|value| value.as_ptr()).collect();
        let mut new =
            KernelNodeParameters { parameters: values.as_ptr().expose_provenance() as u64, extra: 0, ..self.given };
        variant.into_iter().for_each(|variant| (new.function, new.kernel) = (variant.raw(), 0));
        // SAFETY: a variant has the parameters of its kernel. The node and the executable are alive.
        self.context.enter(|| unsafe { self.path[self.path.len() - 1].set_kernel(executable, new) })?;
        self.variant = variant;
        Ok(())
    }

    /// Gives it the variant that cudap wants now, or tells cudap that it cannot have that.
    fn update(&mut self, executable: Option<u64>) {
        let Some(mut kernel) = self.kernel() else { return };
        let wanted = kernel.variant();
        self.protection = kernel.protection;
        if wanted == self.variant {
        } else if executable.is_some() && !self.can_change {
            variants::report_irreplaceable(&kernel);
        } else if let Err(status) = self.set(executable, wanted) {
            variants::report_refusal(&kernel, status);
        }
        self.has_checks = wanted == self.variant && kernel.has_checks(wanted.is_some());
    }
}

/// The kernel nodes of `graph` and of the graphs in it. `path` leads to it.
fn kernel_nodes(graph: Graph, path: &[Node]) -> Vec<KernelNode> {
    let of_node = |node: Node| {
        let path = [path, &[node]].concat();
        let graphs = match node.kind() {
            Ok(graph::KERNEL) => {
                // SAFETY: the driver has just given them.
                let copy = |given| unsafe { KernelNode::new(path, given) };
                let found = node.kernel_parameters().ok().and_then(copy);
                agent().graphs.has_unknown_node |= found.is_none();
                return Vec::from_iter(found);
            }
            Ok(graph::MEMORY_OPERATIONS) => {
                agent().graphs.has_unknown_node = true;
                Vec::new()
            }
            Ok(graph::CHILD_GRAPH) => Vec::from_iter(node.child_graph()),
            Ok(graph::CONDITIONAL) => agent().graphs.bodies.get(&node).cloned().unwrap_or_default(),
            _ => Vec::new(),
        };
        graphs.into_iter().flat_map(|graph| kernel_nodes(graph, &path)).collect()
    };
    graph.nodes().into_iter().flat_map(of_node).collect()
}

/// Has `graph` hold the variants while `copy` makes an executable's nodes from it. Gives its status, and those nodes.
fn copy_with_variants(graph: Graph, path: &[Node], copy: impl FnOnce() -> Status) -> (Status, Vec<KernelNode>) {
    let mut nodes = kernel_nodes(graph, path);
    nodes.iter_mut().for_each(|node| node.update(None));
    let status = copy();
    for node in nodes.iter_mut().filter(|node| node.variant.is_some()) {
        let variant = node.variant;
        // The driver has accepted these parameters before.
        let _ = node.set(None, None);
        node.variant = variant;
    }
    (status, nodes)
}

/// `epoch`, unless a variant for one of the nodes has had to be postponed.
fn settled(nodes: &[KernelNode], epoch: u64) -> u64 {
    if nodes.iter().filter_map(KernelNode::kernel).all(|kernel| kernel.is_decided()) { epoch } else { 0 }
}

/// For a call that makes an executable of `source`, and then gives its handle.
pub fn instantiate(source: Graph, call: impl FnOnce() -> Status, made: impl FnOnce() -> Option<u64>) -> Status {
    let epoch = epoch();
    let (status, nodes) = copy_with_variants(source, &[], call);
    let (made, epoch) = ((status == SUCCESS).then(made).flatten(), settled(&nodes, epoch));
    agent().graphs.executables.extend(made.map(|made| (made, Executable { source, nodes, epoch })));
    status
}

/// For a call that gives an executable the nodes of `graph`: all of its own, or those in its `child`. The driver does not
/// tell which node has got which, so these can be changed only by the next such call.
pub fn update(executable: u64, child: Option<Node>, graph: Graph, call: impl FnOnce() -> Status) -> Status {
    let (status, mut nodes) = copy_with_variants(graph, child.as_slice(), call);
    if let Some(own) = agent().graphs.executables.get_mut(&executable).filter(|_| status == SUCCESS) {
        nodes.iter_mut().for_each(|node| node.can_change &= graph == own.source);
        own.nodes.retain(|node| child.is_some_and(|child| !node.path.contains(&child)));
        own.nodes.append(&mut nodes);
    }
    status
}

/// Notes that the program has set one node of an executable.
pub fn note_node(executable: u64, mut new: KernelNode) {
    let mut agent = agent();
    let Some(own) = agent.graphs.executables.get_mut(&executable) else { return };
    let old = own.nodes.iter().position(|old| old.path.last() == new.path.last()).map(|at| own.nodes.swap_remove(at));
    new.path = old.map_or(new.path, |old| old.path);
    own.nodes.push(new);
    own.epoch = 0;
}

/// Brings an executable's variants up to date before its launch, and gives the number of its kernels.
pub fn prepare(executable: u64) -> u64 {
    let epoch = epoch();
    let mut nodes = match agent().graphs.executables.get_mut(&executable) {
        Some(own) if own.epoch != epoch => std::mem::take(&mut own.nodes),
        own => return own.map_or(1, |own| own.nodes.len() as u64),
    };
    nodes.iter_mut().for_each(|node| node.update(Some(executable)));
    let (count, epoch) = (nodes.len() as u64, settled(&nodes, epoch));
    agent().graphs.executables.entry(executable).and_modify(|own| (own.nodes, own.epoch) = (nodes, epoch));
    count
}

/// For the launch of an executable: the serial numbers that its kernels with checks take, if it has any, and whether it may
/// write with no check seeing that.
pub fn checks(executable: u64) -> (Option<u64>, bool) {
    let Agent { graphs, backlog, .. } = &*agent();
    let Some(own) = graphs.executables.get(&executable) else { return (None, true) };
    let users = own.nodes.iter().filter(|node| node.protection == Protection::Table);
    let serials = users.map(|node| shadow::serials(node.given.shape));
    let is_all_seen = own.nodes.iter().all(|node| node.has_checks);
    (serials.reduce(u64::saturating_add), !is_all_seen || graphs.has_unknown_node || backlog.has_unseen_launches)
}

/// Reports the freed tensors that an executable is about to use, and says whether its kernels need the table.
pub fn check_inputs(executable: u64) -> bool {
    let mut guard = agent();
    let agent = &mut *guard;
    agent.tensors.graph_events += 1;
    let Some(own) = agent.graphs.executables.get_mut(&executable) else { return true };
    let stale = own.nodes.iter_mut().flat_map(|node| agent.tensors.take_stale(&mut node.inputs, node.protection));
    let stale: Vec<_> = stale.collect();
    let has = |protection| own.nodes.iter().any(|node| node.protection == protection);
    let needs_table = has(Protection::Table);
    if !agent.tensors.has_pools && has(Protection::Canaries) {
        note_gap(GRAPH_WITHOUT_CANARIES);
    }
    drop(guard);
    stale.into_iter().for_each(tensors::report_stale);
    needs_table
}

impl Graphs {
    /// Notes that a node is gone from its graph.
    pub fn forget_node(&mut self, gone: Node) {
        let nodes = self.executables.values_mut().flat_map(|executable| &mut executable.nodes);
        nodes.for_each(|node| node.can_change &= !node.path.contains(&gone));
    }

    /// For a graph that the program destroys. Says whether that has to wait for its executables.
    pub fn release(&mut self, graph: Graph) -> bool {
        self.executables.values().any(|executable| executable.source == graph) && self.released.insert(graph)
    }

    /// Forgets an executable, and gives its source if that is now to be destroyed.
    pub fn remove(&mut self, executable: u64) -> Option<Graph> {
        let source = self.executables.remove(&executable)?.source;
        (self.released.remove(&source) && !self.release(source)).then_some(source)
    }
}
