//! The Python file that Inductor generates to launch a graph's kernels. Its comments name each kernel's graph nodes.

use super::graph::{Node, identifiers, shape};

/// A line of a wrapper that runs a kernel or one of PyTorch's operators.
pub(super) struct WrapperCall<'a> {
    /// The nodes that the kernel was made from at its first call. An operator has one, with only its target.
    pub nodes: Vec<Node<'a>>,
    /// Whether those are of this very call. Identical parts of a graph share one kernel.
    pub is_first: bool,
    /// Which of the calls of that kernel or operator it is, and how many there are.
    pub ordinal: (usize, usize),
    pub arguments: Vec<&'a str>,
    /// The lines of the kernel that check an index.
    pub checks: Vec<&'a str>,
}

/// `#   %mul : Tensor "f32[8][1]cuda:0"[num_users=1] = call_function[target=torch.ops.aten.mul.Tensor](args = …`.
fn node(line: &str) -> Option<Node<'_>> {
    let (name, rest) = line.strip_prefix('#')?.trim_start().strip_prefix('%')?.split_once(" : ")?;
    let (ty, call) = rest.split_once("call_function[target=")?;
    Some(Node { name, shape: shape(ty), target: call.split_once(']')?.0, ..Node::default() })
}

/// The nodes of all its kernels.
pub(super) fn all_nodes(wrapper: &str) -> Vec<Node<'_>> {
    wrapper.lines().filter_map(node).collect()
}

/// What a line calls, and the rest of it.
fn callee(line: &str) -> Option<(&str, &str)> {
    let (start, rest) = line.split_once('(').filter(|_| !line.trim_start().starts_with('#'))?;
    Some((start.rsplit(' ').next()?, rest))
}

/// The call on this line of `wrapper`.
pub(super) fn call_at(wrapper: &str, number: u32) -> Option<WrapperCall<'_>> {
    let (lines, index) = (Vec::from_iter(wrapper.lines()), number.checked_sub(1)? as usize);
    let (called, rest) = callee(lines.get(index)?)?;
    let count = |lines: &[&str]| lines.iter().filter(|line| callee(line).is_some_and(|it| it.0 == called)).count();
    let (ordinal, arguments) = ((count(&lines[..index]), count(&lines)), identifiers(rest).collect());
    let Some(kernel) = called.strip_suffix(".run") else {
        let nodes = vec![Node { target: called, ..Node::default() }];
        return Some(WrapperCall { nodes, is_first: false, ordinal, arguments, checks: Vec::new() });
    };
    // In older releases of PyTorch a kernel's source is in a string.
    let starts = [format!("{kernel} = async_compile."), format!("def {kernel}(")];
    let (above, definition) =
        lines.split_at(lines.iter().position(|line| starts.iter().any(|it| line.starts_with(it)))?);
    let own = above.iter().rposition(|line| line.starts_with("def triton_")).map_or(0, |previous| previous + 1);
    let nodes = above[own..].iter().filter_map(|line| node(line)).collect();
    let body = definition.iter().copied().take_while(|line| !line.starts_with('#'));
    let checks = body.filter(|line| line.contains("tl.device_assert(")).collect();
    Some(WrapperCall { nodes, is_first: ordinal.0 == 0, ordinal, arguments, checks })
}
