//! The languages that a command may be in.

use std::{borrow::Cow, path::Path};

use super::windows;
use crate::platform::sys::platform::is_windows;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Posix,
    PowerShell,
    Cmd,
}

impl Dialect {
    /// Those that `command` may be in, if the tool of this name runs it. On Windows a tool called `bash` runs whichever shell the user has,
    /// unless it `is_as_named`.
    pub fn of_tool(name: &str, is_as_named: bool, command: &str) -> &'static [Self] {
        match name.to_lowercase().as_str() {
            "powershell" | "pwsh" => &[Self::PowerShell],
            "cmd" => &[Self::Cmd],
            _ if is_as_named || !is_windows() => &[Self::Posix],
            // Only one of them has each way to quote many lines.
            _ if command.contains("<<") || command.contains(" \\\n") => &[Self::Posix],
            _ if ["\n'@", "\n\"@"].iter().any(|end| command.contains(end)) => &[Self::PowerShell],
            // cmd would take the next command for more arguments. PowerShell has its destructive ones as aliases.
            _ if command.contains(';') => &[Self::Posix, Self::PowerShell],
            _ => &[Self::Posix, Self::PowerShell, Self::Cmd],
        }
    }

    pub(super) fn of_script(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("ps1") => Self::PowerShell,
            Some("bat" | "cmd") => Self::Cmd,
            _ => Self::Posix,
        }
    }

    /// As a POSIX script. `None` if it cannot be read.
    pub(super) fn restate(self, text: &str) -> Option<Cow<'_, str>> {
        match self {
            Self::Posix => Some(text.into()),
            Self::PowerShell => windows::restate_powershell(text).map(Cow::Owned),
            Self::Cmd => Some(windows::restate_cmd(text).into()),
        }
    }
}
