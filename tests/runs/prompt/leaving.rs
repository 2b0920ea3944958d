//! What is left of the program and of the terminal when cudap ends.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::{debug, on_program, run, text};
use crate::attaching::{Job, signal};
use crate::harness::{assert_gone, eventually};
use crate::wrapper_transparency::status_of;
use cudap_test_support::pty::Pty;

pub(super) fn kill_group(pty: &Pty, signal: Signal) {
    killpg(Pid::from_raw(pty.child.id() as i32), signal).unwrap();
}

#[test]
fn an_attached_process_is_unharmed_however_cudap_ends() {
    let job = Job::start("tour", "work");
    let pid = job.process.id().to_string();
    for (way, is_running) in [
        (Err("quit\r"), false),
        (Err("detach\r"), false),
        (Err("\x04"), false),
        (Ok(Signal::SIGTERM), false),
        (Ok(Signal::SIGHUP), true),
        (Ok(Signal::SIGKILL), false),
        (Ok(Signal::SIGKILL), true),
    ] {
        let mut pty = Pty::at_prompt(debug(&[&"-p", &pid]));
        pty.ask("break square");
        assert!(pty.ask("continue").contains("Breakpoint 1"));
        pty.enter("kill");
        pty.expect("(y or n) ");
        assert_eq!(pty.ask("n"), "Cancelled.\n");
        if is_running {
            pty.ask("condition 1 n < 0");
            pty.enter("continue");
        }
        match way {
            Ok(signal) => kill_group(&pty, signal),
            Err(keys) => pty.press(keys),
        }
        assert_eq!(pty.wait().success(), way.is_err(), "{way:?}");
        assert!(eventually(|| status_of(&pid, "TracerPid") == "0" && pty.has_first_modes()), "{way:?}");
    }
    signal("-STOP", job.process.id().into());
    assert!(eventually(|| status_of(&pid, "State").starts_with('T')));
    let output = run(&mut debug(&[&"--pid", &pid, &"-batch", &"-ex", &"thread apply all bt"]), "");
    assert_eq!(text(&output.stdout).matches("\nThread ").count(), 5, "{output:?}");
    assert!(eventually(|| status_of(&pid, "State").starts_with('T')));
    signal("-CONT", job.process.id().into());
    job.finish();
}

#[test]
fn a_launched_program_ends_with_cudap_unless_it_is_detached() {
    for way in [None, Some(Signal::SIGTERM), Some(Signal::SIGKILL)] {
        let mut pty = Pty::at_prompt(on_program("tour"));
        pty.ask("start input");
        let pid = pty.ask("thread").split(' ').nth(4).unwrap().parse().unwrap();
        pty.enter(if way.is_some() { "continue" } else { "quit" });
        way.into_iter().for_each(|signal| kill_group(&pty, signal));
        pty.wait();
        assert_gone(pid);
    }
    let mut pty = Pty::at_prompt(on_program("tour"));
    pty.ask("break square");
    pty.ask("run helpers");
    pty.enter("detach");
    pty.expect("4 9 7 16\n");
    assert!(pty.wait().success());
}
