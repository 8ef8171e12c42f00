//! Projects that are really built, cleaned and built again. Their tools fetch a few packages.

use std::{path::Path, time::Duration};

use anyhow::Result;
use serde_json::json;

use crate::{
    lab::{self, Lab, Source, Tree, input, program, timed},
    samples::{Samples, megabytes, table, time},
};

const REBUILDS: usize = 3;
const ROUNDS: usize = 200;

pub struct Recipe {
    pub name: &'static str,
    pub needs: &'static str,
    pub create: &'static str,
    pub build: &'static str,
    pub clean: &'static str,
}

pub const RECIPES: [Recipe; 4] = [
    Recipe {
        name: "Rust",
        needs: "cargo",
        create: "cargo init -q --name app; cargo add -q regex-lite memchr; cargo generate-lockfile -q",
        build: "cargo build -q",
        clean: "cargo clean -q",
    },
    Recipe {
        name: "Node with Vite",
        needs: "npm",
        create: r#"printf 'node_modules/\ndist/\n*.log\n' > .gitignore; echo '{"type":"module"}' > package.json
            npm install --silent vite@5 react react-dom three
            echo '<script type="module" src="/main.js"></script>' > index.html
            echo 'import * as a from "react-dom/client"; import * as b from "three"; console.log(a, b)' > main.js"#,
        build: "npm ci --silent; VITE_N=$$ npx vite build --sourcemap > build.log 2>&1",
        clean: "rm -rf dist node_modules",
    },
    Recipe {
        name: "Python with a virtual environment",
        needs: "python3",
        create: r#"printf '.venv/\n__pycache__/\nbuild/\ndist/\n*.egg-info/\n.pytest_cache/\n' > .gitignore; mkdir app
            printf '[project]\nname = "app"\nversion = "1"\n[tool.setuptools]\npackages = ["app"]\n' > pyproject.toml
            echo 'x = 1' > app/__init__.py; echo 'def test(): import app' > test_app.py"#,
        build: "python3 -m venv .venv; .venv/bin/pip -q install . pytest; .venv/bin/pip -q wheel -w dist .; .venv/bin/pytest -q",
        clean: "git clean -qfdX",
    },
    Recipe {
        name: "C with make",
        needs: "make",
        create: r#"printf 'build/\n*.o\n*.d\n' > .gitignore; for n in $(seq 100); do echo "int f$n(void) { return $n; }" > f$n.c; done
            echo 'int main(void) { return 0; }' > main.c
            printf 'build/app: $(patsubst %%.c,build/%%.o,$(wildcard *.c))\n\tcc -o $@ $^\n' > Makefile
            printf 'build/%%.o: %%.c\n\tmkdir -p build; cc -g -MMD -c -o $@ $<\nclean:\n\trm -rf build\n' >> Makefile"#,
        build: "make -s",
        clean: "make -s clean",
    },
];

pub fn run(against: Option<&Path>) -> Result<()> {
    println!("\n## Built projects");
    table(&["Project", "Alarms", "Rescue store at most", "Both hooks of a call, with a watcher", "With none"]);
    RECIPES.iter().try_for_each(|recipe| measure(recipe, against))
}

fn measure(recipe: &Recipe, against: Option<&Path>) -> Result<()> {
    let lab = Lab::new()?;
    let tree = lab.plant("project", &Source::Generated(200))?;
    if tree.find(recipe.needs).is_none() {
        println!("| {} | Skipped: {} is not installed |", recipe.name, recipe.needs);
        return Ok(());
    }
    tree.commit_all()?;
    run_tool(&tree, recipe.create)?;
    tree.commit_all()?;
    let mut most = 0;
    let watcher = tree.watch()?;
    for script in [recipe.build].into_iter().chain([recipe.clean, recipe.build].repeat(REBUILDS)) {
        call(&tree, Path::new(&program()), script, || run_tool(&tree, script).map(drop))?;
        most = most.max(lab::size(&lab.path("home/.local/share/wipsnap/rescue")).1);
    }
    let alarms =
        tree.json(&["lost"])?.as_array().map_or(0, |rows| rows.iter().filter(|row| row["tidied"] == false).count());

    let own = program();
    let mut contenders = vec![(tree.clone(), Path::new(&own))];
    contenders.extend(against.map(|other| (tree.with_home(lab.path("other")), other)));
    let others = contenders[1..].iter().map(|(tree, other)| tree.watch_with(other)).collect::<Result<Vec<_>>>()?;
    let watched = time_calls(&contenders)?;
    drop((watcher, others));
    println!("| {} | {alarms} | {} | {watched} | {} |", recipe.name, megabytes(most), time_calls(&contenders)?);
    Ok(())
}

fn time_calls(contenders: &[(Tree, &Path)]) -> Result<String> {
    let mut samples = Vec::from_iter(contenders.iter().map(|_| Samples::default()));
    for _ in 0..ROUNDS {
        for ((tree, program), samples) in contenders.iter().zip(&mut samples) {
            // What the other contender's call changed is recorded first, and is not timed.
            timed(tree.command(program).arg("snapshot"))?;
            samples.add(call(tree, program, "./edit", || tree.edit("area0/crate0/module0/file0.rs").map(drop))?);
        }
    }
    let ratio = samples.get(1).map(|other| format!(", {:.2} times the other's", samples[0].times(other)));
    Ok(time(samples[0].median()) + &ratio.unwrap_or_default())
}

/// The time of the two hooks around `work`.
pub fn call(tree: &Tree, program: &Path, command: &str, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let id = fastrand::u64(..).to_string();
    let hook = |event| {
        let payload =
            json!({"event": event, "session": "bench", "turn": id, "call": id, "tool": "Bash", "command": command});
        timed(tree.command(program).args(["hook", "--tell"]).stdin(input(&payload)?))
    };
    let before = hook("before-tool")?;
    work()?;
    Ok(before + hook("after-tool")?)
}

/// Tools get the user's own environment, which says where their packages come from.
pub fn run_tool(tree: &Tree, script: &str) -> Result<String> {
    let own =
        std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"CARGO_") || name == "CARGO_HOME");
    lab::output(tree.shell(script).envs(own))
}
