//! Opening a file that may be compressed.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use bytes::Bytes;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use crate::task::{Cancelled, Task};

/// The most that a file may unpack to: more than the memory of any one GPU.
const MAX_UNPACKED: u64 = 512 << 30;

/// Why a file could not be unpacked.
#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    /// It could not be read.
    #[error("{0}")]
    Read(#[from] io::Error),
    /// The compressed stream is broken.
    #[error("its {0} data is damaged or cut short ({1}). Copy the file again")]
    Damaged(&'static str, io::Error),
    /// There is no room for the unpacked copy.
    #[error("cannot unpack it into {} ({}). Set TMPDIR to a folder with room", std::env::temp_dir().display(), .0)]
    NoRoom(io::Error),
    /// It goes on past the limit.
    #[error("it unpacks to more than the limit of {} GiB", MAX_UNPACKED >> 30)]
    TooLarge,
    /// The user gave up.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// The contents of `path`, told apart by their first bytes: plain, gzip, zstd or xz.
///
/// Compressed data goes to a nameless temporary file, so that memory stays flat. Data that does not start with
/// `magic` is unpacked no further than its first block, which is enough for the caller to refuse it.
pub fn unpack(path: &Path, magic: &[u8], task: &dyn Task) -> Result<Bytes, UnpackError> {
    unpack_pages(path, magic, task).map(|(bytes, _)| bytes)
}

/// The same, with the mapping that they are in.
pub(crate) fn unpack_pages(path: &Path, magic: &[u8], task: &dyn Task) -> Result<(Bytes, super::Pages), UnpackError> {
    let pages = super::map_pages(&super::open(path)?)?;
    let packed = pages.bytes();
    let position = Cell::new(0);
    let source = BufReader::new(Counted { bytes: &packed, position: &position });
    let (format, mut decoder): (_, Box<dyn Read>) = match *packed {
        [0x1f, 0x8b, ..] => ("gzip", Box::new(flate2::bufread::MultiGzDecoder::new(source))),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            ("xz", Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(source)))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            ("zstd", Box::new(ZstdFrames { source: Some(source), frame: None }))
        }
        _ => return Ok((packed.clone(), pages)),
    };

    let mut file = tempfile::tempfile().map_err(UnpackError::NoRoom)?;
    let (mut block, mut size) = (Vec::new(), 0);
    loop {
        block.clear();
        let read =
            decoder.by_ref().take(1 << 20).read_to_end(&mut block).map_err(|e| UnpackError::Damaged(format, e))?;
        if size == 0 && !block.starts_with(magic) {
            return Ok((block.into(), Default::default()));
        }
        size += read as u64;
        match read {
            0 => return Ok(super::map_pages(&file).map(|pages| (pages.bytes(), pages))?),
            _ if size > MAX_UNPACKED => return Err(UnpackError::TooLarge),
            _ => file.write_all(&block).map_err(UnpackError::NoRoom)?,
        }
        task.progress("Unpacking the dump", position.get() as u64, packed.len() as u64)?;
    }
}

/// Lets the loop above see how far a decoder has read.
struct Counted<'a> {
    bytes: &'a [u8],
    position: &'a Cell<usize>,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = (&self.bytes[self.position.get()..]).read(buffer)?;
        self.position.set(self.position.get() + read);
        Ok(read)
    }
}

/// One zstd frame after another, as parallel compressors write them. Exactly one field is set between reads.
struct ZstdFrames<R: Read> {
    source: Option<R>,
    frame: Option<StreamingDecoder<R, FrameDecoder>>,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(frame) = &mut self.frame {
                match frame.read(buffer)? {
                    0 => self.source = self.frame.take().map(StreamingDecoder::into_inner),
                    read => return Ok(read),
                }
            }
            let Some(mut source) = self.source.take() else { return Ok(0) };
            match *source.fill_buf()? {
                [] => return Ok(0),
                [0x50..=0x5f, ..] => match FrameDecoder::new().reset(&mut source) {
                    Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                        length, ..
                    })) => {
                        io::copy(&mut source.by_ref().take(length.into()), &mut io::sink())?;
                        self.source = Some(source);
                    }
                    _ => return Err(io::Error::other("not a zstd frame")),
                },
                _ => self.frame = Some(StreamingDecoder::new(source).map_err(io::Error::other)?),
            }
        }
    }
}
