//! What `find` finds, and what it does with that.

use super::argument::Argument;
use crate::model::Extent;

/// What makes `find` print or test more of a file than its name, size and time.
pub const MINDS_LINKS: &str = "-links -samefile -ls -fls -printf -fprintf -ctime -cmin -cnewer -newerca -newercB -newercc -newercm -newerct -used -ok -okdir";
const RUNS: &str = "-exec -execdir -ok -okdir";
/// With any other test, it may pass over whatever matters.
const PLAIN: &str = "-name -iname -type -depth -mindepth -xdev -print -print0";

pub struct Find<'a> {
    pub found: Vec<Argument>,
    /// It deletes the files among them.
    pub deletes: bool,
    /// It may get anywhere through symlinks.
    pub follows_links: bool,
    /// Each with `{}` for what is found.
    pub commands: Vec<&'a [Argument]>,
}

impl<'a> Find<'a> {
    pub fn new(all: &'a [Argument]) -> Self {
        let arguments = &all[all.iter().take_while(|it| it.is("-L -H -P")).count()..];
        let is_root = |it: &&Argument| !it.text.starts_with(b"-") && !it.is("( !");
        let (roots, expression) = arguments.split_at(arguments.iter().take_while(is_root).count());

        // A test narrows it down only if it comes before anything is done, and nothing else will do.
        let tests = &expression[..expression.iter().take_while(|it| !it.is("-delete") && !it.is(RUNS)).count()];
        let all_hold = !expression.iter().any(|it| it.is("-o -or ! -not ,"));
        let binding = if all_hold { tests } else { &[] };
        let name = binding.windows(2).find(|pair| pair[0].is("-name -iname") && pair[1].is_known());
        let only_folders = binding.windows(2).any(|pair| pair[0].is("-type") && pair[1].is("d"));
        let is_plain = all_hold && tests.iter().all(|it| it.is(PLAIN) || !it.text.starts_with(b"-"));
        let narrowed = |root: &Argument| Argument {
            text: root.text.clone(),
            extent: name
                .filter(|_| root.is_known())
                .map_or(root.extent.clone(), |it| Extent::Named(it[1].text.clone())),
            is_sure: root.is_sure && is_plain,
        };
        let found = match roots {
            // What is empty has nothing to lose.
            _ if binding.iter().any(|it| it.is("-empty")) => Vec::new(),
            [] => vec![narrowed(&Argument::new("."))],
            roots => roots.iter().map(narrowed).collect(),
        };

        let command_after = |(position, _)| expression[position + 1..].split(|it| it.is("; +")).next();
        Self {
            found,
            deletes: !only_folders && expression.iter().any(|it| it.is("-delete")),
            follows_links: all.iter().any(|it| it.is("-L -H -follow")),
            commands: expression.iter().enumerate().filter(|(_, it)| it.is(RUNS)).filter_map(command_after).collect(),
        }
    }
}
