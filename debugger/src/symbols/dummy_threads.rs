//! Threads that stand for no real one, to ask what holds in all of them.

use super::{ThreadContext, Unavailable};
use crate::ids::{Address, Register};

/// A dummy thread whose registers and memory are all zero, for queries that do not depend on the thread.
pub struct NullThread;

impl ThreadContext for NullThread {
    fn register(&self, _: Register) -> Result<u32, Unavailable> {
        Ok(0)
    }

    fn read(&self, _: Address, buffer: &mut [u8]) -> Result<(), Unavailable> {
        buffer.fill(0);
        Ok(())
    }

    fn resolve(&self, address: Address) -> Address {
        address
    }

    fn generic_pointer(&self, _: Address) -> Option<u64> {
        None
    }
}

/// A thread of which nothing else can be read, so that only what does not depend on the thread has a value.
pub(crate) struct UnknownThread {
    pub stack_pointer: Option<u32>,
}

impl ThreadContext for UnknownThread {
    fn register(&self, register: Register) -> Result<u32, Unavailable> {
        self.stack_pointer.filter(|_| register == Register::STACK_POINTER).ok_or(Unavailable::OptimisedOut)
    }

    fn read(&self, _: Address, _: &mut [u8]) -> Result<(), Unavailable> {
        Err(Unavailable::OptimisedOut)
    }

    fn resolve(&self, address: Address) -> Address {
        address
    }

    fn generic_pointer(&self, _: Address) -> Option<u64> {
        None
    }
}
