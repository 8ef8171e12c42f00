//! Turning the index into git trees, redoing only the directories that were touched.

use anyhow::Result;

use super::index::{CachedTree, Dir, Entry, File, Node};
use crate::{
    model::{BlobVersion, FileKind, Layer, Mark, Mode, ObjectKind, Oid},
    storage::objects::{Sink, TreeBuilder, mark_name, write_sharded},
};

/// Writes one layer's trees and returns the root's id.
pub fn write(root: &mut Dir, layer: Layer, sink: &dyn Sink) -> Result<Oid> {
    let id = TreeWriter { layer, sink, mark_blobs: Vec::new() }.write(root)?;
    Ok(id.unwrap_or(Oid::empty_tree(sink.hash())))
}

struct TreeWriter<'a> {
    layer: Layer,
    sink: &'a dyn Sink,
    mark_blobs: Vec<(Mark, Oid)>,
}

impl TreeWriter<'_> {
    fn write(&mut self, dir: &mut Dir) -> Result<Option<Oid>> {
        let cached = *dir.tree(self.layer);
        if cached.is_current {
            return Ok(cached.id);
        }
        dir.entries.retain(|entry| !matches!(entry.node, Node::Absent));
        let mut builder = TreeBuilder::new();
        for Entry { name, node } in &mut dir.entries {
            if let Some((mode, id)) = self.entry(node)? {
                let name = if self.layer == Layer::Files {
                    name.as_slice().into()
                } else {
                    std::borrow::Cow::from(mark_name(name))
                };
                builder.add(name, mode, id);
            }
        }
        let id = match self.layer {
            Layer::Ignored => write_sharded(builder, self.sink, cached.id)?,
            Layer::Files | Layer::Marks => builder.write(self.sink, cached.id)?,
        };
        *dir.tree(self.layer) = CachedTree { id, is_current: true };
        Ok(id)
    }

    fn entry(&mut self, node: &mut Node) -> Result<Option<(Mode, Oid)>> {
        Ok(match (node, self.layer) {
            (Node::Dir(dir), _) => self.write(dir)?.map(|id| (Mode::Tree, id)),
            (Node::File(File { content: Some(content), stamp, .. }), Layer::Files) => {
                Some((FileKind::of_mode(stamp.mode).tree_mode(), content.blob))
            }
            (Node::File(File { content: Some(content), stamp, .. }), Layer::Marks)
                if BlobVersion::of_file(content.blob, stamp.mode).private =>
            {
                Some(self.mark(Mark::Private)?)
            }
            (Node::Skipped(skip), layer) if skip.layer() == layer => Some(self.mark(Mark::Skipped(skip.reason))?),
            _ => None,
        })
    }

    fn mark(&mut self, mark: Mark) -> Result<(Mode, Oid)> {
        if let Some((_, id)) = self.mark_blobs.iter().find(|(known, _)| *known == mark) {
            return Ok((Mode::Blob, *id));
        }
        let id = self.sink.put(ObjectKind::Blob, mark.name().as_bytes())?;
        self.mark_blobs.push((mark, id));
        Ok((Mode::Blob, id))
    }
}
