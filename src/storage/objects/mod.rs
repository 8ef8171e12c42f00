//! Git objects in any repository, ours or the user's, and states as trees of them.

mod check;
mod reader;
mod shards;
mod sink;
mod states;
mod tree;

pub use self::{
    check::Checker,
    reader::{Commit, Objects},
    shards::write_sharded,
    sink::{Preview, Sink},
    states::mark_name,
    tree::TreeBuilder,
};
