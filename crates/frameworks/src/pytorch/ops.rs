//! Names an op from the exported functions on its stack. PyTorch's own callbacks would cost every op some
//! time, and this costs only a new callsite.

/// How the mangled names of an op's entry point, of a node's class and of the engine's loop begin.
const ENTRY_POINT: &[u8] = b"_ZN2at4_ops";
const NODES: [&[u8]; 2] = [b"_ZN5torch8autograd9generated", b"_ZN5torch8autograd"];
const ENGINE: &[u8] = b"_ZN5torch8autograd6Engine17evaluate_function";
/// TensorFlow's name for the scope of a gradient, which the report knows.
const GRADIENTS: &str = "gradients/";

/// The part of an op's name that a function stands for, if any.
pub fn named_by(symbol: &[u8]) -> Option<Box<str>> {
    let class = |prefix: &[u8], method: &[u8]| {
        let rest = symbol.strip_prefix(prefix)?;
        let (digits, rest) = rest.split_at(rest.iter().position(|own| !own.is_ascii_digit())?);
        let (name, rest) = rest.split_at_checked(str::from_utf8(digits).ok()?.parse().ok()?)?;
        rest.starts_with(method).then(|| str::from_utf8(name).ok())?
    };
    let node = || NODES.into_iter().find_map(|prefix| class(prefix, b"5applyE"));
    let engine = symbol.starts_with(ENGINE).then_some(GRADIENTS);
    class(ENTRY_POINT, b"4callE").or_else(node).or(engine).map(Into::into)
}

/// The outermost function names the op, since that is the one that the user called.
pub fn whole_name(scope: &str, functions: &[&str]) -> Option<String> {
    let pass = if functions.contains(&GRADIENTS) { GRADIENTS } else { "" };
    let op = functions.iter().rfind(|&&own| own != GRADIENTS);
    let op = op.copied().or((!pass.is_empty() || !scope.is_empty()).then_some("empty"))?;
    Some(format!("{pass}{scope}{op}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gradient_is_named_after_its_node_and_any_other_op_after_its_entry_point() {
        let name = |symbols: &[&str]| {
            let parts = Vec::from_iter(symbols.iter().filter_map(|own| named_by(own.as_bytes())));
            whole_name("Net/fc/", &Vec::from_iter(parts.iter().map(|own| &**own))).unwrap()
        };
        let (inner, outer) = ("_ZN2at4_ops2mm4callERKNS_6TensorES4_", "_ZN2at4_ops6linear4callERK");
        assert_eq!(name(&[inner, outer, "_ZN2at4_ops3add10redispatchE"]), "Net/fc/linear");
        let node = "_ZN5torch8autograd9generated14AddmmBackward05applyEOSt6vector";
        let engine = "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptr";
        assert_eq!(name(&[inner, node, engine]), "gradients/Net/fc/AddmmBackward0");
    }
}
