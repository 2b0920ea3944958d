//! The tensors that the agent has recorded, as they were when a kernel was launched.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::offset_of;
use std::rc::Rc;

use cudap_agent::shared::{Directory, MAX_RECORDS, Record, Shape, State, TensorRecord};

use super::{Heap, Records};
use crate::backend::{Gpu, GpuThread};
use crate::ids::{DeviceId, GridId, HostAddr};

/// PyTorch's name for each `c10::ScalarType`, by its number. `?` is one that has none, or that no kernel computes with.
const ELEMENT_TYPES: &str = "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool qint8 \
    quint8 qint32 bfloat16 ? ? ? ? ? ? ? float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64";

/// The type and the shape with which a tensor was made. A view of it may have others.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TensorType {
    /// PyTorch's name for the type of its elements.
    pub element: Option<&'static str>,
    /// Its sizes, outermost first.
    pub shape: Vec<u64>,
}

impl TensorType {
    pub(super) fn of(Shape { element, rank, sizes }: Shape) -> Option<Self> {
        let element = ELEMENT_TYPES.split_whitespace().nth(element as usize).filter(|name| *name != "?");
        Some(Self { element, shape: sizes.get(..rank as usize)?.into() })
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.element.unwrap_or_default(), self.shape)
    }
}

/// A launch, or None for the host.
type Viewer = Option<(DeviceId, GridId)>;

/// What has been read of the tensors.
#[derive(Default)]
pub(super) struct TensorCache {
    generation: u64,
    all: Rc<[TensorRecord]>,
    /// The last view that was asked for.
    view: Option<(Viewer, Rc<Records>)>,
}

/// The tensors as a launch at `moment` has them: those that were live, and in the room that is left the last ones that were
/// freed. A graph's private tensors count as live.
fn view(all: &[TensorRecord], moment: u64) -> Records {
    let mut known: Vec<_> = all.iter().filter(|it| it.born <= moment || it.record.has(Record::PRIVATE)).collect();
    known.sort_unstable_by_key(|it| {
        (it.born > moment, std::cmp::Reverse(it.died.min(moment.saturating_add(1))), std::cmp::Reverse(it.born))
    });
    let mut placed = BTreeMap::<u64, Record>::new();
    for TensorRecord { record, died, .. } in known {
        let before = placed.range(..record.start.saturating_add(record.extent)).next_back();
        if before.is_none_or(|(start, other)| start.saturating_add(other.extent) <= record.start) {
            let state = if *died > moment || record.has(Record::PRIVATE) { State::Live } else { State::Quarantined };
            placed.insert(record.start, Record { state, ..*record });
        }
    }
    Records { by_address: placed.into_values().collect(), ..Records::default() }
}

impl Heap {
    /// All records of tensors, also of those that have been freed.
    pub(crate) fn tensors(&self) -> Rc<[TensorRecord]> {
        let (generation, mut cache) = (self.field(offset_of!(Directory, tensor_generation)), self.tensors.borrow_mut());
        if generation > cache.generation {
            let [address, count] = [0, 8].map(|at| self.field(offset_of!(Directory, tensors) + at));
            let mut bytes = vec![0; (count as usize).min(MAX_RECORDS) * size_of::<TensorRecord>()];
            if self.memory.read(HostAddr(address), &mut bytes).is_ok() {
                let all = bytes.as_chunks().0.iter().filter_map(TensorRecord::read).collect();
                *cache = TensorCache { generation, all, view: None };
            }
        }
        cache.all.clone()
    }

    /// The tensors as they were at the launch of a thread's kernel, or else as they are now.
    pub(crate) fn tensors_for(&self, thread: Option<(&dyn Gpu, &GpuThread)>) -> Rc<Records> {
        let (all, launch) = (self.tensors(), thread.map(|(_, thread)| (thread.lane.warp.device, thread.grid)));
        let known = self.tensors.borrow().view.clone().filter(|(own, _)| *own == launch);
        let (_, records) = known.unwrap_or_else(|| {
            let moment = thread.and_then(|(gpu, thread)| self.launch_moment(gpu, thread));
            (launch, view(&all, moment.unwrap_or(u64::MAX - 1)).into())
        });
        self.tensors.borrow_mut().view.insert((launch, records)).1.clone()
    }

    /// That of a tensor, if it is known.
    pub(crate) fn type_of(&self, tensor: &Record) -> Option<TensorType> {
        TensorType::of(Shape::read(&self.interned(offset_of!(Directory, shapes), tensor.shape)?))
    }
}

#[cfg(test)]
mod tests {
    use cudap_agent::shared::Kind;

    use super::*;

    #[test]
    fn a_launch_sees_the_tensors_of_its_own_moment() {
        let tensor = |start, size, born, died| TensorRecord {
            record: Record::live(Kind::Tensor, start, size, size + 10, 0),
            born,
            died,
        };
        let all =
            [tensor(100, 20, 1, 2), tensor(100, 50, 3, 5), tensor(140, 30, 6, u64::MAX), tensor(300, 8, 4, u64::MAX)];
        let seen = |moment| Vec::from_iter(view(&all, moment).by_address.iter().map(|it| (it.size, it.is_usable())));
        assert_eq!(seen(1), [(20, true)]);
        assert_eq!(seen(2), [(20, false)]);
        assert_eq!(seen(4), [(50, true), (8, true)]);
        assert_eq!(seen(5), [(50, false), (8, true)]);
        assert_eq!(seen(6), [(20, false), (30, true), (8, true)]);
    }
}
