//! Writes an array in NumPy's `.npy` format, version 1.0.

use std::io::{self, Write};

use super::{ArrayError, Number, NumericArray};
use crate::symbols::{Narrow, Scalar, ThreadContext};
use crate::task::{Cancelled, Task};

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;

/// Why an array was not saved.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum SaveError {
    #[error(transparent)]
    Array(#[from] ArrayError),
    #[error("It could not be written: {0}.")]
    Write(#[from] io::Error),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// The start of a file. `descriptor` is the type of the elements, as a Python literal.
pub(crate) fn npy_header(descriptor: &str, is_column_major: bool, shape: &[u64]) -> Vec<u8> {
    let shape: String = shape.iter().map(|length| format!("{length}, ")).collect();
    let order = if is_column_major { "True" } else { "False" };
    let text = format!("{{'descr': {descriptor}, 'fortran_order': {order}, 'shape': ({shape}), }}");
    let width = (MAGIC.len() + 2 + text.len() + 1).next_multiple_of(ALIGNMENT) - MAGIC.len() - 3;
    [MAGIC, &(width as u16 + 1).to_le_bytes(), format!("{text:width$}\n").as_bytes()].concat()
}

impl NumericArray {
    /// NumPy's code for the type of its elements. A format that NumPy lacks is widened to `float32`, which is exact.
    fn descriptor(&self) -> Result<String, ArrayError> {
        let size = self.element.size;
        Ok(match self.scalar {
            Scalar::Bool => "|b1".into(),
            Scalar::Integer { signed, .. } if size <= 8 => format!("<{}{size}", if signed { 'i' } else { 'u' }),
            Scalar::Integer { .. } => return Err(ArrayError::NotNumbers(self.element.name.clone())),
            Scalar::Float | Scalar::Extended | Scalar::Narrow(Narrow::Half) => format!("<f{size}"),
            Scalar::Narrow(_) => "<f4".into(),
        })
    }

    /// Writes the whole file.
    pub fn write_npy(
        &self,
        thread: &dyn ThreadContext,
        file: &mut dyn Write,
        task: &dyn Task,
    ) -> Result<(), SaveError> {
        file.write_all(&npy_header(&format!("'{}'", self.descriptor()?), self.is_column_major, &self.shape()))?;
        let (size, mut done) = (self.element.size, 0);
        let widened = |bytes: &[u8]| {
            let bits = bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u128::from(*byte));
            (Number::decode(self.scalar, (bits, self.element.width())).float() as f32).to_le_bytes()
        };
        self.read::<SaveError>(thread, &mut |bytes| {
            task.progress("Saving an array", done, self.count())?;
            done += bytes.len() as u64 / size;
            Ok(match self.scalar {
                Scalar::Narrow(format) if format != Narrow::Half => {
                    file.write_all(&bytes.chunks(size as usize).flat_map(widened).collect::<Vec<_>>())
                }
                _ => file.write_all(bytes),
            }?)
        })?;
        Ok(file.flush()?)
    }
}
