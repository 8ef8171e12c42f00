//! The command lines of `cmd` and `powershell`, which any shell may start, and the one thing that only they do.

use base64::{Engine, prelude::BASE64_STANDARD};
use bstr::ByteSlice;

use super::{
    argument::Argument,
    dialect::Dialect,
    effect::{Code, Effect},
    table::Table,
};
use crate::model::Extent;

impl Table<'_> {
    /// cmd gets one line, in which its caller has put quotes around each argument with a space. If that starts with a
    /// quote, the first and the last are dropped, wherever they are. That is how `\"` comes to mean a drive's top.
    pub fn cmd(&mut self, arguments: &[Argument]) {
        let Some(start) = arguments.iter().position(|it| it.is("/c /C /k /K //c //C")) else {
            return self.give(arguments);
        };
        let quoted = |it: &Argument| match it.inlined().to_string() {
            text if text.contains(' ') => format!("\"{text}\""),
            // Git Bash needs a second slash for a switch.
            text if text.starts_with("//") && text.len() == 3 => text[1..].to_owned(),
            text => text,
        };
        let line = Vec::from_iter(arguments[start + 1..].iter().map(quoted)).join(" ");
        let unquoted = line.strip_prefix('"').and_then(|rest| rest.rsplit_once('"')).map(|(a, b)| [a, b].concat());
        self.run(Code::Text(Dialect::Cmd, unquoted.unwrap_or(line)), &[]);
    }

    /// Where a path is no folder, both shells look for its last name in every folder beneath the rest of it.
    pub fn search_beneath(&mut self, paths: &[Argument]) {
        let beneath = |path: &Argument| {
            let (folder, name) = path.text.split_at(path.text.rfind_byte(b'/').map_or(0, |slash| slash + 1));
            let text = if folder.is_empty() { ".".into() } else { folder.into() };
            Argument { text, extent: Extent::Named(name.replace("*.*", "*").into()), is_sure: false }
        };
        self.print(Vec::from_iter(paths.iter().filter(|it| it.is_known() && !self.is_dir(it)).map(beneath)));
    }

    pub fn powershell(&mut self, mut arguments: &[Argument]) {
        while let [first, rest @ ..] = arguments {
            let option = first.text.strip_prefix(b"-").unwrap_or_default().to_ascii_lowercase();
            let is = |name: &str| !option.is_empty() && name.as_bytes().starts_with(&option);
            let code = match rest.first() {
                _ if option.is_empty() && first.text.ends_with_str(".ps1") => {
                    return self.run(Code::File(first.path_from(&self.dir)), arguments);
                }
                _ if option.is_empty() => joined(arguments),
                Some(file) if is("file") => return self.run(Code::File(file.path_from(&self.dir)), rest),
                Some(_) if is("command") => joined(rest),
                Some(encoded) if is("encodedcommand") || is("ec") => match decoded(&encoded.text) {
                    Some(code) => code,
                    None => break,
                },
                Some(dir) if is("wd") && option.len() == 2 || is("workingdirectory") && option.len() > 1 => {
                    self.enter([dir].into_iter());
                    arguments = &rest[1..];
                    continue;
                }
                _ => {
                    let has_value =
                        ["executionpolicy", "ep", "windowstyle", "outputformat", "inputformat"].into_iter().any(is);
                    arguments = rest.get(usize::from(has_value)..).unwrap_or_default();
                    continue;
                }
            };
            return self.run(Code::Text(Dialect::PowerShell, code), &[]);
        }
        self.effects.push(Effect::EndangersAnything);
    }
}

fn joined(words: &[Argument]) -> String {
    Vec::from_iter(words.iter().map(|word| word.inlined().to_string())).join(" ")
}

fn decoded(base64: &[u8]) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(base64).ok()?;
    String::from_utf16(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes))).ok()
}
