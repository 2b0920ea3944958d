//! Lines of the console, as a terminal and as an editor read them, on a core dump.

use cudap_debugger::task::NoProgress;
use cudap_service::{Config, Debuggee, Session, Waker};
use cudap_test_support::paths;

use crate::damage::{self, pick};
use crate::rounds::rounds;

/// Each is well formed in `survey` of values.cu.
const LINES: [&str; 28] = [
    "break values.cu:45 if id == 3 && local > 1",
    "tbreak *0x7f00 + 16",
    "b 'physics::Ring<int, 3>::at'",
    "dprintf +2,\"%5.2f of \\\"%#lx\\\" 100%%\\n\",ratio,min(id, ',')",
    "watch -l tile[1][2] if copy",
    "condition 1 id > 4",
    "ignore 1 10",
    "delete 1 3-5",
    "next 3",
    "until -1",
    "bt full -2",
    "frame 2",
    "up 2",
    "thread apply all bt",
    "print/x $1 + $$ * $ - id",
    "p/c *scratch@10",
    "display/t mine.charge",
    "x/12fg particles + 1",
    "x/3s mine.label",
    "ptype Particle *",
    "list values.cu:10,20",
    "list - ",
    "info registers $R0 pc",
    "set var mine.charge = 2",
    "run 'a b' \"c\\\"\" 2>d",
    "cuda trace values.cu:45 id, min(id, 2) if local > 1",
    "cuda trace show 1 from 20",
    "help é cuda",
];

#[test]
fn lines() {
    rounds(400, |_| {
        let mut sessions = [true, false].map(|is_terminal| {
            let mut session = Session::default();
            is_terminal.then(|| session.use_terminal_syntax());
            session.load(Config::new(Debuggee::Dump(paths::dump("values"))), &NoProgress).unwrap();
            session.start().unwrap();
            session.poll(&Waker::new().unwrap(), &NoProgress).unwrap();
            session
        });
        move |random| {
            let [own, other] = [(); 2].map(|()| *pick(random, &LINES));
            let (line, session) = (damage::text(random, own, other), &mut sessions[random.below(2)]);
            println!("{line:.300}");
            let typed = &line[..line.floor_char_boundary(random.below(line.len() + 1))];
            assert!(typed.ends_with(session.complete(typed, session.selected_frame().ok().as_ref()).0));
            session.repetition(&line);
            session.console("frame 2", &NoProgress).unwrap();
            session.console(&line, &NoProgress).is_ok()
        }
    });
}
