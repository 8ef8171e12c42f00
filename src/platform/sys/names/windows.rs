use std::{
    env, io,
    path::{Component, Path, PathBuf, Prefix},
};

use bstr::ByteSlice;

use super::UserFolder;
use crate::platform::sys::bytes;

pub const LIST_SEPARATOR: &str = ";";

pub fn check(name: &[u8]) -> io::Result<()> {
    let why = match name.to_str() {
        Err(_) => "it is not Unicode",
        Ok(name) if name.contains(|it| it < ' ' || r#"<>:"\|?*"#.contains(it)) => "it has a character that is reserved",
        Ok(name) if name.ends_with(['.', ' ']) => "it ends in a dot or a space",
        Ok(name) if is_device(name) => "it is that of a device",
        Ok(_) => return Ok(()),
    };
    Err(io::Error::new(io::ErrorKind::InvalidFilename, format!("Windows cannot hold this name: {why}")))
}

/// Without `\\?\`, which git and shells do not take, and which the standard library adds to a long path by itself.
pub fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    let verbatim = path.canonicalize()?;
    let mut parts = verbatim.components();
    let Some(Component::Prefix(prefix)) = parts.next() else { return Ok(verbatim) };
    let top = match prefix.kind() {
        Prefix::VerbatimDisk(letter) => PathBuf::from(format!("{}:", char::from(letter))),
        Prefix::VerbatimUNC(server, share) => PathBuf::from(format!(r"\\{}\{}", server.display(), share.display())),
        _ => return Ok(verbatim),
    };
    Ok(top.join(parts.as_path()))
}

/// Git Bash writes `/c/Users` for `C:\Users`, and has a `/tmp` and a `/dev` of its own.
pub fn resolve_word(dir: &Path, word: &[u8]) -> PathBuf {
    let below = |top: &str| word.strip_prefix(top.as_bytes()).filter(|rest| matches!(rest, [] | [b'/', ..]));
    let within = |top: PathBuf, rest: &[u8]| top.join(bytes::as_path(rest.strip_prefix(b"/").unwrap_or(rest)));
    match word {
        [b'/', letter, rest @ ..] if letter.is_ascii_alphabetic() && matches!(rest, [] | [b'/', ..]) => {
            within(format!(r"{}:\", char::from(letter.to_ascii_uppercase())).into(), rest)
        }
        _ if let Some(rest) = below("/tmp") => within(env::temp_dir(), rest),
        _ if below("/dev").is_some() => bytes::as_path(word).to_owned(),
        _ => dir.join(bytes::as_path(word.strip_prefix(b"//?/").unwrap_or(word))),
    }
}

pub fn is_rooted(word: &[u8]) -> bool {
    matches!(word, [b'/' | b'\\', ..] | [b'a'..=b'z' | b'A'..=b'Z', b':', b'/' | b'\\', ..])
}

pub fn default_folder(folder: UserFolder, _: Option<PathBuf>) -> Option<PathBuf> {
    let (variable, name) = match folder {
        UserFolder::Data => ("LOCALAPPDATA", "wipsnap"),
        UserFolder::Settings => ("APPDATA", "wipsnap"),
        UserFolder::State => ("LOCALAPPDATA", "wipsnap-state"),
    };
    env::var_os(variable).map(|base| Path::new(&base).join(name)).filter(|dir| dir.is_absolute())
}

/// Before Windows 11 that holds whatever the extension is.
fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).trim_end().to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem.as_str())
        || port.is_some_and(|number| number.chars().count() == 1 && "123456789¹²³".contains(number))
}
