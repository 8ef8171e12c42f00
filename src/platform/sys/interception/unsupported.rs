//! The same interface, where the kernel has no such filter.

use std::{
    io,
    process::{Child, Command},
};

use super::touch::Handler;

pub enum Interception {}

impl Interception {
    pub fn start(_stand_in: Command, _handler: impl Handler) -> io::Result<Self> {
        Err(io::Error::other("it needs Linux on x86-64 or ARM64"))
    }

    pub fn spawn(&self, _command: Command) -> io::Result<Child> {
        match *self {}
    }

    pub fn missed(&self) -> u64 {
        match *self {}
    }
}

pub fn stand_in() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
