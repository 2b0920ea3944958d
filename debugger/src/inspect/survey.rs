//! Evaluates one expression in every resident thread of a warp, a block or a launch.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::summary::{Column, MissingValues};
use super::thread_set::ThreadSet;
use super::{Error, GpuScope};
use crate::backend::GpuThread;
use crate::expr::{self, Extent, Query};
use crate::ids::{Address, LANES};
use crate::symbols::{ThreadContext, Type, TypeKind, Unavailable};
use crate::task::Task;
use crate::text::{counted, grouped};
use crate::value::{Number, Radix, Value, display, scalar_of, try_display};

/// How many matches are listed.
const MAX_LISTED: usize = 20;

/// A summary of one expression's values across a thread set.
pub struct ValueSummary {
    /// One line: the rule that the values follow, the threads that break it, their range, and how many threads were
    /// read.
    pub text: String,
    /// The name of the expression's type.
    pub type_name: Option<String>,
    /// How many threads were read.
    pub threads: u64,
}

/// One thread's value in a table across threads.
pub struct ThreadSample {
    /// The thread.
    pub thread: GpuThread,
    /// The value, or why there is none.
    pub text: String,
    /// The value, if it is a number.
    pub number: Option<f64>,
    /// Whether it is an outlier: it breaks the rule of the others, or lies far from them.
    pub is_outlier: bool,
}

/// The threads in which a condition holds.
pub struct Matches {
    /// The first of them.
    pub first: Option<GpuThread>,
    /// A message with the number of matches and of threads, and a list of the first matches.
    pub text: String,
}

impl ThreadSet {
    /// Evaluates `query` in each thread, passes each result to `note`, and returns the threads for which either failed.
    /// It is an error only if `evaluate` fails in all threads. The error is then that of the selected thread, since the
    /// others may be in other functions.
    fn survey<'a, T>(
        &self,
        scope: &GpuScope<'a>,
        query: &Query,
        task: &dyn Task,
        evaluate: fn(&Query, &GpuScope<'a>) -> Result<T, expr::Error>,
        mut note: impl FnMut(usize, T) -> Result<(), SampleError>,
    ) -> Result<MissingValues, Error> {
        scope.check_names(query, &self.threads)?;
        let (mut failures, mut reported, mut evaluated) = (MissingValues::default(), None, false);
        let what = format!("Reading {}", counted(self.threads.len() as u64, "thread"));
        let _quick = scope.gpu().expect_many_reads();
        for (index, thread) in self.threads.iter().enumerate() {
            if index % LANES == 0 {
                task.progress(&what, index as u64, self.threads.len() as u64)?;
            }
            match evaluate(query, &scope.visit(*thread, true)) {
                Ok(found) => {
                    evaluated = true;
                    note(index, found)
                        .unwrap_or_else(|why| failures.add(index, why.to_string().trim_end_matches('.').into()));
                }
                Err(error) => {
                    failures.add(index, error.reason());
                    if reported.is_none() || *thread == scope.thread() {
                        reported = Some(error);
                    }
                }
            }
        }
        match reported {
            Some(error) if !evaluated => Err(error.into()),
            _ => Ok(failures),
        }
    }
}

/// Why one thread's value is left out of a summary.
#[derive(Debug, thiserror::Error)]
enum SampleError {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("it is a `{0}` there")]
    OtherType(String),
}

/// The values collected so far. A value that is not a number gets an id for its text, so that equal ones can be
/// counted.
#[derive(Default)]
struct Samples {
    ty: Option<Arc<Type>>,
    numbers: Vec<(usize, Number)>,
    /// The ids, by text and by a hash of the whole value if the text is truncated.
    texts: HashMap<(String, Option<u64>), u128>,
}

impl Samples {
    fn add(&mut self, index: usize, value: &Value, scope: &GpuScope, radix: Radix) -> Result<(), SampleError> {
        if let Some(why) = value.location.missing() {
            return Err(why.clone().into());
        }
        let ty = self.ty.get_or_insert_with(|| value.ty.clone());
        if !Arc::ptr_eq(ty, &value.ty) && (scalar_of(ty), ty.size) != (scalar_of(&value.ty), value.ty.size) {
            return Err(SampleError::OtherType(value.ty.name.clone()));
        }
        let number = match scalar_of(ty) {
            _ if let TypeKind::Pointer(to) = &value.ty.kind => value.raw(scope).map(|(offset, _)| {
                Number::Unsigned(
                    scope
                        .generic_pointer(Address { space: to.space, offset: offset as u64 })
                        .map_or(offset, u128::from),
                )
            }),
            Some(scalar) => value.raw(scope).map(|raw| Number::decode(scalar, raw)),
            None => try_display(value, scope, radix).and_then(|text| {
                let (next, whole) = (self.texts.len() as u128, text.contains("...").then(|| value.fingerprint(scope)));
                Ok(Number::Unsigned(*self.texts.entry((text, whole.transpose()?)).or_insert(next)))
            }),
        };
        self.numbers.push((index, number?));
        Ok(())
    }
}

impl GpuScope<'_> {
    /// The resident threads of this thread's warp, block or launch.
    pub fn thread_set(&self, extent: Extent) -> ThreadSet {
        let (snapshot, own) = (self.gpu().snapshot(), self.thread());
        let warps = snapshot.of_grid(own.lane.warp.device, own.grid).filter(|warp| match extent {
            Extent::Warp => warp.id == own.lane.warp,
            Extent::Block => warp.block == own.block,
            Extent::Grid => true,
        });
        let threads: Vec<_> = snapshot.threads(warps).map(|(_, thread)| thread).collect();
        let total = snapshot.grid_of(&own).map_or(threads.len() as u64, |grid| match extent {
            Extent::Warp => {
                let first = own.thread.linear(grid.block_dim).saturating_sub(own.lane.lane.0.into());
                grid.block_dim.volume().saturating_sub(first).min(LANES as u64)
            }
            Extent::Block => grid.block_dim.volume(),
            Extent::Grid => grid.threads(),
        });
        ThreadSet { extent, threads, total }
    }

    /// Evaluates `query` across `extent`. It is an error only if it fails in every thread.
    pub fn summarize(
        &self,
        query: &Query,
        extent: Extent,
        radix: Radix,
        task: &dyn Task,
    ) -> Result<ValueSummary, Error> {
        self.gather(query, &self.thread_set(extent), radix, task, &mut [])
    }

    /// Like [`Self::summarize`], and also returns each thread's value.
    pub fn tabulate(
        &self,
        query: &Query,
        extent: Extent,
        radix: Radix,
        task: &dyn Task,
    ) -> Result<(ValueSummary, Vec<ThreadSample>), Error> {
        let thread_set = self.thread_set(extent);
        let blank =
            |thread: &GpuThread| ThreadSample { thread: *thread, text: String::new(), number: None, is_outlier: false };
        let mut cells: Vec<_> = thread_set.threads.iter().map(blank).collect();
        Ok((self.gather(query, &thread_set, radix, task, &mut cells)?, cells))
    }

    /// `cells` is empty, or has one cell for each thread of the set.
    fn gather(
        &self,
        query: &Query,
        thread_set: &ThreadSet,
        radix: Radix,
        task: &dyn Task,
        cells: &mut [ThreadSample],
    ) -> Result<ValueSummary, Error> {
        let mut samples = Samples::default();
        let failures = thread_set.survey(self, query, task, Query::evaluate, |index, operand| {
            samples.add(index, &operand.value, &operand.scope, radix)
        })?;

        let mut parts = Vec::new();
        if let Some(ty) = &samples.ty {
            let texts: HashMap<_, _> =
                samples.texts.iter().map(|((text, _), number)| (*number as i128, text)).collect();
            let is_address = matches!(ty.kind, TypeKind::Pointer(_));
            let show = |number: Number| match texts.get(&number.integer()) {
                Some(text) => text.to_string(),
                None if is_address && !matches!(radix, Radix::Forced(_)) => format!("{:#x}", number.integer()),
                None => display(&Value::number(ty.clone(), number), self, radix),
            };
            let odd: Vec<_>;
            let (length, number) = (samples.numbers.len(), |at: usize| samples.numbers[at].1);
            let thread = |at: usize| &thread_set.threads[samples.numbers[at].0];
            let (coordinates, name) = (|at| [thread(at).block, thread(at).thread], &|at| thread_set.name(thread(at)));
            (parts, odd) = Column { length, number, coordinates, name, show: &show, ty, radix }.describe();
            let odd: HashSet<_> = odd.into_iter().take(cells.len()).collect();
            for (at, (index, number)) in samples.numbers.iter().enumerate().take(cells.len()) {
                let cell = &mut cells[*index];
                (cell.text, cell.is_outlier) = (show(*number), odd.contains(&at));
                cell.number = texts.is_empty().then(|| number.float());
            }
        }
        failures.each().take(cells.len()).for_each(|(index, why)| cells[index].text = format!("<{why}>"));
        parts.extend(failures.describe(&|index| thread_set.name_at(index)));
        parts.push(thread_set.coverage());
        let type_name = samples.ty.map(|ty| ty.name.clone());
        Ok(ValueSummary { text: parts.join("; "), type_name, threads: thread_set.threads.len() as u64 })
    }

    /// Finds the threads of the launch in which `query` is true, or those of the extent that it names.
    pub fn find(&self, query: &Query, task: &dyn Task) -> Result<Matches, Error> {
        let thread_set = self.thread_set(query.extent.unwrap_or(Extent::Grid));
        let mut found = Vec::new();
        let failures = thread_set.survey(self, query, task, Query::holds, |index, holds| {
            found.extend(holds.then_some(index));
            Ok(())
        })?;

        let count = match found.len() {
            0 => "No thread matches".into(),
            1 => "1 thread matches".into(),
            count => format!("{} threads match", grouped(count as u64)),
        };
        let unseen = if (thread_set.threads.len() as u64) < thread_set.total {
            "; the rest have exited or not started"
        } else {
            ""
        };
        let mut lines = vec![format!("{count} (saw {}{unseen}).", thread_set.coverage())];
        lines.extend(found.iter().take(MAX_LISTED).map(|index| format!("  {}", thread_set.threads[*index])));
        lines.extend(
            (found.len() > MAX_LISTED).then(|| format!("  and {} more", grouped((found.len() - MAX_LISTED) as u64))),
        );
        lines.extend(
            failures
                .describe(&|index| thread_set.name_at(index))
                .into_iter()
                .map(|failure| format!("Not tested: {failure}.")),
        );
        Ok(Matches { first: found.first().map(|index| thread_set.threads[*index]), text: lines.join("\n") })
    }
}
