//! The search for the first NaN in the results of PyTorch's operations, whose kernels cannot be recompiled.
//!
//! The agent observes each operation that the program itself calls, and so knows the type and the layout of its tensors. After
//! one that has launched kernels it launches its own in the same stream, which reports through the mailbox. Nothing waits for it.

mod kernel;
mod library;
mod node;
mod operation;
mod queue;
mod scans;
mod schema;
mod settings;
#[cfg(test)]
mod tests;
mod values;
mod view;

use std::cell::RefCell;
use std::sync::{Once, OnceLock};

use foldhash::{HashMap, HashSet};
use library::{Library, Record, Scope};
use node::Node;
use operation::Operation;
use schema::Schema;
use values::{Operand, Tensor};
pub use view::Format;
use view::View;

use crate::directory::{CUDAP_DIRECTORY, is_enabled, note_gap};
use crate::interner::Interner;
use crate::kernels::{Kernel, Signature};
use crate::shared::{CHECK_NANS, FOLLOW_KERNELS, NO_OPERATIONS, Output, Protection, Site, UNREAD_TENSORS};
use crate::stacks;
use crate::state::{agent, is_forked_child};

/// What the agent keeps of operations.
pub struct Operations {
    /// By their addresses.
    schemas: HashMap<u64, Option<&'static Schema<'static>>>,
    node_names: HashSet<&'static str>,
    sites: Interner<Site>,
    outputs: Interner<Output>,
    /// The kernels that they have launched.
    pub kernels: HashSet<&'static Signature>,
}

impl Default for Operations {
    fn default() -> Self {
        let (sites, outputs) = (Interner::new(&CUDAP_DIRECTORY.sites), Interner::new(&CUDAP_DIRECTORY.outputs));
        Self {
            schemas: HashMap::default(),
            node_names: HashSet::default(),
            sites,
            outputs,
            kernels: HashSet::default(),
        }
    }
}

/// What one thread is in.
#[derive(Default)]
struct Running {
    /// The outermost operation. What that calls is its own business.
    operation: Option<Operation>,
    /// Innermost last, since a node may run a backward pass of its own.
    nodes: Vec<Node>,
    /// The node whose gradients are being handed on.
    ended: Option<Node>,
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

fn with_running(work: impl FnOnce(&Library, &mut Running)) {
    thread_local!(static RUNNING: RefCell<Running> = RefCell::default());
    if let Some(library) = LIBRARY.get().filter(|_| is_enabled(FOLLOW_KERNELS) && !is_forked_child()) {
        // It may be gone as the thread ends, and a tensor's getter may run Python code.
        let _ = RUNNING.try_with(|running| running.try_borrow_mut().map(|mut running| work(library, &mut running)));
    }
}

/// The index of the site of an operation or a node that the calling thread runs.
fn site(name: &'static str) -> u32 {
    let (mut agent, stack) = stacks::capture_for_tensor();
    agent
        .operations
        .sites
        .intern(&Site { name: crate::python::address_and_length(name.as_bytes()), stack: stack.into() })
}

/// The views of `tensors`, each with the index of its description.
fn outputs(tensors: &[Tensor]) -> Vec<View> {
    let outputs = &mut agent().operations.outputs;
    tensors.iter().map(|tensor| View { output: outputs.intern(&tensor.layout), ..tensor.view }).collect()
}

/// None for an operation that is not PyTorch's own. A collective's results come from other ranks, and at any time.
fn schema(library: &Library, record: Record) -> Option<&'static Schema<'static>> {
    let address = library.schema(record).filter(|_| library.name(&record).to_bytes().starts_with(b"aten::"))?;
    let known = agent().operations.schemas.get(&address).copied();
    known.unwrap_or_else(|| {
        let schema = library.schema_text(record).and_then(Schema::parse).map(|schema| &*Box::leak(schema.into()));
        schema.is_none().then(|| note_gap(NO_OPERATIONS));
        *agent().operations.schemas.entry(address).or_insert(schema)
    })
}

unsafe extern "C" fn start_operation(result: &mut u64, record: Record) -> &mut u64 {
    with_running(|library, running| {
        if let Some(schema) = running.operation.is_none().then(|| schema(library, record)).flatten() {
            settings::note_operation(schema.name);
            // SAFETY: this is that call.
            running.operation = unsafe { Operation::start(library, record, schema) };
        }
    });
    *result = 0;
    result
}

unsafe extern "C" fn end_operation(record: Record, _: u64) {
    with_running(|library, Running { operation, nodes, .. }| {
        operation.take_if(|own| own.record == record).into_iter().for_each(|own| own.end(library, nodes.last_mut()));
    });
}

unsafe extern "C" fn start_node(result: &mut u64, record: Record) -> &mut u64 {
    with_running(|library, running| {
        let (name, names) = (library.name(&record).to_string_lossy(), &mut agent().operations.node_names);
        let name = names.get(&*name).copied().unwrap_or_else(|| name.into_owned().leak());
        names.insert(name);
        running.nodes.extend(Node::new(record, name));
    });
    *result = 0;
    result
}

unsafe extern "C" fn end_node(record: Record, _: u64) {
    with_running(|_, running| running.ended = running.nodes.pop_if(|node| node.record == record));
}

/// Starts to observe the operations, if that is wanted and has not been done. PyTorch must have been initialised.
pub fn observe() {
    static STARTED: Once = Once::new();
    if is_enabled(CHECK_NANS) {
        STARTED.call_once(|| match Library::find() {
            Some(library) => {
                let library = LIBRARY.get_or_init(|| library);
                library.observe(Scope::Operation, start_operation, end_operation);
                library.observe(Scope::Node, start_node, end_node);
            }
            None => note_gap(NO_OPERATIONS),
        });
    }
}

/// For a kernel that the calling thread is about to launch, before cudap is asked about it.
pub fn note_kernel(kernel: &Kernel) {
    with_running(|_, running| agent().operations.kernels.extend(running.operation.as_ref().map(|_| kernel.signature)));
}

/// For one that it launches.
pub fn note_launch(kernel: &Kernel) {
    if matches!(kernel.protection, Protection::Canaries | Protection::Outputs) {
        with_running(|_, running| running.operation.iter_mut().for_each(|operation| operation.has_launched = true));
    }
}

/// For a gradient that the backward pass hands to the next node.
///
/// # Safety
/// `tensor` must be a `TensorImpl` that is alive.
pub unsafe fn note_gradient(tensor: u64) {
    with_running(|library, running| {
        // SAFETY: the caller's promise.
        match running.ended.as_ref().and_then(|node| Some((node, unsafe { library.tensor(tensor) }?))) {
            Some((node, Operand::Tensor(gradient))) => node.confirm(library, gradient),
            Some((_, Operand::Opaque | Operand::Unreadable)) => note_gap(UNREAD_TENSORS),
            _ => {}
        }
    });
}

/// Notes that the calling thread has handed on all gradients of its node.
pub fn leave_node() {
    with_running(|_, running| running.ended = None);
}
