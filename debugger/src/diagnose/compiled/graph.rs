//! The text of an FX graph, in which a comment before each node has the line of the model that it came from.

use super::wrapper::WrapperCall;

/// What such a text has near its start.
pub(super) const START: &str = "(torch.nn.Module):\n    def forward(";
/// The operators that check an index, by parts of their names.
const INDEXING: [&str; 6] = ["index", "embedding", "gather", "scatter", "take", "assert"];
/// Inductor may call one operator of these in the place of another.
const FAMILIES: [&str; 3] = ["scatter", "index_put", "addmm"];

/// A line of the model, as it was when the graph was compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Origin<'a> {
    pub file: &'a str,
    pub line: u32,
    pub function: &'a str,
    /// The text of that line, or its first part.
    pub code: &'a str,
}

#[derive(Default, Clone)]
pub(super) struct Node<'a> {
    pub name: &'a str,
    /// The type and the sizes of its result, as in `f32[64, 32`.
    pub shape: &'a str,
    /// Its operator. An input of the graph has none.
    pub target: &'a str,
    pub arguments: &'a str,
    pub origin: Option<Origin<'a>>,
}

impl Node<'_> {
    /// `index_put` for `torch.ops.aten.index_put_.default`, `aten.index_put_` and `extern_kernels.index_put`.
    fn operator(&self) -> &str {
        let name = self.target.strip_prefix("torch.ops.").unwrap_or(self.target);
        let name = name.split('.').nth(1).unwrap_or(name).trim_end_matches('_');
        FAMILIES.into_iter().find(|family| name.contains(family)).unwrap_or(name)
    }

    /// Whether it is like a node that a wrapper describes.
    fn is_like(&self, wanted: &Node) -> bool {
        self.operator() == wanted.operator() && (wanted.shape.is_empty() || self.shape == wanted.shape)
    }
}

/// The start of the quoted type in `text`.
pub(super) fn shape(text: &str) -> &str {
    text.split('"').nth(1).and_then(|ty| ty.split(']').next()).unwrap_or_default()
}

pub(super) fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// `# File: /src/model.py:15 in forward, code: rows = self.table(tokens)`.
fn origin(comment: &str) -> Option<Origin<'_>> {
    let (place, code) = comment.split_once(" File: ")?.1.split_once(", code:")?;
    let (place, function) = place.rsplit_once(" in ")?;
    let (file, line) = place.rsplit_once(':')?;
    Some(Origin { file, line: line.parse().ok()?, function, code: code.trim() })
}

/// `mul: "f32[8][1]cuda:0" = torch.ops.aten.mul.Tensor(tanh, 2);  tanh = None`.
fn node<'a>(statement: &'a str, origin: Option<Origin<'a>>) -> Option<Node<'a>> {
    let (result, call) = statement.split_once(" = ")?;
    let (target, arguments) = call.split(';').next()?.split_once('(').unwrap_or((call, ""));
    Some(Node { name: identifiers(result).next()?, shape: shape(result), target, arguments, origin })
}

pub(super) struct Graph<'a>(Vec<Node<'a>>);

impl<'a> Graph<'a> {
    /// Reads the text from its [`START`] to the first line that is no part of it.
    pub fn parse(text: &'a str) -> Self {
        let (mut nodes, mut current) = (Vec::new(), None);
        for line in text.lines().skip(1).take_while(|line| line.is_empty() || line.starts_with(' ')).map(str::trim) {
            if line.starts_with('#') {
                current = origin(line);
            } else if let Some(inputs) = line.strip_prefix("def forward(") {
                let input = |it: &'a str| {
                    Some(Node { name: identifiers(it.split_once(':')?.0).last()?, shape: shape(it), ..Node::default() })
                };
                nodes.extend(inputs.split("\", ").filter_map(input));
            } else {
                nodes.extend(node(line, current));
            }
        }
        Self(nodes)
    }

    fn same(&self, wanted: &Node) -> Option<&Node<'a>> {
        let mut named = self.0.iter().filter(|node| node.name == wanted.name && node.operator() == wanted.operator());
        // The branches of a condition are graphs of their own, whose names may recur.
        named.clone().find(|node| node.is_like(wanted)).or(named.next())
    }

    /// Whether it has lines, and all of these nodes.
    pub fn has_all(&self, nodes: &[Node]) -> bool {
        let known: std::collections::HashSet<_> = self.0.iter().map(|node| (node.name, node.shape)).collect();
        self.has_lines() && nodes.iter().all(|node| known.contains(&(node.name, node.shape)))
    }

    pub fn has_lines(&self) -> bool {
        self.0.iter().any(|node| node.origin.is_some())
    }

    /// The node that takes the place of `wanted` in a later call of its kernel, if that can be told.
    fn counterpart(&self, wanted: &Node, call: &WrapperCall) -> Option<&Node<'a>> {
        let all: Vec<_> = self.0.iter().filter(|node| !node.target.is_empty() && node.is_like(wanted)).collect();
        let is_passed = |name: &str| {
            call.arguments.contains(&name) && self.0.iter().any(|it| it.name == name && it.target.is_empty())
        };
        let inputs = |node: &Node| identifiers(node.arguments).filter(|name| is_passed(name)).count();
        let most = all.iter().map(|node| inputs(node)).max()?;
        let likeliest: Vec<_> = all.iter().copied().filter(|node| inputs(node) == most).collect();
        match likeliest.iter().all(|node| node.origin == likeliest[0].origin) {
            true => likeliest.first().copied(),
            false => all.get(call.ordinal.0).copied().filter(|_| all.len() == call.ordinal.1),
        }
    }

    /// How unlikely it is that a node has made a bad access. `bound` is the size that an index has exceeded.
    fn innocence(&self, node: &Node, bound: Option<&str>) -> u8 {
        let has_bound = || {
            let table = identifiers(node.arguments).next()?;
            let sizes = self.0.iter().find(|it| it.name == table)?.shape.split_once('[')?.1;
            sizes.split(", ").find(|size| Some(*size) == bound)
        };
        match INDEXING.iter().any(|part| node.operator().contains(part)) {
            true => u8::from(has_bound().is_none()),
            false => 2,
        }
    }

    /// The lines that `call` runs, each once. The one that is likeliest to have failed `assertion` is first.
    pub fn origins(&self, call: &WrapperCall, assertion: Option<&str>) -> Vec<Origin<'a>> {
        let bound = assertion.and_then(|text| text.rsplit_once("< ")).map(|(_, bound)| bound.trim());
        let find = |wanted| if call.is_first { self.same(wanted) } else { self.counterpart(wanted, call) };
        let mut nodes: Vec<_> = call.nodes.iter().filter_map(find).collect();
        nodes.sort_by_cached_key(|node| self.innocence(node, bound));
        // A kernel checks the indices of tables of one size in the order of their nodes.
        let ending = format!("< {}\"", bound.unwrap_or_default());
        let checks: Vec<_> = call.checks.iter().filter(|line| line.contains(&ending)).collect();
        let suspects = nodes.iter().take_while(|node| self.innocence(node, bound) == 0).count();
        let failed = checks.iter().position(|line| assertion.is_some_and(|text| line.contains(text)));
        failed.filter(|_| checks.len() == suspects).into_iter().for_each(|index| nodes[..=index].rotate_right(1));
        let mut origins = Vec::new();
        for origin in nodes.into_iter().filter_map(|node| node.origin) {
            origins.extend((!origins.contains(&origin)).then_some(origin));
        }
        origins
    }
}
