//! Telling what a tool can make again, what it likely can, and what is work.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use super::{index::Skipped, patterns::Patterns};
use crate::{
    model::{Class, RepoPath, SkipReason, database},
    storage::{databases::folder_engine_at, settings::Settings},
};

/// Folders that only a tool makes, in gitignore syntax.
const TOOLS_FOLDERS: &str = "\
    .direnv/ node_modules/ bower_components/ .pnpm-store/ **/.yarn/cache/ **/.yarn/unplugged/ \
    .next/ .nuxt/ .svelte-kit/ .astro/ .angular/ .vite/ .turbo/ .parcel-cache/ .docusaurus/ .nyc_output/ \
    __pycache__/ .tox/ .nox/ .eggs/ *.egg-info/ .pytest_cache/ .mypy_cache/ .ruff_cache/ \
    .gradle/ .kotlin/ .bloop/ .metals/ .deps/ .libs/ CMakeFiles/ autom4te.cache/ \
    DerivedData/ *.dSYM/ **/Carthage/Build/ .dart_tool/ .zig-cache/ **/.terraform/providers/";

/// Names of files that only a tool makes. They prove nothing of a folder, such as `Acme d.o.o`.
const TOOLS_FILES: &str = "\
    .DS_Store Thumbs.db *.swp *.swo .*.sw[a-p] .\\#* *.pid *.sock *.*-shm .wipsnap-restore-* \
    .pnp.* install-state.gz .eslintcache *.tsbuildinfo next-env.d.ts *.pyc *.pyo *.class \
    *.o *.lo *.ko *.gch *.gcda *.gcno .*.cmd CMakeCache.txt config.status";

/// Folders of outputs, each with the manifests of which one beside it proves that.
const BY_MANIFEST: [(&str, &str); 10] = [
    ("target", "Cargo.toml pom.xml build.sbt"),
    ("build", "build.gradle build.gradle.kts pubspec.yaml"),
    ("_build", "dune-project mix.exs rebar.config"),
    (".build", "Package.swift"),
    ("Pods", "Podfile.lock"),
    ("zig-out", "build.zig"),
    ("vendor", "composer.lock go.sum"),
    ("Library", "ProjectSettings"),
    ("Temp", "ProjectSettings"),
    ("Obj", "ProjectSettings"),
];

/// Files that mark the directory they are in as junk, whether or not git ignores it.
pub const JUNK_MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// It marks a folder of outputs, unless the build was done among the sources.
pub const CMAKE_MARKER: &str = "CMakeCache.txt";

/// Names of outputs, caches and logs that people's own work has too.
const LIKELY: &str = "\
    *~ *.tmp *.log *.log.[0-9]* .cache/ **/tmp/cache/ **/tmp/pids/ .idea/ .vs/ xcuserdata/ .ipynb_checkpoints/ \
    target/ build/ _build/ .build/ dist/ .output/ zig-out/ cmake-build-*/ storybook-static/ .expo/ .vercel/ \
    coverage/ .coverage .coverage.* htmlcov/ .hypothesis/ playwright-report/ test-results/ TestResults/ *.prof \
    .venv/ venv/ Pods/ .terraform/ compile_commands.json \
    *.so *.so.* *.dylib *.la *.pch *.pdb *.nupkg *.ipa a.out";

/// These count only where git's rules ignore them by themselves.
const LIKELY_IF_IGNORED: &str = "\
    out/ vendor/ *.test *.exe *.jar *.war bin/ obj/ *.dll *.obj *.lib *.d *.a \
    Library/ Temp/ Obj/ Logs/ Build/ Builds/ bazel-*";

/// Each list is compiled on first use, since many projects leave nothing out.
pub struct Classes {
    root: PathBuf,
    setting: Patterns,
    tools_folders: OnceLock<Patterns>,
    tools_files: OnceLock<Patterns>,
    likely: OnceLock<Patterns>,
    likely_if_ignored: OnceLock<Patterns>,
}

impl Classes {
    pub fn new(root: &Path, settings: &Settings) -> Self {
        Self {
            root: root.to_owned(),
            setting: Patterns::new(&settings.rebuildable, false),
            tools_folders: OnceLock::new(),
            tools_files: OnceLock::new(),
            likely: OnceLock::new(),
            likely_if_ignored: OnceLock::new(),
        }
    }

    /// The class of an entry that a capture has left out.
    pub fn of_skipped(&self, Skipped { path, reason, is_dir, tracked }: &Skipped) -> Class {
        match reason {
            SkipReason::Junk | SkipReason::Special => return Class::Rebuildable,
            _ if *tracked => return Class::Work,
            _ => {}
        }
        self.proved(path, *is_dir).unwrap_or_else(|| {
            let is_likely =
                || self.is_likely(path, *is_dir) || has(&self.likely_if_ignored, LIKELY_IF_IGNORED, path, *is_dir);
            if *reason == SkipReason::Ignored && is_likely() && !self.is_of_database(path) {
                Class::Incidental
            } else {
                Class::Work
            }
        })
    }

    /// The class of an entry in a folder that is left out, and whose own class is `around`.
    pub fn of_inner(&self, path: &RepoPath, is_dir: bool, around: Class) -> Class {
        if path.parents().any(|dir| dir.name() == ".git") {
            return around;
        }
        self.proved(path, is_dir).unwrap_or_else(|| {
            let has_likely_name = || self.is_likely(RepoPath::new(path.name()), is_dir) && !self.is_of_database(path);
            let is_likely = around == Class::Incidental || has_likely_name();
            if is_likely { Class::Incidental } else { Class::Work }
        })
    }

    /// Whether its path alone suggests that a tool has made it. That decides only how loud wipsnap is.
    pub fn looks_like_output(&self, path: &RepoPath, is_dir: bool) -> bool {
        let by_default = || self.has_tools_name(path, is_dir) || self.is_likely(path, is_dir);
        self.setting.verdict(path, is_dir).unwrap_or_else(by_default)
    }

    /// Whether an entry that was left out for this reason, and is known by its path alone, is worth an alarm.
    pub fn looks_like_work(&self, path: &RepoPath, reason: SkipReason) -> bool {
        match reason {
            SkipReason::Junk | SkipReason::Special => false,
            SkipReason::Ignored => self.setting.verdict(path, true).map_or_else(
                || {
                    !self.looks_like_output(path, true)
                        && !self.has_tools_name(path, false)
                        && !has(&self.likely_if_ignored, LIKELY_IF_IGNORED, path, true)
                },
                |is_rebuildable| !is_rebuildable,
            ),
            _ => !self.looks_like_output(path, reason == SkipReason::Runaway),
        }
    }

    /// The class that the setting gives, or that there is proof of.
    fn proved(&self, path: &RepoPath, is_dir: bool) -> Option<Class> {
        if let Some(is_rebuildable) = self.setting.verdict(path, is_dir) {
            return Some(if is_rebuildable { Class::Rebuildable } else { Class::Work });
        }
        let is_proved =
            self.has_tools_name(path, is_dir) || (is_dir && is_proved_output(&path.as_listed_in(&self.root)));
        is_proved.then_some(Class::Rebuildable)
    }

    fn has_tools_name(&self, path: &RepoPath, is_dir: bool) -> bool {
        has(&self.tools_folders, TOOLS_FOLDERS, path, is_dir)
            || (!is_dir && has(&self.tools_files, TOOLS_FILES, RepoPath::new(path.name()), false))
    }

    fn is_likely(&self, path: &RepoPath, is_dir: bool) -> bool {
        has(&self.likely, LIKELY, path, is_dir)
    }

    /// A LevelDB has its newest keys in a file like `000003.log`.
    fn is_of_database(&self, path: &RepoPath) -> bool {
        database::is_numbered(path.name()) && folder_engine_at(&path.parent().as_listed_in(&self.root)).is_some()
    }
}

/// Whether a marker inside the folder, or a manifest beside it, says that a tool has made it.
pub fn is_proved_output(dir: &Path) -> bool {
    let mut manifests = BY_MANIFEST.iter().filter(|(name, _)| dir.ends_with(name)).flat_map(|(_, all)| all.split(' '));
    let holds = |name: &str| dir.join(name).exists();
    manifests.any(|manifest| dir.with_file_name(manifest).exists())
        || JUNK_MARKERS.into_iter().any(holds)
        || (holds(CMAKE_MARKER) && !holds("CMakeLists.txt"))
}

fn has(compiled: &OnceLock<Patterns>, list: &str, path: &RepoPath, is_dir: bool) -> bool {
    let compile = || Patterns::new(&Vec::from_iter(list.split_whitespace().map(str::to_owned)), false);
    compiled.get_or_init(compile).matches(path, is_dir)
}
