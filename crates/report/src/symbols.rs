//! Function names from a module's symbol tables, and files and lines from its debug info.

use std::fs::{self, File};

use gpumem_record::{FilePath, Module, Symbol};
use memmap2::Mmap;
use object::read::elf::{ElfFile64, FileHeader, Sym};
use object::{LittleEndian, Object, elf};

use crate::blame::{self, Owner};

/// The functions at each of the sorted `addresses`, innermost first. A file that has been rebuilt
/// since the run gives none.
pub(crate) fn look_up(module: &Module, addresses: &[u64]) -> Vec<Vec<Symbol>> {
    let mut found = vec![Vec::new(); addresses.len()];
    let Some(bytes) = map(&module.path) else { return found };
    let Ok(file) = ElfFile64::<LittleEndian>::parse(&*bytes) else { return found };
    if file.build_id().ok().flatten().unwrap_or_default() != module.build_id {
        return found;
    }
    // Only the user's own lines are shown, and debug info can be very large.
    if blame::owner(module) == Owner::User
        && file.has_debug_symbols()
        && let Ok(loader) = addr2line::Loader::new(module.path.as_path())
    {
        for (symbols, &address) in found.iter_mut().zip(addresses) {
            *symbols = from_debug_info(&loader, address).unwrap_or_default();
        }
    }
    from_symbol_tables(&file, addresses, &mut found);
    found
}

fn map(path: &FilePath) -> Option<Mmap> {
    fs::metadata(path.as_path()).ok().filter(fs::Metadata::is_file)?;
    // SAFETY: the map is only read. Linkers and installers replace a binary, and do not change it.
    unsafe { Mmap::map(&File::open(path.as_path()).ok()?) }.ok()
}

fn from_debug_info(loader: &addr2line::Loader, address: u64) -> Option<Vec<Symbol>> {
    let (mut frames, mut symbols) = (loader.find_frames(address).ok()?, Vec::new());
    while let Some(frame) = frames.next().ok()? {
        let place = frame.location.and_then(|at| Some((FilePath(at.file?.into()), at.line?)));
        symbols.push(Symbol { function: frame.function?.raw_name().ok()?.into_owned(), place });
    }
    Some(symbols)
}

/// TensorFlow has a million symbols, so this makes one pass over them and builds no index.
fn from_symbol_tables(
    file: &ElfFile64<LittleEndian>,
    addresses: &[u64],
    found: &mut [Vec<Symbol>],
) {
    let Ok(endian) = file.elf_header().endian() else { return };
    let full = file.elf_symbol_table();
    let table = if full.is_empty() { file.elf_dynamic_symbol_table() } else { full };
    for symbol in table.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC) {
        let start = symbol.st_value(endian);
        let first = addresses.partition_point(|&address| address < start);
        let inside = addresses[first..]
            .iter()
            .take_while(|&&address| address - start < symbol.st_size(endian));
        for (symbols, _) in
            found[first..].iter_mut().zip(inside).filter(|(symbols, _)| symbols.is_empty())
        {
            let name =
                String::from_utf8_lossy(table.symbol_name(endian, symbol).unwrap_or_default());
            symbols.push(Symbol { function: without_clone_suffix(&name).into(), place: None });
        }
    }
}

/// Compilers split and specialise a function into copies such as `fill.cold` and `fill.isra.0`.
fn without_clone_suffix(name: &str) -> &str {
    let suffixes = [".cold", ".part.", ".isra.", ".constprop.", ".llvm.", ".lto_priv.", "@"];
    &name[..suffixes.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len())]
}
