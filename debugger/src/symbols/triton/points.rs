//! The places at which a Triton kernel that has been lowered again can stop a whole program, and its variables there.
//!
//! At a point each thread stores its elements of the variables in its *frame*, an array in local memory. Then the first
//! warp comes to the point's stop, while the others wait at a barrier.

use std::path::PathBuf;

use serde::Deserialize;

use super::signature::type_of;
use crate::ids::SiteId;
use crate::symbols::{Storage, Variable};

/// The site of the first point's stop for steps. The sites below are those of probes.
const FIRST_STEP_SITE: u32 = 1 << 16;

/// A variable's place in each thread's frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(crate) struct Stored {
    pub offset: u32,
    /// How many elements a thread has.
    pub count: u32,
    /// For a tile: where the frame has the position of each of those. They take 2 bytes if they can, and otherwise 4.
    pub positions: u32,
}

/// Where a variable's value is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Home {
    /// At this offset of the kernel's parameters.
    Parameter(u64),
    Constant(i64),
    Frame(Stored),
    /// It is a `constexpr` of which the IR has no trace.
    Constexpr,
    /// It is not known which value the name has.
    Untraced,
    OptimisedOut,
    /// The frame has no room for it.
    TooLarge,
}

/// The PTX registers that have a thread's elements of a variable, for a probe: `%cdv{number}_{element}`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(crate) struct Registers {
    pub number: u32,
    pub count: u32,
    /// In tiles that have the same, each thread has the same elements.
    pub layout: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Named {
    name: String,
    is_parameter: bool,
    home: Home,
    element: Option<String>,
    #[serde(default)]
    shape: Vec<u64>,
    #[serde(default)]
    is_unsigned: bool,
    registers: Option<Registers>,
}

/// One call of a point's inline stack.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Frame {
    pub function: String,
    pub file: PathBuf,
    pub line: u32,
    /// The last line of that statement.
    pub last_line: u32,
    /// The line of its `def`.
    pub first_line: u32,
    variables: Vec<Named>,
}

impl Frame {
    pub(super) fn variables(&self) -> Vec<Variable> {
        let variable = |own: &Named| {
            let element = match own.home {
                _ if let Some(element) = &own.element => element,
                Home::Constant(number) if i32::try_from(number).is_ok() => "i32",
                Home::Constant(_) => "i64",
                Home::Constexpr => "constexpr",
                _ => "object",
            };
            let storage = if own.is_parameter { Storage::Parameter } else { Storage::Local };
            Variable::of_triton(
                &own.name,
                type_of(element, &own.shape, own.is_unsigned),
                storage,
                own.home,
                own.registers,
            )
        };
        self.variables.iter().map(variable).collect()
    }
}

/// The start of one statement.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Point {
    /// From the kernel inwards.
    pub frames: Vec<Frame>,
    /// Whether it was made for a breakpoint. A program enters any other point only once it has entered such a one.
    pub has_probe: bool,
}

/// All points of a kernel.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Points {
    #[serde(rename = "points")]
    pub all: Vec<Point>,
    pub frame_size: u32,
}

impl Points {
    /// The variable of a variant in which a point leaves the local address of the frame.
    pub const FRAME_ADDRESS: &str = "__cudap_frame_address";

    /// The site at which steps stop at the point `index`.
    pub fn step_site(index: usize) -> SiteId {
        SiteId(FIRST_STEP_SITE + index as u32)
    }

    /// The site at which breakpoints stop there: that of its probe, if it has one.
    pub fn site(&self, index: usize) -> SiteId {
        let probes = self.all[..index].iter().filter(|point| point.has_probe).count();
        if self.all[index].has_probe { SiteId(probes as u32) } else { Self::step_site(index) }
    }

    pub(super) fn of_site(&self, SiteId(site): SiteId) -> Option<&Point> {
        match site.checked_sub(FIRST_STEP_SITE) {
            Some(index) => self.all.get(index as usize),
            None => self.all.iter().filter(|point| point.has_probe).nth(site as usize),
        }
    }
}
