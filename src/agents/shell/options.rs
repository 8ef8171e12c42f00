//! Telling a command's options from its operands, as `getopt` would.

use bstr::{BString, ByteSlice};

use super::state::Argument;

#[derive(Default)]
pub struct Parsed {
    /// Each as `-x` or `--long`, with its value if it takes one.
    options: Vec<(BString, Option<Argument>)>,
    pub operands: Vec<Argument>,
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
        while let Some(argument) = rest.next() {
            match argument.text.as_slice() {
                b"--" => break,
                long @ [b'-', b'-', ..] => parsed.options.push(match long.split_once_str("=") {
                    Some((name, value)) => (name.into(), Some(Argument { text: value.into(), ..argument.clone() })),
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
                            if attached.is_empty() { rest.next().cloned() } else { Some(Argument::new(attached)) };
                        parsed.options.push((name.into(), value));
                        break;
                    }
                }
                _ => {
                    parsed.operands.push(argument.clone());
                    if stops_at_operand {
                        break;
                    }
                }
            }
        }
        parsed.operands.extend(rest.cloned());
        parsed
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
