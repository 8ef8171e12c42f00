//! Nothing is lost to a name, leaked by a list, or broken by wipsnap's presence, with no setting changed.

mod classes;
mod large_files;
mod outputs;
mod sealing;
mod space;

use crate::support::{
    Project,
    agent::{Agent, shell_call},
};

/// Runs `script` in a call whose command does not tell what it does.
fn run_unread(agent: &Agent, project: &Project, script: &str) {
    let call = agent.begin(shell_call("./tool"));
    project.sh(script);
    agent.end(&call);
}
