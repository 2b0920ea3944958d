//! The NaNs in the results of PyTorch's operations, as cudap reads them.

use crate::operations::Format;
use crate::record::{Shape, word};

/// What kind of number one is. A later one is worse.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Class {
    /// It is finite.
    #[default]
    Finite,
    /// It is an infinity.
    Infinite,
    /// It is a NaN.
    Nan,
}

impl Class {
    pub(crate) fn of(number: f64) -> Self {
        match (number.is_nan(), number.is_infinite()) {
            (true, _) => Self::Nan,
            (_, true) => Self::Infinite,
            _ => Self::Finite,
        }
    }
}

/// An operation or a node of the backward pass, and where it was run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Site {
    /// The address and the length of its name.
    pub name: [u64; 2],
    /// The index of its stack.
    pub stack: u64,
}

impl Site {
    /// Reads one from the agent's memory.
    pub fn read(bytes: &[u8; size_of::<Self>()]) -> Self {
        Self { name: [0, 1].map(|at| word(bytes, at)), stack: word(bytes, 2) }
    }
}

/// A tensor that an operation has written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Output {
    /// Its type and its sizes.
    pub shape: Shape,
    /// The stride of each of those, in elements.
    pub strides: [u64; 8],
    /// The address and the length of its name.
    pub name: [u64; 2],
    /// Its position in a list or among several results plus 1, or 0.
    pub position: u64,
}

impl Output {
    pub(crate) fn new(element: u64, sizes: &[u64], strides: &[u64]) -> Self {
        let fixed = |all: &[u64]| std::array::from_fn(|at| all.get(at).copied().unwrap_or(0));
        let shape = Shape { element, rank: sizes.len() as u64, sizes: fixed(sizes) };
        Self { shape, strides: fixed(strides), ..Self::default() }
    }

    /// Reads one from the agent's memory.
    pub fn read(bytes: &[u8; size_of::<Self>()]) -> Option<Self> {
        let (shape, rest) = bytes.split_first_chunk()?;
        let (strides, name) = (std::array::from_fn(|at| word(rest, at)), [8, 9].map(|at| word(rest, at)));
        Some(Self { shape: Shape::read(shape), strides, name, position: word(rest, 10) })
    }

    /// The index of the element that has the byte at `offset`. None if its elements overlap so that this is not plain.
    pub fn index(&self, offset: u64) -> Option<Vec<u64>> {
        let (sizes, size) =
            (self.shape.sizes.get(..self.shape.rank as usize)?, Format::of(self.shape.element)?.element_size());
        let mut order = Vec::from_iter((0..sizes.len()).filter(|at| sizes[*at] > 1 && self.strides[*at] > 0));
        order.sort_by_key(|at| std::cmp::Reverse(self.strides[*at]));
        let (mut index, mut rest) = (vec![0; sizes.len()], offset / size);
        for at in order {
            index[at] = (rest / self.strides[at]).min(sizes[at] - 1);
            rest -= index[at] * self.strides[at];
        }
        (rest == 0).then_some(index)
    }
}

/// A number that is worse than any which its operation was given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct BadOutput {
    /// How many bytes into its tensor it is.
    pub offset: u64,
    /// How many reports its context had made before.
    pub order: u32,
    /// The index of the [`Site`] of its operation or its node.
    pub site: u32,
    /// For a node, that of the operation inside it that has made the number. Otherwise the same.
    pub cause: u32,
    /// The index of its tensor's [`Output`].
    pub output: u32,
    /// What it is.
    pub class: Class,
    /// The worst of the inputs of that operation.
    pub inputs: Class,
}

impl BadOutput {
    /// Reads one from the mailbox.
    pub fn read(bytes: &[u8; size_of::<Self>()]) -> Option<Self> {
        let [order, site, cause, output, class, inputs] =
            std::array::from_fn(|at| u32::from_ne_bytes(bytes.as_chunks().0[2 + at]));
        let [class, inputs] =
            [class, inputs].map(|it| [Class::Finite, Class::Infinite, Class::Nan].get(it as usize).copied());
        Some(Self { offset: word(bytes, 0), order, site, cause, output, class: class?, inputs: inputs? })
    }
}
