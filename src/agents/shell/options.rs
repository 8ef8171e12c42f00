//! Telling a command's options from its operands, as `getopt` would.

use bstr::{BString, ByteSlice};

use super::argument::Argument;

#[derive(Default)]
pub struct Parsed {
    /// Each as `-x` or `--long`, with its value if it takes one.
    options: Vec<(BString, Option<Argument>)>,
    pub operands: Vec<Argument>,
    /// The positions of the operands that follow an option, and so may be the value of one that is not known.
    doubtful: Vec<usize>,
}

impl Parsed {
    /// `valued` lists the options that take a value, between spaces. Options may follow operands.
    pub fn new(arguments: &[Argument], valued: &str) -> Self {
        Self::read(arguments, valued, false)
    }

    /// As [`Self::new`], for a command whose first operand starts another command.
    pub fn up_to_command(arguments: &[Argument], valued: &str) -> Self {
        Self::read(arguments, valued, true)
    }

    fn read(arguments: &[Argument], valued: &str, stops_at_operand: bool) -> Self {
        let (mut parsed, mut rest) = (Self::default(), arguments.iter());
        let takes_value = |option: &[u8]| valued.split(' ').any(|known| known.as_bytes() == option);
        let mut follows_option = false;
        while let Some(argument) = rest.next() {
            let (options, may_be_value) = (parsed.options.len(), follows_option);
            match argument.text.as_slice() {
                b"--" => break,
                long @ [b'-', b'-', ..] => parsed.options.push(match long.split_once_str("=") {
                    Some((name, value)) => (name.into(), Some(argument.with_text(value))),
                    None => (long.into(), takes_value(long).then(|| rest.next().cloned()).flatten()),
                }),
                [b'-', letters @ ..] if !letters.is_empty() => {
                    for (position, letter) in letters.iter().enumerate() {
                        let (name, attached) = ([b'-', *letter], &letters[position + 1..]);
                        if !takes_value(&name) {
                            parsed.options.push((name.into(), None));
                            continue;
                        }
                        let value =
                            if attached.is_empty() { rest.next().cloned() } else { Some(argument.with_text(attached)) };
                        parsed.options.push((name.into(), value));
                        break;
                    }
                }
                _ => {
                    parsed.doubtful.extend(may_be_value.then_some(parsed.operands.len()));
                    parsed.operands.push(argument.clone());
                    if stops_at_operand {
                        break;
                    }
                }
            }
            follows_option = parsed.options[options..].last().is_some_and(|(_, value)| value.is_none());
        }
        parsed.operands.extend(rest.cloned());
        parsed
    }

    /// Each operand that may be the last one, with those before it.
    pub fn destinations(&self) -> Vec<(Argument, &[Argument])> {
        let mut readings = Vec::new();
        for (position, operand) in self.operands.iter().enumerate().skip(1).rev() {
            let operand = if readings.is_empty() { operand.clone() } else { operand.clone().unsure() };
            // An unknown word may also be no word at all.
            let may_be_none = operand.may_be_anywhere() || self.doubtful.contains(&position);
            readings.push((operand, &self.operands[..position]));
            if !may_be_none {
                break;
            }
        }
        readings
    }

    /// Whether it has any of `names`, which are between spaces.
    pub fn has(&self, names: &str) -> bool {
        self.named(names).next().is_some()
    }

    pub fn values<'a>(&'a self, names: &'a str) -> impl Iterator<Item = &'a Argument> {
        self.named(names).flatten()
    }

    fn named<'a>(&'a self, names: &'a str) -> impl Iterator<Item = &'a Option<Argument>> {
        let is_meant = move |name: &BString| names.split(' ').any(|wanted| name == wanted);
        self.options.iter().filter(move |(name, _)| is_meant(name)).map(|(_, value)| value)
    }
}

pub fn is_listed(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|it| it == name)
}
