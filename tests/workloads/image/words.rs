// With the standard library, this makes megabytes of Rust's DWARF.
use std::collections::BTreeMap;

#[inline(never)]
fn count_words(words: impl Iterator<Item = String>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for word in words {
        *counts.entry(word.to_lowercase()).or_insert(0) += 1;
    }
    counts
}

fn main() {
    println!("{:?}", count_words(std::env::args()));
}
