//! The operations and their results, as the agent has described them for its reports of NaNs.

use std::fmt;
use std::mem::offset_of;

use cudap_agent::shared::{BadOutput, Directory, Output, Site};

use super::{Heap, TensorType};

/// An element of a tensor that an operation has written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TensorElement {
    /// What the tensor is to the operation: `result`, `gradient`, or a name from its schema. It may have a position.
    pub name: String,
    /// Its type and its shape.
    pub tensor: TensorType,
    /// The element's index. It is not known if the tensor's elements overlap.
    pub index: Option<Vec<u64>>,
}

impl fmt::Display for TensorElement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index.as_deref() {
            Some([]) => {}
            Some(index) => write!(f, "element {index:?} of ")?,
            None => write!(f, "an element of ")?,
        }
        write!(f, "its {}, a tensor {}", self.name, self.tensor)
    }
}

impl Heap {
    /// The name of the operation or the node at a site, and the number of its stack.
    pub(crate) fn operation(&self, site: u32) -> (String, u32) {
        let site = self.interned(offset_of!(Directory, sites), site).map(|bytes| Site::read(&bytes));
        site.and_then(|site| Some((self.text(site.name)?, site.stack as u32))).unwrap_or(("an operation".into(), 0))
    }

    /// The element that a report is about, if its tensor is known.
    pub(crate) fn element(&self, bad: &BadOutput) -> Option<TensorElement> {
        let output = Output::read(&self.interned(offset_of!(Directory, outputs), bad.output)?)?;
        let position = output.position.checked_sub(1).map(|position| format!("[{position}]")).unwrap_or_default();
        let (name, tensor) = (self.text(output.name)? + &position, TensorType::of(output.shape)?);
        Some(TensorElement { name, tensor, index: output.index(bad.offset) })
    }
}
