//! Telling what a tool can make again from what is precious.

use super::patterns::Patterns;
use crate::{
    model::{RepoPath, SkipReason},
    storage::settings::Settings,
};

/// The usual outputs, caches and logs of common tools, in gitignore syntax.
const DEFAULTS: &str = "\
    node_modules/ __pycache__/ .DS_Store Thumbs.db *.swp *.swo *~ *.tmp *.log *.pid *.sock .cache/ .direnv/ \
    *-shm .*.sw[a-p] .\\#* .wipsnap-restore-* *.log.[0-9]* **/tmp/cache/ **/tmp/pids/ .idea/ \
    target/ build/ dist/ coverage/ \
    .next/ .nuxt/ .output/ .svelte-kit/ .astro/ .angular/ .vite/ .turbo/ .parcel-cache/ .docusaurus/ .expo/ .vercel/ \
    .nyc_output/ .eslintcache .pnpm-store/ .pnp.* **/.yarn/cache/ **/.yarn/unplugged/ **/.yarn/install-state.gz \
    bower_components/ storybook-static/ playwright-report/ test-results/ *.tsbuildinfo next-env.d.ts \
    .venv/ venv/ .tox/ .nox/ .eggs/ *.egg-info/ *.pyc *.pyo .coverage .coverage.* htmlcov/ .hypothesis/ \
    .pytest_cache/ .mypy_cache/ .ruff_cache/ .ipynb_checkpoints/ _build/ \
    *.prof \
    .gradle/ .kotlin/ .bloop/ .metals/ *.class \
    .vs/ TestResults/ *.pdb *.nupkg \
    *.o *.so *.so.* *.dylib *.lo *.la *.ko *.gch *.pch *.gcda *.gcno .*.cmd a.out .deps/ .libs/ \
    CMakeFiles/ CMakeCache.txt cmake-build-*/ compile_commands.json autom4te.cache/ config.status \
    DerivedData/ .build/ Pods/ xcuserdata/ *.dSYM/ *.ipa **/Carthage/Build/ \
    .terraform/ .dart_tool/ .zig-cache/ zig-out/";
/// These are names of people's own work too, so they count only where git ignores them.
const IF_IGNORED: &str = "\
    out/ vendor/ *.test *.exe *.jar *.war bin/ obj/ *.dll *.obj *.lib *.d *.a \
    Library/ Temp/ Obj/ Logs/ Build/ Builds/ bazel-*";

/// The defaults, and the `rebuildable` setting after them.
pub struct Rebuildable {
    anywhere: Patterns,
    if_ignored: Patterns,
}

impl Rebuildable {
    pub fn new(settings: &Settings) -> Self {
        let with_setting = |defaults: &[&str]| {
            let defaults = defaults.iter().flat_map(|list| list.split_whitespace()).map(str::to_owned);
            Patterns::new(&Vec::from_iter(defaults.chain(settings.rebuildable.iter().cloned())), false)
        };
        Self { anywhere: with_setting(&[DEFAULTS]), if_ignored: with_setting(&[DEFAULTS, IF_IGNORED]) }
    }

    pub fn covers(&self, path: &RepoPath, is_dir: bool) -> bool {
        self.anywhere.matches(path, is_dir)
    }

    /// Whether an entry that snapshots leave out for this reason is worth having. What is not known to be a
    /// folder or a file is taken for a folder, since a pattern for files matches either.
    pub fn is_precious(&self, path: &RepoPath, reason: SkipReason, is_dir: Option<bool>) -> bool {
        match reason {
            SkipReason::Junk | SkipReason::Special => false,
            SkipReason::Ignored => !self.if_ignored.matches(path, is_dir.unwrap_or(true)),
            _ => !self.covers(path, is_dir.unwrap_or(reason == SkipReason::Runaway)),
        }
    }
}
