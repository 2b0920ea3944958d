//! The elements of a tensor, in the form in which the agent's kernel goes through them.

use crate::shared::Class;

/// How many dimensions a view can have, once those that continue one another are joined.
pub const DIMENSIONS: usize = 4;
/// The number of the `c10::ScalarType` for 16-bit IEEE numbers.
pub const HALF: u64 = 5;

/// A floating-point type.
#[derive(Clone, Copy)]
pub struct Format {
    /// The size of a number in bytes, and of its fraction in bits.
    size: u32,
    fraction: u32,
    /// How many numbers an element has. A complex one has two.
    parts: u64,
}

impl Format {
    /// That of the `c10::ScalarType` with this number.
    pub fn of(element: u64) -> Option<Self> {
        let ((size, fraction), parts) = match element {
            HALF | 8 => ((2, 10), 1 + u64::from(element == 8)),
            6 | 9 => ((4, 23), 1 + u64::from(element == 9)),
            7 | 10 => ((8, 52), 1 + u64::from(element == 10)),
            15 => ((2, 7), 1),
            _ => return None,
        };
        Some(Self { size, fraction, parts })
    }

    pub fn is_integer(element: u64) -> bool {
        matches!(element, 0..=4 | 11 | 27..=29)
    }

    /// The size of an element in bytes.
    pub fn element_size(self) -> u64 {
        u64::from(self.size) * self.parts
    }
}

#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct View {
    pub address: u64,
    /// How many numbers it has.
    pub count: u64,
    /// A word of numbers in which each has only its lowest bit set.
    pub ones: u64,
    pub size: u32,
    pub fraction: u32,
    /// The index of its [`Output`](crate::shared::Output), if it is one.
    pub output: u32,
    /// How many of the dimensions count. It is 0 if the numbers follow one another.
    pub rank: u32,
    /// The size of each dimension and its stride in numbers, by rising stride.
    pub dimensions: [[u32; 2]; DIMENSIONS],
}

impl View {
    /// That of a tensor with elements, which starts so many of them into its `storage`. None if it has too many dimensions.
    pub fn new(format: Format, storage: u64, offset: u64, sizes: &[u64], strides: &[u64]) -> Option<Self> {
        let Format { size, fraction, parts } = format;
        let all = || {
            let own = sizes.iter().zip(strides).map(|(size, stride)| (stride * parts, *size));
            own.chain([(1, parts)]).filter(|(stride, size)| *stride > 0 && *size > 1).zip(0usize..)
        };
        let (mut joined, mut rank, mut previous) = ([[1, 1]; DIMENSIONS], 0, None);
        while let Some(next @ ((stride, size), _)) = all().filter(|it| Some(*it) > previous).min() {
            match joined[..rank].last_mut() {
                Some([inner, step]) if *inner * *step == stride => *inner *= size,
                _ => (*joined.get_mut(rank)?, rank) = ([size, stride], rank + 1),
            }
            previous = Some(next);
        }
        let rank = if rank == 1 && joined[0][1] == 1 { 0 } else { rank };
        joined[..rank].as_flattened().iter().all(|it| u32::try_from(*it).is_ok()).then(|| Self {
            address: storage + offset * format.element_size(),
            count: joined.iter().map(|[size, _]| size).product(),
            ones: u64::MAX / (u64::MAX >> (64 - 8 * size)),
            size,
            fraction,
            output: 0,
            rank: rank as u32,
            dimensions: joined.map(|dimension| dimension.map(|it| it as u32)),
        })
    }

    /// The address of its last number.
    pub fn last(&self) -> u64 {
        let strided = self.dimensions.iter().map(|[size, stride]| u64::from(size - 1) * u64::from(*stride));
        self.address + u64::from(self.size) * if self.rank == 0 { self.count - 1 } else { strided.sum() }
    }

    /// How many loads it takes.
    pub fn loads(&self) -> u64 {
        if self.rank == 0 { (self.count * u64::from(self.size)).div_ceil(16) } else { self.count }
    }

    /// The worst of its numbers.
    ///
    /// # Safety
    /// They must follow one another in the host's memory.
    pub unsafe fn read_on_host(&self) -> Class {
        let size = self.size as usize;
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(self.address as *const u8, self.count as usize * size) };
        let magnitude = u64::MAX >> (65 - 8 * size);
        let bits = |number: &[u8]| number.iter().rfold(0, |bits, byte| bits << 8 | u64::from(*byte)) & magnitude;
        match bytes.chunks(size).map(bits).max().unwrap_or(0).cmp(&(magnitude >> self.fraction << self.fraction)) {
            std::cmp::Ordering::Less => Class::Finite,
            std::cmp::Ordering::Equal => Class::Infinite,
            std::cmp::Ordering::Greater => Class::Nan,
        }
    }
}
