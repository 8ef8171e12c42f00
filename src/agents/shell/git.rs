//! What git's commands throw away.

use bstr::ByteSlice;

use super::{argument::Argument, effect::Effect, options::Parsed, reading::Worktrees, table::Table};
use crate::model::{Certainty, Extent, Harm};

/// Any other may be an alias, or may run commands of the user's.
pub const BLIND_TO_LINKS: &str = "add branch checkout cherry-pick clean diff fetch log merge pull reset restore revert rm sparse-checkout stash status switch worktree";
/// These overwrite an ignored file that is in their way without a word.
const CHECKS_OUT: &str = "am checkout cherry-pick merge pull rebase reset revert sparse-checkout switch";

impl Table<'_> {
    pub fn git(&mut self, global: &Parsed) {
        self.enter(global.values("-C --work-tree"));
        let Some((verb, rest)) = global.operands.split_first() else { return };
        let parsed = Parsed::new(rest, "-e -m -b -B -s --exclude --message --source");
        let is_dry = parsed.has("-n --dry-run");
        let first = parsed.operands.first().map(|it| it.text.to_str_lossy()).unwrap_or_default();
        // A pathspec may be a glob that git itself matches, so only a plain one narrows it down.
        let is_plain = |it: &Argument| it.is_known() && it.text.find_byteset("*?[:").is_none();
        let pathspecs = Some(parsed.operands.clone()).filter(|all| !all.is_empty() && all.iter().all(is_plain));
        let pathspecs = pathspecs.unwrap_or_else(|| vec![Argument::new(".")]);
        let top = self.dir.ancestors().find(|dir| self.invocation.machine.is_dir(&dir.join(".git")));
        let top = Argument::of_path(top.unwrap_or(&self.dir));
        if verb.is(CHECKS_OUT) {
            self.harm_with(Certainty::Possible, [&Argument { extent: Extent::Unknown, ..top.clone() }], &Harm::Remove);
        }
        let may_be_negated = |pattern: &Argument| !pattern.is_known() || pattern.text.starts_with(b"!");
        let takes_ignored = parsed.has("-x -X") || parsed.values("-e --exclude").any(may_be_negated);
        let (targets, extent) = match &*verb.text.to_str_lossy() {
            "rev-parse" if parsed.has("--show-toplevel") => return self.print([top]),
            "clean" if !is_dry => (pathspecs, if takes_ignored { Extent::All } else { Extent::Unignored }),
            "rm" | "restore" if !is_dry => (pathspecs, Extent::Unignored),
            "stash" if ["list", "show"].contains(&&*first) => return,
            "stash" if parsed.has("-a --all") => (vec![top], Extent::All),
            "reset" | "checkout" | "switch" | "stash" | "read-tree" | "apply" => (vec![top], Extent::Unignored),
            "worktree" if first == "remove" => (parsed.operands[1..].to_vec(), Extent::All),
            "submodule" if first == "deinit" => (vec![top], Extent::Unignored),
            _ => return,
        };
        let takes_untracked =
            verb.is("clean worktree submodule") || (verb.is("stash") && parsed.has("-u -a --include-untracked --all"));
        let certainty = match takes_untracked {
            true if parsed.has("-e --exclude") => Certainty::UnlessExcluded,
            true => Certainty::Certain,
            false => Certainty::IfTracked,
        };
        self.harm_with(
            certainty,
            &Vec::from_iter(targets.into_iter().map(|it| Argument { extent: extent.clone(), ..it })),
            &Harm::Remove,
        );
        self.effects.push(Effect::DiscardsWithGit);
        let is_named = parsed.operands.len() > 1 && parsed.operands.iter().all(Argument::is_known);
        let which = if is_named { Worktrees::Named } else { Worktrees::Any };
        self.effects.extend(verb.is("worktree").then_some(Effect::Removes(which)));
    }
}
