//! A launched program: its process, and its GPU once it has started CUDA.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use crate::ids::HostThreadId;
use crate::target::host::{Command, Exit, HostError, HostEvent, LaunchError, Process};
use crate::target::live::{DriverWatch, GraphWatch, LiveGpu, Sighting};

/// What the program's process has done that the debugger has to act on.
pub(super) enum News {
    /// It is now running this file.
    Executed(Option<PathBuf>),
    /// It has started CUDA, and [`Program::gpu`] is there.
    Connected,
    /// It has started CUDA, or tried to, and the GPU cannot be debugged.
    NoGpu(String),
    /// It has started CUDA, and cannot go on.
    Stranded(String),
    /// This thread is about to launch its first graph, and waits to be released.
    Graph(HostThreadId),
    Exited(Exit),
}

/// The process comes first, so that it is killed before the Debugger API is shut down.
pub(super) struct Program {
    pub process: Process,
    pub gpu: Option<Box<LiveGpu>>,
    /// None when the program is only to be run.
    watch: Option<DriverWatch>,
    graphs: GraphWatch,
    forked: bool,
    refused: bool,
}

impl Program {
    pub fn launch(command: &Command, debug: bool) -> Result<Self, LaunchError> {
        let watch = debug.then(DriverWatch::default);
        Ok(Self {
            process: Process::launch(command)?,
            gpu: None,
            watch,
            graphs: GraphWatch::default(),
            forked: false,
            refused: false,
        })
    }

    pub fn notifiers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.process.notifiers().chain(self.gpu.as_ref().and_then(|gpu| gpu.notifier()))
    }

    /// Serves the process's events until one is news.
    pub fn next_news(&mut self) -> Result<Option<News>, HostError> {
        while let Some(event) = self.process.next_event()? {
            let (thread, news) = match (event, &mut self.watch) {
                (HostEvent::Exited(exit), _) => return Ok(Some(News::Exited(exit))),
                (HostEvent::Forked, _) => {
                    self.forked = true;
                    continue;
                }
                (HostEvent::Trapped(thread, at), _) if self.graphs.take(&mut self.process, at)? => {
                    self.gpu.iter_mut().for_each(|gpu| gpu.expect_graphs());
                    return Ok(Some(News::Graph(thread)));
                }
                (HostEvent::Executed(thread) | HostEvent::Trapped(thread, _), None) => (thread, None),
                (HostEvent::Executed(thread), Some(watch)) => {
                    (self.gpu, self.graphs) = Default::default();
                    *watch = DriverWatch::arm(&mut self.process)?;
                    (thread, Some(News::Executed(self.process.executable())))
                }
                (HostEvent::Trapped(thread, at), Some(watch)) => {
                    let sighting = watch.trapped(&mut self.process, thread, at)?;
                    (thread, sighting.and_then(|sighting| self.take_sighting(sighting)))
                }
            };
            self.process.release(thread)?;
            if news.is_some() {
                return Ok(news);
            }
        }
        let sighting = self.watch.as_mut().and_then(|watch| watch.poll(&self.process));
        Ok(sighting.and_then(|sighting| self.take_sighting(sighting)))
    }

    /// Whether there may soon be news that no notifier announces.
    pub fn needs_polling(&self) -> bool {
        self.watch.as_ref().is_some_and(DriverWatch::needs_polling)
    }

    fn take_sighting(&mut self, sighting: Sighting) -> Option<News> {
        let why = match sighting {
            Sighting::Connected(gpu) => {
                self.gpu = Some(gpu);
                self.graphs = GraphWatch::arm(&mut self.process).unwrap_or_else(|_| {
                    self.gpu.iter_mut().for_each(|gpu| gpu.expect_graphs());
                    GraphWatch::default()
                });
                return Some(News::Connected);
            }
            Sighting::Stranded(error) => return Some(News::Stranded(error.to_string())),
            Sighting::Refused(error) => error.to_string(),
            Sighting::Failed(100) => "CUDA found no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.".into(),
            Sighting::Failed(code) => format!("CUDA did not start: cuInit returned error {code}. Run `cudap doctor`."),
        };
        (!std::mem::replace(&mut self.refused, true)).then_some(News::NoGpu(why))
    }

    /// Why no GPU code at all ran in a program that has ended, if none did.
    pub fn why_no_gpu(&self) -> Option<&'static str> {
        match self.watch.as_ref()? {
            DriverWatch::Started | DriverWatch::Starting { .. } => None,
            _ if self.forked => Some(
                "This process never started CUDA, and cudap does not follow its children. Set `program` to the CUDA program itself, or have the script `exec` it.",
            ),
            watch if watch.saw_driver() => Some(
                "The program never started CUDA. If it tried to, its CUDA runtime may be newer than the driver: run `cudap doctor`.",
            ),
            _ => Some(
                "The program never loaded the NVIDIA driver (libcuda.so.1). If it tried to, the driver is not installed: run `cudap doctor`.",
            ),
        }
    }
}
