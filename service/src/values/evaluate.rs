//! Evaluating an expression, in one thread or across a group.

use std::fs::Permissions;
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cudap_debugger::expr::{self, Extent};
use cudap_debugger::inspect::{Matches, ThreadSample, ValueSummary};
use cudap_debugger::task::{Cancelled, Task};
use cudap_debugger::value::{Numbers, NumericArray, Radix, SaveError};

use super::assign::Assignment;
use super::expression::Expression;
use super::tree::{GroupQuery, Item, ThreadValue};
use crate::{Error, ExpressionError, FrameRef, Session};

/// The result of an expression.
pub struct Evaluation {
    /// A value, or a summary across threads.
    pub item: Item,
    /// What it has changed, if it is an assignment.
    pub assignment: Option<Assignment>,
}

impl Session {
    /// Evaluates `expression` in `frame`. `radix` is for a summary, whose text is made at once.
    pub fn evaluate(
        &self,
        expression: Expression,
        frame: &FrameRef,
        radix: Radix,
        task: &dyn Task,
    ) -> Result<Evaluation, Error> {
        let (host, locate) = (frame.host_scope(self.inspect())?, |error: expr::Error| expression.locate(error));
        let on_gpu = || frame.gpu_scope(self.inspect().gpu()?);
        let query = match &host {
            Some(scope) => scope.parse(expression.text),
            None => on_gpu()?.parse(expression.text),
        };
        let query = query.map_err(locate)?;
        let (value, thread) = match (query.extent, &host) {
            _ if query.is_assignment() && !expression.in_console => {
                return Err(ExpressionError::AssignmentOutsideConsole.into());
            }
            (Some(_), Some(_)) => return Err(ExpressionError::GroupOnHost.into()),
            (Some(_), _) if query.is_assignment() => return Err(ExpressionError::AssignmentToGroup.into()),
            (Some(extent), _) => {
                let summary = on_gpu()?.summarize(&query, extent, query.radix.unwrap_or(radix), task);
                let group = GroupQuery { expression: query.bare(expression.text), extent, radix: query.radix };
                let item = Item::Summary(summary.map_err(|error| expression.locate(error))?, group);
                return Ok(Evaluation { item, assignment: None });
            }
            (None, Some(scope)) => (query.run(scope, task).map_err(locate)?.value, frame.thread),
            (None, None) => {
                let scope = on_gpu()?;
                let operand = scope.check_names(&query, &[]).and_then(|()| query.run(&scope, task)).map_err(locate)?;
                (operand.value, operand.scope.thread().into())
            }
        };
        let value =
            ThreadValue { radix: query.radix, ..ThreadValue::named(query.bare(expression.text), value, thread) };
        let assignment = query.is_assignment().then(|| Assignment::of(self.inspect(), frame, &value));
        Ok(Evaluation { item: Item::Value(value), assignment })
    }

    /// The value of `text` in one thread. A summary across threads is refused with `if_summary`.
    pub fn value_of(
        &self,
        text: &str,
        frame: &FrameRef,
        if_summary: ExpressionError,
        task: &dyn Task,
    ) -> Result<ThreadValue, Error> {
        match self.evaluate(Expression::watch(text), frame, Radix::Decimal, task)?.item {
            Item::Value(value) => Ok(value),
            _ => Err(if_summary.into()),
        }
    }

    /// The value of `text` in each thread of the warp, block or grid of `frame`.
    pub fn tabulate(
        &self,
        text: &str,
        frame: &FrameRef,
        extent: Extent,
        task: &dyn Task,
    ) -> Result<(ValueSummary, Vec<ThreadSample>), Error> {
        let (expression, scope) = (Expression::watch(text), frame.gpu_scope(self.stopped_gpu()?)?);
        let query = scope.parse(text).map_err(|error| expression.locate(error))?;
        if query.is_assignment() {
            return Err(ExpressionError::AssignmentOutsideConsole.into());
        }
        let radix = query.radix.unwrap_or(Radix::Decimal);
        scope.tabulate(&query, extent, radix, task).map_err(|error| expression.locate(error))
    }

    /// The numbers of the array `text`, in rows of `columns` if that is given.
    pub fn plot(&self, text: &str, frame: &FrameRef, columns: Option<u64>, task: &dyn Task) -> Result<Numbers, Error> {
        if let Some(expression) = text.trim().strip_prefix("@launch ") {
            return self.plot_launch(expression);
        }
        let ThreadValue { value, thread, .. } = self.value_of(text, frame, ExpressionError::SummaryPlotted, task)?;
        let read = value.plotted(&*thread.view(self.inspect())?, columns, task).map_err(ExpressionError::Plot)?;
        let is_whole = read.numbers.len() as u64 == read.shape.iter().product::<u64>();
        if is_whole { Ok(read) } else { Err(Cancelled.into()) }
    }

    /// Writes the array `text` to a `.npy` file, which appears whole or not at all. Returns its shape.
    pub(crate) fn save_array(
        &self,
        text: &str,
        frame: &FrameRef,
        path: &Path,
        task: &dyn Task,
    ) -> Result<Vec<u64>, Error> {
        let ThreadValue { value, thread, .. } = self.value_of(text, frame, ExpressionError::SummaryAsOperand, task)?;
        let view = thread.view(self.inspect())?;
        save_file(path, |file| {
            let array = NumericArray::of(&value, &*view)?;
            array.write_npy(&*view, file, task).map(|()| array.shape())
        })
    }

    /// The threads in which `condition` holds.
    pub(crate) fn find(&self, condition: Expression, frame: &FrameRef, task: &dyn Task) -> Result<Matches, Error> {
        let scope = frame.gpu_scope(self.inspect().gpu()?)?;
        let query = scope.parse(condition.text).map_err(|error| condition.locate(error))?;
        if query.is_assignment() {
            return Err(ExpressionError::AssignmentAsCondition.into());
        }
        scope.find(&query, task).map_err(|error| condition.locate(error))
    }
}

/// Has `write` fill a file, which appears whole or not at all.
pub(crate) fn save_file<T>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<T, SaveError>,
) -> Result<T, Error> {
    let save = || {
        let folder = path.parent().unwrap_or(path);
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        let mut buffered = BufWriter::new(file.as_file_mut());
        let result = write(&mut buffered)?;
        buffered.into_inner().map_err(|failure| failure.into_error())?;
        file.persist(path).map_err(|failure| failure.error)?;
        Ok(result)
    };
    save().map_err(|why| match why {
        SaveError::Cancelled(why) => why.into(),
        why => ExpressionError::NotSaved(path.into(), why).into(),
    })
}
