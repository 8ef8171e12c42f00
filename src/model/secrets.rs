//! Recognizing files that hold credentials.

use std::sync::LazyLock;

use bstr::ByteSlice;
use memchr::memmem::Finder;

use crate::model::RepoPath;

/// No key's block is longer.
pub const MAX_KEY_BYTES: usize = 16 << 10;

/// A larger file is not taken for a repository's settings.
const MAX_SETTINGS_BYTES: usize = 256 << 10;

pub fn has_secret_name(path: &RepoPath) -> bool {
    let (dir, name) = (path.parent(), path.name());
    let name = name.to_ascii_lowercase();
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with_str(prefix));
    let is_of_credentials =
        |folder: &[u8]| [".ssh", ".gnupg", ".aws", ".kube"].iter().any(|it| folder.eq_ignore_ascii_case(it.as_bytes()));
    let ends = |suffixes: &[&str]| suffixes.iter().any(|suffix| name.ends_with_str(suffix));
    (starts(&[".env"]) && !is_template_name(path))
        || (starts(&["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"]) && !ends(&[".pub"]))
        || ends(&[".pem", ".key", ".p12", ".pfx", ".jks"])
        || [".netrc", "_netrc", ".pgpass", "pgpass.conf", ".npmrc", ".pypirc", ".git-credentials"]
            .iter()
            .any(|secret| name == secret.as_bytes())
        || name.contains_str(".tfstate")
        || (dir.components().any(is_of_credentials) && !ends(&[".pub"]))
}

/// Whether it is named like `.env.example`.
pub fn is_template_name(path: &RepoPath) -> bool {
    let name = path.name().to_ascii_lowercase();
    [".example", ".sample", ".template"].iter().any(|suffix| name.ends_with_str(suffix))
}

/// Whether an untracked file with this path and content would be left out by the built-in rules.
pub fn looks_secret(path: &RepoPath, content: &[u8]) -> bool {
    has_secret_name(path) || looks_secret_inside(content)
}

pub fn looks_secret_inside(content: &[u8]) -> bool {
    find_private_key(content) != PrivateKey::None || has_git_credentials(content)
}

/// A setting with one of these in its name or its value is taken to be a credential.
const CREDENTIAL_WORDS: [&str; 9] =
    ["pass", "password", "token", "secret", "apikey", "api-key", "api_key", "extraheader", "authorization"];

/// Whether it holds a copy of a repository's settings, as in `.git.bak`, with credentials in it.
pub fn has_git_credentials(content: &[u8]) -> bool {
    let has_login = |line: &[u8]| {
        line.split_str("://").zip(line.split_str("://").skip(1)).any(|(start, rest)| {
            let login = rest.split_str("/").next().and_then(|host| Some(host.split_once_str("@")?.0));
            // Over HTTP, a name alone may be a token.
            login.is_some_and(|login| login.contains(&b':') || start.ends_with(b"http") || start.ends_with(b"https"))
        })
    };
    let is_credential = |name: &[u8], value: &[u8]| {
        // A repository or a branch may be named for anything.
        let is_a_place = ["url", "pushurl", "merge", "fetch", "path"].iter().any(|it| name == it.as_bytes())
            && !value.trim().contains(&b' ');
        let is_in_value =
            |word: &str| value.contains_str(if is_a_place { format!("{word}=") } else { word.to_owned() });
        let takes_a_login = name.contains_str("proxy") || value.contains_str("curl ");
        (takes_a_login && ["@", " -u", " --user"].iter().any(|sign| value.contains_str(sign)))
            || ["pat", "pwd"].iter().any(|short| name == short.as_bytes())
            || CREDENTIAL_WORDS.iter().any(|word| name.contains_str(word) || is_in_value(word))
    };
    // A line may also be a comment, or the rest of the one before. With `:=` it is a program's.
    let has_some = |line: &[u8]| match line.split_once_str("=") {
        _ if has_login(line) => true,
        Some((name, value)) if line.first().is_some_and(|first| b" \t#;".contains(first)) => {
            !name.ends_with(b":") && is_credential(name.trim(), value)
        }
        _ => false,
    };
    content.len() <= MAX_SETTINGS_BYTES
        && content.contains_str("\trepositoryformatversion = ")
        && content.to_ascii_lowercase().lines().any(has_some)
}

/// Where a file's content has a private key.
#[derive(Debug, PartialEq, Eq)]
pub enum PrivateKey {
    None,
    /// The file begins with one, so it is a key file.
    AtStart,
    /// A whole block stands somewhere inside, as in a service account's JSON or a test's fixture.
    Embedded,
}

pub fn find_private_key(content: &[u8]) -> PrivateKey {
    static LABEL: LazyLock<Finder> = LazyLock::new(|| Finder::new("PRIVATE KEY"));
    let content = content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content).trim_ascii_start();
    let mut body_start = None;
    for label in LABEL.find_iter(content) {
        let window = label.saturating_sub(40);
        let Some(dashes) = content[window..label].rfind("-----").map(|offset| window + offset) else { continue };
        let after = &content[label + "PRIVATE KEY".len()..];
        if !after.starts_with(b"-----") && !after.starts_with(b" BLOCK-----") {
            continue;
        }
        match &content[dashes + 5..] {
            marker if marker.starts_with(b"BEGIN ") && dashes == 0 => return PrivateKey::AtStart,
            marker if marker.starts_with(b"BEGIN ") => body_start = Some(label),
            marker if marker.starts_with(b"END ") => {
                match body_start.take().and_then(|start| content.get(start..dashes)) {
                    Some(body) if holds_key_material(body) => return PrivateKey::Embedded,
                    _ => {}
                }
            }
            _ => {}
        }
    }
    PrivateKey::None
}

/// Code that only mentions the two markers has no long run of base64 between them.
fn holds_key_material(body: &[u8]) -> bool {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let unescaped = body.replace("\\r", "").replace("\\n", "\n").replace("\\/", "/");
    let payload = unescaped.split_once_str("-----").map_or(&[][..], |(_, payload)| payload).trim_ascii();
    let is_nothing_else = payload.len() >= 4 && payload.lines().all(|line| line.trim_ascii().iter().all(is_base64));
    is_nothing_else || payload.split(|byte| !is_base64(byte)).any(|run| run.len() >= 40)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(separator: &str) -> String {
        let marker = |word| format!("-----{word} RSA PRIVATE KEY-----");
        [marker("BEGIN"), "MIIEow".repeat(10), marker("END")].join(separator)
    }

    #[test]
    fn keys_are_found_at_the_start_and_inside() {
        assert_eq!(find_private_key(format!("\u{feff}\n{}", block("\r\n")).as_bytes()), PrivateKey::AtStart);
        assert_eq!(find_private_key(format!(r#"{{"key": "{}"}}"#, block("\\n")).as_bytes()), PrivateKey::Embedded);
        assert_eq!(find_private_key(format!("key: |\n  {}", block("\n  ")).as_bytes()), PrivateKey::Embedded);
    }

    #[test]
    fn gits_settings_are_a_secret_only_with_credentials() {
        let settings =
            |url: &str| format!("# mine\n[core]\n\trepositoryformatversion = 0\n[remote \"a\"]\n\turl = {url}\n");
        assert!(has_git_credentials(settings("https://me:word@host/r").as_bytes()));
        for start in ["\u{feff}", "==> .git/config <==\n"] {
            assert!(has_git_credentials(format!("{start}{}", settings("https://me:word@host/r")).as_bytes()));
        }
        for more in [
            "[url \"https://x:word@host/\"]",
            "\tsmtpPass = word",
            "\ttoken = word",
            "\tpat = word",
            "\tpwd = word",
            "\turl = https://host/r?password=word",
            "\turl = https://host/r # password: word",
            "\t# url = https://me:word@host/r",
            "; token = word",
            "\t\techo password=word; }; f",
            "\tapi-key = word",
            "url = ftp://me:word@host/r",
            "\tpassphrase = word",
            "\tsecret-access-key = word",
            "\tclean = openssl enc -pass pass:word",
            "\turl = https://host/r?private_token=word",
            "\tup = !GH_TOKEN=word gh pr create",
            "\tup = !curl -u me:word host",
            "\tup = !git fetch https://host/a && git push https://me:word@host/b",
            "\tup = !git -c http.extraHeader=word push",
            "\tproxy = me:word@host:1",
        ] {
            assert!(has_git_credentials(format!("{}\n{more}\n", settings("/r")).as_bytes()), "{more}");
        }
        assert!(!has_git_credentials(format!("{}\n\tgot := tokenize(passed)\n", settings("/tokenizers")).as_bytes()));
        assert!(!has_git_credentials(settings("ssh://git@host/r").as_bytes()));
        assert!(!has_git_credentials(settings("https://host/@me/r").as_bytes()));
        assert!(!has_git_credentials(format!("password = '''\n{}'''", settings("/r")).as_bytes()));
    }

    #[test]
    fn code_that_mentions_the_markers_is_no_secret() {
        let code = b"const A = \"-----BEGIN PRIVATE KEY-----\";\nconst B = \"-----END PRIVATE KEY-----\";";
        assert_eq!(find_private_key(code), PrivateKey::None);
    }
}
