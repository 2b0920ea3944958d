//! A stand-in for `libcuda.so.1` that plays back a recorded GPU run, for tests only.
//!
//! Like the real driver it is loaded twice. In the debugged program it checks the handshake, waits in `cuInit` for
//! the kernel to end, and then prints and exits as the recorded program did. In cudap it serves the Debugger API.
//! So the tests run all of cudap's live path, from ptrace to the planning of steps.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STAND_IN_RECORDING` | The recording to play |
//! | `STAND_IN_VERSION` | The API version to offer, such as `12.4.142`. A call that is newer aborts |
//! | `STAND_IN_GPUS` | With `2`, the recording plays on two GPUs at once |
//! | `STAND_IN_FAIL` | `call:status` makes that call fail with that status. `call:status:skip:count` lets `skip` calls succeed first, and then fails only `count` |
//! | `STAND_IN_REASON` | The text that `getErrorStringEx` returns for a failed call |
//! | `STAND_IN_CAPABILITIES` | The capability bits that it supports |
//! | `STAND_IN_ASKED` | A file that gets the capability bits that the debugger has requested |
//! | `STAND_IN_NO_ATTACH` | If set, attaching late always fails |
//! | `STAND_IN_PORT` | It listens on a TCP port, and this file gets the address |
//! | `STAND_IN_CRASH` | Crashes the library at a call: `call:beside` in a background thread, `call:serving` in a thread that the call waits for, and `call:within` in the calling thread |
//! | `STAND_IN_MACHINE` | Debuggers with the same value see each other as being on one machine. Without it, a debugger sees no other |
//! | `STAND_IN_SILENT` | If set, no stop is announced |
//! | `STAND_IN_STICKS` | The launch claims a million blocks, and this many resumes in a row leave a warp on its breakpoint |
//! | `STAND_IN_SLOW` | `call:milliseconds` delays that call by this long |
//! | `STAND_IN_CALLS` | A file that gets the name of each call |
//! | `STAND_IN_ROUNDS` | How often the module is loaded, run and unloaded |
//! | `STAND_IN_IDLE_MODULES` | How many copies of the module, which never run, are loaded before it |
//! | `STAND_IN_LAUNCHES` | How often the kernel is launched before the module is first unloaded |
//! | `STAND_IN_SAME_GRID` | If set, each launch has the same id and is not announced, like the replays of a graph |
//! | `STAND_IN_LOADED` | A file that gets the code which the program loads. The driver API then works, and a launch with a debugger attached plays the recording |
//! | `STAND_IN_LAUNCHED` | A file that gets a line for each launch: its kernel, whether that is a variant, and whether a debugger is attached |
//! | `STAND_IN_IDLE` | If set, no launch plays the recording |
//! | `STAND_IN_ASKS` | With that, only the launch of a variant with this number waits at the mailbox, as a warp would. Otherwise each does |
//! | `STAND_IN_SHADOWS` | Each launch of a variant prints what it finds in the agent's shadow memory, and leaves this number as its shortfalls |
//! | `STAND_IN_GIB` | How many GiB can be allocated. The default is 1 |
//! | `STAND_IN_BUSY` | While it is `busy`, no event of the legacy default stream completes |
//! | `STAND_IN_AT_LAUNCH` | `cuInit` connects to the debugger and returns, and the launch with this number plays the recording. The first is 1 |
//! | `STAND_IN_WINDOWS` | The GPU claims to be an sm_120. Its windows on shared and on local memory start at these two addresses, in hexadecimal |
//! | `STAND_IN_DEVICE` | A file that is locked when a program connects and is never closed, like the device file that holds the program's GPU memory |
//! | `STAND_IN_DUMP` | The file whose content is written when a dump is requested |
//! | `STAND_IN_LOG` | A file that gets a line for each resume |

#![allow(missing_docs)]

mod api;
mod contexts;
mod device_info;
mod driver;
mod fault_injection;
mod graphs;
mod late_attach;
mod memory;
mod modules;
mod program;
pub mod recording;
mod records;
mod shadows;
mod warps;
mod windows;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

fn setting(name: &str) -> Option<String> {
    std::env::var(format!("STAND_IN_{name}")).ok()
}

fn load() -> recording::Recording {
    let file = std::fs::File::open(setting("RECORDING").expect("STAND_IN_RECORDING is not set")).unwrap();
    serde_json::from_slice(&liblzma::decode_all(file).unwrap()).unwrap()
}

/// The socket that connects the two sides. Only a program that was given its debugger's pid can know the name.
fn socket_address(debugger: u32) -> SocketAddr {
    let machine = setting("MACHINE").unwrap_or(debugger.to_string());
    let session = program::cudbgSessionId.load(std::sync::atomic::Ordering::SeqCst);
    SocketAddr::from_abstract_name(format!("stand_in_{machine}_process_{debugger}_{session}")).unwrap()
}
