//! Which layer each buffer belongs to, from the scopes in its op's name.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_record::{Category, PythonFrameId, Scopes};

use crate::{Buffer, Scaling};

/// The scopes that gradient ops are put in.
const GRADIENT_SCOPES: [&str; 2] = ["gradient_tape/", "gradients/"];

/// What is known of the user's lines.
pub struct Names<'a> {
    pub scopes: &'a Scopes,
    /// The line that defined the op of this name.
    pub definition: &'a dyn Fn(&str) -> Option<PythonFrameId>,
}

/// The name of the forward op, if this is part of a gradient.
pub fn forward_name(op_name: &str) -> Option<&str> {
    GRADIENT_SCOPES.iter().find_map(|scope| Some(op_name.split_once(scope)?.1))
}

pub fn outer_scope(op_name: &str) -> &str {
    op_name.split('/').next().unwrap_or_default()
}

/// TensorFlow names the scope of an op that is made of several, such as `Tensordot`, in capitals.
fn is_ops(scope: &str) -> bool {
    scope.starts_with(char::is_uppercase)
}

/// An op's scopes from the model's inwards. Replicas, loops and inlined functions add theirs outside that.
fn path_of(op_name: &str) -> Option<&str> {
    let is_wrapper = |scope: &str| {
        let name = scope.trim_end_matches(|own: char| own.is_ascii_digit() || own == '_');
        matches!(name, "replica" | "while" | "body" | "" | "StatefulPartitionedCall")
    };
    let (path, _) = forward_name(op_name).unwrap_or(op_name).rsplit_once('/')?;
    let mut paths = std::iter::successors(Some(path), |own| Some(own.split_once('/')?.1));
    paths.find(|own| !is_wrapper(outer_scope(own)))
}

/// In `model/block/dense/MatMul` it is the outermost scope below the model's that was built at one
/// line. Failing that it is the innermost that is known, or the one just below the model's.
pub fn layer_in<'a>(op_name: &'a str, scopes: &Scopes) -> Option<&'a str> {
    let path = path_of(op_name)?;
    let (outer, inner) = path.split_once('/').unwrap_or((path, ""));
    let known = |scope: &&str| scopes.contains_key(*scope);
    let below = inner.split('/').filter(|scope| !scope.is_empty());
    // A layer that is called outside any model is the outermost scope itself.
    below
        .clone()
        .find(|scope| scopes.get(*scope).is_some_and(Option::is_some))
        .or(below.clone().rfind(known))
        .or(Some(outer).filter(known))
        .filter(|&name| name != outer || inner.is_empty() || scopes[outer].is_some())
        .or(below.clone().next())
}

impl Names<'_> {
    /// The scopes of a step's layers. One whose ops were defined at several lines has a `call` of the
    /// user's, so it is opened: each layer in it gets the line that calls it. Keras may make all their
    /// variables at once, at some line further out and in the scope of the outer one.
    pub(crate) fn scopes_of(&self, buffers: &[Buffer]) -> Scopes {
        let forward = buffers.iter().filter(|own| own.category == Category::Activations);
        let ops = BTreeSet::from_iter(forward.map(|own| own.op_name));
        let paths = ops.into_iter().filter_map(|op| Some((path_of(op)?, (self.definition)(op))));
        let (paths, mut lines) = (Vec::from_iter(paths), BTreeMap::<&str, BTreeSet<_>>::new());
        for &(path, line) in &paths {
            path.split('/').for_each(|scope| lines.entry(scope).or_default().extend(line));
        }
        let mut scopes = self.scopes.clone();
        for (path, _) in paths {
            let (outer, inner) = path.split_once('/').unwrap_or((path, ""));
            let is_model = inner.split('/').any(|scope| self.scopes.contains_key(scope))
                || !inner.is_empty() && !is_ops(inner);
            let (mut opened_at, mut is_next) = (None, false);
            for scope in path.split('/') {
                let (built, called) = (self.scopes.get(scope).copied(), &lines[scope]);
                let is_layer = built.is_some() || std::mem::take(&mut is_next) && !is_ops(scope);
                let line = match called.first() {
                    _ if !is_layer => continue,
                    _ if called.len() > 1 => {
                        (opened_at, is_next) = (built.or(opened_at), true);
                        None
                    }
                    _ if scope == outer && is_model => None,
                    Some(&line) if built.is_none() || opened_at == built => Some(line),
                    _ => continue,
                };
                scopes.insert(scope.into(), line);
            }
        }
        scopes
    }

    /// The line that defined an op or, for a gradient, the op that it is of.
    pub(crate) fn line_of(&self, op_name: &str) -> Option<PythonFrameId> {
        let Some(forward) = forward_name(op_name) else { return (self.definition)(op_name) };
        let mut scopes = std::iter::successors(Some(forward), |own| Some(own.rsplit_once('/')?.0));
        scopes.find_map(self.definition)
    }

    /// Some releases of Keras add `_1` to each layer's scope, which may then be another layer's name.
    pub(crate) fn are_layers_own(&self, layers: &[Option<&str>]) -> bool {
        let unknown = layers.iter().flatten().filter(|name| !self.scopes.contains_key(**name));
        let mut numbered = unknown.filter_map(|name| name.rsplit_once('_'));
        !numbered.any(|(name, end)| end.parse::<u32>().is_ok() && self.scopes.contains_key(name))
    }
}

/// The gradient of an activation bears the name of the layer that used the activation. It is charged to
/// the one that made it, which is the last before that with a result of the same size.
pub(crate) fn owner<'a>(
    index: usize,
    buffers: &[Buffer],
    layers: &[Option<&'a str>],
) -> Option<&'a str> {
    let (buffer, named) = (&buffers[index], layers[index]?);
    if buffer.category != Category::Gradients || buffer.scaling != Scaling::InProportion {
        return Some(named);
    }
    let forward = || {
        let all = buffers.iter().zip(layers);
        all.filter(|(own, _)| own.category == Category::Activations)
    };
    let elements = |own: &Buffer| own.shape.iter().copied().reduce(u64::saturating_mul);
    let is_alike = |(own, _): &(&Buffer, _)| match (elements(own), elements(buffer)) {
        (Some(ours), Some(theirs)) => ours == theirs,
        _ => own.bytes == buffer.bytes,
    };
    let is_own = forward().filter(is_alike).any(|(_, layer)| *layer == Some(named));
    let before = forward().take_while(|(_, layer)| **layer != Some(named));
    let maker = before.filter(is_alike).filter_map(|(_, layer)| *layer).last();
    Some(maker.filter(|_| !is_own).unwrap_or(named))
}
