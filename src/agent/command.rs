//! Where a shell command may work, besides the folder that it starts in. Nothing is run to find out.

use std::path::{Component, Path, PathBuf};

use crate::base::paths::{self, user_home};

const MAX_COMMAND_BYTES: usize = 64 << 10;
const MAX_PLACES: usize = 32;

/// A path that a command mentions.
#[derive(Debug, PartialEq)]
pub enum Mention {
    /// It goes there, with `cd`, `pushd` or `-C`.
    Enters(PathBuf),
    /// It only names the path, which leads away from the current folder.
    Names(PathBuf),
}

/// A guess from the command's words, which errs on the side of too many.
pub fn mentions(command: &str, cwd: &Path) -> Vec<Mention> {
    let command = &command[..command.floor_char_boundary(MAX_COMMAND_BYTES)];
    let spaced = command.replace([';', '&', '|', '(', ')', '<', '>'], " ");
    let (mut dir, mut found, mut is_entering) = (cwd.to_owned(), Vec::new(), false);
    for word in shlex::Shlex::new(&spaced).filter(|word| word != "--") {
        let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| word.strip_prefix(home));
        let spelled = in_home.and_then(|rest| Some(user_home()?.join(rest))).unwrap_or_else(|| PathBuf::from(&word));
        let path = paths::normalized(&dir.join(&spelled));
        if is_entering {
            dir.clone_from(&path);
            found.push(Mention::Enters(path));
        } else if spelled.is_absolute() || spelled.components().any(|part| part == Component::ParentDir) {
            found.push(Mention::Names(path));
        }
        is_entering = matches!(word.as_str(), "cd" | "pushd" | "-C");
    }
    found.truncate(MAX_PLACES);
    found
}

/// Whether `command` may run one of git's commands that throw work away. In doubt, it does.
pub fn discards_with_git(command: &str) -> bool {
    const VERBS: [&str; 10] =
        ["clean", "reset", "checkout", "restore", "switch", "stash", "rm", "worktree", "read-tree", "apply"];
    command.split([';', '&', '|', '\n']).any(|simple| {
        let words = simple.split(|c: char| c.is_whitespace() || "'\"()`".contains(c));
        words.skip_while(|word| word.rsplit('/').next() != Some("git")).any(|word| VERBS.contains(&word))
    })
}

#[cfg(test)]
mod tests {
    use super::{Mention::*, *};

    #[test]
    fn folders_are_followed_and_outside_paths_named() {
        let found = mentions("(cd '../other tree'&&echo a >f;cat ../x)|tee /tmp/log", Path::new("/w/main"));
        assert_eq!(found, [Enters("/w/other tree".into()), Names("/w/x".into()), Names("/tmp/log".into())]);
    }
}
