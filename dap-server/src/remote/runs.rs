//! The debug runs of a server. Each has a `cudap dap` of its own, which is kept for a while if its client drops out.

use std::cell::{Cell, RefCell};
use std::io;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::process::{ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};

use super::Frames;
use super::identity::TOKEN_VARIABLE;
use crate::framing::{self, FrameError};

/// The most requests before `launch` with which a kept run can still be had.
const MAX_EARLY: usize = 256;

/// One `cudap dap`. Dropping it closes its input, at which it ends a launched program and leaves any other.
struct Worker {
    input: mpsc::Sender<Vec<u8>>,
    output: Frames<ChildStdout>,
}

impl Worker {
    fn spawn() -> io::Result<Self> {
        // This name works even after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("cudap").args(["dap", "--served"]).env_remove(TOKEN_VARIABLE);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut pipe, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let (input, mut queue) = mpsc::channel::<Vec<u8>>(4);
        // A message is written whole, whatever becomes of the connection meanwhile.
        tokio::task::spawn_local(async move {
            while let Some(bytes) = queue.recv().await
                && pipe.write_all(&bytes).await.is_ok()
            {}
            drop((pipe, queue));
            child.wait().await
        });
        Ok(Self { input, output: Frames::new(output) })
    }

    /// Tells it that its client has gone, and says whether it has a program to keep.
    async fn leave_alone(&mut self) -> bool {
        let told = self.input.send(request("cudap/away", json!({})));
        let answer = async {
            loop {
                let message: Value = serde_json::from_slice(&self.output.next().await.ok()??.ok()?).ok()?;
                if message["command"] == "cudap/away" {
                    return message["success"].as_bool();
                }
            }
        };
        tokio::join!(told, answer).1 == Some(true)
    }
}

fn request(command: &str, arguments: Value) -> Vec<u8> {
    framing::encode(&json!({"seq": 0, "type": "request", "command": command, "arguments": arguments}))
}

/// What a `launch` or an `attach` asks for, without the keys that an editor makes anew each time.
fn wish(message: &Value) -> Option<Value> {
    let mut keys = message["arguments"]
        .as_object()
        .filter(|_| message["command"] == "launch" || message["command"] == "attach")?
        .clone();
    keys.retain(|key, _| !key.starts_with("__"));
    Some(json!([message["command"], keys]))
}

/// What a client has sent so far.
#[derive(Default)]
struct Said {
    /// Before its wish.
    early: Vec<Value>,
    wish: Option<Value>,
    has_disconnected: bool,
}

/// Why a connection is no longer served by its worker.
enum Parting {
    Ended,
    Dropped,
    /// It has asked for this run, which was kept, by this message.
    Returns(Worker, Vec<u8>),
}

/// The way to ask for a kept run.
type Claim = oneshot::Sender<oneshot::Sender<Worker>>;

pub struct Runs {
    keep: Duration,
    kept: RefCell<Vec<(Value, Claim)>>,
}

impl Runs {
    pub fn new(keep: Duration) -> Self {
        Self { keep, kept: RefCell::default() }
    }

    async fn claim(&self, wish: &Value) -> Option<Worker> {
        let index = self.kept.borrow().iter().rposition(|(own, claim)| own == wish && !claim.is_closed())?;
        let ((sender, worker), (_, claim)) = (oneshot::channel(), self.kept.borrow_mut().remove(index));
        claim.send(sender).ok()?;
        worker.await.ok()
    }

    async fn keep(&self, mut worker: Worker, wish: Value) {
        let (claim, claimed) = oneshot::channel();
        self.kept.borrow_mut().retain(|(_, claim)| !claim.is_closed());
        self.kept.borrow_mut().push((wish, claim));
        let wait = async { if worker.leave_alone().await { claimed.await.ok() } else { None } };
        if let Ok(Some(client)) = tokio::time::timeout(self.keep, wait).await {
            let _ = client.send(worker);
        }
    }

    /// Passes the client's messages on until it drops out, or asks for a run that was kept.
    async fn upward(
        &self,
        client: &mut Frames<impl AsyncRead + Unpin>,
        worker: &mpsc::Sender<Vec<u8>>,
        said: &mut Said,
    ) -> Parting {
        while let Ok(Some(frame)) = client.next().await {
            let message: Value =
                frame.as_ref().ok().and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default();
            // The worker is to say what is wrong with a message, as it would to a client of its own.
            let bytes = match frame {
                Ok(body) => framing::frame(&body),
                Err(FrameError::TooLarge(length)) => format!("Content-Length: {length}\r\n\r\n").into(),
                Err(FrameError::BadHeader) => b"?\r\n\r\n".into(),
            };
            said.has_disconnected |= message["command"] == "disconnect";
            match wish(&message) {
                Some(wish) if said.wish.is_none() && said.early.len() < MAX_EARLY => {
                    if let Some(kept) = self.claim(said.wish.insert(wish)).await {
                        return Parting::Returns(kept, bytes);
                    }
                }
                Some(wish) => said.wish = Some(wish),
                None if said.wish.is_none() && said.early.len() < MAX_EARLY && bytes.len() < 64 << 10 => {
                    said.early.push(message)
                }
                None => {}
            }
            let _ = worker.send(bytes).await;
        }
        Parting::Dropped
    }

    /// Serves a client that has been let in, and keeps its run if it drops out.
    pub async fn serve(&self, stream: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let (input, mut output) = tokio::io::split(stream);
        let (mut client, mut worker, mut said, heard) =
            (Frames::new(input), Worker::spawn()?, Said::default(), Cell::new(0));
        loop {
            let Worker { input, output: mut answers } = worker;
            let mut downward = Box::pin(async {
                while let Ok(Some(Ok(body))) = answers.next().await {
                    heard.update(|count| count + 1);
                    output.write_all(&framing::frame(&body)).await?;
                    output.flush().await?;
                }
                io::Result::Ok(())
            });
            let parting = tokio::select! {
                parting = self.upward(&mut client, &input, &mut said) => parting,
                written = &mut downward => if written.is_ok() { Parting::Ended } else { Parting::Dropped },
            };
            if let Parting::Returns(kept, launch) = parting {
                // The first worker answers what it has been sent, and ends.
                drop(input);
                let _ = downward.await;
                worker = kept;
                for bytes in [request("cudap/rejoin", json!({"heard": heard.get(), "said": said.early})), launch] {
                    let _ = worker.input.send(bytes).await;
                }
                continue;
            }
            drop(downward);
            match (parting, said.wish) {
                (Parting::Dropped, Some(wish)) if !said.has_disconnected => {
                    drop((client, output));
                    self.keep(Worker { input, output: answers }, wish).await
                }
                (Parting::Ended, _) => output.shutdown().await?,
                _ => {}
            }
            return Ok(());
        }
    }
}
