//! The values of a breakpoint's last launches, as a table, a file or a picture.

use std::collections::VecDeque;
use std::io::Write;

use super::launch_values::{LaunchValues, show};
use crate::ids::{BreakpointId, Dim3};
use crate::symbols::Scalar;
use crate::task::Task;
use crate::text::{counted, grouped, printable};
use crate::value::{Number, Numbers, Radix, SaveError, npy_header, scalar_of};

/// The oldest launches are dropped when all take more than this. The last one always stays.
const MAX_BYTES: usize = 256 << 20;
/// How many rows of a table are printed.
const MAX_ROWS: usize = 32;
/// The most cells of a picture along each side.
const MAX_SIDE: u64 = 256;
/// The columns of a file before those of the expressions.
const KEYS: [&str; 7] = ["launch", "block_x", "block_y", "block_z", "thread_x", "thread_y", "thread_z"];

/// What the `{@launch}` expressions of one breakpoint have been.
pub struct Trace {
    /// The breakpoint.
    pub id: BreakpointId,
    /// The expressions, as they were typed.
    pub expressions: Vec<String>,
    /// Each with its number, counted from 1.
    launches: VecDeque<(u64, LaunchValues)>,
    bytes: usize,
}

impl Trace {
    pub(crate) fn new(id: BreakpointId, expressions: Vec<String>) -> Self {
        Self { id, expressions, launches: VecDeque::new(), bytes: 0 }
    }

    pub(crate) fn add(&mut self, number: u64, values: LaunchValues) {
        self.bytes += values.bytes();
        self.launches.push_back((number, values));
        while self.bytes > MAX_BYTES && self.launches.len() > 1 {
            self.bytes -= self.launches.pop_front().map_or(0, |(_, oldest)| oldest.bytes());
        }
    }

    fn rows(&self) -> u64 {
        self.launches.iter().map(|(_, values)| values.threads.len() as u64).sum()
    }

    /// What it has, and what it has dropped.
    pub fn extent(&self) -> String {
        let mut text = format!("{} from {}", counted(self.rows(), "row"), launches(self.launches.len() as u64));
        if let Some((first @ 2.., _)) = self.launches.front() {
            text += &format!(", without the first {} (the limit is {} MiB)", launches(first - 1), MAX_BYTES >> 20);
        }
        match self.launches.iter().map(|(_, values)| values.dropped).sum() {
            0 => text,
            dropped => format!("{text}, without {} that had no room in their launch", counted(dropped, "hit")),
        }
    }

    /// Some rows of the last launch, starting with the row at `start`, which is counted from 0.
    pub fn table(&self, start: usize) -> String {
        let Some((number, values)) = self.launches.back() else { return String::new() };
        let shown = (start..values.threads.len()).take(MAX_ROWS);
        let titles = ["row", "block", "thread"].into_iter().chain(self.expressions.iter().map(String::as_str));
        let cells = |row: usize| {
            let texts = values.series.iter().map(|series| match series.get(row) {
                Ok((ty, number)) => show(ty, number, Radix::Decimal),
                Err(why) => format!("<{why}>"),
            });
            [row.to_string()].into_iter().chain(values.coordinates(row).map(|it| it.to_string())).chain(texts).collect()
        };
        let rows: Vec<Vec<_>> = [titles.map(printable).collect()].into_iter().chain(shown.clone().map(cells)).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
        let line = |row: &Vec<String>| {
            let cells =
                row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$.200}", width = 200.min(*width)));
            cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        };
        let rest = values.threads.len().saturating_sub(start).saturating_sub(shown.len());
        let lines =
            [format!("Launch {}: {}.", grouped(*number), values.coverage())].into_iter().chain(rows.iter().map(line));
        lines
            .chain((rest > 0).then(|| format!("and {}", counted(rest as u64, "more row"))))
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// Calls `write` for each row, with the numbers of [`KEYS`].
    fn each_row(
        &self,
        task: &dyn Task,
        mut write: impl FnMut([u64; 7], &LaunchValues, usize) -> std::io::Result<()>,
    ) -> Result<(), SaveError> {
        let all =
            self.launches.iter().flat_map(|(number, it)| (0..it.threads.len()).map(move |row| (*number, it, row)));
        let total = self.rows();
        for (done, (number, values, row)) in (0u64..).zip(all) {
            if done.is_multiple_of(1 << 16) {
                task.progress("Saving a trace", done, total)?;
            }
            let [[a, b, c], [d, e, f]] = values.coordinates(row).map(|it| <[u32; 3]>::from(it).map(u64::from));
            write([number, a, b, c, d, e, f], values, row)?;
        }
        Ok(())
    }

    /// Writes all rows as CSV. A value that is missing is an empty field.
    pub fn write_csv(&self, file: &mut dyn Write, task: &dyn Task) -> Result<(), SaveError> {
        let quoted = self.expressions.iter().map(|text| format!("\"{}\"", text.replace('"', "\"\"")));
        writeln!(file, "{},{}", KEYS.join(","), quoted.collect::<Vec<_>>().join(","))?;
        self.each_row(task, |[launch, a, b, c, d, e, f], values, row| {
            write!(file, "{launch},{a},{b},{c},{d},{e},{f}")?;
            values.series.iter().try_for_each(|series| match series.get(row) {
                Ok((ty, Number::Float(number))) if ty.size < 8 => write!(file, ",{:?}", number as f32),
                Ok((_, Number::Float(number))) => write!(file, ",{number:?}"),
                Ok((_, whole)) => write!(file, ",{}", whole.integer()),
                Err(_) => write!(file, ","),
            })?;
            writeln!(file)
        })
    }

    /// NumPy's code for an expression's values. It is a `double` unless all of them are integers of one kind.
    fn descriptor(&self, index: usize) -> &'static str {
        let of = |values: &LaunchValues| match values.series[index].ty.as_deref().and_then(scalar_of) {
            _ if !values.series[index].is_complete() => "<f8",
            Some(Scalar::Integer { signed: true, .. }) => "<i8",
            Some(Scalar::Integer { .. } | Scalar::Bool) => "<u8",
            _ => "<f8",
        };
        let all = self.launches.iter().map(|(_, values)| of(values));
        all.reduce(|one, other| if one == other { one } else { "<f8" }).unwrap_or("<f8")
    }

    /// Writes all rows as a NumPy array with named fields. A value that is missing is a NaN.
    pub fn write_npy(&self, file: &mut dyn Write, task: &dyn Task) -> Result<(), SaveError> {
        let descriptors: Vec<_> = (0..self.expressions.len()).map(|index| self.descriptor(index)).collect();
        let mut names: Vec<_> = KEYS.map(String::from).into();
        for text in &self.expressions {
            let is_plain = |c: &char| (c.is_ascii_graphic() || *c == ' ') && !"'\\".contains(*c);
            let mut name: String = text.chars().filter(is_plain).take(200).collect();
            while names.contains(&name) {
                name.push('_');
            }
            names.push(name);
        }
        let types = ["<u4"; KEYS.len()].into_iter().chain(descriptors.iter().copied());
        let fields: String = names.iter().zip(types).map(|(name, ty)| format!("('{name}', '{ty}'), ")).collect();
        file.write_all(&npy_header(&format!("[{fields}]"), false, &[self.rows()]))?;
        self.each_row(task, |keys, values, row| {
            file.write_all(keys.map(|key| (key as u32).to_le_bytes()).as_flattened())?;
            values.series.iter().zip(&descriptors).try_for_each(|(series, descriptor)| {
                let number = series.get(row).map_or(Number::Float(f64::NAN), |(_, number)| number);
                let word = if *descriptor == "<f8" { number.float().to_bits() } else { number.integer() as u64 };
                file.write_all(&word.to_le_bytes())
            })
        })
    }

    /// One expression in the last launch, as rows and columns. A launch with two dimensions keeps its shape, and in any
    /// other a row is a block. Where a cell stands for several hits it has the one that is farthest from 0, or a NaN.
    pub fn picture(&self, index: usize) -> Option<Numbers> {
        let (_, values) = self.launches.back()?;
        let (grid, block, series) = (values.grid_dim, values.block_dim, values.series.get(index)?);
        let is_flat = grid.volume() == u64::from(grid.x) && block.volume() == u64::from(block.x);
        let place = |[at, thread]: [Dim3; 2]| match is_flat {
            true => [at.x, thread.x].map(u64::from),
            false => {
                let axis = |of: fn(Dim3) -> u32| u64::from(of(at)) * u64::from(of(block)) + u64::from(of(thread));
                let height = u64::from(grid.y) * u64::from(block.y);
                [axis(|it| it.z).saturating_mul(height).saturating_add(axis(|it| it.y)), axis(|it| it.x)]
            }
        };
        let last = |shape: Dim3| Dim3::from(<[u32; 3]>::from(shape).map(|size| size.saturating_sub(1)));
        let sizes = place([last(grid), last(block)]).map(|last| last.saturating_add(1));
        let steps = sizes.map(|size| size.div_ceil(MAX_SIDE));
        let shape = [0, 1].map(|axis| sizes[axis].div_ceil(steps[axis]));
        let mut numbers = vec![None::<f64>; (shape[0] * shape[1]) as usize];
        for row in 0..values.threads.len() {
            let ([down, across], Ok((_, number))) = (place(values.coordinates(row)), series.get(row)) else { continue };
            let at = (down / steps[0]).saturating_mul(shape[1]).saturating_add(across / steps[1]);
            if let Some(cell) = numbers.get_mut(at as usize) {
                let is_farther = |old: &f64| old.abs().total_cmp(&number.float().abs()).is_ge();
                *cell = cell.filter(is_farther).or(Some(number.float()));
            }
        }
        Some(Numbers { total: numbers.len() as u64, shape: shape.into(), numbers })
    }
}

fn launches(count: u64) -> String {
    format!("{} launch{}", grouped(count), if count == 1 { "" } else { "es" })
}
