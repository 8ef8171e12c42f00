//! Which git is installed, and what that one can do.

use std::{fmt, path::Path};

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::command::Git;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GitVersion(u32, u32);

impl GitVersion {
    /// The oldest that is supported. `packaging/deb/build` names it too.
    pub const MINIMUM: Self = Self(2, 34);
    /// The first that can be told to sync the refs that it writes.
    pub const SYNCS_REFS: Self = Self(2, 36);
    /// The first whose quiet `reset` reads every file again, unless it is told not to.
    pub const REFRESHES_ON_RESET: Self = Self(2, 36);

    pub fn installed() -> Result<Self> {
        let printed = Git::local(Path::new("/")).args(["--version"]).run()?;
        Self::parse(&printed.to_str_lossy()).context("git does not say which version it is")
    }

    fn parse(printed: &str) -> Option<Self> {
        let mut numbers = printed.strip_prefix("git version ")?.trim_end().split('.').map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

impl fmt::Display for GitVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_past_what_vendors_add_and_compared_as_numbers() {
        assert_eq!(GitVersion::parse("git version 2.39.5 (Apple Git-154)\n"), Some(GitVersion(2, 39)));
        assert!(GitVersion::parse("git version 2.9.5\n").unwrap() < GitVersion::MINIMUM);
        assert!(GitVersion::parse("git version 3.0.0.rc1\n").unwrap() > GitVersion::SYNCS_REFS);
        assert_eq!(GitVersion::parse("xcrun: error"), None);
    }
}
