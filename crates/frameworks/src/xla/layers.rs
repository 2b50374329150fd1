//! Which layer each buffer belongs to, from the scopes in its op's name.

use gpumem_ledger::Map;
use gpumem_record::{Category, PythonFrameId};

use super::buffers::{Buffer, Scaling, forward_name};

/// The scopes that variables were made in, each with the user's line.
pub type Scopes = Map<Box<str>, Option<PythonFrameId>>;

/// In `model/block/dense/MatMul` it is the outermost scope below the model's whose variables were all
/// made at one line. Failing that it is the innermost that has variables, or the one just below the
/// model's.
fn named_in<'a>(op_name: &'a str, scopes: &Scopes) -> Option<&'a str> {
    let (path, _) = forward_name(op_name).unwrap_or(op_name).rsplit_once('/')?;
    let (outer, inner) = path.split_once('/').unwrap_or((path, ""));
    let known = |scope: &&str| scopes.contains_key(*scope);
    let below = inner.split('/').filter(|scope| !scope.is_empty());
    // A layer that is called outside any model is the outermost scope itself.
    below
        .clone()
        .find(|scope| scopes.get(*scope).is_some_and(Option::is_some))
        .or(below.clone().rfind(known))
        .or(Some(outer).filter(|own| known(own) && inner.is_empty()))
        .or(below.clone().next())
}

/// The gradient of an activation bears the name of the layer that used the activation. It is charged to
/// the one that made it, which is the last before that with a result of the same size.
pub fn of<'a>(buffer: &Buffer<'a>, all: &[Buffer<'a>], scopes: &Scopes) -> Option<&'a str> {
    let layer_of = |own: &Buffer<'a>| named_in(own.op_name, scopes);
    let named = layer_of(buffer)?;
    if buffer.category != Category::Gradients || buffer.scaling != Scaling::InProportion {
        return Some(named);
    }
    let forward = || all.iter().filter(|own| own.category == Category::Activations);
    let is_alike = |own: &&Buffer| own.shape.elements() == buffer.shape.elements();
    let before = forward().take_while(|own| layer_of(own) != Some(named));
    let is_own = forward().filter(is_alike).any(|own| layer_of(own) == Some(named));
    Some(before.filter(is_alike).filter_map(layer_of).last().filter(|_| !is_own).unwrap_or(named))
}

/// Some releases of Keras add `_1` to each layer's scope, which may then be another layer's name.
pub fn have_own_names(all: &[Buffer], scopes: &Scopes) -> bool {
    let names = || all.iter().filter_map(|own| named_in(own.op_name, scopes));
    let renamed =
        names().filter(|name| !scopes.contains_key(*name)).filter_map(|name| name.rsplit_once('_'));
    !renamed
        .into_iter()
        .any(|(name, number)| number.parse::<u32>().is_ok() && scopes.contains_key(name))
}
