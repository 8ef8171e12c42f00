//! All the states that a shell may be in at one point of a script.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    rc::Rc,
};

use super::argument::Argument;

/// A variable that may have more values may have any.
const MAX_VALUES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    /// Whatever the shell was started with.
    Inherited,
    /// An array has several, and so has what a command printed.
    Words(Vec<Argument>),
}

/// What a subshell has a copy of.
#[derive(Clone, Default)]
pub struct Scope {
    /// The directories that it may be in. With none, this part of the script is never reached.
    pub dirs: BTreeSet<PathBuf>,
    /// Where it has been, and so where `cd -` and `popd` may lead.
    pub former_dirs: BTreeSet<PathBuf>,
    /// Each with every value that it may have. Those of a script or function are `@`, and its name is `0`.
    variables: Rc<BTreeMap<String, BTreeSet<Value>>>,
    exported: BTreeSet<String>,
}

impl Scope {
    pub fn in_dir(mut self, dir: &Path) -> Self {
        self.dirs = [dir.to_owned()].into();
        self
    }

    /// About how much work it is to copy or to join.
    pub fn size(&self) -> usize {
        (self.variables.len() + self.exported.len()) / 8
    }

    pub fn values(&self, name: &str) -> BTreeSet<Value> {
        self.variables.get(name).cloned().unwrap_or_else(|| [Value::Inherited].into())
    }

    pub fn set(&mut self, name: &str, words: Vec<Argument>) {
        self.set_values(name, [Value::Words(words)].into());
    }

    pub fn set_values(&mut self, name: &str, mut values: BTreeSet<Value>) {
        if values.len() > MAX_VALUES {
            values = [Value::Words(vec![Argument::unknown()])].into();
        }
        Rc::make_mut(&mut self.variables).insert(name.to_owned(), values);
    }

    pub fn export(&mut self, name: &str) {
        self.exported.insert(name.to_owned());
    }

    /// What the script has put into the environment of the programs that it runs.
    pub fn environment(&self) -> impl Iterator<Item = &Argument> {
        let values = self.exported.iter().filter_map(|name| self.variables.get(name)).flatten();
        values.flat_map(|value| if let Value::Words(words) = value { words.as_slice() } else { &[] })
    }

    /// A shell that this one starts may know nothing of what is not exported.
    pub fn start_child(&mut self) {
        let own = Rc::make_mut(&mut self.variables).iter_mut().filter(|(name, _)| !self.exported.contains(*name));
        own.for_each(|(_, values)| _ = values.insert(Value::Inherited));
    }

    /// From here on, the shell may also be in any of the states of `other`.
    pub fn join(&mut self, other: Self) {
        if self.dirs.is_empty() {
            *self = other;
        } else if !other.dirs.is_empty() {
            self.join_variables(&other);
            self.dirs.extend(other.dirs);
            self.former_dirs.extend(other.former_dirs);
        }
    }

    pub fn join_variables(&mut self, other: &Self) {
        self.exported.retain(|name| other.exported.contains(name));
        if Rc::ptr_eq(&self.variables, &other.variables) {
            return;
        }
        let names = self.variables.keys().chain(other.variables.keys());
        let differing = names.filter(|name| self.variables.get(*name) != other.variables.get(*name));
        for name in BTreeSet::from_iter(differing.cloned()) {
            self.set_values(&name, &self.values(&name) | &other.values(&name));
        }
    }
}

/// One way to read a command whose variables may have several values. Each way is taken in turn.
#[derive(Default)]
pub struct Choices(Vec<Choice>);

struct Choice {
    question: String,
    answer: usize,
    answers: usize,
}

impl Choices {
    /// Which of so many answers this way gives to `question`.
    pub fn pick(&mut self, question: &str, answers: usize) -> usize {
        if let Some(made) = self.0.iter().find(|it| it.question == question && it.answers == answers) {
            return made.answer;
        }
        if answers > 1 {
            self.0.push(Choice { question: question.to_owned(), answer: 0, answers });
        }
        0
    }

    /// Goes on to the next way, if there is one.
    pub fn advance(&mut self) -> bool {
        while let Some(last) = self.0.last_mut() {
            last.answer += 1;
            if last.answer < last.answers {
                return true;
            }
            self.0.pop();
        }
        false
    }
}
