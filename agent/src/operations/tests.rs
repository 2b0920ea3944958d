//! The kernel and its launches, in the interpreter of PTX.

use cudap_ptx::interpreter::{Address, Block, Device, Machine, Program};
use cudap_ptx::{Module, StateSpace};

use super::kernel::{Batch, Mode, SOURCE, THREADS, VIEWS};
use super::scans::scan;
use super::view::{Format, HALF, View};
use crate::mailbox::{self, NAN_SLOTS};
use crate::shared::{BadOutput, Class, Output};

const MAILBOX: u64 = 1 << 32;
const FLOAT: u64 = 6;
const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

struct Gpu {
    program: Program,
    device: Device,
    free: u64,
    /// Each launch has a site of its own, unless a test sets this back.
    site: u32,
}

fn global(offset: u64) -> Address {
    Address { space: StateSpace::Global, offset }
}

impl Gpu {
    fn new() -> Self {
        let program = Program::new(vec![Module::parse(SOURCE.1())]);
        let mut device = Device::new(&program);
        device.map(MAILBOX..MAILBOX + mailbox::SIZE);
        Self { program, device, free: 2 * MAILBOX, site: 0 }
    }

    /// Gives the address of a copy.
    fn upload(&mut self, bytes: &[u8]) -> u64 {
        let start = self.free;
        self.free += bytes.len().next_multiple_of(16) as u64;
        self.device.map(start..self.free);
        self.device.write(0, global(start), bytes).unwrap();
        start
    }

    fn floats(&mut self, numbers: &[f32]) -> View {
        let start = self.upload(&Vec::from_iter(numbers.iter().flat_map(|it| it.to_ne_bytes())));
        View::new(Format::of(FLOAT).unwrap(), start, 0, &[numbers.len() as u64], &[1]).unwrap()
    }

    fn batch(&mut self, mode: Mode) -> Batch {
        self.site += 1;
        Batch {
            mailbox: MAILBOX,
            mode,
            site: self.site,
            node: 1,
            sought: Class::Nan,
            excuse: Class::Nan,
            ..Batch::default()
        }
    }

    /// Makes the launches, each with its last block first, and takes their reports.
    fn run(&mut self, mut batch: Batch, views: &[View], inputs: &[View]) -> Vec<BadOutput> {
        scan(&mut batch, views, inputs, |batch, blocks| {
            // SAFETY: its fields leave no padding.
            let bytes = unsafe { std::slice::from_raw_parts(std::ptr::from_ref(batch).cast(), size_of::<Batch>()) };
            let device = &mut self.device;
            (device.parameters, device.grid_size, device.block_size) =
                (bytes.into(), [blocks as u32, 1, 1], [THREADS as u32, 1, 1]);
            for block in (0..blocks as u32).rev() {
                device.block = [block, 0, 0];
                let mut block = Block::new(&self.program, SOURCE.0.to_str().unwrap(), THREADS as u32, 1 << 30).unwrap();
                assert_eq!(block.run(device), Ok(None));
            }
        });
        let take = |slot| {
            let (at, mut bytes) = (MAILBOX + NAN_SLOTS.at + slot * NAN_SLOTS.size, [0; NAN_SLOTS.size as usize]);
            self.device.read(0, global(at), &mut bytes).unwrap();
            self.device.write(0, global(at), &[0; 8]).unwrap();
            (bytes[0] != 0).then(|| BadOutput::read(bytes.last_chunk().unwrap()).unwrap())
        };
        (0..NAN_SLOTS.count).filter_map(take).collect()
    }

    /// The index, the class and the inputs' class of each report for one operation.
    fn judge(&mut self, batch: Batch, output: &[f32], input: &[f32]) -> Vec<(u64, Class, Class)> {
        let (output, input) = (self.floats(output), self.floats(input));
        let inputs = if matches!(batch.mode, Mode::Keep | Mode::Confirm) { &[][..] } else { &[input] };
        self.run(batch, &[output], inputs).iter().map(|it| (it.offset / 4, it.class, it.inputs)).collect()
    }
}

#[test]
fn ptxas_accepts_the_kernel_for_old_and_new_gpus() {
    SOURCE.assert_valid();
}

#[test]
fn only_a_number_that_is_worse_than_all_inputs_is_reported() {
    use Class::{Finite, Infinite, Nan};
    let mut gpu = Gpu::new();
    for (output, input, [given, sought, excuse], expected) in [
        ([1.0, f32::MAX, -INF], [1.0], [Finite, Nan, Nan], None),
        ([INF, -NAN, NAN], [1.0], [Finite, Nan, Nan], Some((1, Nan, Finite))),
        ([0.0, 0.0, NAN], [-INF], [Finite, Nan, Nan], Some((2, Nan, Infinite))),
        ([0.0, 0.0, NAN], [-INF], [Finite, Nan, Infinite], None),
        ([0.0, 0.0, NAN], [NAN], [Finite, Nan, Nan], None),
        ([0.0, INF, INF], [1.0], [Finite, Infinite, Nan], Some((1, Infinite, Finite))),
        ([0.0, INF, INF], [INF], [Finite, Infinite, Nan], None),
        ([0.0, INF, INF], [1.0], [Infinite, Infinite, Nan], None),
    ] {
        let batch = Batch { given, sought, excuse, ..gpu.batch(Mode::Report) };
        assert_eq!(gpu.judge(batch, &output, &input), Vec::from_iter(expected), "{output:?} {input:?}");
    }
    let batch = gpu.batch(Mode::Report);
    assert_eq!([0; 2].map(|_| gpu.judge(batch, &[NAN], &[1.0]).len()), [1, 0]);
}

#[test]
fn each_type_is_read_as_itself_and_only_within_its_view() {
    let mut gpu = Gpu::new();
    // A type, the size of its numbers, its infinity, and how many numbers an element has.
    for (element, size, infinity, parts) in [
        (HALF, 2, 0x7c00u64, 1),
        (15, 2, 0x7f80, 1),
        (FLOAT, 4, 0x7f80 << 16, 1),
        (7, 8, 0x7ff0 << 48, 1),
        (9, 4, 0x7f80 << 16, 2),
    ] {
        for (sizes, strides, index) in [
            (&[3, 5][..], &[5, 1][..], &[2, 4][..]),
            (&[3, 5], &[1, 3], &[2, 0]),
            (&[2, 3, 2, 4], &[2, 40, 0, 8], &[1, 1, 0, 2]),
            (&[], &[], &[]),
        ] {
            // All around the view is NaN, and in it are the largest number and the infinity.
            let mut numbers = vec![infinity + 1; 128 * parts];
            let at = |index: &[u64]| {
                (3 + index.iter().zip(strides).map(|(at, stride)| at * stride).sum::<u64>()) as usize * parts
            };
            for flat in 0..sizes.iter().product() {
                let own = sizes.iter().scan(flat, |rest, size| Some(std::mem::replace(rest, *rest / size) % size));
                numbers[at(&Vec::from_iter(own))..][..parts].fill(infinity - flat % 2);
            }
            let mut found = |numbers: &[u64]| {
                let start =
                    gpu.upload(&Vec::from_iter(numbers.iter().flat_map(|it| it.to_le_bytes().into_iter().take(size))));
                let (view, batch) =
                    (View::new(Format::of(element).unwrap(), start, 3, sizes, strides), gpu.batch(Mode::Report));
                let reports = gpu.run(batch, &[view.unwrap()], &[]);
                Vec::from_iter(reports.iter().map(|it| Output::new(element, sizes, strides).index(it.offset).unwrap()))
            };
            assert!(found(&numbers).is_empty(), "{element} {strides:?}");
            numbers[at(index) + parts - 1] = infinity + 1;
            assert_eq!(found(&numbers), [index], "{element} {strides:?}");
        }
    }
}

#[test]
fn blocks_and_launches_share_long_tensors_and_long_lists() {
    let (mut gpu, mut numbers) = (Gpu::new(), vec![1.0; 20_000]);
    (numbers[19_999], numbers[7_000]) = (NAN, NAN);
    let batch = gpu.batch(Mode::Report);
    assert_eq!(gpu.judge(batch, &numbers, &[1.0]), [(7_000, Class::Nan, Class::Finite)]);
    let batch = gpu.batch(Mode::Report);
    assert_eq!(gpu.judge(batch, &[NAN], &numbers), []);

    let [sound, bad] = [1.0, NAN].map(|number| gpu.floats(&[0.0, number]));
    let list = |bad_at| {
        Vec::from_iter(
            (0..VIEWS as u32 + 2).map(|output| View { output, ..if output == bad_at { bad } else { sound } }),
        )
    };
    for (bad_input, expected) in [(0, None), (u32::MAX, Some(VIEWS as u32 + 1))] {
        let (before, after) = (gpu.batch(Mode::Keep), Batch { has_kept: 1, ..gpu.batch(Mode::Report) });
        assert_eq!(gpu.run(before, &list(bad_input), &[]), []);
        assert_eq!(gpu.run(after, &list(VIEWS as u32 + 1), &[]).first().map(|it| it.output), expected);
    }
}

#[test]
fn a_node_is_reported_only_if_it_hands_on_what_it_has_made() {
    let mut gpu = Gpu::new();
    for (input, gradient, is_found) in [(0.0, 1.0, false), (0.0, NAN, true), (NAN, NAN, false)] {
        let (first, second) = (gpu.batch(Mode::Suspect), Batch { has_cause: 1, ..gpu.batch(Mode::Suspect) });
        assert_eq!((gpu.judge(first, &[NAN], &[input]), gpu.judge(second, &[gradient], &[NAN])), (vec![], vec![]));
        let (last, gradient) = (gpu.batch(Mode::Confirm), gpu.floats(&[1.0, gradient]));
        let found = gpu.run(last, &[gradient], &[]).first().map(|it| (it.site, it.cause, it.offset));
        assert_eq!(found, is_found.then_some((last.site, first.site, 4)));
    }
}

#[test]
fn a_number_on_the_host_is_classed_like_one_on_the_gpu() {
    for (number, class) in [(f32::MIN, Class::Finite), (-INF, Class::Infinite), (-NAN, Class::Nan)] {
        let view =
            View::new(Format::of(FLOAT).unwrap(), std::ptr::from_ref(&number).expose_provenance() as u64, 0, &[], &[]);
        // SAFETY: it is that number.
        assert_eq!((unsafe { view.unwrap().read_on_host() }, Class::of(number.into())), (class, class));
    }
}
