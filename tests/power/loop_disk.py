"""A file system in an image file, on a loop device, whose power can be cut."""

import os
import shutil
import subprocess
from pathlib import Path

# XFS takes no less than 300 MB. The file is sparse.
IMAGE_BYTES = 512 << 20


class UnavailableError(Exception):
    """This machine cannot make or mount the file system."""


def system(*command, **options):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120, **options)
    if done.returncode != 0:
        raise OSError(f"{' '.join(words)}: {done.stderr.strip()}")
    return done.stdout.strip()


class LoopDisk:
    def __init__(self, kind, folder):
        self.kind = kind
        self.image = (folder / "image").resolve()
        self.path = folder / "mount"
        self.device = None

    def __enter__(self):
        if os.geteuid() != 0:
            raise UnavailableError("mounting needs root")
        for program in ("losetup", "mount", "xfs_io", f"mkfs.{self.kind}"):
            if not shutil.which(program):
                raise UnavailableError(f"{program} is not installed")
        self.path.mkdir()
        with self.image.open("xb") as image:
            image.truncate(IMAGE_BYTES)
        try:
            system(f"mkfs.{self.kind}", "-q", self.image)
            self.device = Path(system("losetup", "--find", "--show", self.image))
            self.mount()
        except OSError as error:
            self.__exit__()
            raise UnavailableError(str(error)) from error
        return self

    def __exit__(self, *_):
        if self.path.is_mount():
            system("umount", self.path)
        if self.device:
            system("losetup", "--detach", self.device)
        self.image.unlink()

    def mount(self):
        system("mount", "-t", self.kind, self.device, self.path)

    def restart(self):
        system("umount", self.path)
        self.mount()

    def check_holds(self, descriptor):
        backing = Path("/sys/block", self.device.name, "loop/backing_file").read_text().strip()
        if os.fstat(descriptor).st_dev != self.device.stat().st_rdev or backing != str(self.image):
            raise RuntimeError(f"{self.path} is not the mount of {self.image}")

    def cut_power(self):
        """Stops all writes at once, and flushes neither the data nor the journal."""
        # xfs_io stops whichever file system it is given, so it gets the checked descriptor.
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self.check_holds(descriptor)
            target = f"/proc/self/fd/{descriptor}"
            system("xfs_io", "-x", "-c", "shutdown", target, pass_fds=[descriptor])
        finally:
            os.close(descriptor)
