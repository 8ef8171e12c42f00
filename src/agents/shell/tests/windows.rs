//! The reader against a table, against PowerShell itself, and against Wine's cmd.

use std::{env, fs, io::Write, process::Command};

use super::{Dialect, Scratch, check_named, read};
use crate::platform::sys::bytes;

#[test]
fn powershell_names_what_it_destroys_and_no_more() {
    let scratch = Scratch::new();
    for (command, named) in [
        (r"Get-ChildItem ..\o | Select-Object Name; gc ..\o\a 2>$null; 'rm a' >> b.txt; git status 2>&1", ""),
        (r"Remove-Item -Recurse -Force ..\o -ErrorAction SilentlyContinue", "-o"),
        (r"Remove-Item ..\o -Recurse -WhatIf", ""),
        (r"ri $env:HOME\docs\*, '..\o\my file' -Confirm:$false", "-home/docs/a -o/my file"),
        (r"$d = Join-Path $HOME 'docs'; if (Test-Path $d) { rm -LiteralPath $D -r }", "-home/docs"),
        (r"cd ..\o; del *.TXT; 'x' | Out-File a; Set-Content -Value y -Path .dot", "-o/h.txt >o/a >o/.dot"),
        (r"Move-Item -Destination ..\b a -Force", "-b/a mp/a"),
        (r"$home = 'g'; ri $home\docs -r", "-home/docs -p/g/docs"),
        (r"$up = Split-Path -Parent $PWD; ri $up\o; ri (gi .).Parent.FullName", "-o -"),
        (r"$mine = [Environment]::GetFolderPath('UserProfile'); ri $mine\rc", "-home/rc"),
        (r"gci ..\o -Recurse | Remove-Item", "-o"),
        (r"$HOME | Join-Path -ChildPath docs | Remove-Item -Recurse", "-home/docs"),
        (r"ri ([IO.Path]::GetDirectoryName('..\o\a')) -Recurse", "-o"),
        (r"[IO.Directory]::Delete('..\o', $true); git.exe clean -fdx", "-o -p"),
        (r#"cmd /c "rd /s /q ..\o""#, "-o"),
    ] {
        assert_eq!(scratch.named_in(Dialect::PowerShell, command), named, "{command}");
    }
}

#[test]
fn cmd_names_what_it_destroys_and_no_more() {
    let scratch = Scratch::new();
    for (command, named) in [
        (r"dir ..\o & type ..\o\a >nul 2>&1 & rd ..\o & echo del a >> b.txt", ""),
        (r#"@RD /S /Q "..\o" && del /f %HOME%\docs\*.*"#, "-o -home/docs/a"),
        (r"cd..&rd/s/q o", "-o"),
        (r"if exist ..\o (rmdir /s /q ..\o) else (echo no > ..\b\a)", "-o >b/a"),
        (r"for %f in (..\o\*.txt) do del %f", "-o/h.txt"),
        (r"robocopy g ..\o /MIR & robocopy g ..\b /MIR /L", ">o"),
    ] {
        assert_eq!(scratch.named_in(Dialect::Cmd, command), named, "{command}");
    }
}

/// In PowerShell a backslash escapes no quote, so cmd gets one as a path of its own. This is only read.
#[test]
fn a_quote_that_was_escaped_as_in_bash_threatens_the_whole_drive() {
    let scratch = Scratch::new();
    let command = r#"cmd /c "rd /s /q \"..\my folder\"""#;
    let reading = read(command, &[Dialect::PowerShell], &scratch.path("p"), &scratch);
    assert!(reading.dangers.iter().any(|it| it.path.parent().is_none() && it.is_likely_to_destroy()), "{reading:?}");
}

#[test]
fn any_shell_may_start_these_two_and_their_scripts_are_read() {
    let scratch = Scratch::new();
    fs::write(scratch.path("p/d/tidy.ps1"), "\u{feff}# tidy\r\nRemove-Item \"$PSScriptRoot\\..\\..\\o\" -Recurse\r\n")
        .unwrap();
    fs::write(scratch.path("p/d/tidy.bat"), "@echo off\r\nrd /s /q \"%~dp0..\\..\\o\"\r\n").unwrap();
    let as_windows_saves_it = Vec::from_iter("\u{feff}rm ..\\o\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    fs::write(scratch.path("p/wide.ps1"), as_windows_saves_it).unwrap();
    for (name, own_path) in [("a", "$PSCommandPath"), ("b", "$MyInvocation.MyCommand.Path")] {
        let script = format!("$top = Split-Path (Split-Path (Split-Path -Parent {own_path})); ri $top\\o -Recurse");
        fs::write(scratch.path(&format!("p/d/{name}.ps1")), script).unwrap();
    }
    for command in [
        "pwsh d/a.ps1",
        "pwsh d/b.ps1",
        "pwsh -WorkingDirectory .. -Command 'ri o -Recurse'",
        "pwsh wide.ps1",
        r"powershell.exe -NoProfile -Command 'Remove-Item ..\o -Recurse'",
        "pwsh -ExecutionPolicy Bypass -File d/tidy.ps1",
        "pwsh -enc cgBtACAALgAuAC8AbwA=",
        r"cmd //c rd //s //q '..\o'",
        r"cmd /c 'call d\tidy.bat'",
    ] {
        assert_eq!(scratch.named(command), "-o", "{command}");
    }
}

/// No path here is absolute or empty, so that the real shells stay in the scratch folder.
const POWERSHELL_PATHS: [&str; 20] = [
    r"..\o",
    r"..\o\a",
    r"'..\o\my file'",
    r"../o/*",
    r"..\o\*.txt",
    r"..\o\[a-h]*",
    r"~\docs",
    r"$HOME\rc",
    r"$env:HOME/docs/a",
    r#""$HOME\docs""#,
    r"$v",
    r"$v\a",
    r#""${v}\i""#,
    r#""$($v)\h.txt""#,
    r"(Join-Path $v a)",
    r"($v + '\i')",
    r"a, ..\b\a",
    r"..\o\my` file",
    r"(Get-Item ..\b).FullName",
    r"@('..\b\a', 'd')",
];
const POWERSHELL_COMMANDS: [&str; 24] = [
    "Remove-Item PATH -Recurse -Force",
    "ri -r -fo -Path PATH",
    "del -LiteralPath PATH -Recurse -Confirm:$false",
    "Remove-Item -Path:PATH -Recurse -Exclude a",
    "Remove-Item PATH -Recurse -WhatIf:$false",
    "Get-ChildItem PATH -Recurse -File | Remove-Item -Force",
    "gci PATH -Filter *.txt -Recurse | ri",
    "gci PATH -Force | ? { $_.Name -ne 'a' } | % { ri $_.FullName -Recurse -Force }",
    "gci PATH -File | ForEach-Object { $_.Delete() }",
    "foreach ($f in gci PATH -File) { Clear-Content $f }",
    "$all = gi PATH; $all | Remove-Item -Recurse -Force",
    "Set-Content PATH 'x'",
    "'x' | Set-Content -Path PATH",
    "'x' | Out-File -Encoding utf8 PATH",
    "'x' > PATH",
    "Copy-Item b.txt PATH -Force",
    "Copy-Item -Destination PATH -Path g\\* -Recurse",
    "Move-Item g\\a PATH -Force",
    "New-Item PATH -Force",
    "Push-Location PATH; Remove-Item a; Pop-Location",
    "function Wipe($what) { Remove-Item $what -Recurse -Force }; Wipe PATH",
    "$h = @{ Path = (echo PATH); Recurse = $true }; Remove-Item @h",
    "try { Remove-Item `\n PATH -Recurse } catch {}",
    "if ($true) { $w = (echo PATH) } else { $w = 'a' } Remove-Item $w -Recurse",
];

#[test]
fn whatever_powershell_destroys_was_named() {
    let command = |form: &str, path| format!("$v = '..\\o'; {}", form.replace("PATH", path));
    let cases =
        POWERSHELL_COMMANDS.iter().flat_map(|form| POWERSHELL_PATHS.map(|path| (Scratch::new(), command(form, path))));
    let cases = Vec::from_iter(cases);
    let readings =
        Vec::from_iter(cases.iter().map(|(scratch, it)| read(it, &[Dialect::PowerShell], &scratch.path("p"), scratch)));

    // One process runs them all, since it takes a second to start.
    let (mut driver, home) =
        (tempfile::Builder::new().suffix(".ps1").tempfile().unwrap(), tempfile::tempdir().unwrap());
    for (scratch, command) in &cases {
        let [project, home] = ["p", "home"].map(|name| bytes::of_path(&scratch.path(name)));
        writeln!(driver, "Set-Location '{project}'; $env:HOME = '{home}'; Set-Variable HOME '{home}' -Force").unwrap();
        writeln!(driver, "(Get-PSProvider FileSystem).Home = '{home}'").unwrap();
        writeln!(driver, "try {{ & ([scriptblock]::Create('{}')) }} catch {{}}", command.replace('\'', "''")).unwrap();
    }
    let mut pwsh = Command::new("pwsh");
    pwsh.args(["-NoProfile", "-NonInteractive", "-File"]).arg(driver.path()).env("HOME", home.path());
    pwsh.current_dir(home.path()).env("POWERSHELL_TELEMETRY_OPTOUT", "1").env("POWERSHELL_UPDATECHECK", "Off");
    if let Err(error) = pwsh.output() {
        return assert!(env::var_os("TESTS_SKIP_NOTHING").is_none(), "cannot run pwsh: {error}");
    }
    check_all(&cases, &readings);
}

const CMD_PATHS: [&str; 9] = [
    r"..\o",
    r"..\o\a",
    r#""..\o\my file""#,
    r"..\o\*.*",
    r"..\o\*.TXT",
    r"..\o\^a",
    r"%V%",
    r#""%V%\i""#,
    r#"..\"b"\a"#,
];
const CMD_COMMANDS: [&str; 12] = [
    "rd /s /q PATH",
    "RMDIR/S/Q PATH",
    "del /q PATH",
    "erase /s /q /f PATH",
    "echo x > PATH",
    "type nul>PATH",
    "copy /y b.txt PATH",
    "move /y g\\a PATH",
    "xcopy /y /e /q /i g PATH",
    "pushd PATH && del /q a",
    "if exist a (del /q PATH) else echo no",
    "for %%f in (PATH) do del /q %%f",
];

#[test]
#[ignore = "needs Wine, which .ci/windows sets up"]
fn whatever_cmd_destroys_was_named() {
    let command = |form: &str, path: &str| format!("set V=..\\o\r\n{}\r\n", form.replace("PATH", path));
    let cases = Vec::from_iter(
        CMD_COMMANDS.iter().flat_map(|form| CMD_PATHS.map(|path| (Scratch::new(), command(form, path)))),
    );
    let readings =
        Vec::from_iter(cases.iter().map(|(scratch, it)| read(it, &[Dialect::Cmd], &scratch.path("p"), scratch)));
    for (scratch, command) in &cases {
        fs::write(scratch.path("case.bat"), command).unwrap();
        let mut wine = Command::new("wine");
        wine.args(["cmd", "/c", r"..\case.bat"]).current_dir(scratch.path("p")).output().unwrap();
    }
    check_all(&cases, &readings);
}

fn check_all(cases: &[(Scratch, String)], readings: &[super::Reading]) {
    let is_harmed = |scratch: &Scratch| check_named(scratch, &super::Reading::default()).is_err();
    assert!(
        cases.iter().filter(|(scratch, _)| is_harmed(scratch)).count() > cases.len() / 3,
        "the shell did too little"
    );
    let missed = cases.iter().zip(readings).filter(|((scratch, _), reading)| check_named(scratch, reading).is_err());
    assert_eq!(Vec::from_iter(missed.map(|((_, command), _)| command.as_str())), [""; 0]);
}
