//! One graph, whose executable has one kernel node at most.

use std::sync::Mutex;

use crate::late_attach::exports;

/// The handle of that node.
const NODE: u64 = 1;

/// The words of a `CUDA_KERNEL_NODE_PARAMS`: the function, the grid and the block in three, and in the sixth the parameters.
type Parameters = [u64; 9];

/// The node in the graph, and in the executable.
static NODES: Mutex<[Option<Parameters>; 2]> = Mutex::new([None; 2]);

/// It keeps the parameters that the node was made with.
fn set(index: usize, new: &Parameters) -> u32 {
    NODES.lock().unwrap()[index].get_or_insert(*new)[0] = new[0];
    0
}

exports! {
    [cuGraphCreate] (made: &mut u64) { *made = 1; 0 }
    [cuGraphAddKernelNode_v2] (_: u64, _: u64, _: u64, _: u64, new: &Parameters) { set(0, new) }
    [cuGraphKernelNodeSetParams_v2] (_: u64, new: &Parameters) { set(0, new) }
    [cuGraphExecKernelNodeSetParams_v2] (_: u64, _: u64, new: &Parameters) { set(1, new) }
    [cuGraphKernelNodeGetParams_v2] (_: u64, own: &mut Parameters) { *own = NODES.lock().unwrap()[0].unwrap(); 0 }
    [cuGraphNodeGetType] (_: u64, kind: &mut u32) { *kind = 0; 0 }
    [cuGraphGetNodes] (_: u64, first: Option<&mut u64>, count: &mut u64) {
        *count = NODES.lock().unwrap()[0].is_some().into();
        first.into_iter().for_each(|first| *first = NODE);
        0
    }
    [cuGraphInstantiateWithFlags] (made: &mut u64) {
        let mut nodes = NODES.lock().unwrap();
        (nodes[1], *made) = (nodes[0], 1);
        0
    }
    [cuGraphLaunch] () {
        let Some([function, blocks, threads, _, _, parameters, ..]) = NODES.lock().unwrap()[1] else { return 0 };
        crate::late_attach::launch(function, blocks as u32, (threads >> 32) as u32, parameters as _)
    }
}
