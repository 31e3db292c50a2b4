//! The store on the fake disk, driven by model queues and held to a ledger.

mod crashes;
mod damage;
mod faults;
mod folder;
mod lanes;
mod ledger;
mod model;
mod paging;
mod space;
mod workload;

/// `usual` seeds, or as many as `STORE_SEEDS` asks for. A failing test's output names its seed.
fn seeds(usual: u64) -> impl Iterator<Item = u64> {
    let count = std::env::var("STORE_SEEDS").map_or(usual, |count| count.parse().unwrap());
    (0..count).inspect(|seed| println!("seed {seed}"))
}
