"""Which recordings a job starts with, and which it passes on.

A branch's cache entry holds all of its recordings. That of a pull request, a merge queue or a shard holds only what it
added to the branch's. These additions are also uploaded, for the merge step or for the branch to take over.
"""

import json
import math
import secrets
import shutil
import time
from pathlib import Path

from evalgate.action.host.handover import take_over
from evalgate.action.host.packages import DAMAGE, PACKAGE_NAME, Unpacker, link_newer, pack, recordings_in
from evalgate.action.inputs import Inputs
from evalgate.action.invocation import Invocation, slug
from evalgate.action.step_output import annotate
from evalgate.github.context import Context
from evalgate.text import one_line

_DAY = 86_400


class Recordings:
    """One invocation's recordings, from the cache keys to restore to the package to upload."""

    def __init__(self, inputs: Inputs, invocation: Invocation, context: Context) -> None:
        self._inputs, self._invocation, self._context = inputs, invocation, context
        self._awaits_merge = context.pull_request is not None or context.event_name == "merge_group"
        self._saves_additions = self._awaits_merge or bool(inputs.shard)
        self._in_use = inputs.cache != "off" and not inputs.mistakes
        # What `gather` found, for `collect`, which is a step of its own.
        self._notes = invocation.scratch / "restored.json"

    def cache_outputs(self, suite: str) -> dict[str, object]:
        """Keys name their ref, so that a pull request's own entry does not hide the base branch's newer one."""
        invocation, context = self._invocation, self._context
        refs = (context.ref, f"refs/heads/{context.base_branch}", f"refs/heads/{context.default_branch}")
        own, *shared = (f"evalgate/{suite}/{slug(ref)}/" for ref in refs)
        # If the whole suite has no entry under this name, that of any other invocation on it will do.
        uses = (f"{invocation.branch_artifact}/", "")
        # Where no merge step joins them, a shard's own entry is all that it has.
        shards = (f"{ref}{invocation.artifact}/" for ref in (own, *shared) if self._inputs.shard)
        return {
            "restore": self._in_use and not self._inputs["merge-files"],
            "recordings": invocation.recordings,
            "additions": invocation.additions,
            "shared-prefixes": "\n".join(dict.fromkeys(branch + use for branch in shared for use in uses)),
            "own-prefixes": "" if own in shared else "\n".join(own + use for use in uses),
            "own-path": invocation.additions if self._awaits_merge else invocation.recordings,
            "shard-prefixes": "\n".join(dict.fromkeys(shards)),
            "saved-path": invocation.additions if self._saves_additions else invocation.recordings,
            # An entry cannot be replaced, so each save needs a new key.
            "cache-key": f"{own}{invocation.artifact}/{context.run_id}-{secrets.token_hex(4)}",
        }

    def gather(self) -> None:
        """Joins what was restored, what merged pull requests hand over and, in the merge step, what shards added."""
        if not self._in_use:
            return
        invocation, takes_over = self._invocation, not self._inputs.merging
        try:
            # A queue passes on only what it paid for, since a pull request in it may yet be turned away.
            if takes_over and self._awaits_merge:
                take_over(self._inputs, invocation, self._context)
            base = recordings_in(invocation.recordings)
            link_newer(invocation.additions, recordings_in(invocation.additions), invocation.recordings)
            self._notes.write_text(json.dumps([base, recordings_in(invocation.recordings)]))
            if takes_over and not self._awaits_merge:
                take_over(self._inputs, invocation, self._context)
            for package in sorted(invocation.shard_packages.rglob(PACKAGE_NAME)):
                with package.open("rb") as file:
                    Unpacker(invocation.recordings, self._inputs.cache_bytes).unpack(file, prune=True)
        except DAMAGE as error:
            annotate(
                "notice", f"Some recordings could not be read ({one_line(str(error))}), and may be paid for again."
            )

    def collect(self) -> dict[str, object]:
        """Readies what is to be saved and uploaded, and returns the outputs that say so."""
        if not (self._inputs.save_cache and self._notes.exists()):
            return {}
        if self._context.on_default_branch and not self._context.runs_default_branch_code:
            return {}
        invocation = self._invocation
        base, restored = json.loads(self._notes.read_bytes())
        present = recordings_in(invocation.recordings)
        outputs: dict[str, object] = {"save": bool(present.items() - restored.items())}
        if self._saves_additions:
            # The merge step does not know how long the shards keep theirs.
            oldest = 0 if self._inputs.merging else time.time() - self._inputs.cache_days * _DAY
            added = {name: at for name, at in present.items() - base.items() if at > oldest}
            shutil.rmtree(invocation.additions, ignore_errors=True)
            link_newer(invocation.recordings, added, invocation.additions)
            if added and self._may_upload():
                outputs |= self._package(invocation.scratch / PACKAGE_NAME, restored.keys() - present.keys())
        return outputs

    def _may_upload(self) -> bool:
        if self._context.from_fork or self._context.is_enterprise_server:
            return False
        if self._inputs.traces == "none":
            print("`traces: none` keeps the recordings out of artifacts, so no other job can take them over.")
        return self._inputs.traces != "none"

    def _package(self, package: Path, pruned: set[str]) -> dict[str, object]:
        pack(self._invocation.additions, pruned, package, self._inputs.cache_bytes)
        # It is of no use once its recordings have expired.
        days = min(math.ceil(self._inputs.cache_days) or 1, self._inputs.retention_days or math.inf)
        return {"package": package, "artifact": self._invocation.package_artifact, "retention-days": int(days)}
