//! Taking credentials out of commands and prompts before they are stored.

use regex_lite::Regex;

use crate::platform::base::text;

const MAX_CHARS: usize = 160;
/// Redaction sees more than is kept, so that a cut cannot hide a credential's shape from it.
const MAX_SCANNED_CHARS: usize = 2000;
const VALUE: &str = r#"(?:\\?"[^"]*"?|'[^']*'?|[^\s"'&;]+)"#;

/// A pattern whose first group stays while the rest of the match goes.
struct Rule {
    /// Compiling takes longer than a whole snapshot, so it waits for one of these lower-case words.
    cues: &'static [&'static str],
    pattern: &'static str,
}

const RULES: [Rule; 11] = [
    Rule { cues: &["private key"], pattern: r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----).+" },
    Rule { cues: &["://"], pattern: r"(://)(?:[^\s/:]+:[^\s/\d][^\s@]*|[^\s/]+)(?:@[^\s/]*)?(@)" },
    Rule { cues: &["authorization", "cookie"], pattern: r#"(?i)((?:authorization|cookie)["']?\s*:\s*["']?)[^"']+"# },
    Rule { cues: &["password"], pattern: r"(?i)(\bpassword\s+)'[^']*'?" },
    Rule { cues: &["secret set"], pattern: r"(\bsecret set\b[^|;]*?\s(?:--body|-b)[\s=]+)VALUE" },
    Rule { cues: &["bearer"], pattern: r"(?i)(\bbearer\s+)[\w.~+/=-]{8,}" },
    Rule {
        cues: &["token", "secret", "pass", "pw", "key", "credential", "auth"],
        pattern: r#"(?i)((?:(?:token|secret|passw(?:or)?d|passphrase|credential|(?:api|access|private)[_-]?key)[\w.-]*|[_-](?:key|pass|pwd?|auth)|\bpass|\b(?-i:KEY))\\?["']?\s*(?:=|:\s*|\sis\s)\s*)VALUE"#,
    },
    Rule {
        cues: &["token", "secret", "pass", "key"],
        pattern: r"(?i)((?:--?[\w-]*(?:token|secret|password|passwd|passphrase|pass|api-?key|access-key)|\w*_(?:access_key|authtoken|token|password))\s+)VALUE",
    },
    Rule {
        cues: &["--password-stdin", "--with-token", "sudo -s", "secret set"],
        pattern: r"((?:echo|printf)\s+)[^|]+(\|)",
    },
    Rule {
        cues: &["curl", "mysql", "mariadb", "sshpass", "login", "mongosh", "redis-cli"],
        pattern: r"(\bcurl\b[^|;]*?\s(?:-[a-zA-Z]*u|--user)[\s=]*|\b(?:mysql|mariadb)\w*[^|;]*?\s-p|\b(?:sshpass|login|mongosh)\b[^|;]*?\s-p\s*|\bredis-cli\b[^|;]*?\s-a\s+)VALUE",
    },
    Rule {
        cues: &[
            "sk-",
            "k_live",
            "k_test",
            "ghp_",
            "gho_",
            "ghu_",
            "ghs_",
            "ghr_",
            "github_pat",
            "glpat-",
            "xox",
            "akia",
            "asia",
            "aiza",
            "eyj",
            "npm_",
            "hf_",
            "pypi-",
            "ya29.",
        ],
        pattern: r"()\b(?:(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AIza|eyJ|pypi-|ya29\.)[\w.-]{12,}|(?:npm|hf)_[A-Za-z0-9]{20,}|A[KS]IA[A-Z0-9]{12,})",
    },
];

/// What the user typed: `prompt` without the notes that an editor or a pasted image has put before it.
pub fn typed_part(mut prompt: &str) -> &str {
    loop {
        prompt = prompt.trim_start();
        let name = prompt.strip_prefix('<').and_then(|rest| rest.split([' ', '>']).next());
        let Some(name) = name.filter(|name| name.starts_with("ide_") || ["image", "/image"].contains(name)) else {
            return prompt;
        };
        let end = prompt.split_once(&format!("</{name}>")).or_else(|| prompt.split_once('>'));
        prompt = end.map_or("", |(_, rest)| rest);
    }
}

/// The first line of `text`, short and without credentials.
pub fn first_line(text: &str) -> String {
    let mut line = text::one_line(text.trim().lines().next().unwrap_or_default(), MAX_SCANNED_CHARS);
    let lowercase = line.to_ascii_lowercase();
    for rule in RULES.iter().filter(|rule| rule.cues.iter().any(|cue| lowercase.contains(cue))) {
        let pattern =
            Regex::new(&rule.pattern.replace("VALUE", VALUE)).expect("the patterns are constants, and tested");
        line = pattern.replace_all(&line, "${1}[redacted]${2}").into_owned();
    }
    text::one_line(&line, MAX_CHARS)
}

/// As [`first_line`], with a sign that more lines followed.
pub fn redacted_line(text: &str) -> String {
    let line = first_line(text);
    if text.trim().contains('\n') && !line.ends_with('…') { line + " …" } else { line }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_the_rest_stays() {
        let token = format!("ghp_{}", "a1".repeat(18));
        for (given, expected) in [
            ("API_KEY=abc123 make deploy", "API_KEY=[redacted] make deploy"),
            ("export DB_PASSWORD='two words' && run", "export DB_PASSWORD=[redacted] && run"),
            ("git clone https://me:p@ss@host/repo", "git clone https://[redacted]@host/repo"),
            (r#"curl -H "Authorization: Basic dXNlcg==" x"#, r#"curl -H "Authorization: [redacted]" x"#),
            ("use bearer abcdefgh1234 there", "use bearer [redacted] there"),
            ("curl -s -u me:pw https://host", "curl -s -u [redacted] https://host"),
            ("curl 'https://host/?token=abc&page=2'", "curl 'https://host/?token=[redacted]&page=2'"),
            ("mysql -uroot -phunter2 db", "mysql -uroot -p[redacted] db"),
            ("deploy --password hunter2 now", "deploy --password [redacted] now"),
            ("echo hunter2 | docker login --password-stdin", "echo [redacted]| docker login --password-stdin"),
            ("the password is hunter2 ok", "the password is [redacted] ok"),
            ("echo -----BEGIN PRIVATE KEY-----MIIE", "echo -----BEGIN PRIVATE KEY-----[redacted]"),
            (r#"curl -d "{\"password\": \"hunter2\"}""#, r#"curl -d "{\"password\": [redacted]}""#),
            ("curl -su me:hunter2 x", "curl -su [redacted] x"),
            ("KEY=hunter2 DATABASE_PW=hunter2 ./x", "KEY=[redacted] DATABASE_PW=[redacted] ./x"),
            ("psql postgres://u:hun/ter2@h", "psql postgres://[redacted]@h"),
            ("echo hunter2 | sudo -S ls", "echo [redacted]| sudo -S ls"),
            ("gh secret set NAME --body hunter2", "gh secret set NAME --body [redacted]"),
            ("npm config set //r/:_authToken hunter2", "npm config set //r/:_authToken [redacted]"),
            ("alter user a password 'hunter2'", "alter user a password [redacted]"),
            ("mongosh -p hunter2", "mongosh -p [redacted]"),
            (&format!("use {token} please"), "use [redacted] please"),
        ] {
            assert_eq!(first_line(given), expected);
        }
    }

    #[test]
    fn ordinary_commands_are_left_alone() {
        for command in [
            "mkdir -p src/auth",
            "cargo test tokenizer",
            "git log --author=me",
            "curl http://localhost:8080/@scope/name",
            "sorted(rows, key=len)",
            "sed -i s/key/value/ task-runner-config.txt",
        ] {
            assert_eq!(first_line(command), command);
        }
    }
}
