//! Telling what a tool can make again from what is precious.

use super::patterns::Patterns;
use crate::{
    model::{RepoPath, SkipReason},
    settings::Settings,
};

/// The usual outputs, caches and logs of common tools, in gitignore syntax.
const DEFAULTS: &str = "\
    node_modules/ __pycache__/ .DS_Store Thumbs.db *.swp *.swo *~ *.tmp *.log *.pid *.sock .cache/ .direnv/ \
    *-shm .*.sw[a-p] .\\#* .wipsnap-restore-* *.log.[0-9]* **/tmp/cache/ **/tmp/pids/ .idea/ \
    target/ build/ dist/ out/ coverage/ \
    .next/ .nuxt/ .output/ .svelte-kit/ .astro/ .angular/ .vite/ .turbo/ .parcel-cache/ .docusaurus/ .expo/ .vercel/ \
    .nyc_output/ .eslintcache .pnpm-store/ .pnp.* **/.yarn/cache/ **/.yarn/unplugged/ **/.yarn/install-state.gz \
    bower_components/ storybook-static/ playwright-report/ test-results/ *.tsbuildinfo next-env.d.ts \
    .venv/ venv/ .tox/ .nox/ .eggs/ *.egg-info/ *.pyc *.pyo .coverage .coverage.* htmlcov/ .hypothesis/ \
    .pytest_cache/ .mypy_cache/ .ruff_cache/ .ipynb_checkpoints/ _build/ \
    vendor/ *.test *.exe *.prof \
    .gradle/ .kotlin/ .bloop/ .metals/ *.class *.jar *.war \
    bin/ obj/ .vs/ TestResults/ *.dll *.pdb *.nupkg \
    *.o *.obj *.a *.lib *.so *.so.* *.dylib *.d *.lo *.la *.ko *.gch *.pch *.gcda *.gcno .*.cmd a.out .deps/ .libs/ \
    CMakeFiles/ CMakeCache.txt cmake-build-*/ compile_commands.json autom4te.cache/ config.status bazel-* \
    DerivedData/ .build/ Pods/ xcuserdata/ *.dSYM/ *.ipa **/Carthage/Build/ \
    Library/ Temp/ Obj/ Logs/ Build/ Builds/ .terraform/ .dart_tool/ .zig-cache/ zig-out/";

/// The defaults, and the `rebuildable` setting after them.
pub struct Rebuildable(Patterns);

impl Rebuildable {
    pub fn new(settings: &Settings) -> Self {
        let defaults = DEFAULTS.split_whitespace().map(str::to_owned);
        Self(Patterns::new(&Vec::from_iter(defaults.chain(settings.rebuildable.iter().cloned())), false))
    }

    pub fn covers(&self, path: &RepoPath, is_dir: bool) -> bool {
        self.0.matches(path, is_dir)
    }

    /// Whether an entry that snapshots leave out for this reason is worth having. What is not known to be a
    /// folder or a file is taken for a folder, since a pattern for files matches either.
    pub fn is_precious(&self, path: &RepoPath, reason: SkipReason, is_dir: Option<bool>) -> bool {
        match reason {
            SkipReason::Junk | SkipReason::Special => false,
            SkipReason::Ignored => !self.covers(path, is_dir.unwrap_or(true)),
            _ => !self.covers(path, is_dir.unwrap_or(reason == SkipReason::Runaway)),
        }
    }
}
