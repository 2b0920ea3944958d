//! The functions that the driver and cudap define for kernels. Each is PTX that loads its arguments, and has the emulator do
//! its work by a `pmevent`.

mod printf;

use cudap_checks::{REPORT_ROUTINE, SITE_SHIFT};
use cudap_ptx::StateSpace;
use cudap_ptx::interpreter::{Block, Event, EventKind, Machine};

use crate::error::Error;
use crate::grid::Failure;
use crate::log;
use crate::machine::Launch;
use crate::memory::Kind;

struct Service {
    name: &'static str,
    /// The bits of each parameter.
    parameters: &'static [u32],
    /// Those of the result, or 0.
    result: u32,
    run: fn(&mut Caller, &[u64]) -> Result<u64, Failure>,
}

/// The number of a service's `pmevent` is its index here.
const SERVICES: [Service; 6] = [
    Service { name: REPORT_ROUTINE, parameters: &[64, 64, 64, 32, 32], result: 0, run: report },
    Service { name: "vprintf", parameters: &[64, 64], result: 32, run: printf::print },
    Service { name: "malloc", parameters: &[64], result: 64, run: allocate },
    Service { name: "free", parameters: &[64], result: 0, run: free },
    Service { name: "__assertfail", parameters: &[64, 64, 32, 64, 64], result: 0, run: fail_assertion },
    Service { name: "cnpGetDevice", parameters: &[64], result: 32, run: get_device },
];

fn definition(number: usize) -> String {
    let Service { name, parameters, result, .. } = SERVICES[number];
    let list: Vec<_> = parameters.iter().zip(0..).map(|(bits, at)| format!(".param .b{bits} p{at}")).collect();
    let loads = parameters.iter().zip(0..).map(|(bits, at)| format!("ld.param.u{bits} %argument{at}, [p{at}];\n"));
    let (declaration, store) = match result {
        0 => Default::default(),
        bits => (format!("(.param .b{bits} r) "), format!("st.param.b{bits} [r], %result;\n")),
    };
    format!(
        "\n.func {declaration}{name}({})\n{{\n.reg .b64 %argument<5>, %result;\n{}pmevent {number};\n{store}ret;\n}}\n",
        list.join(", "),
        String::from_iter(loads)
    )
}

pub fn report_routine() -> String {
    definition(0)
}

pub fn driver_functions() -> String {
    (1..SERVICES.len()).map(definition).collect()
}

/// A thread that has called a service.
struct Caller<'a, 'b> {
    launch: &'a mut Launch<'b>,
    block: &'a mut Block<'b>,
    thread: u32,
    lines: &'a [usize],
}

impl Caller<'_, '_> {
    fn read<const SIZE: usize>(&mut self, generic: u64) -> Result<[u8; SIZE], Failure> {
        let (address, mut bytes) = (self.launch.resolve(generic), [0; SIZE]);
        let read = match address.space {
            StateSpace::Local => {
                self.block.stack(self.thread, address.offset, SIZE).map(|own| bytes.copy_from_slice(own))
            }
            _ => self.launch.read(self.thread, address, &mut bytes).ok(),
        };
        read.map(|()| bytes)
            .ok_or_else(|| Failure { error: Error::IllegalAddress, text: format!("{address} cannot be read") })
    }

    fn string(&mut self, generic: u64) -> Result<Vec<u8>, Failure> {
        (generic..).map(|at| self.read(at).map(|[byte]| byte)).take_while(|byte| !matches!(byte, Ok(0))).collect()
    }
}

/// Does what an event of the running block asks for.
pub fn serve<'a>(launch: &mut Launch<'a>, block: &mut Block<'a>, event: &Event) -> Result<(), Failure> {
    let EventKind::Monitor(number) = event.kind else {
        return Err(Failure {
            error: Error::LaunchFailure,
            text: format!("a trap at {}", launch.module.place(&event.lines)),
        });
    };
    // The program may have a `pmevent` of its own.
    let function = launch.module.program.modules()[0].function_at(event.lines[0]).map(|function| function.name());
    let Some(service) = SERVICES.get(number as usize).filter(|it| Some(it.name) == function) else { return Ok(()) };
    for &thread in &event.threads {
        let arguments: Vec<_> = (0..).map_while(|at| block.register(thread, &format!("%argument{at}"))).collect();
        let result = (service.run)(&mut Caller { launch, block, thread, lines: &event.lines }, &arguments)?;
        block.set_register(thread, "%result", result);
    }
    Ok(())
}

/// As the debugger does, this silences a site for the rest of its launch.
fn report(caller: &mut Caller, arguments: &[u64]) -> Result<u64, Failure> {
    let (launch, site) = (&mut *caller.launch, arguments[4] as u32 >> SITE_SHIFT);
    if launch.silenced.insert(site) {
        let violation = launch.module.plan.violation(site, [arguments[0], arguments[1], arguments[2]]);
        let violation = violation
            .ok_or_else(|| Failure { error: Error::LaunchFailure, text: format!("there is no site {site}") })?;
        let (block, thread) =
            (launch.block().to_string(), launch.shape.block.coordinates(caller.thread.into()).to_string());
        log::write(
            log::REPORT,
            &[launch.kernel, &block, &thread, &launch.module.place(caller.lines), &format!("{violation:?}")],
        );
    }
    Ok(0)
}

fn allocate(caller: &mut Caller, arguments: &[u64]) -> Result<u64, Failure> {
    Ok(caller.launch.memory.allocate(arguments[0], Kind::Heap).unwrap_or(0))
}

fn free(caller: &mut Caller, arguments: &[u64]) -> Result<u64, Failure> {
    match arguments[0] {
        address if address == 0 || caller.launch.memory.free(address).is_ok() => Ok(0),
        address => Err(Failure { error: Error::LaunchFailure, text: format!("{address:#x} cannot be freed") }),
    }
}

/// Stores the device's number, at an address in global memory.
fn get_device(caller: &mut Caller, arguments: &[u64]) -> Result<u64, Failure> {
    Ok(caller.launch.memory.write(arguments[0], &[0; 4]).err().map_or(0, |error| error as u64))
}

fn fail_assertion(caller: &mut Caller, arguments: &[u64]) -> Result<u64, Failure> {
    let (test, place) = (caller.string(arguments[0])?, caller.launch.module.place(caller.lines));
    Err(Failure {
        error: Error::Assert,
        text: format!("the assertion `{}` fails at {place}", String::from_utf8_lossy(&test)),
    })
}
