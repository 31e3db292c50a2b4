//! A file system of a test's own, mounted as a broker's data folder.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::ioctl::{Opcode, Setter, ioctl, opcode};

use crate::support::Broker;

const EXT4_IOC_SHUTDOWN: Opcode = opcode::read::<u32>(b'X', 125);
const EXT4_GOING_FLAGS_NOLOGFLUSH: u32 = 2;

/// Declare it after its broker, so that it is unmounted before the broker's folder is removed.
pub struct Mount {
    point: PathBuf,
    arguments: Vec<String>,
}

#[track_caller]
fn execute(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// A path next to the data folder.
fn beside(broker: &Broker, name: &str) -> String {
    broker.data_dir().with_file_name(name).to_str().unwrap().into()
}

impl Mount {
    /// Without blocks that only root may use, so that full means the same for every process.
    pub fn ext4(broker: &Broker, bytes: usize) -> Self {
        let image = beside(broker, "image");
        File::create(&image).unwrap().set_len(bytes as u64).unwrap();
        execute(Command::new("mkfs.ext4").args(["-q", "-b", "4096", "-m", "0", &image]));
        Self::new(broker, &["-o", "loop", &image])
    }

    pub fn tmpfs(broker: &Broker, bytes: usize) -> Self {
        Self::new(broker, &["-t", "tmpfs", "-o", &format!("size={bytes}"), "tmpfs"])
    }

    /// An overlay over what the data folder holds now, with its upper layer in another mount.
    pub fn overlay(broker: &Broker, upper: &Mount) -> Self {
        let [lower, upper] =
            [&broker.data_dir(), &upper.point].map(|path| path.display().to_string());
        for layer in ["upper", "work"] {
            fs::create_dir(format!("{upper}/{layer}")).unwrap();
        }
        let options = format!("lowerdir={lower},upperdir={upper}/upper,workdir={upper}/work");
        Self::new(broker, &["-t", "overlay", "-o", &options, "overlay"])
    }

    fn new(broker: &Broker, arguments: &[&str]) -> Self {
        let arguments = arguments.iter().map(|argument| argument.to_string()).collect();
        let mount = Self { point: broker.data_dir(), arguments };
        fs::create_dir_all(&mount.point).unwrap();
        mount.mount();
        mount
    }

    fn mount(&self) {
        execute(Command::new("mount").args(&self.arguments).arg(&self.point));
    }

    pub fn path(&self) -> &Path {
        &self.point
    }

    /// Stops ext4 at once, without writing its log or any dirty page.
    pub fn cut_power(&self) {
        let root = File::open(&self.point).unwrap();
        let outside = fs::metadata(self.point.parent().unwrap()).unwrap();
        assert_ne!(root.metadata().unwrap().dev(), outside.dev(), "the image is not mounted");
        // SAFETY: this request reads one `u32` of flags through its pointer.
        unsafe { ioctl(&root, Setter::<EXT4_IOC_SHUTDOWN, u32>::new(EXT4_GOING_FLAGS_NOLOGFLUSH)) }
            .unwrap();
    }

    pub fn remount(&self) {
        // The kernel closes the files of a dead process's rings a little later.
        crate::support::eventually("the image is unmounted", || {
            Command::new("umount").arg(&self.point).output().unwrap().status.success()
        });
        self.mount();
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(&self.point).status();
    }
}
