//! Faults of a real file system. They need root, so only the scripts in `tests/faults` run them.

mod full_disk;
mod mount;
mod power_cut;
