"""The boot commands that wait for data volumes, format the blank ones and mount them.

cloud-init's own `fs_setup` and `mounts` skip a volume that is attached after boot, as on AWS, and
take any disk without a known signature for blank.
"""

from collections.abc import Iterator, Mapping

from fleetform.model.guest import GuestDisk

FAILURE = "fleetform: volume"
"""What starts the line on the console when a volume is not mounted."""

_WAIT = f"""\
name=$1 paths=$2 dir=$3 type=$4 age=$5
fail() {{ echo "{FAILURE} $name $*" >&2; exit 1; }}
await() {{
  for try in $(seq 600); do
    for disk in $paths; do [ -b "$disk" ] && return; done
    sleep 1
  done
  fail "did not appear"
}}
"""
# After the first boot, fstab finds the file system by its UUID, and nothing is ever formatted.
# The bare folder is made immutable, so that no service can start afresh on the root disk.
_MOUNT = """\
if ! grep -q "x-fleetform=$name " /etc/fstab; then
  mkdir -p "$dir" && [ -z "$(ls -A "$dir")" ] && chattr +i "$dir"
  await
  blkid -p "$disk" >/dev/null
  if [ $? = 2 ]; then
    [ $age = new ] || cmp -s -n "$(blockdev --getsize64 "$disk")" "$disk" /dev/zero ||
      fail "holds data but no file system"
    mkfs -t "$type" -q "$disk" || fail "could not be formatted"
  fi
  uuid=$(blkid -p -u filesystem -s UUID -o value "$disk")
  [ "$uuid" ] || fail "holds data but no file system"
  mount "$disk" "$dir" || fail "could not be mounted"
  echo "UUID=$uuid $dir auto nofail,x-systemd.before=local-fs.target,x-fleetform=$name 0 2" \
>>/etc/fstab
fi
mountpoint -q "$dir" || mount "$dir" || fail "could not be mounted"
"""
# Takes the folder, and the GiB that the disk is to have. A SCSI disk must be asked for its size.
_GROW = """\
disk=$(findmnt -nvo SOURCE --mountpoint "$1") || { echo "$1 is not mounted"; exit 1; }
for try in $(seq 60) ""; do
  [ "$(blockdev --getsize64 "$disk")" -lt $(($2 * 1073741824)) ] || break
  [ "$try" ] || { echo "$disk does not show its new size"; exit 1; }
  rescan=/sys/class/block/${disk##*/}/device/rescan
  [ ! -w "$rescan" ] || echo 1 >"$rescan"
  sleep 1
done
case $(findmnt -no FSTYPE --mountpoint "$1") in
  ext?) resize2fs "$disk" ;;
  xfs) xfs_growfs "$1" ;;
  btrfs) btrfs filesystem resize max "$1" ;;
  *) echo "$1 is not ext4, xfs or btrfs"; false ;;
esac || [ "$2" = 0 ]
"""


def grow_command(folder: str, size: int | None = None) -> list[str]:
    """Make a mounted file system fill its volume. With no `size`, as at boot, that may fail."""
    return ["sh", "-c", _GROW, "grow", folder, str(size or 0)]


def mount_commands(
    disks: Mapping[str, GuestDisk], mounts: Mapping[str, tuple[str, str]]
) -> Iterator[list[str]]:
    """`mounts` has a folder and a file system by volume. A folder goes before those inside it."""
    for name, (folder, filesystem) in sorted(mounts.items(), key=lambda each: each[1]):
        paths, age = " ".join(disks[name].paths), "new" if disks[name].is_new else "old"
        yield ["sh", "-c", _WAIT + _MOUNT, "mount", name, paths, folder, filesystem, age]


def covers_default_mount(mounts: Mapping[str, tuple[str, str]]) -> bool:
    """Whether cloud-init would hide a volume: it goes on to mount an ephemeral disk on /mnt."""
    return any(f"{folder}/".startswith("/mnt/") for folder, _ in mounts.values())


def wait_commands(disks: Mapping[str, GuestDisk]) -> Iterator[list[str]]:
    """Hold back the user's own scripts until the volumes that they name are there."""
    for name, disk in disks.items():
        if disk.arrives_late:
            yield ["sh", "-c", _WAIT + "await", "await", name, " ".join(disk.paths)]
