"""Changes `ssh_keys` on a running node. Lines that others have added to authorized_keys stay."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from shlex import join, quote
from typing import NamedTuple

from fleetform.engine.apply.health import GateError
from fleetform.engine.apply.link import Link
from fleetform.engine.apply.scripts import Parcel, Transaction
from fleetform.model.sent import SentKeys, key_of
from fleetform.model.values import item_digest
from fleetform.spec.cloud_init.accounts import DEFAULT, account_command

Keys = Mapping[str, Sequence[str]]
# Prints the name of the image's own user, which the last of cloud-init's files decides.
_DEFAULT_USER = r"""
cat /etc/cloud/cloud.cfg /etc/cloud/cloud.cfg.d/*.cfg 2>/dev/null | awk '
  { sub(/#.*/, ""); gsub(/[{},"\047]/, " ") }
  { for (i = 1; i <= NF; i++) {
      if ($i == "default_user:") within = 1
      if (within && $i == "name:") { name = $(i + 1); within = 0 } } }
  END { print name }'
"""
# Root must not follow a link that the account has put there.
_READ = """
for path in "$folder" "$folder/authorized_keys"; do
  [ ! -h "$path" ] || { echo "$path is a symbolic link"; exit 1; }
done
[ ! -e "$path" ] || cat "$path"
"""


class _Account(NamedTuple):
    owner: str
    folder: str


async def change(
    link: Link, keys: Keys, old: SentKeys, salt: str, log_in: Callable[[], Awaitable[None]]
) -> None:
    """Keep the change only if `log_in` still works after it. A lost connection undoes it too."""
    digest = partial(item_digest, salt=salt)
    if names := sorted(keys.keys() - {DEFAULT}):
        await link.ask(f"(umask 022; {join(account_command(names))}) || :")
    listing = await link.ask(
        f"{_DEFAULT_USER}\ncat /etc/passwd; getent passwd root {join(names)} || :"
    )
    default, *entries = listing.decode(errors="replace").splitlines()
    fields = (entry.split(":") for entry in entries if entry.count(":") == 6)
    accounts = {f[0]: _Account(f"{f[2]}:{f[3]}", f"{f[5].rstrip('/')}/.ssh") for f in fields}
    for name in keys:
        if (default if name == DEFAULT else name) not in accounts:
            raise GateError(f"the node has no account for {name}", fix="Name one that it has.")
    parcels, setup, takes_away = [], [":"], False
    for name, (owner, folder) in accounts.items():
        wanted = [*keys.get(name, ()), *(keys.get(DEFAULT, ()) if name == default else ())]
        # cloud-init gives root the keys of the image's own user too.
        aliases = {name, DEFAULT} if name in (default, "root") else {name}
        dropped = {key for user, key in old.keys if user in map(digest, aliases)}
        dropped -= {digest(key_of(line)) for alias in aliases for line in keys.get(alias, ())}
        if not (wanted or dropped):
            continue
        text = await link.ask(f"folder={quote(folder)}{_READ}")
        had, given = text.decode(errors="surrogateescape").splitlines(), set(map(key_of, wanted))
        kept = [
            line
            for line in had
            if line in wanted or not (key_of(line) in given or digest(key_of(line)) in dropped)
        ]
        if (lines := [*kept, *(line for line in dict.fromkeys(wanted) if line not in kept)]) != had:
            data = "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
            parcels.append(Parcel(f"{folder}/authorized_keys", data, owner))
            made = f"mkdir {quote(folder)}; chown -h {quote(owner)} {quote(folder)}"
            setup.append(f"[ -d {quote(folder)} ] || {{ {made}; }}")
            takes_away |= kept != had
    if not parcels:
        return
    transaction = Transaction("keys", parcels, link.token)
    await link.ask("\n".join(setup))
    await link.ask(transaction.stage(), keys=transaction.revert())
    await link.ask(transaction.swap())
    try:
        if takes_away:
            await log_in()
    except GateError as error:
        await link.ask(transaction.revert(), keys="")
        fix = "Add the new key and apply. Then log in with that key, and remove the old one."
        message = f"the old keys are back, as the new ones left no way in: {error}"
        raise GateError(message, fix=fix) from None
    await link.ask(transaction.commit(), keys="")
