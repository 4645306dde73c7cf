//! Finding a model's inputs among a table's columns.

use super::fold;
use crate::errors::{InputError, quoted};
use foldhash::{HashMap, HashSet};

/// Up to this many comparisons of names take less time than building an index of them.
const MOST_COMPARISONS: usize = 1024;

/// Each wanted name's index: of the exact name, else of the only one that is the same when case,
/// outer spaces and the encoding of accents are ignored. The wanted names are distinct.
pub fn match_names(
    available: &[impl AsRef<str>],
    wanted: &[impl AsRef<str>],
) -> Result<Vec<usize>, InputError> {
    let only_exact = |name: &str| {
        let mut same = (0..available.len()).filter(|&index| available[index].as_ref() == name);
        same.next().filter(|_| same.next().is_none())
    };
    if available.len() * wanted.len() <= MOST_COMPARISONS
        && let Some(indexes) = wanted.iter().map(|name| only_exact(name.as_ref())).collect()
    {
        return Ok(indexes);
    }
    let available: Vec<_> = available.iter().map(AsRef::as_ref).collect();
    match_by_index(&available, &wanted.iter().map(AsRef::as_ref).collect::<Vec<_>>())
}

fn match_by_index(available: &[&str], wanted: &[&str]) -> Result<Vec<usize>, InputError> {
    let taken: HashSet<_> = wanted.iter().collect();
    let mut exact = HashMap::<&str, Vec<usize>>::default();
    let mut loose = HashMap::<String, Vec<usize>>::default();
    for (index, name) in available.iter().enumerate() {
        let same = if taken.contains(name) {
            exact.entry(name).or_default()
        } else {
            loose.entry(fold(name)).or_default()
        };
        same.push(index);
    }
    let candidates = |name: &str| exact.get(name).or_else(|| loose.get(&fold(name)));
    let absent: Vec<_> = wanted.iter().filter(|name| candidates(name).is_none()).collect();
    if let Some(first) = absent.first() {
        let (absent, columns) = (listing(&absent), listing(available));
        let reason = format!("there is no column {absent}; the columns are {columns}");
        return Err(InputError::new(reason).in_column(first));
    }
    let mut claimed = HashMap::default();
    (wanted.iter())
        .map(|&name| match candidates(name).map_or(&[][..], Vec::as_slice) {
            &[index] => match claimed.insert(index, name) {
                Some(other) if other != name => {
                    let both = listing(&[other, name]);
                    let reason = format!("one column matches both of {both}; name it exactly");
                    Err(InputError::new(reason).in_column(name))
                }
                _ => Ok(index),
            },
            several => {
                let twins =
                    listing(&several.iter().map(|&index| available[index]).collect::<Vec<_>>());
                Err(InputError::of_column(name, format!("could be any of the columns {twins}")))
            }
        })
        .collect()
}

/// Refuse a table without names, unless it has a column for each of `wanted` and at most `spare`
/// more.
pub fn check_width(
    width: usize,
    wanted: &[impl AsRef<str>],
    spare: usize,
) -> Result<(), InputError> {
    if (wanted.len()..=wanted.len() + spare).contains(&width) {
        return Ok(());
    }
    let (count, names) = (wanted.len(), listing(wanted));
    Err(InputError::new(format!("X has {width} columns, but {count} are needed: {names}")))
}

/// The number of rows, if the columns `names` all have as many.
pub fn check_lengths(
    lengths: impl IntoIterator<Item = usize>,
    names: &[impl AsRef<str>],
) -> Result<usize, InputError> {
    let mut columns = lengths.into_iter().zip(names);
    let Some((rows, first)) = columns.next() else { return Ok(0) };
    columns.find(|&(length, _)| length != rows).map_or(Ok(rows), |(length, odd)| {
        let what = format!("has {length} rows, but {} has {rows}", quoted(first.as_ref()));
        Err(InputError::of_column(odd.as_ref(), what))
    })
}

fn listing(names: &[impl AsRef<str>]) -> String {
    const MOST: usize = 12;
    let shown: Vec<_> = names.iter().take(MOST).map(|name| quoted(name.as_ref())).collect();
    match names.len() {
        0 => "none".into(),
        1..=MOST => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - MOST),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comparing_names_agrees_with_indexing_them() {
        let (mut rng, pool) = (fastrand::Rng::with_seed(0), ["a", "A", " a", "b", "B", "c"]);
        for _ in 0..2000 {
            let available: Vec<_> = (0..rng.usize(..6)).map(|_| pool[rng.usize(..6)]).collect();
            let wanted: Vec<_> = pool.into_iter().filter(|_| rng.u8(..3) == 0).collect();
            assert_eq!(match_names(&available, &wanted), match_by_index(&available, &wanted));
        }
    }
}
