//! An ELF object as it lies in memory, read without the loader's lock.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::{GnuHashTable, NoteIterator};
use object::{LittleEndian as LE, pod};

use crate::kernel::{SMALLEST_PAGE_BYTES, page_bytes};
use crate::loader::{self, Object};
use crate::memory;
use crate::procfs::Maps;

type Segment = ProgramHeader64<LE>;

/// Its methods read the object, so it must still be loaded: see [`Image::is_loaded`].
pub struct Image {
    pub path: Vec<u8>,
    /// What the loader added to the file's addresses.
    pub bias: usize,
    pub span: Range<usize>,
    segments: Vec<Segment>,
    /// The start of the unwind table's index, which tells this object from a successor.
    signature: Option<[u8; 32]>,
}

impl Image {
    /// The object that holds a code address. There is none for code made at run time.
    pub fn containing(address: usize) -> Option<Self> {
        let from_loader = match loader::object_at(address) {
            Object::Absent => return None,
            Object::Found(header, path) if path.starts_with(b"/") => Self::at(header, path),
            _ => None,
        };
        from_loader
            .or_else(|| Self::from_maps(address))
            .filter(|image| image.span.contains(&address))
    }

    pub fn of_libc() -> Option<Self> {
        // SAFETY: it takes nothing, and returns a constant of libc's.
        Self::containing(unsafe { libc::gnu_get_libc_version() }.addr())
    }

    /// For the executable, for libraries loaded by a relative path, and for old loaders.
    fn from_maps(address: usize) -> Option<Self> {
        let maps = Maps::own();
        let path = maps.regions().find(|region| region.range.contains(&address))?.path;
        let before = maps.regions().take_while(|region| region.range.start <= address);
        let firsts = before.filter(|region| region.path == path && region.file_offset == 0);
        let mut images = firsts.filter_map(|region| Self::at(region.range.start, path.into()));
        images.find(|image| !path.is_empty() && image.span.contains(&address))
    }

    fn at(start: usize, path: Vec<u8>) -> Option<Self> {
        let raw = memory::try_read::<{ size_of::<FileHeader64<LE>>() }>(start)?;
        let (header, _) = pod::from_bytes::<FileHeader64<LE>>(&raw).ok()?;
        if header.e_ident.magic != elf::ELFMAG {
            return None;
        }
        let offset = header.e_phoff.get(LE) as usize;
        let mut table = vec![0; usize::from(header.e_phnum.get(LE)) * size_of::<Segment>()];
        if offset.checked_add(table.len())? <= SMALLEST_PAGE_BYTES {
            let length = table.len();
            // SAFETY: the table is on the header's page, which was just read.
            table.copy_from_slice(unsafe { memory::bytes(start + offset, length) });
        } else {
            // patchelf may move the table to the end of the file.
            File::open(OsStr::from_bytes(&path))
                .ok()?
                .read_exact_at(&mut table, offset as u64)
                .ok()?;
        }
        let segments = pod::slice_from_all_bytes::<Segment>(&table).ok()?.to_vec();
        let mut image = Self { path, bias: 0, span: 0..0, segments, signature: None };
        let lowest = image.segments(elf::PT_LOAD).map(|range| range.start).min()?;
        image.bias = start.wrapping_sub(lowest & !(page_bytes() - 1));
        image.span = start..image.segments(elf::PT_LOAD).map(|range| range.end).max()?;
        image.signature = image.read_signature();
        Some(image)
    }

    /// glibc unloads some objects without calling `dlclose`, so this asks the memory itself.
    pub fn is_loaded(&self) -> bool {
        self.signature == self.read_signature()
    }

    fn read_signature(&self) -> Option<[u8; 32]> {
        memory::try_read(self.unwind_index().unwrap_or(self.span.start))
    }

    /// The address of `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<usize> {
        self.segments(elf::PT_GNU_EH_FRAME).next().map(|range| range.start)
    }

    /// The bytes from an address to the end of its segment.
    pub fn bytes_from(&self, address: usize) -> Option<&[u8]> {
        let segment = self.segments(elf::PT_LOAD).find(|range| range.contains(&address))?;
        // SAFETY: the range lies in a segment that the loader has mapped.
        Some(unsafe { memory::bytes(address, segment.end - address) })
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.segments(elf::PT_NOTE).find_map(|range| {
            let bytes = self.bytes_from(range.start)?.get(..range.len())?;
            let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, 4, bytes).ok()?;
            let mut notes = std::iter::from_fn(|| notes.next().ok()?);
            let is_build_id =
                |name, kind| name == elf::ELF_NOTE_GNU && kind == elf::NT_GNU_BUILD_ID;
            notes.find(|note| is_build_id(note.name(), note.n_type(LE))).map(|note| note.desc())
        })
    }

    /// The addresses of a symbol that this object defines and exports.
    pub fn export(&self, name: &CStr) -> Option<Range<usize>> {
        let (symbols, names) = (self.table(elf::DT_SYMTAB)?, self.table(elf::DT_STRTAB)?);
        let definition = |index: u32| {
            let entry = symbols.get(index as usize * size_of::<Sym64<LE>>()..)?;
            let (symbol, _) = pod::from_bytes::<Sym64<LE>>(entry).ok()?;
            let matches =
                names.get(symbol.st_name.get(LE) as usize..)?.starts_with(name.to_bytes_with_nul());
            (matches && symbol.st_shndx.get(LE) != elf::SHN_UNDEF)
                .then(|| self.addresses_of(symbol))
        };
        let Some(table) = self.table(elf::DT_GNU_HASH) else {
            return (0..self.symbol_count()?).find_map(definition);
        };
        let (buckets, first_symbol) = (word(table, 0)?, word(table, 1)?);
        let first_bucket = 4 + 2 * word(table, 2)?;
        let bucket = elf::gnu_hash(name.to_bytes()).checked_rem(buckets)?;
        let first = word(table, first_bucket + bucket).filter(|&index| index >= first_symbol)?;
        let chain_goes_on = |&index: &u32| {
            (word(table, first_bucket + buckets + index - first_symbol)? & 1 == 0)
                .then_some(index + 1)
        };
        std::iter::successors(Some(first), chain_goes_on).find_map(definition)
    }

    /// Each dynamic symbol's name, and its addresses if this object defines it.
    pub fn symbols(&self) -> impl Iterator<Item = (&[u8], Option<Range<usize>>)> {
        let names = self.table(elf::DT_STRTAB).unwrap_or_default();
        let all = || {
            pod::slice_from_bytes(self.table(elf::DT_SYMTAB)?, self.symbol_count()? as usize).ok()
        };
        all().map_or(&[][..], |own| own.0).iter().filter_map(move |symbol: &Sym64<LE>| {
            let name = CStr::from_bytes_until_nul(names.get(symbol.st_name.get(LE) as usize..)?);
            let is_defined = symbol.st_shndx.get(LE) != elf::SHN_UNDEF;
            Some((name.ok()?.to_bytes(), is_defined.then(|| self.addresses_of(symbol))))
        })
    }

    pub(crate) fn addresses_of(&self, symbol: &Sym64<LE>) -> Range<usize> {
        let start = self.bias.wrapping_add(symbol.st_value.get(LE) as usize);
        start..start.wrapping_add(symbol.st_size.get(LE) as usize)
    }

    fn symbol_count(&self) -> Option<u32> {
        match self.table(elf::DT_GNU_HASH) {
            Some(table) => {
                GnuHashTable::<FileHeader64<LE>>::parse(LE, table).ok()?.symbol_table_length(LE)
            }
            None => word(self.table(elf::DT_HASH)?, 1),
        }
    }

    /// What the loader made read-only once it had relocated it.
    pub(crate) fn protected(&self) -> Option<Range<usize>> {
        let range = self.segments(elf::PT_GNU_RELRO).next()?;
        Some(range.start & !(page_bytes() - 1)..range.end & !(page_bytes() - 1))
    }

    /// The table that an entry of the dynamic section points to.
    fn table(&self, tag: elf::DynamicTag) -> Option<&[u8]> {
        let range = self.segments(elf::PT_DYNAMIC).next()?;
        let count = range.len() / size_of::<Dyn64<LE>>();
        let (entries, _) =
            pod::slice_from_bytes::<Dyn64<LE>>(self.bytes_from(range.start)?, count).ok()?;
        let address =
            entries.iter().find(|entry| entry.d_tag.get(LE) == tag)?.d_val.get(LE) as usize;
        // The loader relocates these entries unless the section is read-only.
        self.bytes_from(address).or_else(|| self.bytes_from(self.bias.wrapping_add(address)))
    }

    fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = Range<usize>> {
        self.segments.iter().filter(move |segment| segment.p_type.get(LE) == kind).map(|segment| {
            let start = self.bias.wrapping_add(segment.p_vaddr.get(LE) as usize);
            start..start.wrapping_add(segment.p_memsz.get(LE) as usize)
        })
    }
}

fn word(table: &[u8], index: u32) -> Option<u32> {
    Some(u32::from_le_bytes(*table.get(index as usize * 4..)?.first_chunk()?))
}
