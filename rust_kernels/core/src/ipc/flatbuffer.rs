//! As much of the flatbuffer format as Arrow's headers need. Reading trusts no offset.

/// The little-endian number of `width` bytes at `at`, which must be aligned to it.
pub fn number(data: &[u8], at: usize, width: usize) -> Option<u64> {
    let mut bytes = [0; 8];
    bytes[..width].copy_from_slice(data.get(at..)?.get(..width)?);
    at.is_multiple_of(width).then_some(u64::from_le_bytes(bytes))
}

fn follow(data: &[u8], pointer: usize) -> Option<usize> {
    pointer.checked_add(number(data, pointer, 4).filter(|&offset| offset > 0)? as usize)
}

/// Its fields go by their index. `None` means damage, or a table that is absent.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    data: &'a [u8],
    start: usize,
    slots: &'a [[u8; 2]],
}

impl<'a> Table<'a> {
    /// The table that the offset at `pointer` leads to. The root's is at 0.
    pub fn at(data: &'a [u8], pointer: usize) -> Option<Self> {
        let start = follow(data, pointer)?;
        let vtable = start.checked_add_signed(-(number(data, start, 4)? as i32 as isize))?;
        let slots = data.get(vtable..)?.get(4..number(data, vtable, 2)? as usize)?;
        let (slots, odd) = slots.as_chunks();
        odd.is_empty().then_some(Self { data, start, slots })
    }

    fn find(self, field: usize) -> Option<usize> {
        let offset = u16::from_le_bytes(*self.slots.get(field)?);
        (offset != 0).then_some(self.start + usize::from(offset))
    }

    pub fn has(self, field: usize) -> bool {
        self.find(field).is_some()
    }

    /// 0 where the field is absent.
    pub fn scalar(self, field: usize, width: usize) -> Option<u64> {
        self.find(field).map_or(Some(0), |at| number(self.data, at, width))
    }

    pub fn table(self, field: usize) -> Option<Self> {
        Self::at(self.data, self.find(field)?)
    }

    /// Where a vector's elements start, and their bytes.
    pub fn vector(self, field: usize, width: usize) -> Option<(usize, &'a [u8])> {
        let Some(pointer) = self.find(field) else { return Some((0, &[])) };
        let vector = follow(self.data, pointer)?;
        let length = (number(self.data, vector, 4)? as usize).checked_mul(width)?;
        Some((vector + 4, self.data.get(vector + 4..)?.get(..length)?))
    }

    pub fn tables(self, field: usize) -> Option<impl Iterator<Item = Option<Self>>> {
        let (first, bytes) = self.vector(field, 4)?;
        Some((first..first + bytes.len()).step_by(4).map(move |at| Self::at(self.data, at)))
    }

    /// A vector of structs of two 64-bit numbers.
    pub fn pairs(self, field: usize) -> Option<impl Iterator<Item = [usize; 2]> + use<'a>> {
        let pairs = self.vector(field, 16)?.1.as_chunks::<8>().0.as_chunks::<2>().0;
        Some(pairs.iter().map(|pair| pair.map(|bytes| u64::from_le_bytes(bytes) as usize)))
    }
}

/// Writes from the root on. Each object is added with the place of the pointer that leads to it.
pub struct Builder(pub Vec<u8>);

impl Builder {
    /// The root's pointer is at 0.
    pub fn new() -> Self {
        Self(vec![0; 4])
    }

    /// An object starts with four bytes, after which it must be aligned to eight.
    fn open(&mut self, pointer: usize) -> usize {
        let start = (self.0.len() + 4).next_multiple_of(8) - 4;
        self.0.resize(start, 0);
        self.0[pointer..pointer + 4].copy_from_slice(&((start - pointer) as u32).to_le_bytes());
        start
    }

    /// Every field takes eight bytes, whatever its type. Gives their places.
    pub fn table<const N: usize>(&mut self, pointer: usize, fields: [u64; N]) -> [usize; N] {
        let vtable = self.0.len();
        let slots = [4 + 2 * N, 4 + 8 * N].into_iter().chain((4..).step_by(8).take(N));
        self.0.extend(slots.flat_map(|slot| (slot as u16).to_le_bytes()));
        let start = self.open(pointer);
        self.0.extend(((start - vtable) as u32).to_le_bytes());
        self.0.extend(fields.map(u64::to_le_bytes).as_flattened());
        std::array::from_fn(|field| start + 4 + 8 * field)
    }

    pub fn pairs(&mut self, pointer: usize, pairs: &[[usize; 2]]) {
        self.open(pointer);
        self.0.extend((pairs.len() as u32).to_le_bytes());
        self.0.extend(pairs.as_flattened().iter().flat_map(|&n| (n as u64).to_le_bytes()));
    }
}
